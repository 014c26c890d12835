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

from kinems.data.feeds import mount_named
from kinems.errors import InputError
from kinems.io import subtables
from kinems.io.locks import changes_refused, require_unlocked
from kinems.io.open_files import reopened_rows
from kinems.io.read_errors import COPY_AGAIN, damage_refused
from kinems.io.recording import CHUNK_VALUES, Field, Recording, Window, take_rows

_ROW_COLUMNS = ("UVW", "TIME", "ANTENNA1", "ANTENNA2", "SCAN_NUMBER", "OBSERVATION_ID", "FLAG_ROW")
ROWS_AT_ONCE = 2**22  # of a column with one number a row


class MeasurementSet(Recording):
    """A set on disk. `datasets`, if given, stand in for its main table."""

    has_scans = True
    stays_open = True  # or it is opened for each read, which is slower

    def __init__(self, path: Path, datasets: Sequence[xr.Dataset] = ()) -> None:
        self.path, self.datasets = path, datasets
        with self.table() as main:
            require_unlocked(main, path, writing=False)
            if not {"UVW", "SPECTRAL_WINDOW"} <= {*main.colnames(), *main.keywordnames()}:
                raise InputError(f"{path} is a CASA table but not a Measurement Set", "Give the visibilities")
            if not main.nrows():
                raise InputError(f"{path} has no rows", COPY_AGAIN)
            self.time_scale = main.getcolkeywords("TIME").get("MEASINFO", {}).get("Ref", "UTC")
            self._subtables = set(main.keywordnames())
            query = "SELECT FIELD_ID, DATA_DESC_ID, STATE_ID, GCOUNT() AS N, GMIN(ROWID()) AS FIRST"
            query += ", GMAX(ROWID()) AS LAST FROM $1 GROUPBY FIELD_ID, DATA_DESC_ID, STATE_ID"
            with tables.taql(query, tables=[main]) as found:
                self._groups = {name: found.getcol(name) for name in found.colnames()}
            self._filled = {
                name
                for name in main.colnames()
                if any(main.iscelldefined(name, row) for row in self._groups["FIRST"].tolist())
            }
            antennas, field_ids = _antennas_with_rows(main), self._groups["FIELD_ID"]
            times = {
                number: main.getcell("TIME", self._ends(number)[0])
                for number in np.unique(field_ids).tolist()
            }
        if min(antennas.min(), field_ids.min(), self._groups["DATA_DESC_ID"].min()) < 0:
            raise InputError(f"{path} has a negative antenna, field or window number", "Export the set again")
        rows, states = self._groups["N"], self._groups["STATE_ID"][:, None]
        if datasets:
            self.datasets = datasets = [self._with_states(held) for held in datasets]
            self._filled = set.intersection(*({str(name) for name in held.data_vars} for held in datasets))
            field_ids = np.array([held.attrs["FIELD_ID"] for held in datasets])
            rows = np.array([held.sizes["row"] for held in datasets])
            states = [np.unique(held.STATE_ID) for held in datasets]
        self._read_stations(antennas)
        self._read_descriptions(np.unique(self._groups["DATA_DESC_ID"]))
        self.intents = self._read_intents(np.unique(self._groups["STATE_ID"]).tolist())
        with self.table("FIELD", field_ids.max()) as table:
            self.fields = []
            for number in np.unique(field_ids).tolist():
                own = field_ids == number
                seen = frozenset(np.concatenate(list(compress(states, own))).tolist())
                self.fields.append(subtables.field(table, number, int(rows[own].sum()), times[number], seen))
        with self.table("OBSERVATION") as table:
            self.telescope = subtables.text(table, "TELESCOPE_NAME", 0) if table.nrows() else ""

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
        lines = self._rest_frequencies(field)
        if self.datasets:
            held = (one for one in self.datasets if one.attrs["FIELD_ID"] == field.id)
            return [self._window(field, one.attrs["DATA_DESC_ID"], one, column, lines) for one in held]
        # Windows often alternate row by row, and dask-ms reads each run of rows with a call of its own.
        # So windows of one shape are read together and parted afterwards; mixed shapes would crash it.
        windows = []
        with self.table() as main:
            alike = defaultdict(list)
            for shape, numbers in self.by_shape().items():
                for number in numbers:
                    if ends := self._ends(field.id, [number]):
                        alike[shape, all(main.iscelldefined(column, row) for row in ends)].append(number)
        for (shape, filled), numbers in alike.items():
            with damage_refused(self.path):
                for dataset in self._datasets(field, numbers, shape, column if filled else None):
                    parts = _by_description(dataset) if len(numbers) > 1 else {numbers[0]: dataset}
                    windows += [self._window(field, *part, column, lines) for part in parts.items()]
        return windows

    def _with_states(self, held: xr.Dataset) -> xr.Dataset:
        """A script may have opened only some columns, and its calibration scans must still be known."""
        if "STATE_ID" in held:
            return held
        if "ROWID" not in held:
            return held.assign(STATE_ID=xr.full_like(held.ANTENNA1, -1))
        with self.table() as main, main.selectrows(held.ROWID.to_numpy()) as rows:
            return held.assign(STATE_ID=("row", da.from_array(rows.getcol("STATE_ID"), held.chunks["row"])))

    def _ends(self, field: int, descriptions: Sequence[int] | None = None) -> list[int]:
        """The first and last rows of each of a field's groups, in order."""
        groups = self._groups
        own = groups["FIELD_ID"] == field
        own &= descriptions is None or np.isin(groups["DATA_DESC_ID"], descriptions)
        return np.union1d(groups["FIRST"][own], groups["LAST"][own]).tolist()

    def _datasets(
        self, field: Field, numbers: list[int], shape: tuple[int, int], column: str | None
    ) -> list[xr.Dataset]:
        """A field's rows with these DATA_DESC_IDs, whose cells all have one shape."""
        ends = self._ends(field.id, numbers)
        where = f"FIELD_ID == {field.id} AND DATA_DESC_ID IN {numbers}"
        chunk = max(1, CHUNK_VALUES // (shape[0] * shape[1]))
        with self.table() as main:
            # As in tclean and WSClean, these weights go with every column of data, and SIGMA is not used.
            spectrum = "WEIGHT_SPECTRUM" in self._filled and all(
                main.iscelldefined("WEIGHT_SPECTRUM", row) for row in ends
            )
            spectrum = spectrum and main.getcell("WEIGHT_SPECTRUM", ends[0]).shape == shape
            arrays = ["FLAG", "WEIGHT_SPECTRUM" if spectrum else "WEIGHT", *filter(None, [column])]
            for name in {"UVW", *arrays} & self._filled:
                if main.iscelldefined(name, ends[-1]):
                    main.getcell(name, ends[-1])  # fails for a file cut short, which dask-ms would pass over
            columns = [*_ROW_COLUMNS, "DATA_DESC_ID", "STATE_ID", *arrays]
            if not self.stays_open:
                return reopened_rows(main, columns, where, chunk)
        return xds_from_table(
            str(self.path.absolute()),
            columns=columns,
            group_cols=["FIELD_ID"],
            taql_where=where,
            chunks={"row": chunk},
            table_schema=["MS", {column or "DATA": {"dims": ("chan", "corr")}}],
        )

    def _window(
        self, field: Field, number: int, dataset: xr.Dataset, column: str, lines: dict[int, float]
    ) -> Window:
        description = self.descriptions[number]
        weight_column = "WEIGHT_SPECTRUM" if "WEIGHT_SPECTRUM" in dataset else "WEIGHT"
        if missing := {*_ROW_COLUMNS, "FLAG", weight_column} - set(dataset.data_vars):
            cause = f"Window {description['id']} of {self.path} has no {' or '.join(sorted(missing))}"
            raise InputError(cause, "Fill that column")
        unfilled, weight = None if column in dataset else column, dataset[weight_column].data
        data = dataset.FLAG.data.astype(np.complex64) if unfilled else dataset[column].data
        expected = len(description["frequency"]), len(description["correlations"])
        if data.shape[1:] != expected or data.dtype.kind != "c":
            cause = f"{column} of {self.path} does not hold the {expected} complex values a row of its window"
            raise InputError(cause, "Choose another --data-column, or split the set again")
        if weight.ndim == 2:
            weight = weight[:, None, :]
        uvw, time, antenna1, antenna2, scan, observation, flag_row = (dataset[c].data for c in _ROW_COLUMNS)
        return Window(
            **description, data=data, weight=weight, flag=dataset.FLAG.data, flag_row=flag_row, uvw=uvw,
            time=time, antenna1=antenna1, antenna2=antenna2, scan=scan, observation=observation,
            state=dataset.STATE_ID.data,
            row=dataset.ROWID.data if "ROWID" in dataset else da.zeros_like(scan),
            field=field, unfilled=unfilled, rest_frequency=lines.get(description["id"]),
            reads=dataset.attrs.get("reads") or tuple(flatten(data.__dask_keys__())),
        )  # fmt: skip

    @contextmanager
    def table(self, subtable: str = "", highest_id: int = -1) -> Iterator[tables.table]:
        name = f"{self.path}::{subtable}" if subtable else str(self.path)
        with (
            damage_refused(self.path / subtable),
            changes_refused(self.path),
            tables.table(name, ack=False, lockoptions="usernoread") as table,
        ):
            if highest_id >= table.nrows():
                cause = f"The {subtable} table of {self.path} has {table.nrows()} rows"
                raise InputError(f"{cause}, but the data refer to row {highest_id}", COPY_AGAIN)
            yield table

    def _read_stations(self, antennas: np.ndarray) -> None:
        with self.table("ANTENNA", antennas.max()) as table:
            self.antenna_names, self.pad_names = (
                subtables.texts(table, name) for name in ("NAME", "STATION")
            )
            self.station_names = subtables.station_names(self.antenna_names, self.pad_names)
            self.station_positions, self.dish_diameters = map(table.getcol, ("POSITION", "DISH_DIAMETER"))
            self.has_data = np.isin(np.arange(table.nrows()), antennas)
            self.mounts = list(map(mount_named, subtables.texts(table, "MOUNT")))
        self.feeds, self.feed_angles = set(), np.zeros(len(self.mounts))
        if "FEED" in self._subtables:
            with self.table("FEED") as table:
                self.feeds = subtables.feeds(table)
                self.feed_angles = subtables.feed_angles(table, len(self.mounts))

    def _read_descriptions(self, ids: np.ndarray) -> None:
        with self.table("DATA_DESCRIPTION", ids.max()) as table:
            windows, setups = table.getcol("SPECTRAL_WINDOW_ID")[ids], table.getcol("POLARIZATION_ID")[ids]
        with (
            self.table("SPECTRAL_WINDOW", windows.max()) as spectral,
            self.table("POLARIZATION", setups.max()) as polarization,
        ):
            self.spectral_windows = {
                row: subtables.spectral_window(spectral, row) for row in windows.tolist()
            }
            self.descriptions: dict[int, dict[str, Any]] = {
                description: {
                    "id": window,
                    "frequency": self.spectral_windows[window].frequency,
                    "channel_width": self.spectral_windows[window].channel_width,
                    "spectral_frame": subtables.spectral_frame(spectral, window) or "TOPOCENT",
                    "states_frame": subtables.spectral_frame(spectral, window) is not None,
                    "correlations": subtables.correlations(polarization, setup),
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
            modes = subtables.texts(table, "OBS_MODE")
        return {state: modes[state] for state in states if 0 <= state < len(modes) and modes[state]}

    def _rest_frequencies(self, field: Field) -> dict[int, float]:
        """For each window that has one, in Hz: of the line that was tracked, or else the first listed."""
        if "SOURCE" not in self._subtables or not (self.path / "SOURCE").exists():  # it is optional
            return {}
        with self.table("FIELD") as fields, self.table("SOURCE") as sources:
            source = fields.getcell("SOURCE_ID", field.id)
            listed = subtables.lines(sources, source, self.spectral_windows)
        tracked = {}
        if "DOPPLER" in self._subtables and any(len(rest) > 1 for rest in listed.values()):
            with self.table("SPECTRAL_WINDOW") as spectral, self.table("DOPPLER") as dopplers:
                for window in listed if "DOPPLER_ID" in spectral.colnames() else ():
                    line = subtables.tracked_line(dopplers, source, spectral.getcell("DOPPLER_ID", window))
                    tracked[window] = listed[window][line : line + 1].tolist()
        return {
            window: next(one for one in (*tracked.get(window, ()), *rest.tolist()) if one > 0)
            for window, rest in listed.items()
        }


def _antennas_with_rows(main: tables.table) -> np.ndarray:
    starts = range(0, main.nrows(), ROWS_AT_ONCE)
    parts = [
        np.unique(main.getcol(name, start, min(ROWS_AT_ONCE, main.nrows() - start)))
        for name, start in product(("ANTENNA1", "ANTENNA2"), starts)
    ]
    return np.unique(np.concatenate(parts))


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
