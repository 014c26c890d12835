"""What a network is told about an observation, and the estimate that it improves pass by pass.

The data enter as images under two weightings. *Natural* weights have the least noise. *Flat* weights,
nearly uniform, give every measured spatial frequency the same gain.
"""

from typing import Any, NamedTuple

import numpy as np

from kinems.measurement.convolution import Array, PsfConvolution

PROFILE_SIZE, OCTAVES = 64, 6


class Problem(NamedTuple):
    """Leading axes of length 2 are the two weightings. Each PSF peaks at 1."""

    psf: PsfConvolution
    noise: Array  # (2,), Jy/beam
    fill: Array  # (2,), the Jy/pixel of extended emission that gives 1 Jy/beam
    profile: Array  # (2 × OCTAVES,), the logarithm of each octave's gain
    mask: Array  # (y, x), 1 where emission may lie
    signed: Array  # 1 for Stokes Q, U and V, and for absorption
    w_phase: Array  # radians that a typical w adds at the corner; the PSF leaves this out

    @classmethod
    def of(cls, psfs: Array, noise: Array, mask: Array, signed: Array, w_phase: Array) -> "Problem":
        """`psfs` are (2, 2 rows, 2 columns), with their peaks on pixel (rows, columns)."""
        fill = 1 / (psfs**2 * _triangle(psfs, *mask.shape)).sum(axis=(1, 2))
        return cls(PsfConvolution.of(psfs), noise, fill, _profile(psfs, fill), mask, signed, w_phase)


class Estimate(NamedTuple):
    model: Any  # (y, x), Jy/pixel
    residual: Any  # (2, y, x), Jy/beam
    memory: Any  # (3, y, x), which a network passes on to its next pass

    @classmethod
    def of(cls, model: Any, residual: Any) -> "Estimate":
        return cls(model, residual, np.zeros((3, *model.shape), np.float32))

    def moved(self, step: Array, problem: Problem) -> "Estimate":
        return self._replace(model=self.model + step, residual=self.residual - problem.psf.normal(step))


def _triangle(like: Array, rows: int, columns: int) -> Array:
    """The share of an image's pixel pairs that lie at each lag."""
    xp = like.__array_namespace__()
    up, across = (1 - abs(xp.arange(2 * side, dtype=like.dtype) - side) / side for side in (rows, columns))
    return xp.outer(up, across)


def _profile(psfs: Array, fill: Array) -> Array:
    """Taken from the PSF's middle alone, so that it does not depend on the image's size."""
    xp = psfs.__array_namespace__()
    y, x = (side // 2 for side in psfs.shape[1:])
    reach = min(y, x, PROFILE_SIZE)
    near = psfs[:, y - reach : y + reach, x - reach : x + reach] * _triangle(psfs, reach, reach)
    gain = abs(xp.fft.rfft2(near, (2 * PROFILE_SIZE,) * 2)) * fill[:, None, None]
    radius = xp.hypot(xp.fft.fftfreq(2 * PROFILE_SIZE)[:, None], xp.fft.rfftfreq(2 * PROFILE_SIZE))
    octave = xp.floor(-xp.log2(2 * radius + 1e-6)).clip(0, OCTAVES - 1)
    rings = octave == xp.arange(OCTAVES)[:, None, None]
    means = (gain[:, None] * rings).sum(axis=(2, 3)) / rings.sum(axis=(1, 2), dtype=gain.dtype)
    return xp.log(means + 1e-4).ravel()
