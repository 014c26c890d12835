"""Filling MODEL_DATA. A whole new column is written first, and takes that name only once it is complete."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.threaded
import numpy as np
import xarray as xr
from casacore import tables
from daskms import xds_from_table, xds_to_table

from kinems.data.block import slabs
from kinems.data.stokes import stokes_factors
from kinems.errors import InputError
from kinems.io.locks import require_unlocked, require_write_access
from kinems.io.measurement_set import MeasurementSet
from kinems.io.recording import CHUNK_VALUES, Field, Recording, Window
from kinems.io.sky_frames import to_utc

COLUMN = "MODEL_DATA"
UNFINISHED = "KINEMS_UNFINISHED_"  # the prefix of columns that only an interrupted run leaves behind
VALUES_AT_ONCE = 8 * CHUNK_VALUES  # if memory allows; every chunk pays for the gridder's FFTs
VALUE_BYTES = 100  # the old value, the new one, and the model on its way there, for two chunks
TILE_VALUES = 2**15

# From uvw (row, 3) in metres as stored, ascending Hz and UTC times to (stokes, row, chan) in Jy.
Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def writable_set(recording: Recording, fields: Sequence[Field]) -> MeasurementSet:
    """The recording, if a model of these fields can be stored in it now."""
    path = recording.path
    if not isinstance(recording, MeasurementSet):
        raise InputError(f"{path} is UVFITS, which has no {COLUMN}", "Convert it with CASA's importuvfits")
    if recording.datasets:
        cause = f"{COLUMN} is not written for datasets that a script holds"
        raise InputError(cause, "Give the set's path, or use kinems.predict afterwards")
    require_write_access(path)
    with recording.table() as main:
        require_unlocked(main, path, writing=True)
        shared = COLUMN in main.colnames() and _shares_tiles(main)
        if shared or [Path(part).resolve() for part in main.partnames(True)] != [path.resolve()]:
            kind = f"keeps {COLUMN} in tiles with other columns" if shared else "refers to other tables"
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
    ms: MeasurementSet, windows: Sequence[Window], predictor: Predictor, hand: str | None, memory: float
) -> int:
    """Store the prediction in the rows and channels of `windows`, and give the number of rows.

    With `hand`, only that correlation is predicted. All else keeps its value or, if it had none, takes
    that of a 1 Jy point, which is what CASA assumes without the column.
    """
    rows = np.concatenate(dask.compute(*(window.row for window in windows)))
    with ms.table() as main:
        chosen, has_column = np.zeros(main.nrows(), bool), COLUMN in main.colnames()
    chosen[rows] = True
    channels = {
        window.id: np.arange(len(window.frequency)) if window.channels is None else window.channels
        for window in windows
    }
    filler = _Filler(ms, chosen, channels, predictor, hand)
    whole = all(window.channels is None for window in windows) and hand is None
    keeps_old = has_column and not (whole and chosen.all())
    with _failure_explained(ms.path), _replacement(ms) as name:
        for shape, numbers in ms.by_shape().items():
            for filled in (True, False) if keeps_old else (False,):
                where = (
                    f"DATA_DESC_ID IN {numbers}" + f" AND ISDEFINED({COLUMN}) == {'FT'[filled]}" * keeps_old
                )
                _fill(ms.path, name, where, shape, filled, filler, min(VALUES_AT_ONCE, memory / VALUE_BYTES))
    return len(rows)


@dataclass(frozen=True)
class _Filler:
    ms: MeasurementSet
    chosen: np.ndarray  # for every row of the set
    channels: dict[int, np.ndarray]  # the chosen ones of each window
    predictor: Predictor
    hand: str | None

    def __call__(
        self, row: np.ndarray, number: np.ndarray, uvw: np.ndarray, time: np.ndarray, old: np.ndarray | None
    ) -> np.ndarray:
        """New values (row, chan, corr) for rows of one shape. `number` is their DATA_DESC_ID."""
        first = self.ms.descriptions[number[0]]
        shape = len(row), len(first["frequency"]), len(first["correlations"])
        values = np.empty(shape, np.complex64) if old is None else old.copy()
        for one in np.unique(number).tolist():
            description = self.ms.descriptions[one]
            factors = np.array(list(map(stokes_factors, description["correlations"])))
            if old is None:
                values[_run(np.flatnonzero(number == one))] = factors[:, 0]
            if len(rows := np.flatnonzero((number == one) & self.chosen[row])):
                channels = self.channels[description["id"]]
                channels = channels[description["frequency"][channels].argsort()]
                hands = np.flatnonzero([self.hand in (None, name) for name in description["correlations"]])
                stokes = self.predictor(
                    np.nan_to_num(uvw[rows], posinf=0, neginf=0),
                    description["frequency"][channels],
                    to_utc(time[rows], self.ms.time_scale),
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


def _fill(
    path: Path, name: str, where: str, shape: tuple[int, int], filled: bool, filler: _Filler, at_once: float
) -> None:
    """Write column `name` in the rows that `where` picks, which all have cells of this shape."""
    for rows in xds_from_table(
        str(path),
        columns=["DATA_DESC_ID", "UVW", "TIME", *[COLUMN] * filled],
        group_cols=["FIELD_ID"],
        taql_where=where,
        chunks={"row": max(1, int(at_once / shape[0] / shape[1]))},
        table_schema="MS",
    ):
        values = da.blockwise(
            filler.__call__, "rcp", rows.ROWID.data, "r", rows.DATA_DESC_ID.data, "r", rows.UVW.data, "ra",
            rows.TIME.data, "r", *((rows[COLUMN].data, "rcp") if filled else (None, None)),
            new_axes={} if filled else dict(zip("cp", shape, strict=True)), concatenate=True,
            meta=np.empty((0, 0, 0), np.complex64), name=f"model-{uuid.uuid4().hex}",
        )  # fmt: skip
        dataset = xr.Dataset({name: (("row", "chan", "corr"), values)}, {"ROWID": ("row", rows.ROWID.data)})
        # One thread writes while the other degrids, with every core. Neither outlives an interruption.
        with ThreadPoolExecutor(2) as pool:
            dask.compute(xds_to_table(dataset, str(path), [name]), scheduler=dask.threaded.get, pool=pool)


@contextmanager
def _failure_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{COLUMN} of {path} cannot be written, and is left as it was: {error}") from error


@contextmanager
def _replacement(ms: MeasurementSet) -> Iterator[str]:
    """The name of an empty column, which becomes MODEL_DATA if the block ends normally.

    The name is unique, so of two runs that overlap, the earlier loses its column and fails.
    """
    name = f"{UNFINISHED}{uuid.uuid4().hex[:12]}"
    channels, correlations = max(ms.by_shape())
    tile = np.array([correlations, channels, max(1, TILE_VALUES // (channels * correlations))], np.int32)
    storage = {"TYPE": "TiledShapeStMan", "NAME": f"Model{name[-12:]}", "SPEC": {"DEFAULTTILESHAPE": tile}}
    with _locked(ms.path) as main:
        _remove(main, [column for column in main.colnames() if column.startswith(UNFINISHED)])
        keywords: dict[str, Any] = main.getcolkeywords(COLUMN) if COLUMN in main.colnames() else {}
        described = tables.makearrcoldesc(
            name, 0j, 2, valuetype="complex", comment="Model", keywords=keywords
        )
        main.addcols(described, storage)
    try:
        yield name
        with _locked(ms.path) as main:
            main.getcoldesc(name)  # raises if it is gone
            if COLUMN in main.colnames():
                main.renamecol(COLUMN, f"{name}_OLD")
            main.renamecol(name, COLUMN)
    finally:
        with _locked(ms.path) as main:
            if COLUMN not in main.colnames() and f"{name}_OLD" in main.colnames():
                main.renamecol(f"{name}_OLD", COLUMN)
            _remove(main, [column for column in main.colnames() if column.startswith(name)])


@contextmanager
def _locked(path: Path) -> Iterator[tables.table]:
    """Changes to the columns reach the disk together, when the lock is given up."""
    with tables.table(str(path), readonly=False, ack=False, lockoptions="usernoread") as main:
        main.lock(write=True)
        try:
            yield main
        finally:
            main.unlock()


def _remove(main: tables.table, columns: list[str]) -> None:
    if columns:
        main.removecols(columns)


def _shares_tiles(main: tables.table) -> bool:
    """casacore cannot remove one column of a tiled group."""
    manager = next(one for one in main.getdminfo().values() if COLUMN in one["COLUMNS"])
    return manager["TYPE"].startswith("Tiled") and len(manager["COLUMNS"]) > 1
