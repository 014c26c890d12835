"""Smooth maps, such as beams, held at widely spaced knots and interpolated to an image's pixels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinems.sky.grid import ImageGrid

Box = tuple[slice, slice]  # rows and columns
EVERYWHERE: Box = slice(None), slice(None)
SMALLEST_BOX = 32  # pixels a side; the gridder gains nothing from fewer


@dataclass(frozen=True)
class Lattice:
    """Knots lie at multiples of `step` from the phase centre, so that any two grids agree on a map."""

    grid: ImageGrid
    step: float  # radians

    @cached_property
    def knots(self) -> ImageGrid:
        """They reach two steps beyond the grid, as cubic interpolation needs."""
        (rows, north), (columns, west) = (self._span(one) for one in (self.grid.north, -self.grid.east))
        return ImageGrid(1, self.step, self.grid.centre, (-west, north)).with_shape(rows, columns)

    def at_pixels(self, values: np.ndarray, knots: Box = EVERYWHERE, pixels: Box = EVERYWHERE) -> np.ndarray:
        """Values (..., y, x) at some `knots`, with zero at the rest, interpolated to some `pixels`."""
        up, across = (
            one[own, theirs] for one, own, theirs in zip(self._matrices, pixels, knots, strict=True)
        )
        return up @ values.astype(np.float32, copy=False) @ across.T

    def pixels_of(self, knots: Box) -> Box | None:
        """The pixels among these knots; None if there are none. Sides are even, where the grid allows."""
        found = []
        for matrix, own in zip(self._matrices, knots, strict=True):
            among = np.flatnonzero(matrix[:, own].sum(axis=1) > 0.5).tolist()
            if not among:
                return None
            length = min(max(2 * math.ceil(len(among) / 2), SMALLEST_BOX), len(matrix))
            start = min(among[0], len(matrix) - length)
            found.append(slice(start, start + length))
        return found[0], found[1]

    def knots_of(self, pixels: Box) -> Box:
        """Those that the values at these pixels depend on."""
        used = (np.flatnonzero(one[own].any(axis=0)) for one, own in zip(self._matrices, pixels, strict=True))
        rows, columns = (slice(one[0], one[-1] + 1) for one in used)
        return rows, columns

    def _span(self, places: np.ndarray) -> tuple[int, float]:
        """The number of knots along one axis, and the middle one's place."""
        first, last = math.floor(places[0] / self.step) - 1, math.floor(places[-1] / self.step) + 2
        count = last - first + 1
        return count, (first + count // 2) * self.step

    @cached_property
    def _matrices(self) -> list[np.ndarray]:
        """For each axis, (pixel, knot): the weights of Lagrange's cubic through the four nearest knots."""
        matrices = []
        for pixels, knots in (self.grid.north, self.knots.north), (self.grid.east, self.knots.east):
            away = (abs(pixels[:, None] - knots) / self.step).clip(max=2)
            inner, outer = (1 - away**2) * (2 - away) / 2, (1 - away) * (2 - away) * (3 - away) / 6
            matrices.append(np.where(away < 1, inner, outer).astype(np.float32))
        return matrices
