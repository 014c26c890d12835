"""The visibilities that one set of components is fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

CELLS = 16  # along the longest baseline, in which residuals are averaged


@dataclass(frozen=True)
class Epoch:
    """Stokes I, averaged so far that it fits in memory."""

    vis: np.ndarray  # (sample,), Jy
    sigma: np.ndarray  # (sample,), Jy in each of the real and imaginary parts
    uvw: np.ndarray  # (sample, 3), wavelengths
    stations: np.ndarray  # (sample, 2), numbered from 0
    slot: np.ndarray  # (sample,), from 0; each station has one gain in a slot
    frequency: np.ndarray  # (sample,), Hz
    time: float  # UTC seconds since MJD 0
    radius: float  # radians from the centre within which components are sought

    def __len__(self) -> int:
        return len(self.vis)

    @cached_property
    def fringe(self) -> float:
        """The finest fringe spacing in radians."""
        return float(1 / np.hypot(*self.uvw.T[:2]).max())

    @cached_property
    def middle_frequency(self) -> float:
        """The weighted middle of the band in Hz, at which fluxes are given."""
        return float(np.exp(np.average(np.log(self.frequency), weights=self.sigma**-2.0)))

    @cached_property
    def factors(self) -> np.ndarray:
        """(4, sample): u² + v², v² − u², 2uv and ln(ν/ν₀), which a size, a shape and a spectrum multiply."""
        u, v, _ = self.uvw.T
        return np.array([u**2 + v**2, v**2 - u**2, 2 * u * v, np.log(self.frequency / self.middle_frequency)])

    def coherent_power(self, residual: np.ndarray) -> tuple[float, int]:
        """The χ² of residuals in sigmas, once they are averaged in cells of the uv plane; and its terms.

        Noise averages down, but what a model lacks does not.
        """
        is_mirrored, pooling = self._cells
        pooled = pooling @ np.where(is_mirrored, residual.conj(), residual)
        return float((abs(pooled) ** 2).sum()), 2 * len(pooled)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, sparse.csr_array]:
        is_mirrored = self.uvw[:, 0] < 0
        u, v = np.floor(self.uvw.T[:2] * np.where(is_mirrored, -1, 1) * self.fringe * CELLS)
        cell = np.unique(u + (CELLS + 1) * v, return_inverse=True)[1]
        share = 1 / self.sigma / np.sqrt(np.bincount(cell, self.sigma**-2.0))[cell]
        return is_mirrored, sparse.csr_array((share, (cell, np.arange(len(self)))))
