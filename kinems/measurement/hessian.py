"""The fast stand-in for the measurement equation, on which solvers iterate between exact residuals.

If w is neglected, the dirty image of a sky is the sky convolved with the PSF. With spectral terms,

    dirty_k = Σ_l PSF_kl * y_l,

where dirty_k is gridded with each weight times p_k(ν), and PSF_kl with each times p_k(ν) · p_l(ν).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.sky.primary_beam import PrimaryBeam
from kinems.sky.spectrum import Passband


@dataclass(frozen=True)
class Hessian:
    """It holds sums, so that those of two parts of the data add up. PSFs have twice the image's size."""

    passband: Passband
    terms: int
    sums: np.ndarray  # PSFs under natural and flat weights; then those times Chebyshev polynomials of ln ν
    weights: np.ndarray  # (2,), the sum of the natural and of the flat ones
    variances: np.ndarray  # (2,), of the weighted sum of the data
    w_squared: float  # summed with natural weights, in square wavelengths
    primary_beam: PrimaryBeam | None = None  # which steepens the apparent sky's spectra
    spectral: int = FLAT  # the weighting under which it has every PSF_kl

    @staticmethod
    def orders(terms: int, spectral: int = FLAT) -> list[tuple[int, int]]:
        """The weighting and the Chebyshev order of each of the `sums`."""
        higher = [(NATURAL, order) for order in range(1, terms) if spectral != NATURAL]
        higher += [(spectral, order) for order in range(1, 2 * terms - 1)]
        return [(NATURAL, 0), (FLAT, 0), *higher]

    def __add__(self, other: "Hessian") -> "Hessian":
        added = ("sums", "weights", "variances", "w_squared")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in added})

    def cropped(self, shape: tuple[int, int]) -> "Hessian":
        """For an image of so many rows and columns."""
        sums = self.sums
        lacking = [max(side - own // 2, 0) for side, own in zip(shape, sums.shape[1:], strict=True)]
        if any(lacking):
            sums = np.pad(sums, [(0, 0), *zip(lacking, lacking, strict=True)])
        kept = (
            slice(own // 2 - side, own // 2 + side) for side, own in zip(shape, sums.shape[1:], strict=True)
        )
        return replace(self, sums=sums[:, *kept])

    def truncated(self, terms: int) -> "Hessian":
        """For fewer spectral terms."""
        if terms == self.terms:
            return self
        kept = list(map(self.orders(self.terms, self.spectral).index, self.orders(terms, self.spectral)))
        return replace(self, terms=terms, sums=self.sums[kept])

    @property
    def psfs(self) -> np.ndarray:
        """PSF_00 under both weightings, (2, 2 rows, 2 columns), each with a peak of 1."""
        return np.divide(self.sums[:2], self.weights.astype(np.float32)[:, None, None], order="C")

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
        key = weighting, min(k, other), max(k, other)
        if key not in self._spectra:
            polynomials, orders = (
                self.passband.polynomials(self.terms),
                self.orders(self.terms, self.spectral),
            )
            shares = (polynomials[k] * polynomials[other]).coef / self.weights[weighting]
            psf = sum(
                np.float32(share) * self.sums[orders.index((weighting, order))]
                for order, share in enumerate(shares)
            )
            self._spectra[key] = np.ascontiguousarray(PsfConvolution.of(psf).spectrum)
        return self._spectra[key]

    @cached_property
    def _spectra(self) -> dict[tuple[int, int, int], np.ndarray]:
        return {}
