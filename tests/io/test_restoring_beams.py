"""A restored cube as a sky: each plane has its own beam."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from kinems.errors import InputError
from kinems.io.fits_models import read_model

FWHM = np.array([[3.0, 4.0], [5.0, 5.5], [8.0, 7.0]])  # (plane, stokes), in pixels of 1″


def restored_point(step=1e6, unit="arcsec", arcsec=1.0, planes=3, blank=False):
    """1 Jy in Stokes I and Q of each plane, whose table lists the beams in no order."""
    y, x = np.indices((64, 64)) - 32
    images = 0.5 ** (4 * (x**2 + (2 * y) ** 2) / (2 * FWHM.T[..., None, None]) ** 2)
    header = fits.Header({"BUNIT": "Jy/beam", "CDELT1": -1 / 3600, "CDELT2": 1 / 3600})
    header.update(CTYPE3="FREQ", CRVAL3=1e9, CRPIX3=1, CDELT3=step, CTYPE4="STOKES", CRVAL4=1, CRPIX4=1)
    plane, stokes = np.indices(FWHM.shape).reshape(2, -1)[:, [4, 1, 0, 5, 2, 3]]
    minor = FWHM[plane, stokes] * arcsec
    if blank:
        images[:, 1], minor[plane == 1] = np.nan, 0
    columns = [
        fits.Column("BMAJ", "E", unit, array=2 * minor),
        fits.Column("BMIN", "E", unit, array=minor),
        fits.Column("BPA", "E", "deg", array=np.full(6, 90)),
        fits.Column("CHAN", "J", array=plane),
        fits.Column("POL", "J", array=stokes),
    ]
    table = fits.BinTableHDU.from_columns(columns, name="BEAMS")
    fits.HDUList([fits.PrimaryHDU(images[:, :planes], header), table]).writeto("cube.fits")
    return read_model(Path("cube.fits")).images[0, :, :2].sum(axis=(2, 3))


@pytest.mark.parametrize("layout", [{}, {"step": -1e6}, {"unit": "deg", "arcsec": 1 / 3600}])
def test_each_plane_is_converted_with_its_own_beam(layout):
    assert restored_point(**layout) == pytest.approx(1, rel=1e-4)


def test_a_blank_plane_needs_no_beam():
    assert restored_point(blank=True)[:, 0] == pytest.approx([1, 0, 1], rel=1e-4)


def test_a_table_of_other_planes_is_refused():
    with pytest.raises(InputError, match="2 planes, and its BEAMS table has the beams of 3"):
        restored_point(planes=2)
