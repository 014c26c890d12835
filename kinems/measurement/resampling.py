"""Moving images between grids with their flux conserved."""

from itertools import product

import numpy as np
import scipy  # loads `interpolate`, which is slow to import, on first use
from scipy.ndimage import gaussian_filter, map_coordinates

from kinems.measurement.phase_shift import PhaseShift
from kinems.sky.grid import ImageGrid

DEPTH = 1e-12  # of the peak; interpolation in the logarithm needs a floor


def rebin(
    images: np.ndarray, source: ImageGrid, target: ImageGrid, offset: tuple[float, float] = (0.0, 0.0)
) -> np.ndarray:
    """Jy/pixel (..., y, x): each pixel's flux is shared among the pixels that it overlaps.

    The target's centre lies `offset` radians east and north of the source's.
    """

    def overlap(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        top = np.minimum(new[:, None] + target.cell / 2, old + source.cell / 2)
        bottom = np.maximum(new[:, None] - target.cell / 2, old - source.cell / 2)
        return (top - bottom).clip(0) / source.cell

    up, across = (
        overlap(source.north, target.north + offset[1]),
        overlap(source.east, target.east + offset[0]),
    )
    return up @ images @ across.T


def reproject(images: np.ndarray, source: ImageGrid, target: ImageGrid) -> np.ndarray:
    """Jy/pixel (frame, y, x) on a grid that may have another centre, and so another north."""
    if source.centre.separation(target.centre) < 0.01 * target.cell:
        return rebin(images, source, target)
    offset, around = source.centre.cosines(target.centre), ImageGrid(2 * target.size, target.cell)
    east, north = np.broadcast_arrays(*target.offsets())
    directions = np.stack([east, north, np.sqrt(1 - east**2 - north**2)], axis=-1)
    there = (PhaseShift(target.centre, source.centre).baselines(directions)[..., :2] - offset) / target.cell
    pixels = [target.size + there[..., 1], target.size - there[..., 0]]
    return np.array([map_coordinates(one, pixels, order=1) for one in rebin(images, source, around, offset)])


def deposit(flux: np.ndarray, x: np.ndarray, y: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Fluxes (..., point) at x and y as images (..., y, x). Each is shared among four pixels."""
    rows, columns = shape
    gridded = np.zeros((rows * columns, *flux.shape[:-1]))
    for row, column in product((np.floor(y), np.floor(y) + 1), (np.floor(x), np.floor(x) + 1)):
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        shares = flux * (1 - abs(row - y)) * (1 - abs(column - x))
        np.add.at(gridded, (row * columns + column)[inside].astype(int), np.moveaxis(shares, -1, 0)[inside])
    return np.moveaxis(gridded, 0, -1).reshape(*flux.shape[:-1], *shape)


def resample(frame: np.ndarray, source: ImageGrid, target: ImageGrid) -> np.ndarray:
    """A smooth (stokes, y, x) frame with positive Stokes I, on other pixels.

    Log intensity and fractional polarisation are interpolated, which is exact for a Gaussian.
    """
    if np.isclose(target.cell, source.cell, rtol=1e-9, atol=0):
        return rebin(frame, source, target)
    cell = target.cell / np.ceil(2 * target.cell / source.cell) if target.cell > source.cell else target.cell
    fine = ImageGrid(2 * int(np.ceil(source.width / cell / 2)) + 2, cell)
    inside = (fine.north >= source.north[0] - source.cell / 2) & (
        fine.north < source.north[-1] + source.cell / 2
    )
    spline = scipy.interpolate.CubicSpline(source.north, np.eye(source.size))(
        fine.north.clip(*source.north[[0, -1]])
    )
    intensity = frame[0] + DEPTH * frame[0].max()
    bright = np.exp(spline @ np.log(intensity) @ spline.T) * np.outer(inside, inside)
    # Interpolation changes a sharp peak's flux, so each neighbourhood is given back its own.
    wanted, found = (
        gaussian_filter(one.astype(float), 1.5) for one in (intensity, rebin(bright, fine, source))
    )
    bright *= np.exp(spline @ np.log(wanted / found) @ spline.T)
    bright *= frame[0].sum() / bright.sum()
    fractions = spline @ (frame[1:] / intensity) @ spline.T
    return rebin(np.concatenate([bright[None], bright * fractions]), fine, target)
