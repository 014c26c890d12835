"""Station gains, with the stretch of time and frequency that each was solved over."""

from dataclasses import dataclass

import numpy as np

from kinems.core.census import Census
from kinems.core.imager import Arrays
from kinems.core.timeline import Spans, Timeline
from kinems.core.units import DAY

SAME_TIME = 1e-4  # seconds; an MJD holds a time to a microsecond


@dataclass(frozen=True)
class Gains:
    intervals: Spans
    bands: Spans  # from each one's lowest channel to its highest, Hz
    values: np.ndarray  # (interval, band, station); NaN where none was solved

    @classmethod
    def of(cls, table: Arrays, census: Census, stations: tuple[str, ...]) -> "Gains":
        """From `Reconstruction.gains`, which names each interval by its middle and each band by its mean."""
        middles, interval = np.unique(table["mjd"] * DAY, return_inverse=True)
        means, band = np.unique(table["frequency_hz"], return_inverse=True)
        names, station = np.unique(table["station"], return_inverse=True)
        station = np.array([stations.index(name) for name in names], int)[station]
        values = np.full((len(middles), len(means), len(stations)), np.nan, np.complex64)
        values[interval, band, station] = table["amplitude"] * np.exp(1j * np.radians(table["phase_deg"]))
        return cls(_intervals(middles, Timeline(census.stamps)), _bands(means, census.channels[:, 0]), values)


def _intervals(middles: np.ndarray, timeline: Timeline) -> Spans:
    """For each middle in turn, the longest run of unclaimed time stamps in its scan that has that middle."""
    times, scans, claimed, ends = timeline.times, timeline.scans(), -np.inf, []
    for middle, following, scan in zip(
        middles, np.r_[middles[1:], np.inf], scans.index(middles), strict=True
    ):
        first = max(times.searchsorted(claimed, "right"), times.searchsorted(scans.start[scan]))
        starts = times[first : times.searchsorted(middle + SAME_TIME)]
        lasts = times[times.searchsorted(2 * middle - starts - SAME_TIME).clip(max=len(times) - 1)]
        fits = (abs(starts + lasts - 2 * middle) < SAME_TIME) & (lasts < following - SAME_TIME)
        ends.append((starts[fits][0], lasts[fits][0]) if fits.any() else (middle, middle))
        claimed = ends[-1][1]
    return Spans(*np.transpose(ends))


def _bands(means: np.ndarray, channels: np.ndarray) -> Spans:
    """For each mean in turn, the first run of unclaimed channels that has it."""
    ends, first = [], 0
    for mean in means:
        for start in range(first, len(channels)):
            running = np.cumsum(channels[start:] - mean) / np.arange(1, len(channels) - start + 1)
            if (fits := np.flatnonzero(abs(running) < 1e-12 * mean)).size:
                first = start + fits[-1] + 1
                ends.append((channels[start], channels[first - 1]))
                break
    return Spans(*np.transpose(ends))
