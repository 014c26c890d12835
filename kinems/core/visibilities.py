"""Lazy, chunked Stokes visibilities, and the one way to stream over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import reduce
from itertools import pairwise
from typing import Any, TypeVar

import dask
import numpy as np
import xarray as xr

from kinems.core.grid import Direction
from kinems.core.units import SPEED_OF_LIGHT

T = TypeVar("T")

# Samples in memory at once for each task. Every block pays for the gridder's FFTs, so blocks are large.
BLOCK_SAMPLES = 20_000_000
BLOCK_CHUNKS = 16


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
        by_row = ("status", "uvw", "time", "stations", "scan", "observation")
        taken = {name: getattr(self, name)[chosen] for name in by_row}
        return replace(self, vis=self.vis[:, chosen], weight=self.weight[:, chosen], **taken)

    def wavelengths(self, axis: int) -> np.ndarray:
        """u, v or w (axis 0, 1 or 2) in wavelengths, (row, chan)."""
        return np.outer(self.uvw[:, axis], self.frequency / SPEED_OF_LIGHT)


DIMENSIONS = {
    "vis": ("stokes", "row", "chan"),
    "weight": ("stokes", "row", "chan"),
    "status": ("row", "chan"),
    "uvw": ("row", "axis"),
    "time": ("row",),
    "stations": ("row", "end"),
    "scan": ("row",),
    "observation": ("row",),
    "frequency": ("chan",),
    "channel_width": ("chan",),
}


def window_dataset(**arrays: Any) -> xr.Dataset:
    """One spectral window from dask or NumPy arrays named and shaped as the fields of `Block`."""
    return xr.Dataset({name: (dims, arrays[name]) for name, dims in DIMENSIONS.items()})


@dataclass(frozen=True)
class Source:
    """What was observed, as a FITS header needs it."""

    name: str
    centre: Direction
    telescope: str = ""
    spectral_frame: str = "TOPOCENT"
    observed: tuple[float, float] | None = None  # RA and Dec of the file's own centre, if `centre` is another

    @property
    def observed_centre(self) -> Direction:
        return Direction(*self.observed, self.centre.frame) if self.observed else self.centre


@dataclass(frozen=True)
class Visibilities:
    """One field, as an xarray dataset for each spectral window of each input."""

    windows: tuple[xr.Dataset, ...]
    stokes: tuple[str, ...]
    stations: tuple[str, ...]
    positions: np.ndarray  # (station, 3), metres
    source: Source

    def cached(self) -> "Visibilities":
        """Held in memory if no larger than one block, so that later passes do not read again."""
        if sum(window.vis.size for window in self.windows) > BLOCK_SAMPLES:
            return self
        return replace(self, windows=dask.compute(*self.windows))

    def between(self, low: float, high: float) -> "Visibilities":
        """Only the channels from `low` to `high` Hz."""
        frequencies = [window.frequency.to_numpy() for window in self.windows]
        spans = [slice(one.searchsorted(low), one.searchsorted(high, "right")) for one in frequencies]
        windows = (window.isel(chan=span) for window, span in zip(self.windows, spans, strict=True))
        return replace(self, windows=tuple(window for window in windows if window.sizes["chan"]))

    def blocks(self) -> Iterator[Block]:
        """Every block in turn."""
        for window in self.windows:
            yield from (
                (block.compute() for block in _lazy_blocks(window)) if window.chunks else [_block(window)]
            )

    def reduce(self, measure: Callable[[Block], T], combine: Callable[[T, T], T]) -> T:
        """`measure` every block and `combine` the results in a tree, in the blocks' order."""
        if not any(window.chunks for window in self.windows):
            return reduce(combine, (measure(_block(window)) for window in self.windows))
        tasks = [dask.delayed(measure)(block) for window in self.windows for block in _lazy_blocks(window)]
        while len(tasks) > 1:
            pairs = zip(tasks[::2], tasks[1::2], strict=False)
            tasks = [dask.delayed(combine)(*pair) for pair in pairs] + tasks[len(tasks) // 2 * 2 :]
        # One worker reads while the other grids, which itself uses every core.
        return tasks[0].compute(num_workers=2)


def _block(window: xr.Dataset) -> Block:
    return Block(**{field.name: window[field.name].to_numpy() for field in fields(Block)})


def _lazy_blocks(window: xr.Dataset) -> list[Any]:
    """Delayed blocks, each a run of whole chunks."""
    edges = np.cumsum([0, *window.chunks["row"]])
    samples = edges * window.sizes["stokes"] * window.sizes["chan"]
    block = np.maximum(samples[:-1] // (BLOCK_SAMPLES // 2), np.arange(len(edges) - 1) // BLOCK_CHUNKS)
    edges = edges[np.r_[True, np.diff(block) > 0, True]]
    return [dask.delayed(_block)(window.isel(row=slice(*ends))) for ends in pairwise(edges)]
