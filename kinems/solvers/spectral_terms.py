"""The spectrum of each pixel, fitted between a solver's passes on the mean image y_0.

Emission has a spectrum only where there is emission, and neighbouring pixels have similar ones. So

    y_k = y_0 · ρ_k,

where the ratio ρ_k is that of the primary beam, plus a sum of maps from the coarse to the single pixel.
Each has a Gaussian prior that is tighter for finer maps and for higher terms.
Conjugate gradients find the most probable maps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinems.measurement.convolution import cropped_image, padded_spectrum
from kinems.measurement.hessian import Hessian
from kinems.measurement.weighting import FLAT
from kinems.sky.grid import ImageGrid
from kinems.solvers.conjugate_gradients import minimised
from kinems.solvers.knot_maps import KnotMaps

# Pixels between a map's knots, and the rms that it may add to the spectral index.
SCALES = ((1, 0.03), (4, 0.06), (16, 0.3), (64, 0.3), (2**15, 1.0))
STEPS = 8
USUAL_INDEX = -1.0
BEAM_EDGE = 0.02  # of its peak; the ratios of a weaker beam are unsure, and fade to zero
MOST_CHANNELS = 32  # at which the beam is evaluated


@dataclass(frozen=True)
class SpectralTerms:
    """Residuals are (term + 1, y, x): term 0 under natural weights, then every term under flat ones."""

    hessian: Hessian
    grid: ImageGrid

    def unknown(self) -> np.ndarray:
        """The maps of flat spectra, (term − 1, knot), in units of their priors' widths."""
        return np.zeros((self.hessian.terms - 1, self._maps.knots), np.float32)

    def images(self, mean: np.ndarray, maps: np.ndarray) -> np.ndarray:
        """Every y_k, (term, y, x)."""
        return np.concatenate([mean[None], mean * (self._beam_ratios[0] + self._ratios(maps))])

    def fit(self, mean: np.ndarray, maps: np.ndarray, residual: np.ndarray, noise: float) -> np.ndarray:
        """Better maps, given y_0 and the residuals of these. `noise` is that of the flat ones."""
        mean, higher = mean / np.float32(noise), range(1, self.hessian.terms)

        def normal(direction: np.ndarray) -> np.ndarray:
            spectra = padded_spectrum(mean * self._ratios(direction))
            seen = [
                cropped_image(sum(self.hessian.spectrum(FLAT, k, n) * spectra[n - 1] for n in higher))
                for k in higher
            ]
            return self._transposed(mean * np.array(seen)) + direction

        blurred = cropped_image(self.hessian.spectrum(FLAT, 0, 0) * padded_spectrum(mean))
        scaling = 1 / (1 + self._widths**2 * self._maps.information(mean, blurred))
        left = self._transposed(mean * residual[2:] / np.float32(noise)) - maps
        return minimised(normal, maps, left, scaling, STEPS)

    @cached_property
    def _beam_ratios(self) -> tuple[np.ndarray, np.ndarray]:
        """The beam adds a + c · ρ_1 to the sky's own ρ_k. Both broadcast to (term − 1, y, x)."""
        passband, terms, beam = self.hessian.passband, self.hessian.terms, self.hessian.primary_beam
        if beam is None:
            return np.zeros((1, 1, 1), np.float32), np.zeros((1, 1, 1), np.float32)
        (groups, coarse), on_grid = passband.grouped(MOST_CHANNELS), beam.on(self.grid)

        def added(index: float) -> np.ndarray:
            spectrum = passband.weights * (passband.frequency / passband.middle) ** index
            by_term = passband.at(passband.frequency, terms) * spectrum / spectrum.sum()
            seen = np.nan_to_num(
                [on_grid.summed(coarse.frequency, np.bincount(groups, one)) for one in by_term]
            )
            more = seen[1:] - seen[0] * passband.power_law(index, terms)[1:, None, None]
            return (more * seen[0] / (seen[0] ** 2 + BEAM_EDGE**2)).astype(np.float32)

        flat, steep = added(0.0), added(USUAL_INDEX)
        return flat, (steep - flat) / np.float32(passband.power_law(USUAL_INDEX, 2)[1])

    @cached_property
    def _widths(self) -> np.ndarray:
        """The change in each ρ_k that a unit of spectral index may bring, (term − 1, 1)."""
        return self.hessian.passband.leeway(self.hessian.terms).astype(np.float32)[:, None]

    @cached_property
    def _maps(self) -> KnotMaps:
        return KnotMaps(self.grid.shape, SCALES)

    def _ratios(self, maps: np.ndarray) -> np.ndarray:
        ratios = self._maps.to_pixels(maps * self._widths)
        return ratios + self._beam_ratios[1] * ratios[0]

    def _transposed(self, images: np.ndarray) -> np.ndarray:
        """The transpose of `_ratios`."""
        images = np.concatenate([[images[0] + (self._beam_ratios[1] * images).sum(axis=0)], images[1:]])
        return self._widths * self._maps.to_knots(images)
