"""How many terms of a spectrum the band allows, and how many a coarse image shows."""

import numpy as np
from scipy.ndimage import uniform_filter

from kinems.sky.spectrum import Passband
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.plan.sparse_fit import SparseFit

BANDPASS_ERROR = 0.02  # of the amplitude; a spectrum that changes it by less cannot be believed
DETECTED = 5.0  # sigmas in three by three pixels; fainter emission says nothing of the spectrum
PREDICTIVE = 2.0  # χ² a pixel, above which a term improves prediction (Akaike's criterion); noise gives 1


def passband_of(samples: Samples, weight: np.ndarray) -> Passband:
    frequency, band = np.unique(samples.frequency, return_inverse=True)
    return Passband(frequency, np.bincount(band, weight) / weight.sum())


def terms_that_matter(passband: Passband) -> int:
    """Up to a curved spectrum, the terms that a c_k of 1 would raise above the errors of calibration."""
    s, terms = np.log(passband.frequency / passband.middle), min(3, passband.most_terms)
    powers = s ** np.arange(terms)[:, None]
    rms = (passband.at(passband.frequency, terms) * powers) @ passband.weights  # of what lower terms leave
    return int(np.cumprod(abs(rms) > BANDPASS_ERROR).sum())


def detected(image: np.ndarray, noise: float) -> np.ndarray:
    """The terms (term, y, x), and zero where the emission is faint against this rms."""
    return image * (9 * uniform_filter(image[0], 3) > DETECTED * noise)


def terms_shown(fitter: SparseFit, image: np.ndarray, sigma: np.ndarray) -> int:
    """Up to the last term whose share of χ² is more than its pixels would take from the noise."""
    needed = PREDICTIVE * np.count_nonzero(image[0])
    for term in range(len(image) - 1, 0, -1):
        if np.sum(abs(fitter.spectral[term] * fitter.gridder.forward(image[term]) / sigma) ** 2) > needed:
            return term + 1
    return 1


def total_index(image: np.ndarray, passband: Passband) -> float | None:
    """The spectral index of the whole image; None if it has one term, or no emission."""
    mean, *others = image.sum(axis=(1, 2))
    index = passband.index(others[0] / mean)[0] if others and mean > 0 else np.nan
    return float(index) if np.isfinite(index) else None
