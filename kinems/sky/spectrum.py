"""Spectra across the observed band, as polynomials in ln ν."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

STEEPEST = 10.0  # the largest spectral index that can be reported, of either sign
STEEP = 2.0  # the spectral index whose higher terms, per unit of index, bound the others'
NARROWEST = 0.01  # of λ²; a narrower band is that of a line


def shows_rotation(frequency: np.ndarray) -> bool:
    """Whether these frequencies differ enough in λ² to measure Faraday rotation."""
    return len(frequency) > 1 and bool(np.ptp(frequency**-2.0) >= NARROWEST * np.mean(frequency**-2.0))


@dataclass(frozen=True)
class Passband:
    """The channels, and the polynomials p_k(ln ν) that are orthonormal under their weights.

    In I(ν) = Σ_k y_k · p_k, p_0 is 1, so y_0 is the mean over the band. Every y_k has the same thermal
    noise, and adding a term changes none of the others. That makes them the terms to fit.
    """

    frequency: np.ndarray  # (chan,), Hz
    weights: np.ndarray  # (chan,), summing to 1

    @property
    def middle(self) -> float:
        """The weighted mean frequency in Hz."""
        return float(self.weights @ self.frequency)

    @cached_property
    def most_terms(self) -> int:
        """As many as there are distinct channels."""
        return 1 + int(np.count_nonzero(np.diff(np.log(np.sort(self.frequency))) > 1e-7))

    def grouped(self, most: int) -> tuple[np.ndarray, "Passband"]:
        """Each channel's group, and the band of those groups, which are equal steps in ln ν."""
        log_frequency = np.log(self.frequency)
        steps = (log_frequency - log_frequency.min()) / max(np.ptp(log_frequency), 1e-12) * (most - 1)
        groups = np.unique(steps.round(), return_inverse=True)[1]
        weights = np.bincount(groups, self.weights)
        middles = np.exp(np.bincount(groups, self.weights * log_frequency) / weights)
        return groups, Passband(middles, weights)

    def polynomials(self, terms: int) -> list[Chebyshev]:
        """p_0 and the next ones, as functions of ln(ν / Hz)."""
        if terms == 1:
            return [Chebyshev([1.0], self._domain)]
        weighted = np.sqrt(self.weights)[:, None] * self.chebyshev(self.frequency, terms).T
        triangle = np.linalg.qr(weighted, mode="r")
        coefficients = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
        return [Chebyshev(coefficients[: k + 1, k], self._domain) for k in range(terms)]

    def at(self, frequency: np.ndarray, terms: int) -> np.ndarray:
        """p_k at these frequencies in Hz, (term, chan)."""
        return np.array([one(np.log(frequency)) for one in self.polynomials(terms)])

    def chebyshev(self, frequency: np.ndarray, count: int) -> np.ndarray:
        """The first Chebyshev polynomials over the band's ln ν, (count, chan)."""
        low, high = self._domain
        return chebyshev.chebvander((2 * np.log(frequency) - low - high) / (high - low), count - 1).T

    def to_powers(self, terms: int, reference: float) -> np.ndarray:
        """The matrix that turns the y_k into the coefficients of ln(ν/ν₀)^k, for ν₀ in Hz."""
        matrix, log_frequency = np.zeros((terms, terms)), Polynomial([np.log(reference), 1.0])
        for k, polynomial in enumerate(self.polynomials(terms)):
            powers = polynomial(log_frequency).coef
            matrix[: len(powers), k] = powers
        return matrix

    def power_law(self, index: float, terms: int) -> np.ndarray:
        """y_k / y_0 of the spectrum ν^index, (term,)."""
        spectrum = self.weights * (self.frequency / self.middle) ** index
        return self.at(self.frequency, terms) @ spectrum / spectrum.sum()

    def leeway(self, terms: int) -> np.ndarray:
        """The change in each higher y_k / y_0 that a unit of spectral index may bring, (term − 1,)."""
        return abs(self.power_law(-STEEP, terms)[1:]) / STEEP

    def index(self, ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The α of the power law that has this y_1 / y_0, and dα / d(ratio). NaN if none has."""
        indices = np.linspace(-STEEPEST, STEEPEST, 401)
        spectra = self.weights * (self.frequency / self.middle) ** indices[:, None]
        ratios = spectra @ self.at(self.frequency, 2)[1] / spectra.sum(axis=1)
        slopes = np.gradient(indices, ratios)
        return np.interp(ratio, ratios, indices, np.nan, np.nan), np.interp(
            ratio, ratios, slopes, np.nan, np.nan
        )

    @cached_property
    def _domain(self) -> tuple[float, float]:
        low, high = np.log([self.frequency.min(), self.frequency.max()])
        return low, max(high, low + 1e-7)
