"""The visibilities of points that lie on no regular grid, such as the pixels of another projection.

    V = Σ_j S_j exp(+2πi ν/c (u l_j + v m_j + w (n_j − 1)))

Few points are summed directly. Many are first spread on a grid with a windowed sinc, whose transform is
1 to a part in 10⁵ out to the longest baseline, so that the grid has the points' own visibilities.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import i0

from kinems.data.block import slabs
from kinems.measurement.flat_layers import height
from kinems.measurement.packing import predicted
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

PIXELS_PER_FRINGE = 4
TAPS, WINDOW_SHAPE = 16, 12.5  # a Kaiser window, which passes 1/4 cycle a pixel and stops 3/4
LARGEST_GRID = 4096  # pixels a side; a wider sky is cut into parts
GRIDDING_COST = 20  # of a sample or a pixel, in terms of a direct sum


def predicted_points(
    places: np.ndarray, flux: np.ndarray, uvw: np.ndarray, frequency: np.ndarray, threads: int | None
) -> np.ndarray:
    """(row, chan) in Jy, for `places` (2, point) of l and m, `flux` in Jy and `uvw` (row, 3) in metres."""
    grid, samples = _grid_around(places, uvw * frequency[-1] / SPEED_OF_LIGHT), len(uvw) * len(frequency)
    if len(flux) * samples <= GRIDDING_COST * (samples + grid.size**2):
        if len(flux) <= GRIDDING_COST or grid.size <= LARGEST_GRID:
            return _direct_sum(places, flux, uvw, frequency)
    elif grid.size <= LARGEST_GRID and 2 * grid.reach**2 < 1:
        return predicted(grid, _spread(places, flux, grid), uvw, frequency, threads)
    first, second = np.array_split(places[np.ptp(places, axis=1).argmax()].argsort(), 2)
    vis = predicted_points(places[:, first], flux[first], uvw, frequency, threads)
    return vis + predicted_points(places[:, second], flux[second], uvw, frequency, threads)


def _grid_around(places: np.ndarray, wavelengths: np.ndarray) -> ImageGrid:
    """Fine enough for the quickest fringe, which the w term hastens away from the centre."""
    radius = np.hypot(*places).max()
    slope = radius / np.sqrt(max(1 - radius**2, 1e-12))
    quickest = (abs(wavelengths[:, :2]).max(axis=1) + slope * abs(wavelengths[:, 2])).max()
    extent = np.ptp(places, axis=1).max()
    cell = min(1 / (PIXELS_PER_FRINGE * max(quickest, 1.0)), extent / TAPS or np.inf)
    east, north = (places.min(axis=1) + places.max(axis=1)) / 2
    return ImageGrid(2 * int(extent / cell / 2) + TAPS + 4, cell, offset=(east, north))


def _spread(places: np.ndarray, flux: np.ndarray, grid: ImageGrid) -> np.ndarray:
    """(y, x) in Jy/pixel."""

    def shares(pixel: np.ndarray, scale: np.ndarray | float) -> csr_array:
        """(point, pixel), along one axis."""
        nearby = np.floor(pixel).astype(int)[:, None] + np.arange(1 - TAPS // 2, 1 + TAPS // 2)
        distance = nearby - pixel[:, None]
        window = i0(WINDOW_SHAPE * np.sqrt(1 - (2 * distance / TAPS) ** 2)) / i0(WINDOW_SHAPE)
        values = np.sinc(distance) * window * scale
        starts = TAPS * np.arange(len(pixel) + 1)
        return csr_array((values.ravel(), nearby.ravel(), starts), (len(pixel), grid.size))

    x, y = grid.pixels(*places)
    image = np.zeros(grid.shape, flux.dtype)
    for run in slabs(len(flux), 1):
        part = (shares(y[run], flux[run, None]).T @ shares(x[run], 1.0)).tocoo()
        image[part.row, part.col] += part.data
    return image


def _direct_sum(places: np.ndarray, flux: np.ndarray, uvw: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    directions = np.vstack([places, height((places**2).sum(axis=0))])  # l, m and n − 1
    vis = np.empty((len(uvw), len(frequency)), np.result_type(flux, 1j))
    for run in slabs(len(uvw), len(frequency) * len(flux)):
        turns = (uvw[run] @ directions)[:, None, :] * (frequency[:, None] / SPEED_OF_LIGHT)
        vis[run] = np.exp(2j * np.pi * turns) @ flux
    return vis
