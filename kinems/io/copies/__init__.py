"""Copies of visibility files with other values in them: calibrated data, or a model.

A copy has its original's format, stations, windows and fields, and the chosen rows. The channels that were
not chosen are flagged. The original is only read, one chunk at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np

from kinems.errors import InputError
from kinems.io.copies.measurement_set import measurement_set_copy
from kinems.io.measurement_set import MeasurementSet
from kinems.io.paths import require_utf8
from kinems.io.recording import Recording, Window, only_chunk
from kinems.io.sky_frames import to_utc


@dataclass(frozen=True)
class Rows:
    """Some rows of one window, with the channels and correlations in the file's order."""

    data: np.ndarray  # (row, chan, corr), Jy
    weight: np.ndarray  # (row, chan, corr), 1/Jy²
    flag: np.ndarray  # (row, chan, corr)
    uvw: np.ndarray  # (row, 3), metres as stored
    time: np.ndarray  # (row,), UTC seconds since MJD 0
    antennas: np.ndarray  # (row, 2), as the file numbers them from 0


Change = Callable[[Rows], Rows]


def copy_suffix(recording: Recording) -> str:
    return ".ms" if isinstance(recording, MeasurementSet) else ".uvfits"


def require_copyable(recording: Recording, path: Path) -> None:
    """Refuse, before any work, a copy that could not be written at `path`."""
    if isinstance(recording, MeasurementSet):
        require_utf8(path)
        if recording.datasets:
            raise InputError("No copy is written of datasets that a script holds", "Give the set's path")


def write_copy(path: Path, recording: Recording, changes: Sequence[tuple[Window, Change]]) -> int:
    """Write each window's rows as its function changes them, and give the number of rows."""
    from kinems.io.copies.uvfits import uvfits_copy  # astropy is slow to import

    chosen = np.unique(np.concatenate(dask.compute(*(window.row for window, _ in changes))))
    create: Callable = measurement_set_copy if isinstance(recording, MeasurementSet) else uvfits_copy
    with create(path, recording, chosen) as store:

        def write(window: Window, change: Change, *columns: np.ndarray) -> np.ndarray:
            data, weight, flag, flag_row, uvw, time, first, second, row = map(only_chunk, columns)
            weight, flag = np.broadcast_to(weight, data.shape), flag | flag_row[:, None, None]
            time, antennas = to_utc(time, recording.time_scale), np.column_stack([first, second])
            new = change(Rows(data, weight, flag, uvw, time, antennas))
            channels = len(recording.spectral_windows[window.id].frequency)
            values = (
                _with_all_channels(array, window.channels, channels, blank)
                for array, blank in ((new.data, 0), (new.weight, 0), (new.flag, True))
            )
            store(window.id, chosen.searchsorted(row), *values)
            return np.zeros(1)

        writes = [
            da.blockwise(
                partial(write, window, change), "r", window.data, "rcp", window.weight, "rwp",
                window.flag, "rcp", window.flag_row, "r", window.uvw, "ra", window.time, "r",
                window.antenna1, "r", window.antenna2, "r", window.row, "r",
                adjust_chunks={"r": 1}, meta=np.empty(0), name=f"copy-{number}",
            )
            for number, (window, change) in enumerate(changes)
        ]  # fmt: skip
        dask.compute(*writes, scheduler="synchronous")
    return len(chosen)


def _with_all_channels(values: np.ndarray, chosen: np.ndarray | None, count: int, blank: float) -> np.ndarray:
    if chosen is None:
        return values
    whole = np.full((len(values), count, values.shape[2]), blank, values.dtype)
    whole[:, chosen] = values
    return whole
