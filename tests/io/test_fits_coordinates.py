"""Plain headers are read without astropy's WCS, and must mean what it takes them to mean."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from kinems.io import fits_coordinates
from kinems.io.fits_coordinates import SkyCoordinates

CHOICES = {
    "CRVAL1": [None, 0, 187.3, -30.5], "CRVAL2": [None, 0, -61.2, 12, 90], "CRPIX1": [None, 3, 9.5, -40],
    "CRPIX2": [None, 5.0], "CDELT1": [-1e-3, 1e-3], "CDELT2": [1e-3, 1e-3, -1e-3, 2e-3],
    "CTYPE1": [None, "RA---SIN"], "CUNIT1": [None, "deg", "DEG", "deg", "arcsec"], "EQUINOX": [None, 2000.0],
    "RADESYS": [None, "FK5", "ICRS"], "LONPOLE": [None, 180.0, 180, 170], "LATPOLE": [None, -61.2, 90],
    "CROTA2": [None, 0.0, 0, 20], "PV2_2": [None, 0.0, 0, 0.3],
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
def test_plain_headers_mean_what_they_mean_to_wcslib(monkeypatch):
    rng, plain = np.random.default_rng(0), 0
    for _ in range(150):
        cards = {key: values[rng.integers(len(values))] for key, values in CHOICES.items()}
        header = fits.Header({"NAXIS1": 16, "NAXIS2": 12} | {k: v for k, v in cards.items() if v is not None})
        ours = SkyCoordinates.of(Path("model"), header)
        with monkeypatch.context() as patch:
            patch.setattr(fits_coordinates, "_plain_frame", lambda cards: None)
            theirs = SkyCoordinates.of(Path("model"), header)
        plain += ours.is_plain
        for name in ("frame", "native", "is_regular", "reference", "centre"):
            assert getattr(ours, name) == getattr(theirs, name), header
        assert ours.steps == pytest.approx(theirs.steps, rel=1e-14)
        assert ours.reference_pixel.tolist() == theirs.reference_pixel.tolist()
    assert 20 < plain < 130
