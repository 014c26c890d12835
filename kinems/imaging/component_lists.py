"""Between files, lists of components and pixels."""

from math import factorial
from pathlib import Path

import numpy as np

from kinems.imaging.placement import stated_centre
from kinems.io.clean_tables import read_clean_table
from kinems.io.difmap_models import read_difmap
from kinems.io.fits_models import FitsModel, read_model
from kinems.measurement.resampling import deposit
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import ImageGrid

DIFMAP_SUFFIXES = (".mod", ".mfit", ".cmod", ".txt")


def read_sky(path: Path) -> tuple[Gaussians | None, FitsModel | None]:
    """A Difmap model, or a FITS image with its CC table if it has one.

    The components are about the phase centre of the data that they were made from.
    """
    if path.suffix.lower() in DIFMAP_SUFFIXES and path.is_file():
        return read_difmap(path), None
    model = read_model(path)
    table = read_clean_table(model)
    return table.about(stated_centre(model)) if table and table.centre else table, model


def on_pixels(sky: Gaussians, grid: ImageGrid, terms: int = 1) -> np.ndarray:
    """(term, y, x) in Jy/pixel, for a `sky` about the grid's centre. Its spectra are series in ln(ν/ν₀)."""
    points = sky.as_points(grid.cell / 2)
    flux = np.array([points.flux * points.index**k / factorial(k) for k in range(terms)])
    return deposit(flux, *grid.pixels(points.east, points.north), grid.shape)
