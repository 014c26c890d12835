"""Faint, broad emission that a solver has left in the residual.

A network can take what only the shortest baselines see for errors in the data. Such emission is fitted here
as smooth blobs of flux x ≥ 0 on a coarse grid, by minimising

    χ² / 2 + FLOOR · Σ x / σ,

where σ is the noise of one blob's flux. The second term keeps noise from making flux.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from kinems.measurement.convolution import PsfConvolution

BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
FEWEST_CELLS = 6  # along a side
FINEST = 2  # the level of the smallest blobs; anything sharper is the solver's to find
FLOOR = 0.5
STEPS = 100


@dataclass(frozen=True)
class Blobs:
    """Of 1 Jy each, 2^level pixels apart and a little wider than that."""

    level: int
    residual: np.ndarray  # (y, x), as each one sees it, in Jy/beam
    psf: np.ndarray  # (2 y, 2 x), between any two
    inside: np.ndarray  # (y, x), the share of each one that lies within the mask

    def coarser(self) -> "Blobs":
        odd = [(side % 2, side % 2) for side in self.residual.shape]  # so that the peak is kept
        psf = _halved(np.pad(self.psf, odd), np.convolve(BINOMIAL, BINOMIAL))
        return Blobs(self.level + 1, _halved(self.residual), psf, _halved(self.inside))

    @property
    def allowed(self) -> np.ndarray:
        """A blob that an edge cuts would not have the PSF of the others."""
        return self.inside > 0.9999

    @property
    def response(self) -> float:
        """Of a blob to itself."""
        return float(self.psf[self.residual.shape])

    @property
    def peak(self) -> float:
        """The highest residual, in units whose noise is that of the image."""
        return (
            float((self.residual * self.allowed).max() / np.sqrt(self.response)) if self.response > 0 else 0.0
        )

    def fitted(self, noise: float) -> tuple[np.ndarray, float]:
        """Their fluxes in Jy, by accelerated projected gradients, and the fall in χ² that they bring."""
        psf = PsfConvolution.of(self.psf)
        pull, rate = self.residual - FLOOR * noise * self.response**0.5, self.allowed / psf.spectrum.max()
        flux = ahead = np.zeros_like(self.residual)
        for step in range(STEPS):
            last, flux = flux, np.maximum(ahead + rate * (pull - psf.normal(ahead)), 0)
            ahead = flux + step / (step + 3) * (flux - last)
        return flux, float(np.sum(flux * (2 * self.residual - psf.normal(flux)), dtype=float)) / noise**2


def diffuse_emission(
    residual: np.ndarray, psf: np.ndarray, noise: float, mask: np.ndarray, sigmas: float
) -> tuple[np.ndarray, float] | None:
    """In Jy/pixel, with the fall in χ², if the residual is broad and reaches these `sigmas` when smoothed.

    The `residual` (y, x) and its `noise` are in Jy/beam. They and the `psf` (2 y, 2 x) have natural weights.
    """
    levels = [Blobs(0, residual, psf, mask.astype(np.float32))]
    while min(levels[-1].residual.shape) >= 2 * FEWEST_CELLS:
        levels.append(levels[-1].coarser())
    clearest = max(levels, key=lambda blobs: blobs.peak)
    if clearest.level < FINEST or clearest.peak < sigmas * noise:
        return None
    blobs = levels[max(FINEST, clearest.level - 2)]
    flux, gain = blobs.fitted(noise)
    for finer in reversed(levels[: blobs.level]):
        flux, coarse = np.zeros_like(finer.residual), flux
        flux[::2, ::2] = coarse
        flux = ndimage.correlate(flux, np.outer(BINOMIAL, BINOMIAL), mode="constant")
    return flux * mask, gain


def _halved(image: np.ndarray, kernel: np.ndarray = BINOMIAL) -> np.ndarray:
    """Smoothed, and then with every second row and column."""
    narrow = ndimage.correlate1d(image, kernel, 1, mode="constant")[:, ::2]
    return ndimage.correlate1d(narrow, kernel, 0, mode="constant")[::2]
