"""A model of the sky: some images, and the functions of time and frequency that weight them.

    I(t, ν) = Σ_k b_k(t, ν) · x_k

The basis b makes the images x_k a still, a video, a frequency cube or the terms of a spectrum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans


@dataclass(frozen=True)
class Basis:
    """A sample sees one plane, the nearest in time or else in frequency, and all of its spectral terms.

    Term k is weighted by ln(ν/ν₀)^k. So term 0 is the sky at ν₀, and for a power law with spectral
    index α, term k is that sky times α^k / k!.
    """

    frames: Spans | None = None  # of a video, in UTC seconds since MJD 0
    bands: Spans | None = None  # of a cube, in Hz
    reference_frequency: float | None = None  # ν₀ in Hz; needed only if there are several terms

    def spectral(self, frequency: np.ndarray, terms: int) -> np.ndarray:
        """The weight of each term at these frequencies in Hz, (term, chan)."""
        log_ratio = np.log(frequency / self.reference_frequency) if terms > 1 else np.zeros(len(frequency))
        return log_ratio ** np.arange(terms)[:, None]

    def planes(self, time: np.ndarray, frequency: np.ndarray) -> Iterator[tuple[int, np.ndarray, slice]]:
        """Each plane that some samples see, with their rows and channels. The frequencies ascend."""
        frames = self.frames.members(time) if self.frames else [(0, np.arange(len(time)))]
        bands = self.bands.members(frequency) if self.bands else [(0, np.arange(len(frequency)))]
        for (frame, rows), (band, channels) in product(frames, bands):
            yield frame + band, rows, slice(channels[0], channels[-1] + 1)


@dataclass(frozen=True)
class SkyModel:
    """Pixels are taken as points."""

    grid: ImageGrid
    images: np.ndarray  # (term, plane, stokes, y, x), Jy/pixel
    basis: Basis = field(default_factory=Basis)
    offsets: np.ndarray | None = None  # (plane, 2), radians by which each lies east and north of the grid

    @property
    def terms(self) -> int:
        return len(self.images)

    def at(self, frequency: float) -> np.ndarray:
        """The sky at one frequency in Hz, (plane, stokes, y, x) in Jy/pixel."""
        weights = self.basis.spectral(np.array([frequency]), self.terms)[:, 0]
        return np.tensordot(weights.astype(self.images.dtype), self.images, 1)
