"""Visibilities in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from kinems.units import SPEED_OF_LIGHT

SLAB_SAMPLES = 2**16  # few enough for the temporaries of a calculation to stay in cache


class Status(IntEnum):
    """Whether a sample is used and, if not, why."""

    USED = 0
    AUTOCORRELATION = 1
    FLAGGED = 2
    ONE_HAND_FLAGGED = 3
    BAD_WEIGHT = 4
    NOT_FINITE = 5
    EXACT_ZERO = 6


@dataclass(frozen=True)
class Block:
    """Some rows of one spectral window, in memory. A dropped sample has zero value and weight."""

    vis: np.ndarray  # (stokes, row, chan), Jy
    weight: np.ndarray  # (stokes, row, chan), 1/Jy² for each of the real and imaginary parts
    status: np.ndarray  # (row, chan), the Status of the first Stokes parameter
    uvw: np.ndarray  # (row, 3), metres
    time: np.ndarray  # (row,), UTC seconds since MJD 0
    stations: np.ndarray  # (row, 2), indices into Visibilities.stations
    scan: np.ndarray  # (row,)
    observation: np.ndarray  # (row,), distinct for each file and OBSERVATION_ID
    frequency: np.ndarray  # (chan,), Hz, ascending
    channel_width: np.ndarray  # (chan,), Hz

    def rows(self, chosen: np.ndarray | slice) -> "Block":
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        if isinstance(chosen, np.ndarray) and len(chosen) and (np.diff(chosen) == 1).all():
            chosen = slice(chosen[0], chosen[-1] + 1)  # which copies nothing

        def taken(name: str, axis: int) -> np.ndarray:
            values = getattr(self, name)
            if isinstance(chosen, np.ndarray) and values.flags.c_contiguous:
                return values.take(chosen, axis)  # quicker, unless it must first close an array's gaps
            return values[:, chosen] if axis else values[chosen]

        by_row = ("status", "uvw", "time", "stations", "scan", "observation")
        return replace(
            self, vis=taken("vis", 1), weight=taken("weight", 1), **{one: taken(one, 0) for one in by_row}
        )

    def wavelengths(self, axis: int) -> np.ndarray:
        """u, v or w (axis 0, 1 or 2) in wavelengths, (row, chan)."""
        return np.outer(self.uvw[:, axis], self.frequency / SPEED_OF_LIGHT)


def slabs(rows: int, channels: int) -> Sequence[slice]:
    """Runs of rows to work on at once."""
    step = max(1, SLAB_SAMPLES // channels)
    return [slice(start, start + step) for start in range(0, rows, step)]


def row_sums(values: np.ndarray) -> np.ndarray:
    """Over the channels, which are the last axis. NumPy's `sum` is several times slower on short rows."""
    return values @ np.ones(values.shape[-1], np.result_type(values, np.float32))
