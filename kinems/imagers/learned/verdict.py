"""Whether a network's model can be trusted."""

import numpy as np

from kinems.core.noise import MEDIAN_ABS_NORMAL
from kinems.imagers.learned.plane import Fitted, Misfit
from kinems.imagers.learned.problem import FLAT

SIGNIFICANT = 10.0  # sigmas
LEFT_PEAK = 0.05  # of the dirty image's
LEFT_POWER = 0.7  # of the visibilities', above the noise
ERRORS = 2.0  # times the thermal noise
LEAST_CONTRAST = 15.0  # random station phases make speckles nearly this far above the rest
MISSING = 0.05  # of the model; calibration errors leave a residual that does not resemble it
NEGATIVE = 0.5  # of the model's peak; a point between pixels needs up to 0.25


def failure(
    data: Misfit, fitted: Fitted, mask: np.ndarray, scale: float, noise: np.ndarray, signed: bool
) -> str | None:
    """How the model fails, if it does. Calibration errors alone leave a residual that is even and small.

    `scale` is the noise over what the weights state, and `noise` each weighting's in Jy/beam.
    """
    model, left, partial = fitted.model, fitted.misfit, fitted.partial
    if not np.isfinite(left.chi2):
        return "the model is not finite"
    if not signed and -model.min() > max(NEGATIVE * model.max(), SIGNIFICANT * noise[FLAT]):
        return "the model needs strong negative emission"
    signal, unexplained = data.chi2 / scale**2 - 1, left.chi2 / scale**2 - 1
    if unexplained > max(1, signal * (1 if partial else LEFT_POWER)):
        return f"χ² is {1 + unexplained:.3g}, and was {1 + signal:.3g} with no model"
    residual = left.images[FLAT]
    peak, dirty_peak = abs(residual * mask).max(), abs(data.images[FLAT]).max()
    floor = max(noise[FLAT], np.median(abs(residual)) / MEDIAN_ABS_NORMAL)
    if not partial and peak > max(SIGNIFICANT * floor, LEFT_PEAK * dirty_peak):
        return f"the residual peaks at {peak / floor:.0f}σ and {peak / dirty_peak:.0%} of the dirty image"
    errors = left.images.std(axis=(1, 2))
    contrast = (abs(data.images).max(axis=(1, 2)) / errors).max() if errors.all() else np.inf
    if not partial and not signed and (errors > ERRORS * noise).all() and contrast < LEAST_CONTRAST:
        return f"errors of {(errors / noise).min():.1f}σ are left, which are 1/{contrast:.0f} of the peak"
    missing, explained = (np.vdot(model, image) for image in (residual, data.images[FLAT] - residual))
    if not partial and (errors > ERRORS * noise).all() and abs(missing) > MISSING * explained > 0:
        return f"the residual is above the noise, and the model's scale is {abs(missing) / explained:.0%} off"
    return None
