"""Linear polarisation that Faraday rotation turns across the band, fitted on one grid.

    (Q + iU)(x, ν) = T(x, ν) · Σ_k f_k(x) · p_k(ν) · exp(2i · RM(x) · (λ² − λ₀²))

The template T is Stokes I's model, with a patch added wherever there is polarisation that it cannot carry.
The p_k are the `Passband`'s polynomials. So f_0 is the polarised fraction, and the higher f_k take up
depolarisation and any small error in RM. Each is a sum of complex maps, from the coarse to the single pixel,
with Gaussian priors. Given T and RM all is linear, and conjugate gradients find the most probable maps.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.measurement.convolution import PsfConvolution
from kinems.sky.faraday import phasor, wavelength_squared
from kinems.sky.model import SkyModel
from kinems.sky.spectrum import Passband
from kinems.solvers.conjugate_gradients import minimised
from kinems.solvers.knot_maps import KnotMaps

# Pixels between a map's knots, and the rms that it may add to Q/I and U/I.
SCALES = ((1, 0.03), (4, 0.08), (16, 0.15), (64, 0.1), (2**15, 0.1))
TERM_WIDTHS = (1.0, 0.4, 0.15, 0.05, 0.05, 0.03, 0.02, 0.01)  # of each f_k's prior, over that of f_0
STEPS = 30


@dataclass(frozen=True)
class RotatingSky:
    template: SkyModel  # T, whose reference frequency is ν₀
    measure: np.ndarray  # (y, x), RM in rad/m²
    passband: Passband
    maps: np.ndarray  # (term, knot), complex, in units of their priors' widths

    @classmethod
    def unpolarised(cls, template: SkyModel, passband: Passband, terms: int) -> "RotatingSky":
        shape = template.grid.shape
        maps = np.zeros((terms, KnotMaps(shape, SCALES).knots), np.complex64)
        return cls(template, np.zeros(shape, np.float32), passband, maps)

    def with_terms(self, terms: int) -> "RotatingSky":
        """The same sky, with so many f_k."""
        return replace(self, maps=np.pad(self.maps, [(0, terms - len(self.maps)), (0, 0)]))

    @property
    def model(self) -> SkyModel:
        """With Stokes I, which is zero, Q and U."""
        template = self.template.images[:, 0, 0]
        powers = self.passband.to_powers(len(self.maps), self._reference).astype(np.float32)
        images = np.zeros((len(template) + len(powers) - 1, 1, 3, *self.measure.shape), np.float32)
        for order, fraction in enumerate(np.tensordot(powers, self._fractions(self.maps), 1)):
            images[order : order + len(template), 0, 1] += template * fraction.real
            images[order : order + len(template), 0, 2] += template * fraction.imag
        return replace(self.template, images=images, rotation=self.measure)

    def improved(
        self,
        before: "RotatingSky",
        sub_bands: Passband,
        residuals: Iterable[np.ndarray],
        psfs: Mapping[float, PsfConvolution],
        noise: float,
    ) -> "RotatingSky":
        """With better maps, given the `residuals` in the `sub_bands`, with this sky's rotation undone.

        They were left by the sky `before`, which may have another template and RM. `psfs` are those of a few
        parts of the band, by their frequencies. `noise` is that of the whole band's image, in Jy/beam.
        """
        scale, moments = np.float32(1 / noise), np.zeros((len(self.maps), *self.measure.shape), np.complex64)
        weighted = np.float32(sub_bands.weights[:, None] / noise**2) * self._polynomials(sub_bands.frequency)
        for frequency, factors, residual in zip(sub_bands.frequency, weighted, residuals, strict=True):
            moments += factors[:, None, None] * (self.template.at(frequency)[0, 0] * residual)
        polynomials, responses = (
            self._standing_for(sub_bands, psfs),
            [scale * self._response(one) for one in psfs],
        )

        def imaged(skies: Iterable[np.ndarray]) -> np.ndarray:
            """The moments of their dirty images, over the noise."""
            dirty = [
                response.conj() * (psf.normal(sky.real) + 1j * psf.normal(sky.imag))
                for psf, response, sky in zip(psfs.values(), responses, skies, strict=True)
            ]
            return np.tensordot(polynomials.T, dirty, 1)

        def normal(direction: np.ndarray) -> np.ndarray:
            fractions = np.tensordot(polynomials, self._fractions(direction), 1)
            return self._transposed(imaged(map(np.multiply, responses, fractions))) + direction

        maps = self.maps
        if before is not self and maps.any():
            fractions = np.tensordot(polynomials, self._fractions(maps), 1)
            changes = (scale * before._response(one) - now for one, now in zip(psfs, responses, strict=True))
            moments = moments + imaged(map(np.multiply, changes, fractions))
        scaling = 1 / (1 + self._diagonal(psfs, scale))
        left = self._transposed(moments) - maps
        return replace(self, maps=minimised(normal, maps, left, scaling, STEPS))

    @property
    def _reference(self) -> float:
        assert self.template.basis.reference_frequency
        return self.template.basis.reference_frequency

    def _polynomials(self, frequency: np.ndarray) -> np.ndarray:
        """p_k, (frequency, term)."""
        return self.passband.at(frequency, len(self.maps)).T.astype(np.float32)

    def _standing_for(self, sub_bands: Passband, psfs: Mapping[float, PsfConvolution]) -> np.ndarray:
        """The p_k at the few PSFs' frequencies, mixed so that their products sum as over all `sub_bands`.

        Those frequencies miss the band's ends, where the higher p_k are largest, and steps would overshoot.
        """

        def root(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            sizes, axes = np.linalg.eigh(values.T * weights @ values)
            return axes * np.sqrt(sizes.clip(min=1e-6)) @ axes.T

        few, shares = self._polynomials(np.array(list(psfs))), [psf.spectrum.mean() for psf in psfs.values()]
        wanted = root(self._polynomials(sub_bands.frequency), sub_bands.weights)
        return (few @ np.linalg.solve(root(few, np.array(shares) / sum(shares)), wanted)).astype(np.float32)

    def _response(self, frequency: float) -> np.ndarray:
        """Q + iU for a fraction of 1, (y, x) in Jy/pixel."""
        change = wavelength_squared(frequency) - wavelength_squared(self._reference)
        return self.template.at(frequency)[0, 0] * phasor(2 * change * self.measure)

    @cached_property
    def _maps(self) -> KnotMaps:
        return KnotMaps(self.template.grid.shape, SCALES)

    @property
    def _widths(self) -> np.ndarray:
        return np.array(TERM_WIDTHS[: len(self.maps)], np.float32)[:, None]

    def _fractions(self, maps: np.ndarray) -> np.ndarray:
        """The f_k, (term, y, x)."""
        return self._maps.to_pixels(maps * self._widths)

    def _transposed(self, images: np.ndarray) -> np.ndarray:
        """The transpose of `_fractions`."""
        return self._widths * self._maps.to_knots(images)

    def _diagonal(self, psfs: Mapping[float, PsfConvolution], scale: np.float32) -> np.ndarray:
        """About how much the data tell of each knot."""
        mean = scale * self.template.at(self.passband.middle)[0, 0]
        dirty = sum((psf.normal(mean) for psf in psfs.values()), np.zeros_like(mean))
        return self._widths**2 * self._maps.information(mean, dirty)
