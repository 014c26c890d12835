"""Epochs, scans and frames. Times are UTC seconds since MJD 0."""

from datetime import datetime, timedelta

import numpy as np

from kinems.sky.spans import Spans

MJD_ZERO = datetime(1858, 11, 17)
JD_OF_MJD_ZERO = 2400000.5
LONGEST_RUN = 26 * 3600.0  # a run may pause for half a day, but ends within about one
SHORTEST_BREAK = 4 * 3600.0  # a shorter pause never separates epochs
SAME_DUMP = 0.5  # baselines stamped this close together belong to one integration


def iso_date(time: float) -> str:
    return (MJD_ZERO + timedelta(seconds=float(time))).isoformat(timespec="milliseconds")


class Timeline:
    """The times that have usable data, and the ways to group them."""

    def __init__(self, stamps: np.ndarray) -> None:
        """`stamps` is `Census.stamps`."""
        usable = stamps[stamps[:, 3] > 0]
        self.times, first = np.unique(usable[:, 0], return_index=True)
        self._steps = np.diff(self.times)
        self._new_scan = (np.diff(usable[first, 1:3], axis=0) != 0).any(axis=1)
        self._all_epochs = _epochs(stamps[:, 0], stamps[:, 1])

    def whole(self) -> Spans:
        return Spans(self.times[:1], self.times[-1:])

    def epochs(self) -> Spans:
        return Spans.cut(self.times, self._changes(self._all_epochs))

    def empty_epochs(self) -> np.ndarray:
        """The times of the epochs in which no sample is usable."""
        return np.delete(self._all_epochs.middle, self._all_epochs.index(self.times))

    def scans(self) -> Spans:
        """Divided at each new scan number and at each pause, since converters often lose the numbers."""
        pause = np.clip(2.5 * self.integration, 60, 300)
        return Spans.cut(self.times, (self._steps > pause) | (self._new_scan & (self._steps > SAME_DUMP)))

    def intervals(self, longest: float, within: Spans | None = None) -> Spans:
        """Each scan, also cut at the ends of `within`, in equal parts of at most `longest` seconds."""
        cuts = self._changes(self.scans())
        if within is not None:
            cuts |= self._changes(within)
        pieces = Spans.cut(self.times, cuts)
        piece = pieces.index(self.times)
        length = (pieces.end - pieces.start)[piece] + 1e-3
        part = np.floor((self.times - pieces.start[piece]) / length * np.ceil(length / longest))
        # A cut that falls inside an integration moves to the end of it.
        new_dump = np.r_[True, self._steps > SAME_DUMP]
        part = part[new_dump][np.cumsum(new_dump) - 1]
        return Spans.cut(self.times, cuts | (np.diff(part) > 0))

    def regular(self, length: float) -> Spans:
        """Steps of `length` seconds from the first time stamp; those without data are left out."""
        return Spans.cut(self.times, np.diff(np.floor((self.times - self.times[0] + SAME_DUMP) / length)) > 0)

    @property
    def integration(self) -> float:
        """The typical time between integrations in seconds; 0 if there is only one."""
        steps = self._steps[self._steps > SAME_DUMP]
        return float(np.median(steps)) if steps.size else 0.0

    def solution_intervals(self, length: float) -> Spans:
        """About `length` seconds each: equal parts of a scan, or runs of whole scans within an epoch."""
        parts = self.intervals(length)
        epoch = self.epochs().index(parts.middle)
        run = np.floor((parts.middle - parts.middle[0]) / length)
        in_one_scan = np.diff(self.scans().index(parts.middle)) == 0
        cuts = in_one_scan | (np.diff(run) > 0) | (np.diff(epoch) > 0)
        return Spans(parts.start[np.r_[True, cuts]], parts.end[np.r_[cuts, True]])

    def _changes(self, spans: Spans) -> np.ndarray:
        return np.diff(spans.index(self.times)) > 0


def _epochs(times: np.ndarray, observations: np.ndarray) -> Spans:
    """Files and observation numbers come first; gaps only divide what is too long for one run."""
    runs = sorted(run for label in np.unique(observations) for run in _runs(times[observations == label]))
    merged = [runs[0]]
    for start, end in runs[1:]:
        first, last = merged[-1]
        if start <= last or (start - last < SHORTEST_BREAK and end - first < LONGEST_RUN):
            merged[-1] = first, max(last, end)
        else:
            merged.append((start, end))
    return Spans(*np.transpose(merged))


def _runs(times: np.ndarray) -> list[tuple[float, float]]:
    runs, pending = [], [times]
    while pending:
        run = pending.pop()
        steps = np.diff(run)
        if run[-1] - run[0] > LONGEST_RUN and steps.max() > SHORTEST_BREAK:
            pending += np.split(run, [steps.argmax() + 1])
        else:
            runs.append((run[0], run[-1]))
    return runs
