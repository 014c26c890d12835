"""Masks that are regions, CASA images or cubes."""

from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from casacore.images import image

import kinems
from kinems.errors import InputError
from kinems.io.fits_images import sky_cards
from kinems.io.fits_masks import read_mask
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import SkyModel
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction
from tests.sets import ARCSEC, GRID, make_set, write_sky

FIELD = ImageGrid(64, 60 * ARCSEC, Direction(1.0, 0.5))
Y, X = np.indices(FIELD.shape)
PLACE = SkyCoord(*WCS(sky_cards(FIELD)).pixel_to_world_values(20, 41), unit="deg")
DS9 = "# Region file format: DS9\n"
CIRCLE = np.hypot(X - 20, Y - 41) < 5.5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"#CRTFv0\ncircle[[{PLACE.ra.deg}deg, {PLACE.dec.deg}deg], 5.5pix]", CIRCLE),
        ("#CRTFv0\ncircle[[20pix, 41pix], 5.5arcmin]\nann circle[[9pix, 9pix], 3pix]", CIRCLE),
        ("#CRTFv0\nbox[[3pix, 4pix], [5pix, 8pix]]", (abs(X - 4) <= 1) & (abs(Y - 6) <= 2)),
        (f"{DS9}galactic\ncircle({PLACE.galactic.l.deg},{PLACE.galactic.b.deg},5.5')", CIRCLE),
        (f"{DS9}image\ncircle(21,42,5.5)\n-circle(21,42,0.5)", CIRCLE & ((X != 20) | (Y != 41))),
    ],
    ids=["CRTF", "pixels", "edges", "DS9", "hole"],
)  # fmt: skip
def test_regions_hold_the_pixels_that_they_enclose(text, expected):
    Path("mask.txt").write_text(text + "\n", "utf-8")
    assert (read_mask(Path("mask.txt"))(FIELD) == expected).all()


@pytest.mark.parametrize("line", ["circle(21,42,5)\nblob(1,2)", "circle(900,900,2)"])
def test_regions_that_cannot_be_used_are_refused(line):
    Path("mask.reg").write_text(f"image\n{line}\n", "utf-8")
    with pytest.raises(InputError, match=r"mask\.reg"):
        read_mask(Path("mask.reg"))(FIELD)


@pytest.mark.parametrize("name", ["mask.fits", "mask.image"])
def test_each_plane_takes_the_mask_at_its_own_frequency(monkeypatch, name):
    class Echo(Dirty):
        def reconstruct(self, observation, grid):
            return Reconstruction(
                grid, observation, SkyModel(grid, 1.0 * self.job.mask(grid)[None, None, None])
            )

    monkeypatch.setattr("kinems.imaging.solving.choose_imager", lambda _, options, job: Echo(options, job))
    planes = np.zeros((1, 3, 64, 64), np.float32)
    planes[0, 0, 5, 6] = planes[0, 2, 40, 30] = 1
    write_sky("mask.fits", planes, CRVAL3=1.42e9, CDELT3=-1e7, SPECSYS="BARYCENT", RESTFRQ=1.42e9)
    image("mask.fits").saveas("mask.image")
    model = kinems.image(make_set(), **GRID, channels=0, mask=name, no_report=True).model
    assert np.argwhere(model.squeeze().to_numpy()).tolist() == [[0, 40, 30], [2, 5, 6]]
