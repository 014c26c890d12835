"""Coverages whose PSF repeats, as in a snapshot by a small or regular array.

A network would share a source's flux among the repeats, and invent more that the data cannot see. Only a
dominant point can be placed, on the repeat that fits best; Högbom's CLEAN takes up the rest.
"""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import label

from kinems.errors import InputError
from kinems.sky.peaks import vertex
from kinems.solvers.learned.plane import Fitted, Misfit, Plane
from kinems.solvers.learned.problem import FLAT, NATURAL

log = logging.getLogger(__name__)

REPEAT = 0.8  # of the PSF's peak
MOST_CYCLES, MOST_COMPONENTS = 20, 50
GAIN, DEPTH = 0.3, 0.5  # of a component, and of the peak that a cycle cleans down to
WORTHWHILE = 0.98  # a cycle that leaves more of the residual than this is undone
DOMINANT = 0.85  # of the signal's power, explained by the first point
SIGNIFICANT = 5.0  # sigmas


def repeats(psf: np.ndarray, mask: np.ndarray) -> bool:
    """Whether a PSF of twice the image's size has, within a mask, a second lobe nearly as high."""
    lags = (slice(len(mask) - reach, len(mask) + reach + 1) for reach in map(np.ptp, np.nonzero(mask)))
    return label(psf[*lags] > REPEAT, np.ones((3, 3)))[1] > 1


@dataclass(frozen=True)
class Clean:
    plane: Plane
    psf: np.ndarray  # (2 size, 2 size), with flat weights
    mask: np.ndarray  # (y, x)
    scale: float  # the noise over what the weights state
    noise: float  # of the naturally weighted image, Jy/beam
    passes: int | None  # the user's limits; a pass is a major cycle
    nsigma: float | None

    def run(self, start: np.ndarray, data: Misfit) -> Fitted:
        """From a (y, x) `start` in Jy/pixel."""
        model, misfit = self._with_dominant_point(start, data)
        history, stopped = [data.chi2, misfit.chi2], True
        for _ in range(self.passes or MOST_CYCLES):
            if self.nsigma and abs(misfit.images[NATURAL] * self.mask).max() < self.nsigma * self.noise:
                break
            trial = model + self._components(misfit.images[FLAT] * self.mask)
            better = self.plane.misfit(trial)
            if not better.images[FLAT].std() < WORTHWHILE * misfit.images[FLAT].std():
                stopped = False
                break
            model, misfit, history = trial, better, [*history, better.chi2]
        return Fitted(model, misfit, history, len(history) - 2, stopped and bool(self.passes or self.nsigma))

    def _with_dominant_point(self, start: np.ndarray, data: Misfit) -> tuple[np.ndarray, Misfit]:
        before = self.plane.misfit(start) if start.any() else data
        residual = before.images[NATURAL] * self.mask
        peak = self._peak(residual)
        if abs(residual[peak]) <= max(SIGNIFICANT, self.nsigma or 0) * self.noise:
            return start, before
        model = start.copy()
        model[peak] += residual[peak]
        misfit = self.plane.misfit(model)
        between_pixels = 1 + _rise(residual, peak)
        explained = data.chi2 - before.chi2 + (before.chi2 - misfit.chi2) * between_pixels**2
        if not self.plane.stokes and explained < DOMINANT * (data.chi2 - self.scale**2):
            cause = (
                "The PSF repeats within the field and no one source dominates, so many skies fit these data"
            )
            raise InputError(
                cause, "Check the calibration; give more data, or a --mask or --size within one repeat"
            )
        log.warning("The PSF repeats within the field, so CLEAN takes the network's place")
        return model, misfit

    def _components(self, residual: np.ndarray) -> np.ndarray:
        found, size = np.zeros_like(residual, np.float32), len(residual)
        floor = max(SIGNIFICANT * self.noise, DEPTH * abs(residual).max())
        for _ in range(MOST_COMPONENTS):
            y, x = self._peak(residual)
            if abs(residual[y, x]) <= floor:
                break
            found[y, x] += (flux := GAIN * residual[y, x])
            residual = (
                residual - flux * self.psf[size - y : 2 * size - y, size - x : 2 * size - x] * self.mask
            )
        return found

    def _peak(self, residual: np.ndarray) -> tuple[int, int]:
        """Of repeats that fit equally well, the one nearest the centre is the likeliest."""
        return divmod(int((abs(residual) - self._outward).argmax()), len(residual))

    @cached_property
    def _outward(self) -> np.ndarray:
        return (
            SIGNIFICANT
            * self.noise
            * np.hypot(*(np.indices(self.mask.shape, np.float32) / len(self.mask) - 0.5))
        )


def _rise(image: np.ndarray, peak: tuple[int, int]) -> float:
    """The share by which the image's true peak exceeds this pixel."""
    y, x = peak
    near = np.pad(image, 1, mode="reflect")[y : y + 3, x : x + 3] / image[peak]
    return float(vertex(near.clip(max=1))[1].sum())
