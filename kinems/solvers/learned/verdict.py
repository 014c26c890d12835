"""Whether a network's model can be trusted."""

from dataclasses import dataclass

import numpy as np

from kinems.data.noise import robust_rms
from kinems.measurement.convolution import padded_spectrum
from kinems.solvers.learned.plane import Fitted, Misfit, Plane
from kinems.solvers.learned.problem import FLAT, NATURAL

SIGNIFICANT = 10.0  # sigmas
LEFT_PEAK = 0.05  # of the dirty image's
LEFT_POWER = 0.7  # of the visibilities', above the noise
NEAR_NOISE, ERRORS = 1.2, 2.0  # times the thermal noise
LEAST_CONTRAST = 15.0  # random station phases make speckles nearly this far above the rest
MISSING = 0.15  # of the model; calibration errors leave a residual that barely resembles it
BROAD = 0.95  # the quantile of the pixels at which sources are cut off, to leave the broad emission
UNSEEN, UNSEEN_WITH_ERRORS = 20.0, 3.0  # broad emission over the most that any baseline sees
NEGATIVE = 0.5  # of the model's peak; a point between pixels needs up to 0.25


@dataclass(frozen=True)
class Outcome:
    model: np.ndarray  # (y, x), Jy/pixel
    noise_scale: float  # the noise over what the weights state
    chi2: list[float]  # reduced, before the first cycle and after each
    passes: int
    sufficient: bool  # near the noise, or as deep as the user asked
    failure: str | None


def judged(
    plane: Plane,
    data: Misfit,
    fitted: Fitted,
    mask: np.ndarray,
    scale: float,
    stated: np.ndarray,
    signed: bool,
) -> Outcome:
    """`scale` is the noise over the Jy/beam that each weighting has `stated`."""
    noise, history = scale * stated, [chi2 / scale**2 for chi2 in fitted.chi2]
    at_noise = bool(fitted.misfit.images[FLAT].std() < NEAR_NOISE * noise[FLAT])
    fitted = fitted._replace(partial=fitted.partial and not at_noise)
    fault = failure(data, fitted, mask, scale, noise, signed)
    if not (fault or signed or fitted.partial):
        shortest = plane.observation.census.uv_min * plane.grid.cell
        fault = _pedestal(fitted.model, shortest, history[-1], noise[NATURAL])
    return Outcome(fitted.model, scale, history, fitted.passes, at_noise or fitted.partial, fault)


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
    errors = left.images.std(axis=(1, 2))
    contrast = (abs(data.images).max(axis=(1, 2)) / errors).max() if errors.all() else np.inf
    signal, unexplained = data.chi2 / scale**2 - 1, left.chi2 / scale**2 - 1
    harmless = ERRORS**2 - 1 if contrast > LEAST_CONTRAST else 1  # weak interference, beside a clear source
    if unexplained > max(harmless, signal * (1 if partial else LEFT_POWER)):
        return f"χ² is {1 + unexplained:.3g}, and was {1 + signal:.3g} with no model"
    residual = left.images[FLAT]
    peak, dirty_peak = abs(residual * mask).max(), abs(data.images[FLAT]).max()
    floor = max(noise[FLAT], robust_rms(residual))
    if not partial and peak > max(SIGNIFICANT * floor, LEFT_PEAK * dirty_peak):
        return f"the residual peaks at {peak / floor:.0f}σ and {peak / dirty_peak:.0%} of the dirty image"
    if partial or not (errors > ERRORS * noise).all():
        return None
    if not signed and contrast < LEAST_CONTRAST:
        return f"errors of {(errors / noise).min():.1f}σ are left, which are 1/{contrast:.0f} of the peak"
    missing, explained = (np.vdot(model, image) for image in (residual, data.images[FLAT] - residual))
    if abs(missing) > MISSING * explained > 0:
        return f"the residual is above the noise, and the model's scale is {abs(missing) / explained:.0%} off"
    return None


def _pedestal(model: np.ndarray, shortest: float, chi2: float, noise: float) -> str | None:
    """How a Stokes I model hides errors in broad emission, if it does. A positive sky could fit any on that.

    `shortest` is the shortest baseline, in turns a pixel, and `noise` is in Jy/beam.
    """
    broad = model.clip(0, max(0, np.quantile(model[::2, ::2], BROAD))).sum()
    if not broad > 0.3 * abs(model).sum():
        return None
    length = np.hypot(np.fft.fftfreq(2 * len(model))[:, None], np.fft.rfftfreq(2 * len(model)))
    seen = abs(padded_spectrum(model))[length >= shortest].max(initial=0)
    if broad > (UNSEEN if chi2 < 2 else UNSEEN_WITH_ERRORS) * max(seen, noise):
        return f"the model has {broad:.3g} Jy of broad emission, and no baseline sees over {seen:.2g} Jy"
    return None
