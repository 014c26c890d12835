"""Coverages whose PSF repeats, as in a snapshot by a small or regular array.

A network would share a source's flux among the repeats, and invent more that the data cannot see. Only a
dominant point can be placed, on the repeat that fits best; Högbom's CLEAN takes up the rest.
"""

import logging

import numpy as np
from scipy.ndimage import label

from kinems.core.errors import InputError
from kinems.imagers.learned.plane import Misfit, Plane
from kinems.imagers.learned.problem import FLAT, NATURAL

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


def cleaned(
    plane: Plane, data: Misfit, psfs: np.ndarray, mask: np.ndarray, scale: float, noise: float
) -> tuple[np.ndarray, Misfit]:
    """A (y, x) model in Jy/pixel, and its misfit. `noise` is the naturally weighted image's.

    `scale` is the noise over what the weights state.
    """
    size, model = len(mask), np.zeros(mask.shape, np.float32)
    # Of repeats that fit equally well, the one nearest the centre is the likeliest.
    outward = SIGNIFICANT * noise * np.hypot(*(np.indices(mask.shape, np.float32) / size - 0.5))
    residual = data.images[NATURAL] * mask
    peak = (abs(residual) - outward).argmax()
    if abs(residual.flat[peak]) <= SIGNIFICANT * noise:
        return model, data
    model.flat[peak] = residual.flat[peak]
    misfit = plane.misfit(model)
    explained = (data.chi2 - misfit.chi2) * _gain_between_pixels(residual, peak) ** 2
    if not plane.stokes and explained < DOMINANT * (data.chi2 - scale**2):
        cause = "The PSF repeats within the field and no one source dominates, so many skies fit these data"
        raise InputError(
            cause, "Check the calibration; give more data, or a --mask or --size within one repeat"
        )
    log.warning("The PSF repeats within the field, so CLEAN takes the network's place")
    for _ in range(MOST_CYCLES):
        residual, trial = misfit.images[FLAT] * mask, model.copy()
        floor = max(SIGNIFICANT * noise, DEPTH * abs(residual).max())
        for _ in range(MOST_COMPONENTS):
            y, x = np.unravel_index((abs(residual) - outward).argmax(), mask.shape)
            if abs(residual[y, x]) <= floor:
                break
            trial[y, x] += (flux := GAIN * residual[y, x])
            residual -= flux * psfs[FLAT, size - y : 2 * size - y, size - x : 2 * size - x] * mask
        better = plane.misfit(trial)
        if better.images[FLAT].std() > WORTHWHILE * misfit.images[FLAT].std():
            break
        model, misfit = trial, better
    return model, misfit


def _gain_between_pixels(image: np.ndarray, peak: np.intp) -> float:
    """The image's true peak over its value in this pixel, from a parabola along each axis."""
    y, x = divmod(int(peak), len(image))
    near = np.pad(image, 1, mode="reflect")[y : y + 3, x : x + 3] / image[y, x]
    lines = (near[1], near[:, 1])
    return 1 + sum((c - a) ** 2 / (8 * (2 - a - c)) for a, _, c in lines if max(a, c) < 1)
