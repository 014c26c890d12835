"""A start for coverages whose PSF repeats, as in a snapshot by a regular array.

The network would share a source's flux among the repeats. CLEAN's choice is safer: the one that fits best.
"""

import numpy as np
from scipy.ndimage import label

from kinems.imagers.learned.plane import Misfit, Plane
from kinems.imagers.learned.problem import NATURAL

REPEAT = 0.8  # of the PSF's peak
MOST_POINTS = 30
DOMINANT = 0.7  # a point that leaves more of χ² than this is not placed


def repeats(psf: np.ndarray) -> bool:
    """Whether a PSF of twice the image's size has a second lobe almost as high as its first."""
    return label(psf > REPEAT, np.ones((3, 3)))[1] > 1


def dominant_points(plane: Plane, misfit: Misfit, mask: np.ndarray) -> np.ndarray:
    """A (y, x) model in Jy/pixel of the points that each explain much of what the last one left."""
    model = np.zeros(mask.shape, np.float32)
    for _ in range(MOST_POINTS):
        residual, trial = misfit.images[NATURAL] * mask, model.copy()
        peak = np.unravel_index((abs(residual) if plane.stokes else residual).argmax(), mask.shape)
        trial[peak] += residual[peak]
        before, misfit = misfit, plane.misfit(trial)
        if misfit.chi2 > DOMINANT * before.chi2:
            break
        model = trial
    return model
