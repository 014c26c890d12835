"""Posterior draws from the PSF, at a cost that does not depend on the number of samples.

With amplitudes in units of their prior rms, the posterior's precision is M = 1 + SᵀHS, where S makes an image
of them and H is the Hessian. M^(−1/2) turns white noise into a draw, and M⁻¹ turns the residual into the
posterior's mean. Lanczos's method gives both from a few dozen products with M.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, linalg

from kinems.data.noise import robust_rms
from kinems.imaging.draws.blobs import Blobs
from kinems.imaging.residuals import PlaneData
from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.runtime.resources import thread_count
from kinems.solvers.interface import Reconstruction

LANCZOS_STEPS = 32


@dataclass(frozen=True)
class PsfData:
    """One frame and Stokes parameter, naturally weighted."""

    convolve: Callable[[np.ndarray], np.ndarray]  # Jy/pixel to Jy/beam
    residual: np.ndarray  # (y, x), Jy/beam
    noise: float  # Jy/beam: the thermal noise, raised by as much as the residual is above it
    threads: int = 1

    @classmethod
    def of(cls, done: Reconstruction, frame: int, stokes: int) -> "PsfData | None":
        """None if there are no data."""
        assert done.model is not None
        data, visibilities = (
            PlaneData(done.observation, done.grid, frame, stokes),
            done.observation.visibilities,
        )
        if data.is_empty:
            return None
        baselines = np.ones((len(visibilities.stations),) * 2, bool)
        models = [
            replace(one, images=one.images[:, frame, None, stokes, None])
            for one in (done.model, *done.outside)
        ]
        residuals = data.residuals(done.measurement, [one.grid for one in models], models, ~baselines, 1)
        residual = residuals.in_janskys(~baselines)[0]
        hessian = data.hessian(done.measurement, baselines, 1)
        # Under natural weights, extended emission that the model lacks would pass for noise.
        excess = max(done.noise_scale, robust_rms(residual[FLAT]) / hessian.noise[FLAT])
        noise = float(excess * hessian.noise[NATURAL])
        threads = thread_count(visibilities.resources.threads)
        return cls(PsfConvolution.of(hessian.psfs[NATURAL]).normal, residual[NATURAL], noise, threads)

    def posterior(
        self, blobs: Blobs, rms: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws about the posterior's mean, (draw, y, x), and that mean less the model, all in Jy/pixel."""
        # Scaling each amplitude by its error if all others were known gives M a diagonal of 1.
        rms = rms / np.float32(self.noise)
        diagonal = 1 / (1 + rms**2 * self._responses(blobs))
        scale = rms * np.sqrt(diagonal)

        def product(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            image = blobs.image(scale * vector)
            return diagonal * vector + scale * blobs.sums(self.convolve(image)), image

        lowest, pull = float(diagonal.min()), scale * blobs.sums(self.residual / np.float32(self.noise))
        with fft.set_workers(self.threads):
            white = (rng.standard_normal(len(rms), np.float32) for _ in range(count))
            draws = np.array([_power(product, one, -0.5, lowest) for one in white])
            mean = _power(product, pull, -1, lowest) if pull.any() else np.zeros_like(self.residual)
        return self.noise * draws, self.noise * mean

    def _responses(self, blobs: Blobs) -> np.ndarray:
        """bᵀ (PSF * b) of each blob b, taken from the middle one of its level."""
        found = []
        for rows, columns in blobs.profiles:
            blob = np.outer(*(one[:, [one.shape[1] // 2]].toarray() for one in (rows, columns)))
            response = max(np.sum(blob * self.convolve(blob.astype(np.float32))), 0)
            found.append(np.full(rows.shape[1] * columns.shape[1], response, np.float32))
        return np.concatenate(found)


def _power(
    product: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    vector: np.ndarray,
    exponent: float,
    lowest: float,
) -> np.ndarray:
    """The image of M^exponent · vector. `product` gives M times a vector, and that vector's image.

    No eigenvalue of M is under `lowest`, though a PSF's rounding can make one seem so.
    """
    length = np.linalg.norm(vector)
    previous, vector, beta = np.zeros_like(vector), vector / length, np.float32(0)
    alphas, betas, images = [], [], []
    for _ in range(LANCZOS_STEPS):
        following, image = product(vector)
        following -= beta * previous
        alpha = following @ vector
        following -= alpha * vector
        beta = np.linalg.norm(following)
        alphas.append(float(alpha))
        betas.append(float(beta))
        images.append(image)
        if not beta:
            break
        previous, vector = vector, following / beta
    values, vectors = linalg.eigh_tridiagonal(alphas, betas[:-1])
    shares = length * vectors @ (vectors[0] * values.clip(min=lowest) ** exponent)
    return np.asarray(sum(map(np.multiply, shares.astype(np.float32), images)))
