"""The spectral index α, in I ∝ ν^α, at the restored resolution."""

import numpy as np

from kinems.analysis.beam_correction import BeamCorrection
from kinems.sky.model import SkyModel
from kinems.sky.spectrum import Passband

FAINTEST = 5.0  # sigmas in the restored image
LARGEST_ERROR = 0.5


def mean_and_slope(model: SkyModel, passband: Passband) -> np.ndarray:
    """The terms y_0 and y_1 of the model's Stokes I over the band, (2, frame, y, x) in Jy/pixel."""
    return model.over(passband, 2)[:, :, 0].astype(np.float32)


def spectral_index(
    terms: np.ndarray, noise: np.ndarray, passband: Passband, correction: BeamCorrection | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """α and its error, each (frame, y, x), and NaN where the emission is too faint to tell.

    `terms` are y_0 and y_1 restored, (2, frame, y, x), and `noise` is their rms, (2, frame), in Jy/beam.
    α is that of the power law with the same y_1 / y_0. It is thus fitted across the whole band, and is
    less noisy than the slope of a polynomial at one frequency. With a `correction` it is the sky's: the
    power law is multiplied by the primary beam before it is compared.
    """
    (mean, slope), (mean_noise, slope_noise) = terms, noise[..., None, None]
    mean = np.where(abs(mean) > FAINTEST * mean_noise, mean, np.nan)
    ratio = slope / mean
    index, steepness = correction.index(ratio, passband) if correction else passband.index(ratio)
    error = steepness * np.hypot(slope_noise, ratio * mean_noise) / abs(mean)
    known = error < LARGEST_ERROR
    return np.where(known, index, np.nan).astype(np.float32), np.where(known, error, np.nan).astype(
        np.float32
    )
