"""From the apparent sky, which is what is fitted, to the sky itself."""

from dataclasses import dataclass

import numpy as np

from kinems.sky.primary_beam import BeamMap
from kinems.sky.spectrum import STEEPEST, Passband

MOST_CHANNELS = 128  # at which a beam is evaluated; more are averaged in groups
INDICES = np.linspace(-STEEPEST, STEEPEST, 81)
PIXELS_AT_ONCE = 2**15


@dataclass(frozen=True)
class BeamCorrection:
    beam: BeamMap
    limit: float  # the lowest response that is corrected

    def response(self, passband: Passband, terms: int, frequency: float) -> np.ndarray:
        """What a source of 1 Jy with a flat spectrum reads in an image, (y, x); NaN below the limit.

        The image is a polynomial of so many `terms`, fitted across the band and taken at `frequency` in Hz.
        So the beam is fitted likewise: Σ_k p_k(ν₀) Σ_c w_c · p_k(ν_c) · A(ν_c). For one term that is its
        weighted mean, and with more it tends to A(ν₀).
        """
        polynomials = passband.at(np.r_[frequency, passband.frequency], terms)
        groups, coarse = passband.grouped(MOST_CHANNELS)
        weights = np.bincount(groups, polynomials[:, 0] @ polynomials[:, 1:] * passband.weights)
        response = self.beam.summed(coarse.frequency, weights).astype(np.float32)
        return np.where((response >= self.limit) & (response > 0), response, np.float32(np.nan))

    def index(self, ratio: np.ndarray, passband: Passband) -> tuple[np.ndarray, np.ndarray]:
        """As `Passband.index`, but the α for which ν^α · A(ν) has this y_1 / y_0, (frame, y, x)."""
        coarse = passband.grouped(MOST_CHANNELS)[1]
        for_mean = coarse.weights * (coarse.frequency / coarse.middle) ** INDICES[:, None]
        for_slope = for_mean * passband.at(coarse.frequency, 2)[1]
        index, steepness = np.full((2, *ratio.shape), np.nan)
        wanted = np.argwhere(np.isfinite(ratio))
        for start in range(0, len(wanted), PIXELS_AT_ONCE):
            frame, y, x = wanted[start : start + PIXELS_AT_ONCE].T
            spectra = self.beam.spectra(coarse.frequency, y, x)
            with np.errstate(divide="ignore", invalid="ignore"):  # where one channel alone sees the pixel
                ratios = for_slope @ spectra / (for_mean @ spectra)
                index[frame, y, x], steepness[frame, y, x] = _inverted(ratios, ratio[frame, y, x])
        return index, steepness


def _inverted(ratios: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """α and dα / d(ratio) for each pixel. `ratios`, (index, pixel), rise with INDICES."""
    above = np.count_nonzero(ratios < measured, axis=0)
    upper, pixel = above.clip(1, len(INDICES) - 1), np.arange(len(measured))
    rise = np.where(above == upper, ratios[upper, pixel] - ratios[upper - 1, pixel], np.nan)
    steepness = (INDICES[1] - INDICES[0]) / rise
    return INDICES[upper] - steepness * (ratios[upper, pixel] - measured), steepness
