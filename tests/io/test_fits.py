import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from kinems.io.fits_models import read_model
from tests.references import needs
from tests.sets import ARCSEC, EAST, NORTH, START, dirty, edit, make_set

NASTY = "it's <b>µ\n" + "'" * 80


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("size", [64, 65])
def test_the_peak_has_the_point_s_world_coordinates(size):
    dirty(make_set(), size=size)
    image, header = fits.getdata("out-dirty.fits", header=True)
    y, x = np.unravel_index(image.argmax(), image.shape)[2:]
    east, north = np.array([EAST, NORTH]) * 60 * ARCSEC
    expected = SkyCoord(1.0, 0.5, unit="rad", frame="fk5").directional_offset_by(
        np.arctan2(east, north) * units.rad, np.arcsin(np.hypot(east, north)) * units.rad
    )
    assert WCS(header).celestial.pixel_to_world(x, y).separation(expected).arcsec < 1e-3
    assert (header["CRVAL3"], header["CDELT3"], header["BUNIT"]) == (1.41e9, 3e7, "Jy/beam")


def test_the_beam_matches_the_psf_at_half_power():
    with edit(make_set()) as table:
        skew = np.array([[1, 0, 0], [0.5, 0.5, 0], [0, 0, 1]])
        table.putcol("UVW", table.getcol("UVW") @ skew)
    psf = dirty(size=256, cell="10arcsec").psf.squeeze()
    header = fits.getheader("out-psf.fits")
    for width, angle in ((header["BMAJ"], header["BPA"]), (header["BMIN"], header["BPA"] + 90)):
        east, north = 1800 * width * np.sin(np.radians(angle)), 1800 * width * np.cos(np.radians(angle))
        assert psf.interp(east=east, north=north) == pytest.approx(0.5, abs=0.02)
    assert header["BMAJ"] > 1.5 * header["BMIN"]


def test_a_video_is_dated_by_its_times_table():
    dirty(make_set(), frames="scan")
    with fits.open("out-dirty.fits") as hdus:
        assert (hdus[0].header["CTYPE3"], hdus[0].header["CDELT3"]) == ("TIME", 600)
        np.testing.assert_allclose(
            hdus["TIMES"].data["MJD"], (START + 600 * np.arange(6)) / 86400, rtol=1e-13
        )
    assert fits.getval("out-frames/t0002-dirty.fits", "DATE-OBS") == "2020-05-31T00:20:00.000"


@needs("fitsverify")
@pytest.mark.parametrize(
    "options", [{"stokes": "IQUV"}, {"frames": "scan"}, {"frames": "1500s"}, {"channels": 3, "stokes": "IV"}]
)
def test_products_pass_fitsverify(options, tmp_path):
    dirty(make_set(fields=(NASTY,)), **options)
    checked = subprocess.run(["fitsverify", "-q", *tmp_path.rglob("*.fits")], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("shape", [(8, 6), (1, 8, 6), (1, 1, 1, 8, 6)])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_model_may_have_any_degenerate_axes_and_either_handedness(shape, sign, tmp_path):
    values = np.zeros((8, 6))
    values[6, 2 + sign] = 3  # one pixel east and two north
    header = fits.Header({"CDELT1": sign / 3600, "CDELT2": 1 / 3600, "CRPIX1": 3, "CRPIX2": 5})
    fits.writeto("model.fits", values.reshape(shape), header)
    model = read_model(tmp_path / "model.fits").sky()
    (y,), (x,) = np.nonzero(model.images[0, 0, 0])
    assert (model.grid.east[x], model.grid.north[y]) == pytest.approx((ARCSEC, 2 * ARCSEC))


def read_ones(unit, kind=fits.PrimaryHDU):
    """64 pixels of 2", under a beam of ten pixels."""
    beam = np.sqrt(40 / 1.13309) / 3600
    image = kind(
        np.ones((8, 8)), fits.Header({"CDELT1": -1 / 1800, "CDELT2": 1 / 1800, "BUNIT": unit, "BMAJ": beam})
    )
    fits.HDUList([fits.PrimaryHDU()] * (kind is fits.ImageHDU) + [image]).writeto("model.fits.gz")
    return read_model(Path("model.fits.gz"))


def test_a_model_may_lie_in_an_extension():
    assert read_ones("", fits.ImageHDU).images.sum() == 64


@pytest.mark.parametrize(
    ("unit", "janskys"),
    [
        ("JY/PIXEL", 1), ("Jy", 1), ("jy / px", 1), ("Jy pixel-1", 1), ("mJy/pixel", 1e-3), ("UJY/PIX", 1e-6),
        ("JY/BEAM", 0.1), ("mJy beam-1", 1e-4), ("MJy/beam", 1e5), ("Jy/arcsec2", 4),
        ("MJy/sr", 4e6 * ARCSEC**2),
    ],
)  # fmt: skip
def test_a_model_is_converted_to_janskys_a_pixel(unit, janskys):
    model = read_ones(unit)
    assert model.is_in_janskys and model.images.sum() == pytest.approx(64 * janskys, rel=1e-4)
    assert model.restored == ("beam" in unit.lower())


@pytest.mark.parametrize("unit", ["MJY/BEAM", "K", "Jy/beam.km/s", "counts", "(("])
def test_an_ambiguous_or_foreign_unit_gives_no_flux(unit):
    assert not read_ones(unit).is_in_janskys
