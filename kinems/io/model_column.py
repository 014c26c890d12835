"""Filling MODEL_DATA. A whole new column is written first, and takes that name only once it is complete."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np
from casacore import tables

from kinems.data.stokes import stokes_factors
from kinems.errors import InputError
from kinems.io.column_swap import replacement
from kinems.io.locks import require_unlocked, require_write_access, write_locked
from kinems.io.measurement_set import MeasurementSet
from kinems.io.recording import CHUNK_VALUES, Field, Recording, Window
from kinems.io.sky_frames import to_utc

COLUMN = "MODEL_DATA"
VALUES_AT_ONCE = 8 * CHUNK_VALUES  # the fewest to predict at once, if memory allows
VALUES_PER_PIXEL = 14  # of all the model's planes, since every prediction pays for the gridder's FFTs
VALUE_BYTES = 40  # the model on its way to one value, for two predictions
WRITTEN_VALUES = 2**18  # at once; few enough to stay in the cache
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
    ms: MeasurementSet,
    predicted: Sequence[tuple[Window, Predictor]],
    hand: str | None,
    memory: float,
    pixels: int,
) -> int:
    """Store each window's prediction in its rows and channels, and give the number of rows.

    With `hand`, only that correlation is predicted. All else keeps its value or, if it had none, takes
    that of a 1 Jy point, which is what CASA assumes without the column. The model has so many `pixels`.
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
        at_once = min(max(VALUES_AT_ONCE, VALUES_PER_PIXEL * pixels), memory / VALUE_BYTES)
        chunks = _chunks(main, ms, keeps_old, at_once)
        with replacement(main, COLUMN, tile_shape(ms), len(ms.by_shape())) as name:
            _fill(main, name, chunks, _Filler(ms, chosen, channels, predictors, hand))
    return len(rows)


def tile_shape(ms: MeasurementSet) -> tuple[int, int, int]:
    """For a new column of visibilities: correlations, channels and rows."""
    widest, correlations = max(ms.by_shape())
    return correlations, widest, max(1, TILE_VALUES // (widest * correlations))


class _Piece(NamedTuple):
    """The model for some rows of one field and window."""

    rows: np.ndarray  # ascending places in their chunk
    channels: np.ndarray
    hands: np.ndarray
    factors: np.ndarray  # (stokes, hand)
    stokes: np.ndarray  # (stokes, row, chan)

    def put(self, values: np.ndarray, start: int) -> None:
        """Into `values`, (row, chan, corr), which are those of the chunk's rows from `start` on."""
        first, last = self.rows.searchsorted([start, start + len(values)])
        if first < last:
            place = _run(self.rows[first:last] - start), _run(self.channels)
            is_sliced = any(isinstance(index, slice) for index in place)
            for hand, factors in zip(self.hands, self.factors.T, strict=True):
                terms = zip(factors, self.stokes[:, first:last], strict=True)
                own = reduce(
                    add, [one if factor == 1 else factor * one for factor, one in terms if factor] or [0]
                )
                values[..., hand][place if is_sliced else np.ix_(*place)] = own


@dataclass(frozen=True)
class _Filler:
    ms: MeasurementSet
    chosen: np.ndarray  # for every row of the set
    channels: dict[int, np.ndarray]  # the chosen ones of each window
    predictors: Mapping[tuple[int, int], Predictor]  # by field and window
    hand: str | None

    def predict(
        self,
        row: np.ndarray,
        number: np.ndarray,
        field: np.ndarray,
        uvw: np.ndarray,
        time: np.ndarray,
        antennas: np.ndarray,
    ) -> list[_Piece]:
        """For a chunk's rows. `number` is their DATA_DESC_ID."""
        pieces = []
        for one in np.unique(number).tolist():
            description, chosen = self.ms.descriptions[one], (number == one) & self.chosen[row]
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
                pieces.append(_Piece(rows, channels, hands, self._factors(one)[: len(stokes), hands], stokes))
        return pieces

    def shape(self, number: int) -> tuple[int, int]:
        """Of a cell with this DATA_DESC_ID: channels and correlations."""
        description = self.ms.descriptions[number]
        return len(description["frequency"]), len(description["correlations"])

    def blank(self, number: np.ndarray, covered: bool) -> np.ndarray:
        """For rows that had no values: those of a 1 Jy point, unless they will all be `covered`."""
        values = np.empty((len(number), *self.shape(number[0])), np.complex64)
        for one in () if covered else np.unique(number).tolist():
            values[_run(np.flatnonzero(number == one))] = self._factors(one)[0]
        return values

    def _factors(self, number: int) -> np.ndarray:
        """From I, Q, U and V to each correlation, (stokes, corr)."""
        return np.array(
            list(map(stokes_factors, self.ms.descriptions[number]["correlations"])), np.complex64
        ).T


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
        yield from ((part, filled) for part in _split(rows, max(1, int(at_once / channels / correlations))))


def _split(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """The last part is half as long as the others, since no degridding goes on while it is written."""
    count = math.ceil(len(rows) / most + 0.5) if len(rows) > most else 1
    ends = len(rows) * 2 * np.arange(1, count) // (2 * count - 1)
    return [part for part in np.split(rows, ends) if len(part)]


def _fill(main: tables.table, name: str, chunks: Iterable[tuple[np.ndarray, bool]], filler: _Filler) -> None:
    """Write column `name`. Each chunk is written while the next is degridded, with every core.

    Rows are read and written run by run, since dask-ms and casacore's selections flush and unlock the table.
    """

    def write(rows: np.ndarray, number: np.ndarray, filled: bool, predicted: Future[list[_Piece]]) -> None:
        pieces, cell = predicted.result(), math.prod(filler.shape(number[0]))
        covered = sum(one.stokes[0].size * len(one.hands) for one in pieces) == len(rows) * cell
        step = max(1, WRITTEN_VALUES // cell)
        for start in range(0, len(rows), step):
            runs = _runs(rows[start : start + step])
            if filled:
                values = np.concatenate([main.getcol(COLUMN, *run) for run in runs], dtype=np.complex64)
            else:
                values = filler.blank(number[start : start + step], covered)
            for piece in pieces:
                piece.put(values, start)
            done = 0
            for first, count in runs:
                main.putcol(name, values[done : done + count], first, count)
                done += count

    pending: deque[tuple] = deque()
    with ThreadPoolExecutor(1) as pool:
        for rows, filled in chunks:
            span = int(rows[0]), int(rows[-1] - rows[0]) + 1
            number, field, uvw, time, *ends = (main.getcol(label, *span)[rows - rows[0]] for label in _LABELS)
            predicted = pool.submit(filler.predict, rows, number, field, uvw, time, np.transpose(ends))
            pending.append((rows, number, filled, predicted))
            if len(pending) > 1:
                write(*pending.popleft())
        while pending:
            write(*pending.popleft())


def _runs(rows: np.ndarray) -> list[tuple[int, int]]:
    """The first row and the length of each run of consecutive ones."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
    return list(zip(rows[starts].tolist(), np.diff(starts, append=len(rows)).tolist(), strict=True))


@contextmanager
def _failure_explained(path: Path) -> Iterator[None]:
    """casacore raises RuntimeError where Python would raise OSError."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        cause = f"{COLUMN} of {path} cannot be written, and is left as it was ({error})"
        raise OSError(f"{cause}. Check that its disk has room for one more column.") from error
