"""Natural, uniform and Briggs weights, counted on the image's own grid as tclean counts them.

A *density* is the sum of natural weights in each cell of the upper half of the uv plane, (stokes, cell).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kinems.data.block import Block, slabs
from kinems.data.census import Census
from kinems.data.chunks import Stream, merged_by_key
from kinems.data.observation import Observation
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.runtime.reduction import pairwise_reduce
from kinems.sky.cube import Beam
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans
from kinems.units import SPEED_OF_LIGHT

T = TypeVar("T")
Densities = dict[int, np.ndarray]  # for each frame that has rows

DEEPEST_TAPER = -30.0  # as a logarithm; a weight of zero would read as a sample off the grid
NATURAL, FLAT = 0, 1  # the two weightings that solvers see, as indices
SPARSE_CELL = 0.2  # of the mean weight in a uv cell; emptier cells are not raised to full gain
ALL_TIME = Spans(np.zeros(1), np.zeros(1))


@dataclass(frozen=True)
class Weighting:
    scheme: str = "natural"
    robust: float = 0.5
    uv_taper: Beam | None = None  # the Gaussian on the sky whose transform multiplies the weights

    def taper(self, density: np.ndarray) -> np.ndarray:
        """The `cell_factors` of uniform or Briggs weights."""
        if self.scheme == "uniform":
            return cell_factors(np.divide(1, density, out=np.zeros_like(density), where=density > 0))
        total, squares = density.sum(-1, keepdims=True), (density**2).sum(-1, keepdims=True)
        f_squared = (5 * 10.0**-self.robust) ** 2 * total / np.where(squares > 0, squares, 1)
        return cell_factors(1 / (1 + f_squared * density))

    def factors(self, grid: ImageGrid, block: Block, taper: np.ndarray | None) -> np.ndarray:
        """Imaging over natural weights, (stokes or 1, row, chan); zero beyond the pixels' Nyquist limit."""
        cells = _cells(grid, block.uvw, block.frequency)
        factors = (
            (cells[None] < _cell_count(grid)).astype(np.float32)
            if taper is None
            else taper.take(cells, axis=1)
        )
        if self.uv_taper is not None:
            exponent = self.uv_taper.exponent(block.wavelengths(0), block.wavelengths(1))
            factors *= np.exp(exponent.clip(min=DEEPEST_TAPER), dtype=np.float32)
        return factors


def flat_taper(density: Any) -> Any:
    """The factor from natural to flat weights, given their sum in each uv cell: (..., cell).

    Flat weights are nearly uniform: they give every measured spatial frequency the same gain.
    """
    return 1 / (density / density.mean(axis=-1, keepdims=True) + SPARSE_CELL)


def cell_factors(taper: np.ndarray) -> np.ndarray:
    """The factors (stokes, cell) on natural weights, with a last one of zero for samples off the grid."""
    return np.pad(taper.astype(np.float32), [(0, 0), (0, 1)])


def densities(observation: Observation, grid: ImageGrid) -> Densities:
    """Counted only once for an observation."""
    frames, key = observation.frames, (grid.size, grid.cell)
    if key not in observation.densities:
        observation.densities[key] = observation.visibilities.reduce_streams(
            lambda stream: _count(stream, grid, frames, lambda block: None, lambda a, b: None)[0],
            partial(merged_by_key, np.add),
        )
    return observation.densities[key]


def census_and_density(visibilities: Visibilities, grid: ImageGrid) -> tuple[Census, Densities]:
    """Both from one reading, with all times as one frame."""
    found, census = visibilities.reduce_streams(
        lambda stream: _count(stream, grid, ALL_TIME, Census.of_block, Census.merged),
        lambda a, b: (merged_by_key(np.add, a[0], b[0]), a[1].merged(b[1])),
    )
    return census, found


def add_to_density(density: np.ndarray, grid: ImageGrid, block: Block) -> None:
    """`density` is as `empty_density` gives it."""
    for rows in slabs(*block.status.shape):
        cells = _cells(grid, block.uvw[rows], block.frequency).ravel()
        for plane, weight in zip(density, block.weight[:, rows], strict=False):
            np.add.at(plane, cells, weight.astype(float).ravel())


def empty_density(grid: ImageGrid, stokes: int) -> np.ndarray:
    """With a last cell for samples off the grid."""
    return np.zeros((stokes, _cell_count(grid) + 1))


def require_samples(any_on_grid: bool | np.bool_) -> None:
    """Refuse pixels so coarse that every sample lies beyond their Nyquist limit."""
    if not any_on_grid:
        raise InputError("Every baseline is too long for pixels of this size", "Use a smaller --cell")


def _count(
    stream: Stream,
    grid: ImageGrid,
    frames: Spans,
    measure: Callable[[Block], T],
    combine: Callable[[T, T], T],
) -> tuple[Densities, T]:
    """The stream's densities, and a second reduction of its blocks."""
    found: Densities = {}

    def measures() -> Iterator[T]:
        for block, measured in stream.blocks(lambda block: (block, measure(block))):
            for frame, rows in frames.members(block.time) if len(frames) > 1 else [(0, slice(None))]:
                if frame not in found:
                    found[frame] = empty_density(grid, len(block.weight))
                add_to_density(found[frame], grid, block.rows(rows))
            yield measured

    second = pairwise_reduce(combine, measures())
    return {frame: density[:, :-1] for frame, density in found.items()}, second


def _cell_count(grid: ImageGrid) -> int:
    return grid.size * ((grid.size + 1) // 2)


def _cells(grid: ImageGrid, uvw: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Each sample's cell, (row, chan); one past the last for a sample off the grid."""
    per_metre, half = frequency * (grid.width / SPEED_OF_LIGHT), grid.size / 2
    east, north = np.where(uvw[:, 1] < 0, -uvw[:, 0], uvw[:, 0]), abs(uvw[:, 1])
    u, v = (np.dot(one[:, None], per_metre[None]) for one in (east, north))  # quicker than `outer`
    if max(abs(east).max(), north.max()) * per_metre[-1] >= half:
        outside = (abs(u) >= half) | (v >= half)
        u[outside], v[outside] = -half, (grid.size + 1) // 2
    u += half
    cells = v.astype(np.intp)
    cells *= grid.size
    cells += u.astype(np.intp)
    return cells
