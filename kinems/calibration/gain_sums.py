"""All that a gain solver needs of the data: two sums for each baseline, interval and spectral window.

For a gain G on a baseline,  χ² = constant − 2 Re(conj(G) · X) + |G|² · Y,

where X = Σ w V conj(M) and Y = Σ w |M|², over the samples V, their weights w and the model M. So one pass
through the data serves every solution interval.
"""

from dataclasses import dataclass

import numpy as np

from kinems.data.block import Block, row_sums
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.sky.spans import Spans
from kinems.units import SPEED_OF_LIGHT

MOST_CELLS = 3_000_000  # the shortest interval is lengthened to keep within this, and so memory is bounded


@dataclass(frozen=True)
class Cells:
    """The shortest intervals and the bands for which gains can be solved."""

    timeline: Timeline
    intervals: Spans
    bands: Spans
    stations: tuple[str, ...]

    @classmethod
    def of(cls, observation: Observation, interval: float | None = None) -> "Cells":
        """Of one integration, or of the user's `interval` in seconds."""
        visibilities, timeline = observation.visibilities, Timeline(observation.census.stamps)
        ends = np.array(
            sorted(window.frequency.to_numpy()[[0, -1]].tolist() for window in visibilities.windows)
        )
        highest = np.maximum.accumulate(ends[:, 1])
        apart = ends[1:, 0] > highest[:-1]
        bands = Spans(ends[np.r_[True, apart], 0], highest[np.r_[apart, True]])
        most = max(1, MOST_CELLS // (len(bands) * len(visibilities.stations) ** 2))
        length = interval or 1e-3
        while len(intervals := timeline.solution_intervals(length)) > most:
            length = max(1.5 * length, 1.0)
        return cls(timeline, intervals, bands, visibilities.stations)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.intervals), len(self.bands), len(self.stations), len(self.stations)

    def sums(self, block: Block, weight: np.ndarray, residual: np.ndarray, sky: np.ndarray) -> "GainSums":
        """Of some rows; the arrays are (row, chan). The residual keeps more digits than V itself would."""
        weighted = weight * sky.conj()
        pull, power = row_sums(weighted * residual), row_sums(weighted * sky).real
        middle = block.frequency.mean()
        place = self.intervals.index(block.time), self.bands.index(middle), *block.stations.T
        u, v = block.uvw[:, :2].T * (middle / SPEED_OF_LIGHT) * power
        return GainSums(
            [(np.ravel_multi_index(place, self.shape), np.array([pull.real, pull.imag, power, u, v]))]
        )


@dataclass(frozen=True)
class GainSums:
    """Parts that add up, each with its cells' flat indices and their five values."""

    parts: list[tuple[np.ndarray, np.ndarray]]

    def __add__(self, other: "GainSums") -> "GainSums":
        joined = GainSums(self.parts + other.parts)
        if sum(len(cells) for cells, _ in joined.parts) <= MOST_CELLS:
            return joined
        values = joined._flat(0)
        filled = np.flatnonzero(values[2])
        return GainSums([(filled, values[:, filled])])

    def dense(self, cells: Cells, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, Y, and the mean u + iv in wavelengths, each (interval, band, station, station).

        `gains`, (interval, band, station), are those with which the residual was taken.
        """
        real, imaginary, power, u, v = self._flat(int(np.prod(cells.shape))).reshape(5, *cells.shape)
        pull, moment = real + 1j * imaginary, u + 1j * v
        pull, power, moment = pull + pull.mT.conj(), power + power.mT, moment - moment.mT
        return pull + baseline_gains(gains) * power, power, moment / np.where(power > 0, power, 1)

    def _flat(self, length: int) -> np.ndarray:
        cells, values = (np.concatenate(one, axis=-1) for one in zip(*self.parts, strict=True))
        return np.array([np.bincount(cells, one, length) for one in values])


def baseline_gains(gains: np.ndarray) -> np.ndarray:
    """g_p · conj(g_q), from (..., station) to (..., station, station)."""
    return gains[..., :, None] * gains[..., None, :].conj()
