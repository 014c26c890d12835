"""Restoring under a PSF that has a plateau, as those of centrally dense or combined arrays do.

A restored image adds a model in Jy per restoring beam to a residual in Jy per PSF. A plateau holds several
times the beam's volume, so whatever flux is left in the residual counts that many times over. Scaling the
whole residual down would hide the noise. The plateau is an excess of weight on the short baselines, so here
only those are scaled down.
"""

import numpy as np
from scipy import fft

from kinems.sky.cube import Beam
from kinems.sky.grid import ImageGrid, middle_of

REACH = 4  # beam widths, within which the PSF's volume is measured
PLATEAU = 1.25  # volumes of the beam; the sidelobes of a nearly Gaussian PSF make up to this
CEILINGS = np.linspace(1, 1.5, 101)


def has_plateau(psf: np.ndarray, beam: Beam, cell: float) -> bool:
    """For a (y, x) PSF that peaks at 1, and the beam that was fitted to it."""
    near = middle_of(psf, int(REACH * beam.major / cell))
    response = beam.at(*ImageGrid(len(near), cell).offsets())
    inside = response >= 0.5 ** ((2 * REACH) ** 2)
    return bool(near[inside].sum() > PLATEAU * response.sum())


def in_beam_units(residual: np.ndarray, psf: np.ndarray, beam: Beam, cell: float) -> np.ndarray:
    """The residual, with its emission seen through `beam` and not the PSF. Both images are (y, x).

    Its transform is multiplied by min(c, B / P), where B and P are the transforms of the beam and the PSF,
    averaged round ellipses of equal B. That alone would lower a point's peak and the noise. So the ceiling c
    is raised from 1 until either is back at its level.
    """
    margin = int(REACH * beam.major / cell)
    shape = tuple(fft.next_fast_len(side + min(side, margin), real=True) for side in psf.shape)
    u, v = -fft.rfftfreq(shape[1], cell), fft.fftfreq(shape[0], cell)[:, None]
    radius = np.sqrt(abs(beam.exponent(u, v)))  # 1 where B has fallen by e
    step = max(radius[0, 1], radius[1, 0])
    ring = np.rint(radius / step).astype(np.intp).ravel()

    def ring_sums(values: np.ndarray) -> np.ndarray:
        """The half of the transform that is held stands for the other too."""
        return np.bincount(ring, (values * np.where(u, 2, 1)).ravel())

    spectrum = fft.rfft2(residual, shape)
    centred = np.zeros(shape, np.float32)
    centred[: psf.shape[0], : psf.shape[1]] = psf
    own = ring_sums(fft.rfft2(np.roll(centred, [-(side // 2) for side in psf.shape], (0, 1))).real)
    wanted, power = ring_sums(np.exp(-(radius**2))), ring_sums(abs(spectrum) ** 2)
    wanted *= own.sum() / wanted.sum()  # both peak at 1
    is_short = (own > 0) & (np.arange(len(own)) * step < 1)
    factors = np.minimum(CEILINGS[:, None], np.divide(wanted, own, np.full_like(own, np.inf), where=is_short))
    is_allowed = (factors @ own <= own.sum()) & (factors**2 @ power <= power.sum())
    factor = factors[np.flatnonzero(is_allowed).max(initial=0)]
    spectrum *= np.interp(radius / step, np.arange(len(factor)), factor)
    return fft.irfft2(spectrum, shape)[: psf.shape[0], : psf.shape[1]]
