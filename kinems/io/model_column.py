"""Filling MODEL_DATA. A whole new column is written first, and takes that name only once it is complete."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import dask
import numpy as np
from casacore import tables

from kinems.data.block import slabs
from kinems.data.stokes import stokes_factors
from kinems.errors import InputError
from kinems.io.column_swap import replacement
from kinems.io.locks import require_unlocked, require_write_access, write_locked
from kinems.io.measurement_set import MeasurementSet
from kinems.io.recording import CHUNK_VALUES, Field, Recording, Window
from kinems.io.sky_frames import to_utc

COLUMN = "MODEL_DATA"
VALUES_AT_ONCE = 8 * CHUNK_VALUES  # if memory allows; every chunk pays for the gridder's FFTs
VALUE_BYTES = 100  # the old value, the new one, and the model on its way there, for two chunks
TILE_VALUES = 2**15
_LABELS = ("DATA_DESC_ID", "FIELD_ID", "UVW", "TIME", "ANTENNA1", "ANTENNA2")

# From uvw (row, 3) in metres as stored, ascending Hz, UTC times and antennas (row, 2) to
# (stokes, row, chan) in Jy.
Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def writable_set(recording: Recording, fields: Sequence[Field]) -> MeasurementSet:
    """The recording, if a model of these fields can be stored in it now."""
    path = recording.path
    if not isinstance(recording, MeasurementSet):
        raise InputError(
            f"{path} is UVFITS, which has no {COLUMN}", "Run kinems predict afterwards, which writes a copy"
        )
    if recording.datasets:
        cause = f"{COLUMN} is not written for datasets that a script holds"
        raise InputError(cause, "Give the set's path, or use kinems.predict afterwards")
    require_write_access(path)
    with recording.table() as main:
        require_unlocked(main, path, writing=True)
        packed = any(path.glob("table.mf*"))
        if packed or [Path(part).resolve() for part in main.partnames(True)] != [path.resolve()]:
            kind = "packs all its columns into one file" if packed else "refers to other tables"
            raise InputError(f"{path} {kind}", "Make a plain copy with CASA's split, and keepmms=False")
        keywords = main.keywordnames()
    if "SOURCE" in keywords:
        with recording.table("SOURCE") as table:
            keywords += table.keywordnames()
    if any(f"definedmodel_field_{field.id}" in keywords for field in fields):
        cause = f"Field {fields[0].name!r} of {path} has a virtual model, which CASA prefers to {COLUMN}"
        raise InputError(cause, "Remove it with CASA's delmod(vis, otf=True, field=...)")
    return recording


def write_model(
    ms: MeasurementSet, predicted: Sequence[tuple[Window, Predictor]], hand: str | None, memory: float
) -> int:
    """Store each window's prediction in its rows and channels, and give the number of rows.

    With `hand`, only that correlation is predicted. All else keeps its value or, if it had none, takes
    that of a 1 Jy point, which is what CASA assumes without the column.
    """
    windows = [window for window, _ in predicted]
    predictors = {(window.field.id, window.id): predictor for window, predictor in predicted}
    rows = np.concatenate(dask.compute(*(window.row for window in windows)))
    channels = {
        window.id: np.arange(len(window.frequency)) if window.channels is None else window.channels
        for window in windows
    }
    whole = all(window.channels is None for window in windows) and hand is None
    with _failure_explained(ms.path), write_locked(ms.path) as main:
        chosen = np.zeros(main.nrows(), bool)
        chosen[rows] = True
        keeps_old = COLUMN in main.colnames() and not (whole and chosen.all())
        chunks = _chunks(main, ms, keeps_old, min(VALUES_AT_ONCE, memory / VALUE_BYTES))
        with replacement(main, COLUMN, tile_shape(ms), len(ms.by_shape())) as name:
            _fill(main, name, chunks, _Filler(ms, chosen, channels, predictors, hand))
    return len(rows)


def tile_shape(ms: MeasurementSet) -> tuple[int, int, int]:
    """For a new column of visibilities: correlations, channels and rows."""
    widest, correlations = max(ms.by_shape())
    return correlations, widest, max(1, TILE_VALUES // (widest * correlations))


@dataclass(frozen=True)
class _Filler:
    ms: MeasurementSet
    chosen: np.ndarray  # for every row of the set
    channels: dict[int, np.ndarray]  # the chosen ones of each window
    predictors: Mapping[tuple[int, int], Predictor]  # by field and window
    hand: str | None

    def __call__(
        self,
        row: np.ndarray,
        number: np.ndarray,
        field: np.ndarray,
        uvw: np.ndarray,
        time: np.ndarray,
        antennas: np.ndarray,
        old: np.ndarray | None,
    ) -> np.ndarray:
        """New values (row, chan, corr) for rows of one shape. `number` is their DATA_DESC_ID."""
        first = self.ms.descriptions[number[0]]
        shape = len(row), len(first["frequency"]), len(first["correlations"])
        values = np.empty(shape, np.complex64) if old is None else old.astype(np.complex64, copy=False)
        for one in np.unique(number).tolist():
            description = self.ms.descriptions[one]
            factors = np.array(list(map(stokes_factors, description["correlations"])))
            if old is None:
                values[_run(np.flatnonzero(number == one))] = factors[:, 0]
            chosen = (number == one) & self.chosen[row]
            for own_field in np.unique(field[chosen]).tolist():
                rows = np.flatnonzero(chosen & (field == own_field))
                channels = self.channels[description["id"]]
                channels = channels[description["frequency"][channels].argsort()]
                hands = np.flatnonzero([self.hand in (None, name) for name in description["correlations"]])
                stokes = self.predictors[own_field, description["id"]](
                    np.nan_to_num(uvw[rows], posinf=0, neginf=0),
                    description["frequency"][channels],
                    to_utc(time[rows], self.ms.time_scale),
                    antennas[rows],
                )
                for run, hand in product(slabs(len(rows), len(channels)), hands):
                    own = np.tensordot(np.complex64(factors[hand, : len(stokes)]), stokes[:, run], 1)
                    place = _run(rows[run]), _run(channels)
                    sliced = any(isinstance(index, slice) for index in place)
                    values[..., hand][place if sliced else np.ix_(*place)] = own
        return values


def _run(indices: np.ndarray) -> Any:
    """A slice if they are consecutive, which is much quicker to index with."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def _chunks(
    main: tables.table, ms: MeasurementSet, keeps_old: bool, at_once: float
) -> Iterator[tuple[np.ndarray, bool]]:
    """Every row, in groups whose cells have one shape, and whether a group has old values to keep."""
    number = main.getcol("DATA_DESC_ID")
    defined = main.calc(f"ISDEFINED({COLUMN})") if keeps_old else np.zeros(len(number), bool)
    for ((channels, correlations), numbers), filled in product(ms.by_shape().items(), (True, False)):
        rows = np.flatnonzero(np.isin(number, numbers) & (defined == filled))
        step = max(1, int(at_once / channels / correlations))
        for start in range(0, len(rows), step):
            yield rows[start : start + step], filled


def _fill(main: tables.table, name: str, chunks: Iterable[tuple[np.ndarray, bool]], filler: _Filler) -> None:
    """Write column `name`. Each chunk is written while the next is degridded, with every core.

    Rows are read and written run by run, since dask-ms and casacore's selections flush and unlock the table.
    """
    pending: deque[tuple[list[tuple[int, int]], Future[np.ndarray]]] = deque()

    def read(column: str, runs: list[tuple[int, int]]) -> np.ndarray:
        return np.concatenate([main.getcol(column, *run) for run in runs])

    def write_oldest() -> None:
        runs, future = pending.popleft()
        values, done = future.result(), 0
        for first, count in runs:
            main.putcol(name, values[done : done + count], first, count)
            done += count

    with ThreadPoolExecutor(1) as pool:
        for rows, filled in chunks:
            starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
            runs = list(zip(rows[starts].tolist(), np.diff(starts, append=len(rows)).tolist(), strict=True))
            span = int(rows[0]), int(rows[-1] - rows[0]) + 1
            number, field, uvw, time, *ends = (main.getcol(label, *span)[rows - rows[0]] for label in _LABELS)
            old = read(COLUMN, runs) if filled else None
            pending.append(
                (runs, pool.submit(filler, rows, number, field, uvw, time, np.transpose(ends), old))
            )
            if len(pending) > 1:
                write_oldest()
        while pending:
            write_oldest()


@contextmanager
def _failure_explained(path: Path) -> Iterator[None]:
    """casacore raises RuntimeError where Python would raise OSError."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        cause = f"{COLUMN} of {path} cannot be written, and is left as it was ({error})"
        raise OSError(f"{cause}. Check that its disk has room for one more column.") from error
