"""The fast stand-in for the measurement equation, on which solvers iterate between exact residuals.

If w is neglected, the dirty image of a sky is the sky convolved with the PSF. With spectral terms,

    dirty_k = Σ_l PSF_kl * y_l,

where dirty_k is gridded with each weight times p_k(ν), and PSF_kl with each times p_k(ν) · p_l(ν).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.measurement.convolution import PsfConvolution, cropped_image, padded_spectrum
from kinems.measurement.fourier import psf_image, psf_spectrum
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.sky.grid import middle
from kinems.sky.primary_beam import PrimaryBeam
from kinems.sky.spectrum import Passband

_SUMS = ("weights", "variances", "w_squared")


@dataclass(frozen=True)
class Hessian:
    """PSFs have twice the image's size, and are held as their real transforms, as in `PsfConvolution`.

    Those of two parts of the data can be added.
    """

    passband: Passband
    terms: int
    spectra: np.ndarray  # under natural and flat weights; then those times Chebyshev polynomials of ln ν
    weights: np.ndarray  # (2,), the sum of the natural and of the flat ones, by which PSFs are divided
    variances: np.ndarray  # (2,), of the weighted sum of the data
    w_squared: float  # summed with natural weights, in square wavelengths
    primary_beam: PrimaryBeam | None = None  # which steepens the apparent sky's spectra
    spectral: int = FLAT  # the weighting under which it has every PSF_kl

    @staticmethod
    def orders(terms: int, spectral: int = FLAT) -> list[tuple[int, int]]:
        """The weighting and the Chebyshev order of each of the `spectra`."""
        higher = [(NATURAL, order) for order in range(1, terms) if spectral != NATURAL]
        higher += [(spectral, order) for order in range(1, 2 * terms - 1)]
        return [(NATURAL, 0), (FLAT, 0), *higher]

    @staticmethod
    def spectra_of(psfs: Iterable[np.ndarray], count: int, shape: tuple[int, int]) -> np.ndarray:
        """Of `count` PSFs, one at a time, for an image of this `shape`."""
        spectra = np.empty((count, 2 * shape[0], shape[1] + 1), np.float32)
        for spectrum, psf in zip(spectra, psfs, strict=True):
            psf_spectrum(psf, spectrum)
        return spectra

    def __add__(self, other: "Hessian") -> "Hessian":
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        shares = [other.weights[one] / sums["weights"][one] for one, _ in self._orders]
        spectra = other.spectra - self.spectra
        spectra *= np.array(shares, np.float32)[:, None, None]
        spectra += self.spectra
        return replace(self, spectra=spectra, **sums)

    def cropped(self, shape: tuple[int, int]) -> "Hessian":
        """For an image of so many rows and columns."""
        own = self.spectra.shape[1] // 2, self.spectra.shape[2] - 1
        if shape == own:
            return self
        lacking = [(max(side - mine, 0),) * 2 for side, mine in zip(shape, own, strict=True)]
        psfs = (middle(np.pad(psf_image(one), lacking), (2 * shape[0], 2 * shape[1])) for one in self.spectra)
        return replace(self, spectra=self.spectra_of(psfs, len(self.spectra), shape))

    def truncated(self, terms: int) -> "Hessian":
        """For fewer spectral terms."""
        if terms == self.terms:
            return self
        kept = list(map(self._orders.index, self.orders(terms, self.spectral)))
        return replace(self, terms=terms, spectra=self.spectra[kept])

    def psf(self, weighting: int) -> np.ndarray:
        """PSF_00, (2 rows, 2 columns), with a peak of 1."""
        return psf_image(self.spectra[weighting])

    @property
    def psfs(self) -> np.ndarray:
        """Under both weightings."""
        return np.array([self.psf(NATURAL), self.psf(FLAT)])

    @property
    def convolution(self) -> PsfConvolution:
        """With PSF_00, under both weightings."""
        return PsfConvolution(self.spectra[:2])

    def response(self, change: np.ndarray) -> np.ndarray:
        """What a change (term, y, x) in Jy/pixel takes from the residuals, (term + 1, y, x) in Jy/beam.

        Those are of term 0 under natural weights, and then of every term under flat ones.
        """
        if self.terms == 1:
            return self.convolution.normal(change[0])
        spectra, terms = padded_spectrum(change), range(self.terms)
        rows = [(NATURAL, 0), *((FLAT, k) for k in terms)]
        return np.array(
            [cropped_image(sum(self.spectrum(*row, n) * spectra[n] for n in terms)) for row in rows]
        )

    @property
    def noise(self) -> np.ndarray:
        """The rms in Jy/beam that the weights imply under each weighting, (2,)."""
        return np.sqrt(self.variances) / self.weights

    @property
    def typical_w(self) -> float:
        """The rms of w in wavelengths."""
        return float(np.sqrt(self.w_squared / self.weights[NATURAL]))

    def spectrum(self, weighting: int, k: int, other: int) -> np.ndarray:
        """The transform of PSF_kl, as `PsfConvolution` has it. Unless `spectral`, k or l is 0."""
        if not (k or other):
            return self.spectra[weighting]
        key = weighting, min(k, other), max(k, other)
        if key not in self._products:
            polynomials = self.passband.polynomials(self.terms)
            self._products[key] = sum(  # type: ignore[assignment]
                np.float32(share) * self.spectra[self._orders.index((weighting, order))]
                for order, share in enumerate((polynomials[k] * polynomials[other]).coef)
            )
        return self._products[key]

    @property
    def _orders(self) -> list[tuple[int, int]]:
        return self.orders(self.terms, self.spectral)

    @cached_property
    def _products(self) -> dict[tuple[int, int, int], np.ndarray]:
        return {}
