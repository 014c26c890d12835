"""Restoring under a PSF that has a plateau, as those of combined configurations do.

A restored image adds a model in Jy per restoring beam to a residual in Jy per PSF. A plateau holds many
times the beam's volume, so the little flux that a fit leaves of a faint source counts that many times over.
Scaling the whole residual down would hide the noise. Here only the part of it that has the shape of the
model's own islands changes units: one number for each island.
"""

import numpy as np
from scipy import fft, ndimage

from kinems.analysis.beam import convolve
from kinems.data.noise import robust_rms
from kinems.sky.cube import Beam
from kinems.sky.grid import ImageGrid, middle_of

REACH = 4  # beam widths, within which the PSF's volume is measured
PLATEAU = 4.0  # volumes of the beam; a single configuration's naturally weighted PSF has 2 to 3
ISLAND_LEVEL = 0.1  # of the noise; an island ends where the convolved model falls to this
ITERATIONS = 6


def has_plateau(psf: np.ndarray, beam: Beam, cell: float) -> bool:
    """For a (y, x) PSF that peaks at 1, and the beam that was fitted to it."""
    near = middle_of(psf, int(REACH * beam.major / cell))
    response = beam.at(*ImageGrid(len(near), cell).offsets())
    inside = response >= 0.5 ** ((2 * REACH) ** 2)
    return bool(near[inside].sum() > PLATEAU * response.sum())


def in_beam_units(
    residual: np.ndarray, model: np.ndarray, psf: np.ndarray, beam: Beam, cell: float
) -> np.ndarray:
    """The residual, with the flux that the fit left of each island seen through `beam` and not the PSF.

    All are (y, x); the model is in Jy/pixel. With m_i the model in island i, the fractions δ_i that best
    fit the data solve Σ_j ⟨m_i, PSF ∗ m_j⟩ δ_j = ⟨m_i, residual⟩. The result is
    residual + (beam − PSF) ∗ Σ δ_i m_i.
    """
    from scipy.sparse.linalg import LinearOperator, cg  # slow to import

    smoothed = convolve(model, beam, cell)
    labels, count = ndimage.label(abs(smoothed) > ISLAND_LEVEL * robust_rms(residual))
    shape = [fft.next_fast_len(3 * side // 2 + 1, real=True) for side in psf.shape]
    transfer, centred = fft.rfft2(psf, shape), tuple(slice(side // 2, side // 2 + side) for side in psf.shape)

    def through_psf(image: np.ndarray) -> np.ndarray:
        return fft.irfft2(fft.rfft2(image.astype(np.float32), shape) * transfer, shape)[centred]

    def left_out(fractions: np.ndarray) -> np.ndarray:
        return np.r_[0, fractions][labels] * model

    def overlaps(image: np.ndarray) -> np.ndarray:
        return np.bincount(labels.ravel(), (model * image).ravel(), count + 1)[1:]

    if not (wanted := overlaps(residual)).any():
        return residual
    own = abs(overlaps(smoothed))  # near the matrix's diagonal
    matrix = LinearOperator((count, count), lambda one: overlaps(through_psf(left_out(one))), dtype=float)
    scaling = LinearOperator((count, count), lambda one: one / np.where(own > 0, own, np.inf), dtype=float)
    fractions = cg(matrix, wanted, rtol=1e-3, maxiter=ITERATIONS, M=scaling)[0]
    missed = left_out(fractions.clip(-1, 1))  # an island that would more than double is no source's shape
    return (residual + convolve(missed, beam, cell) - through_psf(missed)).astype(residual.dtype)
