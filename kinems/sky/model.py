"""A model of the sky: some images, and the functions of time and frequency that weight them.

    I(t, ν) = Σ_k b_k(t, ν) · x_k

The basis b makes the images x_k a still, a video, a frequency cube or the terms of a spectrum.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import comb

import numpy as np

from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans
from kinems.sky.spectrum import Passband

ROUNDING = 1e-10  # of a frequency; bands that are closer than this meet


@dataclass(frozen=True)
class Basis:
    """A sample sees all spectral terms of one plane: the nearest frame, or the band that holds it, if any.

    Term k is weighted by ln(ν/ν₀)^k. So term 0 is the sky at ν₀, and for a power law with spectral
    index α, term k is that sky times α^k / k!.
    """

    frames: Spans | None = None  # of a video, in UTC seconds since MJD 0
    bands: Spans | None = None  # of a cube, in Hz
    reference_frequency: float | None = None  # ν₀ in Hz; needed only if there are several terms
    doppler: Callable[[np.ndarray], np.ndarray] | None = (
        None  # times → ν in the bands' frame over the data's ν
    )

    def spectral(self, frequency: np.ndarray, terms: int) -> np.ndarray:
        """The weight of each term at these frequencies in Hz, (term, chan)."""
        log_ratio = np.log(frequency / self.reference_frequency) if terms > 1 else np.zeros(len(frequency))
        return log_ratio ** np.arange(terms)[:, None]

    def planes(self, time: np.ndarray, frequency: np.ndarray) -> Iterator[tuple[int, np.ndarray, slice]]:
        """Each plane that some samples see, with their rows and channels. The frequencies ascend."""
        frames = self.frames.members(time) if self.frames else [(0, np.arange(len(time)))]
        if not self.bands:
            return ((frame, rows, slice(None)) for frame, rows in frames)
        return self._bands(self.bands, time, frequency)

    def _bands(
        self, bands: Spans, time: np.ndarray, frequency: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, slice]]:
        """As the observatory's velocity changes, a band moves to other channels, and so comes in parts."""
        factor = np.ones(len(time)) if self.doppler is None else self.doppler(time)
        factors, of_row = np.unique(factor, return_inverse=True)
        rows = of_row.argsort(kind="stable")
        starts = np.searchsorted(of_row[rows], np.arange(len(factors) + 1))
        meetings = bands.filling(0, np.inf)
        borders = np.column_stack([
            np.maximum(meetings.start, bands.start * (1 - ROUNDING)),
            np.minimum(meetings.end, bands.end * (1 + ROUNDING)),
        ])  # fmt: skip
        lowest, highest = bands.index(frequency[[0, -1]] * factors[[0, -1]]).tolist()
        for band in range(lowest, highest + 1):
            limits = np.searchsorted(frequency, borders[band] / factors[:, None], side="right")
            changes = np.flatnonzero(np.diff(limits, axis=0, prepend=-1, append=-1).any(axis=1))
            for first, last in pairwise(changes):
                if limits[first, 0] < limits[first, 1]:
                    yield band, rows[starts[first] : starts[last]], slice(*limits[first])


@dataclass(frozen=True)
class SkyModel:
    """Pixels are taken as points."""

    grid: ImageGrid
    images: np.ndarray  # (term, plane, stokes, y, x), Jy/pixel
    basis: Basis = field(default_factory=Basis)
    offsets: np.ndarray | None = None  # (plane, 2), radians by which each lies east and north of the grid
    places: np.ndarray | None = None  # (2, y, x), each pixel's l and m, if they are not those of the grid
    parts: tuple["Part", ...] = ()  # more of the sky, about the same centre
    rotation: np.ndarray | None = None  # (y, x), rad/m² by which a still's Q and U turn; see `sky.faraday`

    @property
    def terms(self) -> int:
        return len(self.images)

    @property
    def rotating(self) -> "SkyModel | None":
        """The part that holds all of its Q and U, if they have Faraday rotation."""
        return next((part.sky for part in self.parts if part.sky.rotation is not None), None)

    def at(self, frequency: float) -> np.ndarray:
        """The sky at one frequency in Hz, (plane, stokes, y, x) in Jy/pixel."""
        weights = self.basis.spectral(np.array([frequency]), self.terms)[:, 0]
        return np.tensordot(weights.astype(self.images.dtype), self.images, 1)

    def about(self, frequency: float) -> "SkyModel":
        """The same series with this ν₀ in Hz. A model with a `rotation` must have it already."""
        images, basis = self.images, replace(self.basis, reference_frequency=frequency)
        if self.terms > 1 and frequency != self.basis.reference_frequency:
            shift, terms = self.basis.spectral(np.array([frequency]), self.terms)[:, 0], range(self.terms)
            matrix = [[comb(old, new) * shift[old - new] for old in terms] for new in terms]
            images = np.tensordot(np.array(matrix, images.dtype), images, 1)
        return replace(self, images=images, basis=basis)

    def over(self, passband: Passband, terms: int) -> np.ndarray:
        """The first y_k of its spectrum across that band, (term, plane, stokes, y, x) in Jy/pixel."""
        weighted = passband.at(passband.frequency, terms) * passband.weights
        projection = weighted @ self.basis.spectral(passband.frequency, self.terms).T
        return np.tensordot(projection.astype(self.images.dtype), self.images, 1)


@dataclass(frozen=True)
class Part:
    """A still that adds to a model, on a grid and with a spectrum of its own."""

    kind: str  # "outside" the field, a cube's "continuum", or the "spectrum" within one of its planes
    sky: SkyModel
    plane: int | None = None  # whose samples see it; None for every sample


def renumbered(parts: Iterable[Part], planes: Mapping[int | None, int | None]) -> tuple[Part, ...]:
    """The parts of these `planes`, under their new numbers."""
    return tuple(replace(one, plane=planes[one.plane]) for one in parts if one.plane in planes)
