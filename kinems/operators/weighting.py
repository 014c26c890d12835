"""Natural, uniform and Briggs weights, counted on the image's own grid as tclean counts them."""

from dataclasses import dataclass

import numpy as np

from kinems.core.cube import Beam
from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.visibilities import Block

SLAB_SAMPLES = 2**17  # small enough for the temporaries to stay in cache
DEEPEST_TAPER = -30.0  # as a logarithm; a weight of zero would read as a sample off the grid


@dataclass(frozen=True)
class Weighting:
    scheme: str = "natural"
    robust: float = 0.5
    uv_taper: Beam | None = None  # the Gaussian on the sky whose transform multiplies the weights

    def density(self, grid: ImageGrid, block: Block) -> np.ndarray:
        """The sum of natural weights in each cell of the upper half of the uv plane: (stokes, cell)."""
        cells = _cells(grid, block).ravel()
        return np.array(
            [np.bincount(cells, plane.ravel(), _cell_count(grid) + 1)[:-1] for plane in block.weight]
        )

    def taper(self, density: np.ndarray) -> np.ndarray:
        """The factor by which each cell's natural weights are multiplied: (stokes, cell)."""
        if self.scheme == "uniform":
            return np.divide(1, density, out=np.zeros_like(density), where=density > 0)
        total, squares = density.sum(-1, keepdims=True), (density**2).sum(-1, keepdims=True)
        f_squared = (5 * 10.0**-self.robust) ** 2 * total / np.where(squares > 0, squares, 1)
        return 1 / (1 + f_squared * density)

    def weights(self, grid: ImageGrid, block: Block, taper: np.ndarray | None) -> np.ndarray:
        """Imaging weights (stokes, row, chan); zero beyond the pixels' Nyquist limit."""
        if taper is None:
            taper = np.ones((len(block.weight), _cell_count(grid)))
        factors = np.pad(taper.astype(np.float32), [(0, 0), (0, 1)]).take(_cells(grid, block), axis=1)
        if self.uv_taper is not None:
            exponent = self.uv_taper.exponent(block.wavelengths(0), block.wavelengths(1))
            factors *= np.exp(exponent.clip(min=DEEPEST_TAPER), dtype=np.float32)
        return block.weight * factors


def require_samples(any_on_grid: bool | np.bool_) -> None:
    """Refuse pixels so coarse that every sample lies beyond their Nyquist limit."""
    if not any_on_grid:
        raise InputError("Every baseline is too long for pixels of this size", "Use a smaller --cell")


def _cell_count(grid: ImageGrid) -> int:
    return grid.size * ((grid.size + 1) // 2)


def _cells(grid: ImageGrid, block: Block) -> np.ndarray:
    """Each sample's cell, (row, chan); one past the last for a sample off the grid."""
    cells = np.empty(block.status.shape, np.int32)
    step = max(1, SLAB_SAMPLES // len(block.frequency))
    for start in range(0, len(cells), step):
        slab = block.rows(slice(start, start + step))
        folded = np.where(slab.uvw[:, 1:2] < 0, -grid.width, grid.width)
        u, v = slab.wavelengths(0) * folded, slab.wavelengths(1) * folded
        inside = (abs(u) < grid.size / 2) & (v < grid.size / 2)
        cells[start : start + step] = np.where(
            inside, np.floor(v) * grid.size + np.floor(u + grid.size / 2), _cell_count(grid)
        )
    return cells
