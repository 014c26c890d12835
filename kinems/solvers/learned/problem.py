"""What a network is told about an observation, and the estimate that it improves pass by pass.

The data enter as images under two weightings. *Natural* weights have the least noise. *Flat* weights,
nearly uniform, give every measured spatial frequency the same gain.
"""

from collections.abc import Iterable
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
        return cls.of_spectra(PsfConvolution.of(psfs), psfs, noise, mask, signed, w_phase)

    @classmethod
    def of_spectra(
        cls, psf: PsfConvolution, psfs: Iterable[Array], noise: Array, mask: Array, signed: Array,
        w_phase: Array,
    ) -> "Problem":  # fmt: skip
        """Given the transforms of the `psfs` too. Only one of these is needed at a time."""
        xp = psf.spectrum.__array_namespace__()
        fills, profiles = zip(*map(_fill_and_profile, psfs), strict=True)
        return cls(psf, noise, xp.stack(fills), xp.concatenate(profiles), mask, signed, w_phase)


class Estimate(NamedTuple):
    model: Any  # (y, x), Jy/pixel
    residual: Any  # (2, y, x), Jy/beam
    memory: Any  # (3, y, x), which a network passes on to its next pass

    @classmethod
    def of(cls, model: Any, residual: Any) -> "Estimate":
        return cls(model, residual, np.zeros((3, *model.shape), np.float32))

    def moved(self, step: Array, problem: Problem) -> "Estimate":
        return self._replace(model=self.model + step, residual=self.residual - problem.psf.normal(step))


def _pairs(like: Array, side: int) -> Array:
    """The share of an image's pixel pairs that lie at each lag along a `side`."""
    return 1 - abs(like.__array_namespace__().arange(2 * side, dtype=like.dtype) - side) / side


def _fill_and_profile(psf: Array) -> tuple[Array, Array]:
    """The profile is taken from the PSF's middle alone, so that it does not depend on the image's size."""
    xp = psf.__array_namespace__()
    y, x = (side // 2 for side in psf.shape)
    fill = 1 / (_pairs(psf, y) * (psf**2 * _pairs(psf, x)).sum(axis=1)).sum()
    reach = min(y, x, PROFILE_SIZE)
    near = psf[y - reach : y + reach, x - reach : x + reach] * xp.outer(*[_pairs(psf, reach)] * 2)
    gain = abs(xp.fft.rfft2(near, (2 * PROFILE_SIZE,) * 2)) * fill
    radius = xp.hypot(xp.fft.fftfreq(2 * PROFILE_SIZE)[:, None], xp.fft.rfftfreq(2 * PROFILE_SIZE))
    octave = xp.floor(-xp.log2(2 * radius + 1e-6)).clip(0, OCTAVES - 1)
    rings = octave == xp.arange(OCTAVES)[:, None, None]
    means = (gain * rings).sum(axis=(1, 2)) / rings.sum(axis=(1, 2), dtype=gain.dtype)
    return fill, xp.log(means + 1e-4)
