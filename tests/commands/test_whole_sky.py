"""A model's file holds all the sky that was fitted, and only at the frequencies where it was fitted."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

import kinems
from kinems import InputError
from kinems.sky.model import Basis, SkyModel
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction
from tests.sets import (
    ARCSEC,
    CIRCULAR,
    GRID,
    PIXEL,
    STOKES,
    cells,
    column,
    correlate,
    edit,
    make_set,
    point,
    write_sky,
)

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
FREQUENCY = 1.4e9 + 1e7 * np.arange(8)
REFERENCE = 1.43e9
FAR = 90, -47  # pixels east and north
SPECTRUM = 1 - 0.8 * np.log(FREQUENCY / REFERENCE)


def point_sky(grid, flux, east, north, terms=1):
    """With `flux` (frame, stokes), and SPECTRUM if it has two terms."""
    images = np.zeros((terms, *np.shape(flux), *grid.shape), np.float32)
    x, y = np.rint(grid.pixels(east * grid.cell, north * grid.cell)).astype(int)
    images[..., y, x] = np.multiply.outer([1, -0.8][:terms], flux)
    return SkyModel(grid, images, Basis(reference_frequency=REFERENCE))


def far_sky(grid, flux, terms=1):
    small = replace(grid.with_shape(8, 8), offset=(88 * grid.cell, -46 * grid.cell))
    return point_sky(small, flux, *FAR, terms)


@pytest.fixture
def save(monkeypatch):
    """Images with a method that finds what `skies(is_cube, observation, grid)` gives, and saves the model."""

    def run(skies, **options):
        def reconstruct(self, observation, grid):
            model, *outside = skies(self.options.is_cube, observation, grid)
            model, *outside = (
                replace(one, basis=replace(one.basis, frames=observation.frames)) for one in (model, *outside)
            )
            return Reconstruction(grid, observation, model, outside=tuple(outside))

        monkeypatch.setattr(Dirty, "reconstruct", reconstruct)
        monkeypatch.setattr(
            "kinems.imaging.solving.choose_imager", lambda _, options, job: Dirty(options, job)
        )
        kinems.image("obs.ms", save_model=True, no_report=True, **GRID | options)
        return column("obs.ms", "MODEL_DATA")

    make_set(windows=[FREQUENCY])
    return run


def fringe(*place):
    return point(column("obs.ms", "UVW"), FREQUENCY, *place)


@pytest.mark.parametrize("stokes", ["IQUV", "IV"])
def test_each_frame_s_outside_source_is_saved_with_its_spectrum_and_polarisation(save, stokes):
    known = np.array(STOKES) * [name in stokes for name in "IQUV"]
    flux = np.outer([2, 3], known[known != 0])
    saved = save(
        lambda _, __, grid: (point_sky(grid, flux, 5, 7, 2), far_sky(grid, flux[::-1], 2)),
        stokes=stokes, frames="2000s",
    )  # fmt: skip
    late = (np.arange(126) >= 84)[:, None]
    expected = (((2 + late) * fringe(5, 7) + (3 - late) * fringe(*FAR)) * SPECTRUM)[..., None]
    np.testing.assert_allclose(saved, expected * correlate(CIRCULAR, *known), atol=2e-4)
    kinems.predict("obs-frames/t0001-model.fits", "obs.ms")
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[84:], saved[84:], atol=2e-4)


def line_and_continuum(is_cube, observation, grid):
    if is_cube:  # each plane is as bright as its number in the band
        flux = [[round((observation.census.band[0] - 1.4e9) / 1e7)]]
        return point_sky(grid, flux, 18, -11), far_sky(grid, flux)
    return point_sky(grid, [[5]], -9, 14, 2), far_sky(grid, [[7]], 2)


@pytest.mark.parametrize(("first", "width", "count"), [(3, 1, 3), (5, -1, 3), (4, 1, 1)])
def test_a_line_is_saved_in_its_own_channels_and_its_continuum_in_all(save, first, width, count):
    planes = {"first_channel": first, "width": width, "channels": count, "outframe": "data"}
    saved = save(line_and_continuum, continuum="0~1,6~7", **planes)[..., 0]
    flux = np.arange(8) * np.isin(range(8), first + width * np.arange(count))
    subtracted = (5 * fringe(-9, 14) + 7 * fringe(*FAR)) * SPECTRUM + flux * fringe(*FAR)
    np.testing.assert_allclose(saved, flux * fringe() + subtracted, atol=1e-3)
    for part, expected in (("image", flux * fringe()), ("subtracted", subtracted)):
        kinems.predict("obs-model.fits", "obs.ms", part=part)
        np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0], expected, atol=1e-3)


def test_wide_planes_keep_their_spectra(save):
    saved = save(lambda _, __, grid: [point_sky(grid, [[1]], 5, 7, 2)], channels=2, outframe="data")
    np.testing.assert_allclose(saved[..., 0], fringe(5, 7) * SPECTRUM, atol=1e-4)


def test_an_outside_source_lies_where_its_header_says_in_any_frame_and_is_simulated(save):
    save(lambda _, __, grid: (point_sky(grid, [[0]], 0, 0), far_sky(grid, [[1]])))
    values, header = fits.getdata("obs-model.fits", "PART", header=True)
    place = WCS(header).celestial.pixel_to_world(*np.argwhere(values[0, 0])[0, ::-1])
    centre = SkyCoord(1, 0.5, unit="rad", frame="fk5")
    assert np.sin(centre.separation(place)).value == pytest.approx(np.hypot(*FAR) * 60 * ARCSEC)
    assert centre.position_angle(place).rad == pytest.approx(np.arctan2(*FAR))
    with edit("obs.ms", "FIELD") as table:  # the same centre, whose north has turned by under 10⁻⁷ radians
        for name in ("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"):
            table.putcol(name, np.array([[[centre.icrs.ra.rad, centre.icrs.dec.rad]]]))
            table.putcolkeyword(name, "MEASINFO", {"type": "direction", "Ref": "ICRS"})
    kinems.predict("obs-model.fits", "obs.ms")
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0], fringe(*FAR), atol=2e-4)
    with fits.open("obs-model.fits", "update") as hdus:
        hdus[0].data[..., 32, 32] = 1
    kinems.simulate(sky="obs-model.fits", like="obs.ms", flux="2Jy", noise=0, output="again.ms")
    expected = 2 + 2 * point(column("again.ms", "UVW"), FREQUENCY, *FAR)
    np.testing.assert_allclose(column("again.ms", "DATA")[..., 0], expected, atol=5e-4)


def test_a_window_between_a_cube_s_planes_gets_none_of_them(save):
    make_set(windows=([1.40e9, 1.41e9], [1.45e9, 1.46e9], [1.52e9]))
    save(lambda _, __, grid: [point_sky(grid, [[1]], 0, 0)], spw="0,2", channels=0)
    kinems.predict("obs-model.fits", "obs.ms")
    assert [cell[0, 0] for cell in cells("obs.ms", "MODEL_DATA")[::126]] == pytest.approx([1, 0, 1], abs=1e-4)
    with pytest.raises(InputError, match="corrected for the primary beam"):
        kinems.predict("obs-model-pbcor.fits", "obs.ms")


@pytest.mark.parametrize("step", [1.6e7, -1.6e7])
def test_channels_over_half_a_plane_beyond_a_cube_get_zero_and_a_cube_beyond_them_all_is_refused(
    step, caplog
):
    values = np.zeros((1, 2, 64, 64))
    values[..., *PIXEL] = 1
    make_set(windows=[FREQUENCY])
    kinems.predict(write_sky("cube.fits", values, CRPIX3=1.5, CRVAL3=1.435e9, CDELT3=step), "obs.ms")
    expected = fringe() * [0, 0, 1, 1, 1, 1, 0, 0]
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0], expected, atol=1e-4)
    assert "4 of 8 channels are in no plane" in caplog.text
    with pytest.raises(InputError, match=r"and the data between 1.4GHz and 1.47GHz"):
        kinems.predict(write_sky("far.fits", values, CRVAL3=2e9), "obs.ms")


def test_vlbi_s_line_and_continuum_share_an_origin_although_the_phases_are_lost():
    kinems.simulate(array="vlba", sky="point", channels=5, scans=8, integrations=2, output="obs.ms")
    rng, frequency = np.random.default_rng(0), column("obs.ms/SPECTRAL_WINDOW", "CHAN_FREQ")[0]
    with edit("obs.ms") as table:
        core, knot, line = (
            point(table.getcol("UVW"), frequency, *np.divide(mas, 6e4))
            for mas in ((0, 0), (-1, 0.6), (1.2, -0.8))
        )
        sky, dump = (
            core + 0.4 * knot + [0, 0, 0.7, 0, 0] * line,
            np.unique(table.getcol("TIME"), False, True)[1],
        )
        gains = np.exp(2j * np.pi * rng.random((16, 10)))
        first, second = (gains[dump, table.getcol(end), None] for end in ("ANTENNA1", "ANTENNA2"))
        data = (sky * first * second.conj())[..., None] * [1, 0, 0, 1]
        table.putcol("DATA", data + rng.normal(0, 0.01, (*data.shape, 2)) @ [1, 1j])
        table.putcol("WEIGHT_SPECTRUM", np.full(data.shape, 1e4))
    cube = {"continuum": "0~1,3~4", "first_channel": 2, "channels": 1, "outframe": "data"}
    kinems.image("obs.ms", size=32, cell="0.2mas", save_model=True, no_report=True, **cube)
    saved = column("obs.ms", "MODEL_DATA")[..., 0]
    np.testing.assert_allclose(saved / saved[:, :1], sky / sky[:, :1], atol=0.01)
    np.testing.assert_allclose(abs(saved), abs(sky), atol=0.01)
