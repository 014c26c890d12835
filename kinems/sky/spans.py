"""Stretches of time or of frequency."""

from dataclasses import dataclass

import numpy as np

from kinems.units import DAY


@dataclass(frozen=True)
class Spans:
    """Disjoint stretches in order, each from its first time stamp, or lowest channel, to its last."""

    start: np.ndarray
    end: np.ndarray

    @classmethod
    def cut(cls, times: np.ndarray, cuts: np.ndarray) -> "Spans":
        """Sorted `times` divided wherever `cuts`, one for each step between them, is true."""
        return cls(times[np.r_[True, cuts]], times[np.r_[cuts, True]])

    def __len__(self) -> int:
        return len(self.start)

    @property
    def middle(self) -> np.ndarray:
        return (self.start + self.end) / 2

    @property
    def mjd(self) -> np.ndarray:
        return self.middle / DAY

    def filling(self, low: float, high: float) -> "Spans":
        """Grown until they meet each other, and reach from `low` to `high`."""
        meetings = ((self.end[:-1] + self.start[1:]) / 2).clip(low, high)
        return Spans(np.r_[low, meetings], np.r_[meetings, high])

    def index(self, times: np.ndarray) -> np.ndarray:
        """The span that holds each time; for a time outside all of them, the nearest."""
        return np.searchsorted((self.end[:-1] + self.start[1:]) / 2, times)

    def members(self, times: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Each span that holds some of the times, with their places in `times`."""
        index = self.index(times)
        order = index.argsort(kind="stable")
        spans, starts = np.unique(index[order], return_index=True)
        return list(zip(spans.tolist(), np.split(order, starts[1:]), strict=False))
