"""A visibility file as every format's reader presents it."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from operator import getitem
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np

from kinems.data.census import VLBI_BASELINE

CHUNK_VALUES = 2**21  # correlations read at once
USUAL_DISH = 25.0  # metres, where a file does not say
# FITS's names, by casacore's numbers.
SPECTRAL_FRAMES = dict(
    enumerate(
        ("SOURCE", "LSRK", "LSRD", "BARYCENT", "GEOCENTR", "TOPOCENT", "GALACTOC", "LOCALGRP", "CMBDIPOL")
    )
)


class Feed(NamedTuple):
    antenna: int
    window: int  # -1 for all
    hand: str  # R, L, X or Y


@dataclass(frozen=True)
class Field:
    """A phase centre in radians, in a casacore direction frame or at an equinox such as B1975."""

    id: int
    name: str
    longitude: float
    latitude: float
    frame: str
    rows: int
    time: float  # of its first row, in seconds since MJD 0
    moving: bool = False
    states: frozenset[int] = frozenset()  # the STATE_IDs of its rows
    pointing: "Field | None" = None  # where the dishes pointed, if the phase centre was moved from there

    def pointed_at(self, longitude: float, latitude: float, frame: str) -> "Field":
        """With the pointing that a file states. Zeros stand for none."""
        stated = longitude, latitude
        if stated in ((0, 0), (self.longitude, self.latitude)) or not np.isfinite(stated).all():
            return self
        return replace(self, pointing=replace(self, longitude=longitude, latitude=latitude, frame=frame))


@dataclass(frozen=True)
class SpectralWindow:
    """Every channel of a window, in the file's order."""

    name: str
    frequency: np.ndarray  # (chan,), Hz
    channel_width: np.ndarray  # (chan,), Hz
    reference_frequency: float  # Hz


@dataclass(frozen=True)
class Window:
    """The rows of one field in one spectral window, lazily, as the file stores them."""

    id: int
    field: Field
    frequency: np.ndarray  # (chan,), Hz
    channel_width: np.ndarray  # (chan,), Hz
    spectral_frame: str  # as FITS names it
    rest_frequency: float | None  # Hz
    correlations: tuple[str, ...]
    data: da.Array  # (row, chan, corr)
    weight: da.Array  # (row, chan or 1, corr)
    flag: da.Array  # (row, chan, corr)
    flag_row: da.Array  # (row,)
    uvw: da.Array  # (row, 3), metres
    time: da.Array  # (row,), seconds since MJD 0 on the recording's time scale
    antenna1: da.Array
    antenna2: da.Array
    scan: da.Array
    observation: da.Array
    state: da.Array  # keys of the recording's `intents`
    row: da.Array  # each row's number in the file
    reads: tuple[Hashable, ...]  # for each chunk, the read of the file that gives it; windows may share one
    channels: np.ndarray | None = None  # each channel's number in the file, if only some are chosen
    unfilled: str | None = None  # the column that `data` should come from, if it is empty in this window
    states_frame: bool = True  # if not, `spectral_frame` is only the likeliest

    def with_channels(self, chosen: np.ndarray) -> "Window":
        """Only the channels with these numbers."""
        if len(chosen) == len(self.frequency):
            return self
        arrays = {
            name: array.map_blocks(
                np.take, chosen.tolist(), 1, chunks=(array.chunks[0], len(chosen), array.chunks[2]),
                meta=np.empty((0, 0, 0), array.dtype),
            )
            for name in ("data", "weight", "flag")
            if (array := getattr(self, name).rechunk({1: -1})).shape[1] > 1
        }  # fmt: skip
        widths = self.channel_width[chosen]
        return replace(
            self, **arrays, frequency=self.frequency[chosen], channel_width=widths, channels=chosen
        )

    def with_rows(self, chosen: np.ndarray) -> "Window":
        """Only the rows where `chosen`, (row,), is true."""
        if chosen.all():
            return self
        chunks = self.time.chunks
        counts = np.add.reduceat(chosen, np.cumsum([0, *chunks[0][:-1]]), dtype=int)
        mask = da.from_array(chosen, chunks)
        lazy = {name: array for name, array in vars(self).items() if isinstance(array, da.Array)}
        taken: dict = {name: take_rows(array, mask, counts) for name, array in lazy.items()}
        return replace(self, **taken, reads=tuple(compress(self.reads, counts)))


def only_chunk(chunks: list | np.ndarray) -> np.ndarray:
    """The array in the nested lists that `da.blockwise` passes. Its `concatenate` would copy it."""
    if isinstance(chunks, list):
        (inner,) = chunks
        return only_chunk(inner)
    return chunks


def take_rows(array: da.Array, chosen: da.Array, counts: np.ndarray) -> da.Array:
    """The `chosen` rows, of which each chunk has `counts`. A chunk that has none is never read."""
    name = f"rows-{uuid.uuid4().hex}"  # equal columns would share tasks, which dask may then fuse away
    chunks, axes = np.flatnonzero(counts).tolist(), tuple(range(array.ndim))
    return da.blockwise(
        getitem, axes, array.blocks[chunks], axes, chosen.blocks[chunks], (0,), name=name,
        adjust_chunks={0: tuple(counts[chunks].tolist())}, meta=np.empty((0,) * array.ndim, array.dtype),
    )  # fmt: skip


class Recording(ABC):
    """One Measurement Set or UVFITS file."""

    path: Path
    telescope: str
    time_scale: str
    fields: list[Field]  # those that have rows
    spectral_windows: dict[int, SpectralWindow]  # those that have rows
    has_scans: bool
    intents: dict[int, str]  # the OBS_MODE of each state that has rows and a recorded purpose
    antenna_names: list[str]  # with pad_names, the NAME and STATION columns as CASA has them
    pad_names: list[str]
    station_names: list[str]  # whichever of the two identifies a station
    station_positions: np.ndarray  # (antenna, 3), metres
    dish_diameters: np.ndarray  # (antenna,), metres; 0 where unknown
    has_data: np.ndarray  # (antenna,), whether any row names it
    feeds: set[Feed]
    mounts: list[str]  # of each antenna, as `data.feeds` names them
    feed_angles: np.ndarray  # (antenna,), radians by which the first hand is turned on its mount

    @property
    def extent(self) -> float:
        """The size in metres of the array that took data. Zeros stand for an unknown position."""
        positions = self.station_positions[self.has_data]
        known = positions[positions.any(axis=1) & np.isfinite(positions).all(axis=1)]
        return float(np.linalg.norm(np.ptp(known, axis=0))) if len(known) else 0.0

    @property
    def dish_diameter(self) -> float:
        """That of the largest dish with data, in metres."""
        return float(np.nan_to_num(self.dish_diameters[self.has_data]).max(initial=0)) or USUAL_DISH

    @property
    def is_vlbi(self) -> bool:
        return self.extent >= VLBI_BASELINE

    def any_data(self) -> str:
        """A filled column of visibilities, for when only the rows and their shapes matter."""
        return self.data_column(None)

    @abstractmethod
    def data_column(self, wanted: str | None) -> str:
        """The column that `--data-column` resolves to."""

    @abstractmethod
    def exposure(self, row: int) -> float:
        """A row's integration time in seconds."""

    @abstractmethod
    def windows(self, field: Field, column: str) -> list[Window]: ...
