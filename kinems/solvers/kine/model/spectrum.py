"""The spectrum of a pixel, as a function of s = ln(ν/ν₀):

    I(ν) = I(ν₀) · exp(c_1 s + c_2 s² + …)

c_1 is the spectral index α at ν₀, and c_2 the curvature. Intensity is positive at every frequency.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import qr

INDEX_RANGE, CURVATURE_RANGE = 1.5, 0.5  # about the whole source's, over which interpolation is tested
INTERPOLATION_ERROR = 2e-3  # of the spectrum's peak
SERIES_ERROR = 1e-4  # of the flux, at either end of the band
LONGEST_SERIES = 32


@dataclass(frozen=True)
class Spectrum:
    """The form of a field's spectra, and the few frequencies at which a fit evaluates them.

    Between those nodes, I(s) = Σ_j B_j(s) · I(s_j). So a step takes one Fourier transform for each node,
    however many channels there are.
    """

    terms: int  # 1 is flat, 2 a power law, 3 a curved one
    reference_frequency: float  # ν₀, Hz
    index: float  # a first estimate of the whole source's α
    nodes: tuple[float, ...] = (0.0,)  # s_j

    @classmethod
    def across(
        cls, frequency: np.ndarray, terms: int, reference_frequency: float, index: float
    ) -> "Spectrum":
        """With as few nodes as interpolate to these frequencies in Hz. Pivoted QR picks them."""
        spectrum = cls(terms, reference_frequency, index)
        if terms == 1:
            return spectrum
        s = spectrum.log_ratio(np.unique(frequency))
        triangle, order = qr(spectrum._examples(s, s), mode="r", pivoting=True)
        pivots = abs(np.diagonal(triangle))
        count = max(terms, int(np.count_nonzero(pivots > INTERPOLATION_ERROR * pivots[0])))
        return cls(terms, reference_frequency, index, tuple(np.sort(s[order[:count]]).tolist()))

    def log_ratio(self, frequency: np.ndarray) -> np.ndarray:
        """s for these frequencies in Hz."""
        return np.log(frequency / self.reference_frequency)

    def powers(self, frequency: np.ndarray) -> np.ndarray:
        """s^k for each term at these frequencies in Hz, (term, sample)."""
        return self.log_ratio(frequency) ** np.arange(self.terms)[:, None]

    def power_law(self, frequency: np.ndarray) -> np.ndarray:
        """The first estimate of the whole source's I(ν) / I(ν₀)."""
        return np.exp(self.index * self.log_ratio(frequency))

    def interpolation(self, frequency: np.ndarray) -> np.ndarray:
        """B_j at these frequencies in Hz, (node, sample)."""
        if self.terms == 1:
            return np.ones((1, len(frequency)))
        distinct, place = np.unique(frequency, return_inverse=True)
        nodes, s = np.array(self.nodes), self.log_ratio(distinct)
        return np.linalg.lstsq(self._examples(nodes, nodes), self._examples(s, nodes))[0][:, place]

    def _examples(self, s: np.ndarray, band: np.ndarray) -> np.ndarray:
        """Plausible spectra at `s`, (spectrum, s), each with a peak of 1 over `band`."""
        indices = self.index + INDEX_RANGE * np.linspace(-1, 1, 13)
        bends = [(-CURVATURE_RANGE, 0, CURVATURE_RANGE)] * (self.terms - 2)
        coefficients = np.array(list(product(indices, *bends)))
        powers = np.arange(1, self.terms)[:, None]
        return np.exp(coefficients @ s**powers - (coefficients @ band**powers).max(axis=1, keepdims=True))


def series(coefficients: np.ndarray, length: int) -> np.ndarray:
    """The first a_n in exp(Σ_k c_k s^k) = Σ_n a_n s^n, (length, ...), for `coefficients` (k − 1, ...).

    Differentiating both sides gives n · a_n = Σ_k k · c_k · a_(n−k). For a power law, a_n = α^n / n!.
    """
    terms = np.zeros((length, *coefficients.shape[1:]), coefficients.dtype)
    terms[0] = 1
    for n in range(1, length):
        for k, coefficient in enumerate(coefficients[:n], 1):
            terms[n] += k / n * coefficient * terms[n - k]
    return terms


def series_length(image: np.ndarray, coefficients: np.ndarray, ends: np.ndarray) -> int:
    """How many terms of `series` give an image (y, x) its spectra, out to the values `ends` of s."""
    terms = series(coefficients.astype(float), LONGEST_SERIES)
    powers = ends[:, None] ** np.arange(LONGEST_SERIES)
    exact = image * np.exp(np.tensordot(powers[:, 1 : len(coefficients) + 1], coefficients, 1))
    partial = image * np.cumsum(powers[..., None, None] * terms, axis=1)
    errors = abs(partial - exact[:, None]).sum(axis=(2, 3)) / exact.sum(axis=(1, 2))[:, None]
    return int(np.clip(1 + np.count_nonzero(errors.max(axis=0) > SERIES_ERROR), 2, LONGEST_SERIES))
