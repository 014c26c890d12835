"""One frame and Stokes parameter of an observation, imaged exactly, with the wgridder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kinems.core.grid import ImageGrid
from kinems.core.imager import Observation
from kinems.core.units import SPEED_OF_LIGHT
from kinems.core.visibilities import Block
from kinems.imagers.learned.problem import flat_taper
from kinems.operators.weighting import Weighting
from kinems.operators.wgridder import WGridder


class Response(NamedTuple):
    """Leading axes of length 2 are the natural and the flat weighting."""

    psfs: np.ndarray  # (2, 2 size, 2 size), with w neglected
    noise: np.ndarray  # (2,), the Jy/beam that the weights imply
    w_phase: float  # radians that the rms w adds at the field's corner


class Misfit(NamedTuple):
    images: np.ndarray  # (2, y, x), Jy/beam
    chi2: float  # reduced, on the weights' own scale


@dataclass(frozen=True)
class Plane:
    observation: Observation
    grid: ImageGrid
    frame: int
    stokes: int
    threads: int | None

    @property
    def is_empty(self) -> bool:
        return not self._density.any()

    def response(self) -> Response:
        def measure(block: Block) -> tuple[np.ndarray, ...]:
            doubled = replace(self.grid, size=2 * self.grid.size)
            gridder = WGridder(doubled, block.uvw * [1, 1, 0], block.frequency, self.threads)
            weights, ones = self._weights(block), np.broadcast_to(np.complex64(1), block.status.shape)
            variance = np.divide(weights, weights[0], out=np.zeros_like(weights), where=weights > 0) * weights
            psfs = np.array([gridder.adjoint(ones, one) for one in weights])
            w_squared = block.uvw[:, 2] ** 2 @ (
                weights[0] @ np.float32(block.frequency / SPEED_OF_LIGHT) ** 2
            )
            return psfs, variance.sum((1, 2), float), w_squared

        psfs, variance, w_squared = self._sum(measure)
        w_phase = self.grid.w_phase(np.sqrt(w_squared / self._totals[0]))
        return Response(
            psfs / self._totals[:, None, None].astype(np.float32), np.sqrt(variance) / self._totals, w_phase
        )

    def misfit(self, model: np.ndarray) -> Misfit:
        """Of the data less a (y, x) `model` in Jy/pixel."""

        def measure(block: Block) -> tuple[np.ndarray, ...]:
            gridder = WGridder(self.grid, block.uvw, block.frequency, self.threads)
            weights = self._weights(block)
            left = block.vis[0] - gridder.forward(model) if model.any() else block.vis[0]
            sums = (weights[0] * (left.real**2 + left.imag**2)).sum(dtype=float), np.count_nonzero(weights[0])
            return np.array([gridder.adjoint(left, one) for one in weights]), np.array(sums)

        images, (chi2, count) = self._sum(measure)
        return Misfit(images / self._totals[:, None, None].astype(np.float32), float(chi2 / (2 * count)))

    @cached_property
    def _density(self) -> np.ndarray:
        return self._sum(lambda block: (Weighting().density(self.grid, block),))[0]

    @cached_property
    def _taper(self) -> np.ndarray:
        return flat_taper(self._density)

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.array([self._density.sum(), (self._density * self._taper).sum()])

    def _weights(self, block: Block) -> np.ndarray:
        """(2, row, chan)."""
        flat = Weighting().weights(self.grid, block, self._taper)[0]
        return np.array([block.weight[0] * (flat > 0), flat])

    def _sum(self, measure: Callable[[Block], tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        frames, plane = self.observation.frames, slice(self.stokes, self.stokes + 1)

        def own_part(block: Block) -> tuple[np.ndarray, ...]:
            block = replace(block, vis=block.vis[plane], weight=block.weight[plane])
            block = block if len(frames) == 1 else block.rows(frames.index(block.time) == self.frame)
            return measure(block) if len(block.time) else ()

        def add(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
            return tuple(map(np.add, a, b)) if a and b else a or b

        return self.observation.visibilities.reduce(own_part, add)
