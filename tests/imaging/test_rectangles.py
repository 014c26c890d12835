"""Images whose width and height differ."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

import kinems
from kinems.errors import InputError
from tests.imaging.test_loop import CELL, Observation
from tests.sets import column, dirty, make_set

POINTS = [(1.0, 40, -12, -0.7), (0.5, -31, 15, 0.4)]  # Jy; pixels east and north; spectral index


@pytest.mark.parametrize(("width", "height"), [(64, 41), (37, 64)])
def test_a_dirty_rectangle_is_the_middle_of_the_square(width, height):
    square = dirty(make_set(), output="square").dirty.to_numpy().squeeze()
    found = dirty(size=width, height=height).dirty.to_numpy().squeeze()
    top, left = 32 - height // 2, 32 - width // 2
    np.testing.assert_allclose(found, square[top : top + height, left : left + width], atol=1e-4)
    whole, part = (WCS(fits.getheader(f"{name}-dirty.fits")).celestial for name in ("square", "out"))
    np.testing.assert_allclose(part.wcs_pix2world(0, 0, 0), whole.wcs_pix2world(left, top, 0), atol=1e-9)


def test_a_rectangle_is_deconvolved_with_spectra_and_predicts_its_data():
    observation = Observation(points=POINTS, band=0.5, channels=6)
    result = observation.image(size=107, height=50, save_model=True, no_report=False)
    image, alpha = result.image.to_numpy().squeeze(), result.alpha.to_numpy().squeeze()
    assert image.shape == (50, 107) and result.summary["rms_over_thermal"] < 1.2
    for flux, east, north, index in POINTS:
        assert image[25 + north, 53 - east] == pytest.approx(flux, rel=0.02)
        assert alpha[25 + north, 53 - east] == pytest.approx(index, abs=0.03)
    assert np.std(column("obs.ms", "MODEL_DATA")[..., 0] - observation.vis) < 0.02
    assert "107 × 50 pixels" in Path("obs-report.html").read_text()

    again = observation.image(size=107, height=50, start="obs-model.fits", output="again", passes=1)
    np.testing.assert_allclose(again.image.to_numpy().squeeze(), image, atol=0.01)


def test_kine_says_that_its_field_is_square():
    with pytest.raises(InputError, match="square"):
        kinems.image(make_set(), method="kine", size=32, height=16, cell=f"{CELL}arcsec")
