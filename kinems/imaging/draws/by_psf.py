"""Posterior draws from the PSF, at a cost that does not depend on the number of samples.

With amplitudes in units of their prior rms, the posterior's precision is M = 1 + SᵀHS, where S makes an image
of them and H is the Hessian. M^(−1/2) turns white noise into a draw, and M⁻¹ turns the residual into the
posterior's mean. Lanczos's method gives both from a few dozen products with M.
In a wide band, the amplitudes are those of all spectral terms, and H holds every PSF_kl.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd, mul

import numpy as np
from scipy import fft, linalg

from kinems.data.noise import robust_rms
from kinems.imaging.draws.blobs import Blobs
from kinems.imaging.residuals import PlaneData
from kinems.measurement.convolution import cropped_image, padded_spectrum
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.runtime.resources import Resources, thread_count
from kinems.runtime.spreading import spread
from kinems.solvers.interface import Reconstruction

LANCZOS_STEPS = 32
TERM_BYTES = 100  # for each pixel of each spectral term, while one sky is drawn


@dataclass(frozen=True)
class PsfData:
    """One frame and Stokes parameter, naturally weighted."""

    spectra: Sequence[Sequence[np.ndarray]]  # [k][l], the transform of PSF_kl
    residual: np.ndarray  # (term, y, x), Jy/beam
    noise: float  # Jy/beam: the thermal noise, raised by as much as the residual is above it
    resources: Resources = field(default_factory=Resources)

    @classmethod
    def of(cls, done: Reconstruction, frame: int, stokes: int, terms: int) -> "PsfData | None":
        """None if there are no data."""
        assert done.model is not None
        data, visibilities = (
            PlaneData(done.observation, done.grid, frame, stokes, spectral=NATURAL),
            done.observation.visibilities,
        )
        if data.is_empty:
            return None
        baselines = np.ones((len(visibilities.stations),) * 2, bool)
        models = [
            replace(one, images=one.images[:, frame, None, stokes, None])
            for one in (done.model, *done.outside)
        ]
        grids = [one.grid for one in models]
        residuals = data.residuals(done.measurement, grids, models, ~baselines, terms)
        sums, weights = residuals.fitted[0], np.array(residuals.tally.weights(baselines), np.float32)
        natural, flat = np.delete(sums, FLAT, axis=0) / weights[NATURAL], sums[FLAT] / weights[FLAT]
        hessian = data.hessian(done.measurement, baselines, terms)
        # Under natural weights, extended emission that the model lacks would pass for noise.
        excess = max(done.noise_scale, robust_rms(flat) / hessian.noise[FLAT])
        noise = float(excess * hessian.noise[NATURAL])
        spectra = [[hessian.spectrum(NATURAL, k, n) for n in range(terms)] for k in range(terms)]
        return cls(spectra, natural, noise, visibilities.resources)

    def posterior(
        self, blobs: Blobs, rms: np.ndarray, shares: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws about the posterior's mean, (draw, y, x), and that mean less the model, all in Jy/pixel.

        The prior's `rms` is (term, blob), and the sky drawn is the sum of the terms times their `shares`.
        Any higher terms are held as they are in the model.
        """
        # Scaling each amplitude by its error if all others were known gives M a diagonal of 1.
        rms = rms / np.float32(self.noise)
        diagonal = 1 / (1 + rms**2 * self._responses(blobs)[: len(rms)])
        scale = rms * np.sqrt(diagonal)

        def sums(images: np.ndarray) -> np.ndarray:
            return (scale * np.array(list(map(blobs.sums, images)))).ravel()

        def product(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            images = np.array(list(map(blobs.image, scale * vector.reshape(rms.shape))))
            sky = np.tensordot(shares.astype(np.float32), images, 1)
            return diagonal.ravel() * vector + sums(self._dirty(images)), sky

        lowest, pull = float(diagonal.min()), sums(self.residual[: len(rms)] / np.float32(self.noise))

        def image(source: np.random.Generator | None, resources: Resources) -> np.ndarray:
            """A draw from this source of random numbers; the mean, without one."""
            with fft.set_workers(thread_count(resources.threads)):
                if source is not None:
                    return _power(product, source.standard_normal(rms.size, np.float32), -0.5, lowest)
                return _power(product, pull, -1, lowest) if pull.any() else np.zeros_like(self.residual[0])

        needed = (4 * LANCZOS_STEPS + TERM_BYTES * len(rms)) * self.residual[0].size
        *draws, mean = spread(image, [*rng.spawn(count), None], self.resources, needed)
        return self.noise * np.array(draws), self.noise * mean

    def _dirty(self, images: np.ndarray) -> np.ndarray:
        """Σ_l PSF_kl * y_l, from Jy/pixel to Jy/beam, both (term, y, x)."""
        transforms = list(map(padded_spectrum, images))
        rows = self.spectra[: len(images)]
        return np.array([cropped_image(reduce(iadd, map(mul, row, transforms))) for row in rows])

    def _responses(self, blobs: Blobs) -> np.ndarray:
        """bᵀ (PSF_kk * b) of each blob b, (term, blob), taken from the middle one of its level."""
        found = []
        for rows, columns in blobs.profiles:
            blob = np.outer(*(one[:, [one.shape[1] // 2]].toarray() for one in (rows, columns)))
            transform = padded_spectrum(blob.astype(np.float32))
            own = [np.sum(blob * cropped_image(row[k] * transform)) for k, row in enumerate(self.spectra)]
            found.append(np.tile(np.array(own, np.float32)[:, None], rows.shape[1] * columns.shape[1]))
        return np.hstack(found).clip(min=0)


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
