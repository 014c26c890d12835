from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

import kinems
from kinems import InputError
from kinems.io.fits_masks import read_mask
from kinems.sky.directions import parse_centre
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import SkyModel
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction
from tests.references import UAS, C, fringes
from tests.sets import ARCSEC, EAST, GRID, NORTH, PIXEL, at_point, column, dirty, edit, make_set, write_sky

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
CENTRE = SkyCoord(1.0, 0.5, unit="rad", frame="fk5")
POINT = CENTRE.directional_offset_by(
    np.arctan2(EAST, NORTH) * units.rad, np.arcsin(np.hypot(EAST, NORTH) * 60 * ARCSEC) * units.rad
)


class Echo(Dirty):
    """Its model is what the job gives: the start image, the mask, or nothing."""

    def reconstruct(self, observation, grid):
        job, frames = self.job, observation.frames
        model = (
            job.start(grid, frames.middle).images[0, :, 0] if job.start else job.mask(grid) if job.mask else 0
        )
        model = np.broadcast_to(model, (len(frames), *grid.shape)).astype(float)[:, None]
        return Reconstruction(grid, observation, SkyModel(grid, model[None]))


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setattr("kinems.imaging.solving.choose_imager", lambda _, options, job: Echo(options, job))
    make_set()
    return lambda **options: kinems.image("obs.ms", **GRID | {"overwrite": True, "no_report": True} | options)


def brightest(path):
    image, header = fits.getdata(path, header=True)
    y, x = np.unravel_index(image.argmax(), image.shape)[2:]
    return WCS(header).celestial.pixel_to_world(x, y)


def test_a_shifted_image_has_the_point_where_it_is_in_the_sky():
    result = dirty(make_set(), phase_center="J2000 " + POINT.to_string("hmsdms", precision=6), size=32)
    assert result.dirty.squeeze()[16, 16] == pytest.approx(1, abs=1e-5)
    assert brightest("out-dirty.fits").separation(POINT).arcsec < 1e-3


def test_a_distant_centre_turns_the_image_with_the_sky():
    centre = CENTRE.directional_offset_by(70 * units.deg, 3 * units.deg)
    dirty(make_set(), phase_center=f"{centre.ra.deg}deg {centre.dec.deg}deg", size=800, cell="30arcsec")
    assert brightest("out-dirty.fits").separation(POINT).arcsec < 22  # half a pixel's diagonal
    assert fits.getdata("out-dirty.fits").max() > 0.97


@given(st.floats(0, 359), st.floats(-89, 89), st.sampled_from(["hmsdms", "colons", "dots", "degrees"]))
def test_positions_are_read_in_each_of_casa_s_forms(ra, dec, form):
    position = SkyCoord(ra, dec, unit="deg")
    text = position.to_string("hmsdms", precision=7, **{"sep": ":"} if form != "hmsdms" else {})
    text = {
        "degrees": f"{ra}deg {dec}deg",
        "dots": "{} {}".format(text.split()[0], text.split()[1].replace(":", ".")),
    }.get(form, text)
    exact = Direction(np.radians(ra), np.radians(dec))
    assert parse_centre(f"ICRS {text}", exact).separation(exact) < 1e-11


@pytest.mark.parametrize(
    "options",
    [
        {"phase_center": "B1950 1h0m0 +2d0m0"}, {"phase_center": "15h0m0 -60d0m0"}, {"phase_center": "3"},
        {"phase_center": "3h49m61 +28d0m0"}, {"uvtaper": "5"}, {"uvtaper": "3deg"},
        {"restoring_beam": "1mas"},
        {"restoring_beam": "2arcmin,5arcmin"}, {"channels": 4}, {"channels": 2, "frames": "scan"},
        {"mask": "missing.fits"}, {"start": "missing"},
    ],
    ids=str,
)  # fmt: skip
def test_bad_values_are_refused(echo, options, tmp_path):
    with pytest.raises(InputError):
        echo(**options)
    assert [path.name for path in tmp_path.iterdir()] == ["obs.ms"]


@pytest.mark.parametrize("taper", ["500arcsec", "182.04lambda"])
def test_the_taper_is_the_transform_of_its_gaussian(taper):
    uvw = np.concatenate([column(make_set(f"{n}.ms"), "UVW") * (1.40e9 + 1e7 * n) / C for n in range(3)])
    weight = 0.5 ** ((np.hypot(*uvw[:, :2].T) / 182.04) ** 2)  # tclean's 100″ halves at 910.18 wavelengths
    expected = np.tensordot(weight, fringes(64, 60 * ARCSEC, uvw).real, 1) / weight.sum()
    np.testing.assert_allclose(dirty("0.ms", uvtaper=taper).psf.squeeze(), expected, atol=1e-4)


def test_an_elliptical_taper_widens_the_beam_along_its_angle():
    beam = dirty(make_set(), uvtaper="20arcmin,1arcsec,40deg").summary["beam"]
    assert beam["angle_deg"] == pytest.approx(40, abs=8)
    assert beam["major_arcsec"] > 2 * beam["minor_arcsec"]


def test_a_restoring_beam_shapes_the_model_and_is_in_the_header(echo):
    values = np.zeros((1, 1, 64, 64))
    values[..., *PIXEL] = 1
    result = echo(start=write_sky("point.fits", values), restoring_beam="8arcmin,4arcmin,90deg")
    y, x = PIXEL
    np.testing.assert_allclose(
        result.image.squeeze().to_numpy()[[y, y, y + 2], [x, x + 4, x]], [1, 0.5, 0.5], atol=1e-3
    )
    header = fits.getheader("obs-image.fits")
    assert [header[key] for key in ("BMAJ", "BMIN", "BPA")] == pytest.approx([8 / 60, 4 / 60, 90])


def test_a_wider_beam_keeps_the_residual_in_jy_per_beam(echo):
    rng = np.random.default_rng(0)
    with edit(
        "obs.ms"
    ) as table:  # a dense Gaussian coverage of a point at the centre, so the PSF is its beam
        for _ in range(6):
            table.copyrows(table, nrow=table.nrows())
        table.putcol("UVW", rng.normal(size=(table.nrows(), 3)) @ [[50, 20, 0], [0, 70, 0], [0, 0, 0]])
        table.putcol("DATA", np.ones((table.nrows(), 3, 4), complex))
    image = echo(weighting="natural", restoring_beam="7arcmin").image.squeeze().to_numpy()
    np.testing.assert_allclose(image[[32, 32, 35], [32, 35, 32]], [1, 0.6, 0.6], atol=0.06)


def test_planes_have_their_own_flux_frequency_and_beam():
    with edit(make_set(windows=([1.0e9, 1.01e9], [1.51e9, 1.50e9]))) as table:
        table.putcol("DATA", table.getcol("DATA") * (1 + table.getcol("DATA_DESC_ID"))[:, None, None])
    result = dirty(channels=2, stokes="IV", outframe="topo")
    np.testing.assert_allclose(result.dirty[0, :, :, *PIXEL], [[1, 0.1], [2, 0.2]], atol=1e-3)
    with fits.open("out-dirty.fits") as hdus:
        assert WCS(hdus[0].header).spectral.pixel_to_world_values([0, 1]) == pytest.approx([1.005e9, 1.505e9])
        assert hdus[1].data["BMAJ"][0] / hdus[1].data["BMAJ"][1] == pytest.approx(1.5, abs=0.05)


def test_a_flagged_plane_is_nan_and_a_common_beam_holds_every_plane_s(echo):
    with edit("obs.ms") as table:
        table.putcol("FLAG", np.broadcast_to(np.arange(3)[:, None] == 0, column("obs.ms", "FLAG").shape))
    result = echo(channels=0, outframe="data", restoring_beam="common", no_report=False)
    assert result.image.frequency.to_numpy().tolist() == [1.40e9, 1.41e9, 1.42e9]
    assert np.isnan(result.image[0, :, 0]).all(["north", "east"]).to_numpy().tolist() == [True, False, False]
    assert result.image.beam_major_arcsec >= fits.getdata("obs-psf.fits", "BEAMS")["BMAJ"].max() * (1 - 1e-6)
    assert at_point(dirty(spw="0:1")) == pytest.approx(result.dirty[0, 1, :, *PIXEL], abs=1e-4)


@pytest.mark.parametrize("option", ["mask", "start"])
@pytest.mark.parametrize("shift", [None, "10arcmin,-5arcmin"])
def test_an_image_on_another_grid_lands_at_its_place_in_the_sky(echo, option, shift):
    header = {"CRVAL1": POINT.ra.deg + 0.3, "CRVAL2": POINT.dec.deg - 0.2, "CDELT1": 0.005, "CDELT2": 0.005}
    path = write_sky("given.fits", np.zeros((1, 1, 160, 200)), **header)
    with fits.open(path, mode="update") as hdus:
        y, x = WCS(hdus[0].header).celestial.world_to_array_index(POINT)
        hdus[0].data[..., y, x] = 1
    assert echo(**{option: path}, phase_center=shift).model.sum() == pytest.approx(1, abs=0.01)
    assert brightest("obs-model.fits").separation(POINT).arcsec < 30


def test_a_mask_keeps_every_pixel_at_microarcseconds():
    pattern = np.random.default_rng(0).random((1, 1, 64, 64)) < 0.5
    path = write_sky("mask.fits", pattern * 1.0, CDELT1=-2e-6 / 3600, CDELT2=2e-6 / 3600)
    assert (read_mask(Path(path))(ImageGrid(64, 2 * UAS, Direction(1.0, 0.5))) == pattern[0, 0]).all()
    with pytest.raises(InputError, match="no emission inside"):
        read_mask(Path(path))(ImageGrid(64, 2 * UAS, Direction(1.0, 0.6)))


def test_a_run_resumes_from_its_own_prefix(echo):
    first = echo(start=write_sky("given.fits", np.random.default_rng(0).random((1, 1, 64, 64))), channels=3)
    np.testing.assert_allclose(echo(start="obs", output="again", channels=3).model, first.model, atol=1e-6)
