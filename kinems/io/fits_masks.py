"""Reading `--mask`: a FITS image of any grid, laid on another by its world coordinates."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from kinems.errors import InputError
from kinems.io.fits_coordinates import SkyCoordinates
from kinems.io.fits_files import opened
from kinems.sky.grid import ImageGrid


def read_mask(path: Path) -> Callable[[ImageGrid], np.ndarray]:
    """A function from a grid to (y, x), true where any plane of the file is finite and not zero."""
    with opened(path) as (header, values, _):
        stored = SkyCoordinates.of(path, header).dated()
        allowed = np.count_nonzero(values.reshape(-1, *values.shape[-2:]), axis=0) > 0

    def on_grid(grid: ImageGrid) -> np.ndarray:
        source = stored.labelled(grid.centre.frame)
        centre = grid.centre if source.placed else source.reference
        mask = np.zeros(grid.shape, bool)
        # Each way round, since either file's pixels may fall between the other's.
        y, x = np.indices(grid.shape).reshape(2, -1)
        inside, there = _nearest(source.pixels(*centre.offsets(grid.east[x], grid.north[y])), allowed.shape)
        mask[y[inside], x[inside]] = allowed[there]
        y, x = np.nonzero(allowed)
        east, north, towards = centre.cosines_of(*source.directions(x, y))
        mask[_nearest(grid.pixels(east[towards > 0], north[towards > 0]), grid.shape)[1]] = True
        if not mask.any():
            cause = f"The mask {path} allows no emission inside the field"
            raise InputError(cause, "Check its values and coordinates, and --field")
        return mask

    return on_grid


def _nearest(
    pixels: Sequence[np.ndarray], shape: tuple[int, ...]
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Which of these (x, y) fall in an image, and the (y, x) indices of those that do."""
    x, y = np.floor(np.array(pixels) + 0.501)  # ties go the same way whatever the rounding errors
    inside = (x >= 0) & (y >= 0) & (x < shape[1]) & (y < shape[0])
    return inside, (y[inside].astype(int), x[inside].astype(int))
