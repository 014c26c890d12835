"""One frame and Stokes parameter of an observation, imaged exactly, with the wgridder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kinems.data.block import Block
from kinems.data.observation import Observation
from kinems.measurement.streaming import GriddingPass
from kinems.measurement.weighting import Weighting, cell_factors, densities
from kinems.sky.grid import ImageGrid
from kinems.solvers.learned.problem import flat_taper
from kinems.units import SPEED_OF_LIGHT

RESIDUAL_ACCURACY = 1e-3  # errors are relative to the residual, and the next major cycle mends them


class Response(NamedTuple):
    """Leading axes of length 2 are the natural and the flat weighting."""

    psfs: np.ndarray  # (2, 2 size, 2 size), with w neglected
    noise: np.ndarray  # (2,), the Jy/beam that the weights imply
    w_phase: float  # radians that the rms w adds at the field's corner


class Misfit(NamedTuple):
    images: np.ndarray  # (2, y, x), Jy/beam
    chi2: float  # reduced, on the weights' own scale
    moment: complex  # a sum that changes with the data's phases, which χ² alone would not


class Fitted(NamedTuple):
    model: np.ndarray  # (y, x), Jy/pixel
    misfit: Misfit
    chi2: list[float]  # on the weights' own scale, before the first cycle and after each
    passes: int
    partial: bool  # the user's limit stopped it, so it need not explain everything


@dataclass(frozen=True)
class Plane:
    observation: Observation
    grid: ImageGrid
    frame: int
    stokes: int

    @property
    def is_empty(self) -> bool:
        return not self._density.any()

    def response(self) -> Response:
        grid, stokes, taper = self.grid, self.stokes, self._taper

        def weigh(frame: int, block: Block, predicted: list[np.ndarray]) -> tuple[list[np.ndarray], tuple]:
            weights, factors = _weights(grid, block, stokes, taper)
            variance = np.array([weights[0].sum(dtype=float), (weights[1] * factors).sum(dtype=float)])
            w_squared = block.uvw[:, 2] ** 2 @ (
                weights[0] @ np.float32(block.frequency / SPEED_OF_LIGHT) ** 2
            )
            return weights, (variance, w_squared)

        doubled = replace(grid, size=2 * grid.size)
        psfs, variance, w_squared = self._gridded(doubled, np.empty(0), weigh, coplanar=True)
        return Response(
            psfs, np.sqrt(variance) / self._totals, grid.w_phase(np.sqrt(w_squared / self._totals[0]))
        )

    def misfit(self, model: np.ndarray) -> Misfit:
        """Of the data less a (y, x) `model` in Jy/pixel."""
        grid, stokes, taper = self.grid, self.stokes, self._taper

        def weigh(frame: int, block: Block, predicted: list[np.ndarray]) -> tuple[list[np.ndarray], tuple]:
            weights, left = _weights(grid, block, stokes, taper)[0], block.vis[stokes]
            left = left - predicted[0] if predicted else left
            chi2 = (weights[0] * (left.real**2 + left.imag**2)).sum(axis=1).sum(dtype=float)
            values = [weight * left for weight in weights]
            return values, (chi2, np.count_nonzero(weights[0] > 0), block.uvw[:, 0] @ values[0].sum(axis=1))

        models = model[None] if model.any() else np.empty(0)
        images, chi2, count, moment = self._gridded(grid, models, weigh, accuracy=RESIDUAL_ACCURACY)
        return Misfit(images, float(chi2 / (2 * count)), complex(moment))

    @property
    def _density(self) -> np.ndarray:
        return densities(self.observation, self.grid)[self.frame][self.stokes, None]

    @cached_property
    def _taper(self) -> np.ndarray:
        return cell_factors(flat_taper(self._density))

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.array([self._density.sum(), (self._density * self._taper[:, :-1]).sum()])

    def _gridded(self, grid: ImageGrid, models: np.ndarray, weigh: Callable, **settings: Any) -> tuple:
        """The images under both weightings in Jy/beam, and then the sums of what else `weigh` gives."""
        gridding = GriddingPass([grid], self.observation.frames, {self.frame: [models]}, 2, weigh, **settings)
        images, *sums = gridding.over(self.observation.visibilities)[self.frame]
        return np.divide(images, self._totals.astype(np.float32)[:, None, None], order="C"), *sums


def _weights(
    grid: ImageGrid, block: Block, stokes: int, taper: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The natural and the flat weights, each (row, chan), and the ratio of the second to the first."""
    natural, (factors,) = block.weight[stokes], Weighting().factors(grid, block, taper)
    return [natural * (factors > 0), natural * factors], factors
