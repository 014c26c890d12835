"""A copy of a Measurement Set, as a plain table whose only visibilities are in DATA."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from kinems.io.measurement_set import MeasurementSet
from kinems.io.model_column import tile_shape
from kinems.io.paths import require_room
from kinems.options.invocation import current_invocation
from kinems.units import DAY

SPECTRA = {"DATA": "complex", "FLAG": "boolean", "WEIGHT_SPECTRUM": "float"}  # (chan, corr) in each row
VALUE_BYTES, ROW_BYTES, SPARE_BYTES = 13, 400, 10_000_000
ROWS_AT_ONCE = 2**20
UNIX_ZERO = 40587 * DAY  # seconds since MJD 0


@contextmanager
def measurement_set_copy(
    path: Path, original: MeasurementSet, rows: np.ndarray
) -> Iterator[Callable[..., None]]:
    """Writes these rows' labels and every subtable, and gives the function that then fills some rows."""
    with original.table() as main, main.selectrows(rows) as chosen:
        keywords = {name: value for name, value in main.getkeywords().items() if name != "SORTED_TABLE"}
        subtables = {
            name: Path(value.removeprefix("Table: "))
            for name, value in keywords.items()
            if isinstance(value, str) and value.startswith("Table: ")
        }
        require_room(path.parent, _size(original, chosen.getcol("DATA_DESC_ID"), list(subtables.values())))
        labels = [name for name in main.colnames() if main.isscalarcol(name) or name == "UVW"]
        with _created(path, original, main, labels, len(rows)) as copy:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                count = min(ROWS_AT_ONCE, len(rows) - start)
                for name in labels:
                    copy.putcol(name, chosen.getcol(name, start, count), start, count)
            copy.putkeywords({name: value for name, value in keywords.items() if name not in subtables})
            for name in (name for name, folder in subtables.items() if folder.exists()):
                with original.table(name) as source, source.copy(str(path / name), True, True) as subtable:
                    copy.putkeyword(name, subtable)
    if (path / "HISTORY").exists():
        _add_history(path / "HISTORY")

    with tables.table(str(path), readonly=False, ack=False) as copy:

        def store(
            window: int, places: np.ndarray, data: np.ndarray, weight: np.ndarray, flag: np.ndarray
        ) -> None:
            """As in CASA, WEIGHT is that of a typical channel, and SIGMA goes with it."""
            usable = ~flag & (weight > 0) & np.isfinite(weight)
            mean = weight.sum(axis=1, where=usable) / usable.sum(axis=1).clip(1)
            sigma = np.divide(1, np.sqrt(mean), out=np.full_like(mean, -1), where=mean > 0)
            columns = {"DATA": data, "FLAG": flag, "WEIGHT_SPECTRUM": weight, "WEIGHT": mean, "SIGMA": sigma}
            with copy.selectrows(places) as part:
                for name, values in columns.items():
                    part.putcol(name, np.ascontiguousarray(values))

        yield store


def _size(original: MeasurementSet, descriptions: np.ndarray, subtables: list[Path]) -> int:
    """The bytes that the copy takes at most."""
    values = sum(
        channels * correlations * np.count_nonzero(np.isin(descriptions, numbers))
        for (channels, correlations), numbers in original.by_shape().items()
    )
    small = sum(file.stat().st_size for folder in subtables for file in folder.rglob("table.*"))
    return int(VALUE_BYTES * values + ROW_BYTES * len(descriptions) + small + SPARE_BYTES)


def _created(
    path: Path, original: MeasurementSet, main: tables.table, labels: list[str], rows: int
) -> tables.table:
    """With casacore's own storage managers, whichever the original has."""
    plain = {"dataManagerType": "StandardStMan", "dataManagerGroup": "StandardStMan"}
    required = tables.required_ms_desc()
    columns: dict[str, Any] = {name: main.getcoldesc(name) | plain for name in labels}
    columns |= {name: required[name] | plain for name in ("WEIGHT", "SIGMA", "FLAG_CATEGORY")}
    columns["FLAG_CATEGORY"]["keywords"] = {"CATEGORY": {"shape": [0], "array": []}}
    tile = np.array(tile_shape(original), np.int32)
    managers = {}
    for number, (name, kind) in enumerate(SPECTRA.items(), 1):
        columns[name] = tables.makearrcoldesc(name, 0, 2, valuetype=kind)["desc"]
        managers[f"*{number}"] = {
            "TYPE": "TiledShapeStMan",
            "NAME": f"Tiled{name}",
            "SPEC": {"DEFAULTTILESHAPE": tile},
            "COLUMNS": [name],
        }
    copy = tables.table(str(path), columns, nrow=rows, dminfo=managers, ack=False)
    copy.putinfo({"type": "Measurement Set", "subType": ""})
    return copy


def _add_history(path: Path) -> None:
    entry = {
        "TIME": UNIX_ZERO + time.time(),
        "OBSERVATION_ID": -1,
        "APPLICATION": "kinems",
        "ORIGIN": f"kinems {version('kinems')}",
        "PRIORITY": "INFO",
        "MESSAGE": current_invocation().line.encode(errors="backslashreplace").decode(),
        "APP_PARAMS": [""],
        "CLI_COMMAND": [""],
    }
    with tables.table(str(path), readonly=False, ack=False) as history:
        history.addrows(1)
        for name, value in entry.items():
            history.putcell(name, history.nrows() - 1, value)
