"""Keeping a source where the recorded phases put it.

Moving the sky by δ turns a baseline's phase by 2π (u, v) · δ. That is a difference between two stations'
phases, so fitted gains absorb it and closures are blind to it. If the recorded phases mean something, the
fit is therefore held where arg(V / M) has no gradient across the array.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.sky.peaks import vertex
from kinems.solvers.kine.data.data_products import phasor
from kinems.solvers.kine.data.samples import Samples

PHASE_ERROR = 0.3  # radians: gains of about this size are left in data whose phases still mean something
SLACK = 0.3  # pixels of displacement, beyond which the cost levels off
INDEPENDENT = 0.1  # the share of the data's degrees of freedom that stations' phases have
MATCHED = 0.8  # the mean cosine of arg(V / M) at which the recorded phases are those of the model


class Anchor(NamedTuple):
    """One frame's recorded phases."""

    phasors: Any  # (sample,), V / |V|
    weight: Any  # (sample,), summing to 1
    solver: Any  # (2, sample), the least-squares fit of a displacement in pixels to phases
    drift: Any  # (2 × (term − 1), sample), projects phases on displacements that change with frequency

    @classmethod
    def of(cls, samples: Samples, cell: float, powers: np.ndarray) -> "Anchor":
        """`powers` are those of ln(ν/ν₀) in the spectrum, (term, sample)."""
        weight = _weights(samples)
        per_pixel = 2 * np.pi * cell * samples.uvw[:, :2].T * np.sqrt(weight)
        solver = np.linalg.pinv(per_pixel.T, rtol=1e-3)
        varying = (powers[1:, None] * per_pixel).reshape(-1, len(samples))
        _, strength, directions = np.linalg.svd(varying - varying @ per_pixel.T @ solver, full_matrices=False)
        drift = directions * (strength[:, None] > 1e-6)  # a frame of one band has none
        return cls(phasor(samples.vis[:, 0]), weight, solver * np.sqrt(weight), drift * np.sqrt(weight))

    def cost(self, model: Array) -> Array:
        """In units of ln χ², for the model's visibilities (sample,).

        A model that is still far from the sky has wrong phases wherever it lies, so the cost grows with
        the mean cosine of arg(V / M). A small shift between bands makes a large gradient of the spectral
        index, so the phases hold the bands together only as firmly as their scatter warrants.
        """
        turned = self.phasors * phasor(model).conj()
        match = jax.lax.stop_gradient(jnp.clip(self.weight @ turned.real, 0, 1))
        pixels, drift = self.solver @ turned.imag, self.drift @ turned.imag
        phase_variance = 2 * (1 - match) + 1e-4
        return match**4 * (
            jnp.log1p(pixels @ pixels / SLACK**2) + INDEPENDENT * drift @ drift / phase_variance
        )


def displacement(samples: Samples, predicted: np.ndarray, grid: ImageGrid) -> np.ndarray | None:
    """Radians east and north by which a model must move to give the recorded phases; None if no move does.

    `predicted` is its Stokes I (sample,). The move is the peak of the image of V / M's phase.
    """
    turned = _weights(samples) * phasor(samples.vis[:, 0]) * phasor(predicted).conj()
    match = WGridder.of_wavelengths(grid, samples.uvw, 1).adjoint(turned)
    y, x = np.add(np.unravel_index(match[1:-1, 1:-1].argmax(), (grid.size - 2,) * 2), 1)
    (up, right), rise = vertex(match[y - 1 : y + 2, x - 1 : x + 2])
    if match[y, x] + rise.sum() < MATCHED:
        return None
    return np.array([grid.east[x] - right * grid.cell, grid.north[y] + up * grid.cell])


def _weights(samples: Samples) -> np.ndarray:
    """1 / σ² of each recorded phase, scaled to sum to 1."""
    precision = samples.snr**2 / (1 + (PHASE_ERROR * samples.snr) ** 2)
    return precision / precision.sum()
