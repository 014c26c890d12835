"""Högbom's CLEAN, for coverages whose PSF repeats, as in a snapshot by a small or regular array.

A network would share a source's flux among the repeats, and invent more that the data cannot see. Held-out
baselines cannot tell, since the repeats are theirs too. Only a dominant point can be placed, on the repeat
that fits best, and CLEAN takes up the rest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import label

from kinems.errors import InputError
from kinems.measurement.hessian import Hessian
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.sky.grid import ImageGrid
from kinems.sky.peaks import vertex
from kinems.solvers.interface import SkyFit

REPEAT = 0.8  # of the PSF's peak
MOST_COMPONENTS = 50  # in a pass
GAIN, DEPTH = 0.3, 0.5  # of a component, and of the peak that a pass cleans down to
WORTHWHILE = 0.98  # a pass that leaves more of the residual than this is undone
DOMINANT = 0.85  # of the signal's power, explained by the first point
SIGNIFICANT = 5.0  # sigmas


def repeats(psf: np.ndarray, mask: np.ndarray) -> bool:
    """Whether a PSF of twice the image's size has, within a mask, a second lobe nearly as high."""
    reaches = (np.ptp(np.flatnonzero(mask.any(axis))) for axis in (1, 0))
    lags = (slice(side - reach, side + reach + 1) for side, reach in zip(mask.shape, reaches, strict=True))
    return label(psf[*lags] > REPEAT * psf.max(), np.ones((3, 3)))[1] > 1


@dataclass(frozen=True)
class Clean:
    """Spectra are taken as flat."""

    psfs: np.ndarray  # (2, 2 rows, 2 columns), with natural and flat weights
    mask: np.ndarray  # (y, x)
    cycle_passes = 3
    psf_is_exact = reaches_noise = False

    @classmethod
    def of(
        cls,
        hessian: Hessian,
        grid: ImageGrid,
        mask: np.ndarray,
        peak: float,
        signed: bool,
        threads: int | None,
    ) -> "Clean":
        return cls(hessian.psfs, mask)

    def require_dominant_point(self, dirty: np.ndarray, noise: float, power: float) -> None:
        """`dirty` and its `noise` are naturally weighted, in Jy/beam. `power` is the sky's mean |V|²."""
        peak = self._peak(dirty, noise)
        flux = abs(dirty[peak]) * (1 + _rise(dirty, peak))
        if flux > SIGNIFICANT * noise and flux**2 < DOMINANT * power:
            raise InputError(
                "The PSF repeats within the field and no one source dominates, so many skies fit these data",
                "Check the calibration; give more data, or a --mask or --size within one repeat",
            )

    def step(
        self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray, passes: int
    ) -> tuple[SkyFit, np.ndarray]:
        images, residual = fit.images.copy(), residual.copy()
        peak = self._peak(residual[NATURAL], noise[NATURAL])
        if not images.any() and abs(flux := residual[NATURAL][peak]) > SIGNIFICANT * noise[NATURAL]:
            images[0][peak] = flux
            residual[:2] -= flux * self._response(peak)
            return SkyFit(images), residual
        for _ in range(passes):
            found, left = self._components(residual[:2], noise[NATURAL])
            if left[FLAT].std() < WORTHWHILE * residual[FLAT].std():
                images[0], residual[:2] = images[0] + found, left
        return SkyFit(images), residual

    def is_at_rest(self, fit: SkyFit, noise: float) -> bool:
        return False

    def polished(self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray) -> SkyFit:
        return fit

    def _components(self, residual: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        found = np.zeros(self.mask.shape, np.float32)
        floor = max(SIGNIFICANT * noise, DEPTH * abs(residual[FLAT] * self.mask).max())
        for _ in range(MOST_COMPONENTS):
            peak = self._peak(residual[FLAT], noise)
            if abs(residual[FLAT][peak]) <= floor:
                break
            found[peak] += (flux := GAIN * residual[FLAT][peak])
            residual = residual - flux * self._response(peak)
        return found, residual

    def _response(self, pixel: tuple[int, int]) -> np.ndarray:
        (y, x), (rows, columns) = pixel, self.mask.shape
        return self.psfs[:, rows - y : 2 * rows - y, columns - x : 2 * columns - x]

    def _peak(self, residual: np.ndarray, noise: float) -> tuple[int, int]:
        """Of repeats that fit equally well, the one nearest the centre is the likeliest."""
        merit = np.where(self.mask, abs(residual) - SIGNIFICANT * noise * self._radius, -np.inf)
        return divmod(int(merit.argmax()), residual.shape[1])

    @cached_property
    def _radius(self) -> np.ndarray:
        north, west = (np.arange(side, dtype=np.float32) - side / 2 for side in self.mask.shape)
        return np.hypot(north[:, None], west) / max(self.mask.shape)


def _rise(image: np.ndarray, peak: tuple[int, int]) -> float:
    """The share by which the image's true peak exceeds this pixel."""
    y, x = peak
    near = np.pad(image, 1, mode="reflect")[y : y + 3, x : x + 3] / image[peak]
    return float(vertex(near.clip(max=1))[1].sum())
