"""A visibility file as every format's reader presents it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np

CHUNK_VALUES = 2**21  # correlations read at once


@dataclass(frozen=True)
class Field:
    """A phase centre in radians, in the casacore direction frame named `frame`."""

    id: int
    name: str
    longitude: float
    latitude: float
    frame: str
    rows: int
    moving: bool = False


@dataclass(frozen=True)
class Window:
    """The rows of one field in one spectral window, lazily, as the file stores them."""

    id: int
    frequency: np.ndarray  # (chan,), Hz
    channel_width: np.ndarray  # (chan,), Hz
    spectral_frame: str  # as FITS names it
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


class Recording(ABC):
    """One Measurement Set or UVFITS file."""

    path: Path
    telescope: str
    time_scale: str
    fields: list[Field]  # those that have rows
    station_names: list[str]
    station_positions: np.ndarray  # (antenna, 3), metres
    mixed_feeds: bool  # some stations have linear feeds and some circular

    @abstractmethod
    def data_column(self, wanted: str | None) -> str:
        """The column that `--data-column` resolves to."""

    @abstractmethod
    def windows(self, field: Field, column: str) -> list[Window]: ...
