"""Reading Measurement Sets: the main table through dask-ms, the small subtables directly."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, product
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from casacore import tables
from dask.core import flatten
from daskms import xds_from_table

from kinems.data.stokes import MS_CODES
from kinems.errors import InputError
from kinems.io.locks import changes_refused, require_unlocked
from kinems.io.recording import CHUNK_VALUES, Field, Recording, SpectralWindow, Window, take_rows

_CORRELATIONS = {code: name for name, code in MS_CODES.items()}
_SPECTRAL_FRAMES = {0: "SOURCE", 1: "LSRK", 2: "LSRD", 3: "BARYCENT", 4: "GEOCENTR", 6: "GALACTOC"}
_ROW_COLUMNS = ("UVW", "TIME", "ANTENNA1", "ANTENNA2", "SCAN_NUMBER", "OBSERVATION_ID", "FLAG_ROW")
_GROUPS = ("FIELD_ID", "DATA_DESC_ID", "STATE_ID")
_COPY_AGAIN = "Copy the whole set again, with its table.lock files, which hold the row counts"


@contextmanager
def damage_refused(name: str) -> Iterator[None]:
    """casacore raises RuntimeError for every fault."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} holds a name that is not UTF-8 text", "Rewrite it with taql or CASA"
        ) from error
    except RuntimeError as error:
        raise InputError(
            f"{name} is damaged, and cannot be read ({' '.join(str(error).split())})", _COPY_AGAIN
        ) from error


class MeasurementSet(Recording):
    """A set on disk. `datasets`, if given, stand in for its main table."""

    has_scans = True

    def __init__(self, path: Path, datasets: Sequence[xr.Dataset] = ()) -> None:
        self.path, self.datasets = path, datasets
        with self.table() as main:
            require_unlocked(main, path, writing=False)
            if not {"UVW", "SPECTRAL_WINDOW"} <= {*main.colnames(), *main.keywordnames()}:
                raise InputError(f"{path} is a CASA table but not a Measurement Set", "Give the visibilities")
            if not main.nrows():
                raise InputError(f"{path} has no rows", _COPY_AGAIN)
            self.time_scale = main.getcolkeywords("TIME").get("MEASINFO", {}).get("Ref", "UTC")
            self._subtables = set(main.keywordnames())
            self._filled = {name for name in main.colnames() if main.iscelldefined(name, 0)}
            query = (
                "SELECT FIELD_ID, DATA_DESC_ID, STATE_ID, GCOUNT() AS N, GMAX(MAX(ANTENNA1, ANTENNA2)) AS A"
            )
            query += ", GMAX(ROWID()) AS LAST FROM $1 GROUPBY FIELD_ID, DATA_DESC_ID, STATE_ID"
            with tables.taql(query, tables=[main]) as groups:
                field_ids, descriptions, states, rows, antennas, last = map(
                    groups.getcol, (*_GROUPS, "N", "A", "LAST")
                )
        states_of = {int(i): frozenset(states[field_ids == i].tolist()) for i in np.unique(field_ids)}
        self.intents = self._read_intents(np.unique(states).tolist())
        if datasets:
            self._filled = set.intersection(*({str(name) for name in held.data_vars} for held in datasets))
            field_ids = np.array([held.attrs["FIELD_ID"] for held in datasets])
            rows = np.array([held.sizes["row"] for held in datasets])
        self._read_stations(antennas.max())
        self._read_descriptions(np.unique(descriptions))
        # Tiles of each shape have a file of their own.
        self._last_rows = [int(last[np.isin(descriptions, one)].max()) for one in self.by_shape().values()]
        self.fields = self._read_fields(
            {int(i): int(rows[field_ids == i].sum()) for i in np.unique(field_ids)}, states_of
        )
        with self.table("OBSERVATION") as table:
            self.telescope = table.getcell("TELESCOPE_NAME", 0) if table.nrows() else ""

    def data_column(self, wanted: str | None) -> str:
        if wanted is None:
            wanted = "CORRECTED_DATA" if "CORRECTED_DATA" in self._filled else "DATA"
        for name in (wanted, wanted.upper(), f"{wanted.upper()}_DATA"):
            if name in self._filled:
                return name
        present = ", ".join(sorted(name for name in self._filled if name.endswith("DATA"))) or "none"
        raise InputError(
            f"{self.path} has no filled {wanted} column", f"Set --data-column to one of: {present}"
        )

    def any_data(self) -> str:
        """A filled column of visibilities, for when only the rows and their shapes matter."""
        return next(
            (name for name in ("DATA", "MODEL_DATA") if name in self._filled), None
        ) or self.data_column(None)

    def exposure(self, row: int) -> float:
        with self.table() as main:
            return main.getcell("EXPOSURE", row)

    def by_shape(self) -> dict[tuple[int, int], list[int]]:
        """The DATA_DESC_IDs in use, by their numbers of channels and correlations."""
        numbers = defaultdict(list)
        for number, description in self.descriptions.items():
            numbers[len(description["frequency"]), len(description["correlations"])].append(number)
        return numbers

    def windows(self, field: Field, column: str) -> list[Window]:
        # Beside CORRECTED_DATA, WEIGHT describes the corrected data and SIGMA the raw.
        stem = "SIGMA" if column == "DATA" and {"CORRECTED_DATA", "SIGMA"} <= self._filled else "WEIGHT"
        if self.datasets:
            held = (one for one in self.datasets if one.attrs["FIELD_ID"] == field.id)
            return [self._window(one.attrs["DATA_DESC_ID"], one, column, stem) for one in held]
        # Windows often alternate row by row, and dask-ms reads each run of rows with a call of its own.
        # So windows of one shape are read together and parted afterwards; mixed shapes would crash it.
        weights = sorted({stem, f"{stem}_SPECTRUM"} & self._filled)
        with self.table() as main:  # a file cut short fails here, while dask-ms would pass over its column
            for name, row in product({column, "FLAG", "UVW", *weights} & self._filled, self._last_rows):
                if main.iscelldefined(name, row):
                    main.getcell(name, row)
        windows = []
        for (channels, correlations), numbers in self.by_shape().items():
            for dataset in xds_from_table(
                str(self.path.resolve()),
                columns=[*_ROW_COLUMNS, "DATA_DESC_ID", "STATE_ID", "FLAG", column, *weights],
                group_cols=["FIELD_ID"],
                taql_where=f"FIELD_ID == {field.id} AND DATA_DESC_ID IN {numbers}",
                chunks={"row": max(1, CHUNK_VALUES // (channels * correlations))},
                table_schema=["MS", {column: {"dims": ("chan", "corr")}}],
            ):
                parts = _by_description(dataset) if len(numbers) > 1 else {numbers[0]: dataset}
                windows += [self._window(number, part, column, stem) for number, part in parts.items()]
        return windows

    def _window(self, number: int, dataset: xr.Dataset, column: str, weight_stem: str) -> Window:
        description = self.descriptions[number]
        weight_column = f"{weight_stem}_SPECTRUM" if f"{weight_stem}_SPECTRUM" in dataset else weight_stem
        if missing := {*_ROW_COLUMNS, "FLAG", column, weight_column} - set(dataset.data_vars):
            cause = f"Window {description['id']} of {self.path} has no {' or '.join(sorted(missing))}"
            raise InputError(cause, "Fill that column, or choose another --data-column")
        data, weight = dataset[column].data, dataset[weight_column].data
        expected = len(description["frequency"]), len(description["correlations"])
        if data.shape[1:] != expected or data.dtype.kind != "c":
            cause = f"{column} of {self.path} does not hold the {expected} complex values a row of its window"
            raise InputError(cause, "Choose another --data-column, or split the set again")
        if weight.ndim == 2:
            weight = weight[:, None, :]
        if weight_stem == "SIGMA":
            weight = da.map_blocks(_inverse_variance, weight, meta=np.empty((0, 0, 0), np.float32))
        uvw, time, antenna1, antenna2, scan, observation, flag_row = (dataset[c].data for c in _ROW_COLUMNS)
        return Window(
            **description, data=data, weight=weight, flag=dataset.FLAG.data, flag_row=flag_row, uvw=uvw,
            time=time, antenna1=antenna1, antenna2=antenna2, scan=scan, observation=observation,
            state=dataset.STATE_ID.data if "STATE_ID" in dataset else da.full_like(scan, -1),
            row=dataset.ROWID.data if "ROWID" in dataset else da.zeros_like(scan),
            reads=dataset.attrs.get("reads") or tuple(flatten(data.__dask_keys__())),
        )  # fmt: skip

    @contextmanager
    def table(self, subtable: str = "", highest_id: int = -1) -> Iterator[tables.table]:
        name = f"{self.path}::{subtable}" if subtable else str(self.path)
        with (
            damage_refused(name),
            changes_refused(self.path),
            tables.table(name, ack=False, lockoptions="usernoread") as table,
        ):
            if highest_id >= table.nrows():
                cause = f"The {subtable} table of {self.path} has {table.nrows()} rows"
                raise InputError(f"{cause}, but the data refer to row {highest_id}", _COPY_AGAIN)
            yield table

    def _read_stations(self, highest_id: int) -> None:
        with self.table("ANTENNA", highest_id) as table:
            # importuvfits leaves a number in NAME and the station's code in STATION.
            self.antenna_names, self.pad_names = table.getcol("NAME"), table.getcol("STATION")
            labels = zip(self.antenna_names, self.pad_names, strict=True)
            coded = len(set(self.pad_names)) > 1  # other writers put the array's name there
            self.station_names = [
                (code if coded and code and (name.isdigit() or not name) else name) or str(row)
                for row, (name, code) in enumerate(labels)
            ]
            self.station_positions = table.getcol("POSITION")
        with self.table("FEED") as table:
            rows = (row for row in range(table.nrows()) if table.iscelldefined("POLARIZATION_TYPE", row))
            hands = {hand for row in rows for hand in table.getcell("POLARIZATION_TYPE", row)}
            self.mixed_feeds = bool(hands & {"R", "L"}) and bool(hands & {"X", "Y"})

    def _read_descriptions(self, ids: np.ndarray) -> None:
        with self.table("DATA_DESCRIPTION", ids.max()) as table:
            windows, setups = table.getcol("SPECTRAL_WINDOW_ID")[ids], table.getcol("POLARIZATION_ID")[ids]
        with (
            self.table("SPECTRAL_WINDOW", windows.max()) as spectral,
            self.table("POLARIZATION", setups.max()) as polarization,
        ):
            self.spectral_windows = {
                window: SpectralWindow(
                    spectral.getcell("NAME", window),
                    frequency := spectral.getcell("CHAN_FREQ", window),
                    abs(spectral.getcell("CHAN_WIDTH", window)),
                    spectral.getcell("REF_FREQUENCY", window) or frequency[0],
                )
                for window in windows.tolist()
            }
            self.descriptions: dict[int, dict[str, Any]] = {
                description: {
                    "id": window,
                    "frequency": self.spectral_windows[window].frequency,
                    "channel_width": self.spectral_windows[window].channel_width,
                    "spectral_frame": _SPECTRAL_FRAMES.get(
                        spectral.getcell("MEAS_FREQ_REF", window), "TOPOCENT"
                    ),
                    "correlations": tuple(
                        _CORRELATIONS.get(code, f"type {code}")
                        for code in polarization.getcell("CORR_TYPE", setup)
                    ),
                }
                for description, window, setup in zip(
                    ids.tolist(), windows.tolist(), setups.tolist(), strict=True
                )
            }

    def _read_intents(self, states: list[int]) -> dict[int, str]:
        """Many writers leave STATE empty or out, whatever they put in STATE_ID."""
        if max(states) < 0 or "STATE" not in self._subtables:
            return {}
        with self.table("STATE") as table:
            modes = table.getcol("OBS_MODE") if table.nrows() else []
        return {state: modes[state] for state in states if 0 <= state < len(modes) and modes[state]}

    def _read_fields(self, rows: dict[int, int], states: dict[int, frozenset[int]]) -> list[Field]:
        with self.table("FIELD", max(rows)) as table:
            return [_field(table, i, count, states[i]) for i, count in rows.items()]


def _by_description(dataset: xr.Dataset) -> dict[int, xr.Dataset]:
    """The rows of each DATA_DESC_ID, still lazy, and chunked where the whole is."""
    labels = dataset.DATA_DESC_ID.data
    tallies = dask.compute(*(dask.delayed(np.bincount)(chunk) for chunk in labels.to_delayed()))
    columns, parts = {**dataset.data_vars, "ROWID": dataset.ROWID}, {}
    for number in sorted({number for tally in tallies for number in np.flatnonzero(tally).tolist()}):
        mine, counts = labels == number, np.array([tally[number : number + 1].sum() for tally in tallies])
        parts[number] = xr.Dataset(
            {name: (column.dims, take_rows(column.data, mine, counts)) for name, column in columns.items()},
            attrs={"reads": tuple(compress(labels.__dask_keys__(), counts))},
        )
    return parts


def _field(table: tables.table, row: int, rows: int, states: frozenset[int]) -> Field:
    measure = table.getcolkeywords("PHASE_DIR").get("MEASINFO", {})
    frame = measure.get("Ref", "J2000")
    if "VarRefCol" in measure:
        frame = table.getcell(measure["VarRefCol"], row)
        if not isinstance(frame, str):
            codes = dict(zip(measure.get("TabRefCodes", ()), measure.get("TabRefTypes", ()), strict=True))
            frame = codes.get(frame, "J2000" if frame == 0 else f"frame {frame}")
    polynomial = table.getcell("PHASE_DIR", row).reshape(-1, 2)
    ephemeris = "EPHEMERIS_ID" in table.colnames() and table.getcell("EPHEMERIS_ID", row) >= 0
    moving = bool(polynomial[1:].any() or (ephemeris and any(Path(table.name()).glob("EPHEM*"))))
    longitude, latitude = polynomial[0].tolist()
    return Field(row, table.getcell("NAME", row), longitude, latitude, frame, rows, moving, states)


def _inverse_variance(sigma: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return np.where(sigma > 0, 1 / sigma**2, 0).astype(np.float32)
