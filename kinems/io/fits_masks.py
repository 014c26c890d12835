"""Reading `--mask`: a FITS image of any grid, laid on another by its world coordinates."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from kinems.errors import InputError
from kinems.io.fits_files import opened
from kinems.io.fits_models import reference_point
from kinems.sky.grid import ImageGrid
from kinems.units import DEGREE


def read_mask(path: Path) -> Callable[[ImageGrid], np.ndarray]:
    """A function from a grid to (y, x), true where any plane of the file is finite and not zero."""
    from astropy.wcs import WCS  # slow to import

    with opened(path) as (header, values, _):
        if not {"CDELT1", "CD1_1"} & set(header):
            raise InputError(f"{path} has no image with a pixel size", "Give a FITS image with CDELT")
        allowed = np.count_nonzero(values.reshape(-1, *values.shape[-2:]), axis=0) > 0
        placed = reference_point(path, header) is not None
        for axis, kind in ((1, "RA---SIN"), (2, "DEC--SIN")):
            header.setdefault(f"CTYPE{axis}", kind)
            header.setdefault(f"CRPIX{axis}", header[f"NAXIS{axis}"] // 2 + 1)
        stored = WCS(header, naxis=2)

    def on_grid(grid: ImageGrid) -> np.ndarray:
        source, target = stored.deepcopy(), WCS(naxis=2)
        target.wcs.ctype, target.wcs.crpix = ["RA---SIN", "DEC--SIN"], [grid.size // 2 + 1] * 2
        target.wcs.crval = [grid.centre.ra / DEGREE, grid.centre.dec / DEGREE]
        target.wcs.cdelt = [-grid.cell / DEGREE, grid.cell / DEGREE]
        if not placed:
            source.wcs.crval = target.wcs.crval
        mask = np.zeros(grid.shape, bool)
        # Each way round, since either file's pixels may fall between the other's.
        y, x = np.indices(grid.shape).reshape(2, -1)
        inside, there = _nearest(source.wcs_world2pix(*target.wcs_pix2world(x, y, 0), 0), allowed.shape)
        mask[y[inside], x[inside]] = allowed[there]
        y, x = np.nonzero(allowed)
        mask[_nearest(target.wcs_world2pix(*source.wcs_pix2world(x, y, 0), 0), grid.shape)[1]] = True
        if not mask.any():
            cause = f"The mask {path} allows no emission inside the field"
            raise InputError(cause, "Check its values and coordinates, and --field")
        return mask

    return on_grid


def _nearest(pixels: list[np.ndarray], shape: tuple[int, ...]) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Which of these (x, y) fall in an image, and the (y, x) indices of those that do."""
    x, y = np.floor(np.array(pixels) + 0.501)  # ties go the same way whatever the rounding errors
    inside = (x >= 0) & (y >= 0) & (x < shape[1]) & (y < shape[0])
    return inside, (y[inside].astype(int), x[inside].astype(int))
