"""Reading more Measurement Sets than the system lets a process hold open.

dask-ms keeps every file of a set open for as long as its arrays live. That is quickest, so it is used for
as many sets as fit. The others are opened for each read.
"""

import resource
import threading
from collections.abc import Sequence
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from casacore import tables

_ONE_AT_A_TIME = threading.Lock()  # costs nothing, since casacore reads under the GIL


def sets_that_fit(paths: Sequence[Path]) -> int:
    """How many of these sets may stay open, leaving half of the free handles for other files."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    free = limit - len(list(Path("/dev/fd").iterdir()))
    files = np.cumsum([len([*path.glob("table.*"), *path.glob("SUBMSS/*/table.*")]) for path in paths])
    return len(paths) if limit == resource.RLIM_INFINITY else int((files <= free / 2).sum())


def reopened_rows(main: tables.table, columns: Sequence[str], where: str, chunk: int) -> list[xr.Dataset]:
    """As dask-ms gives them: a lazy dataset of the rows that TaQL's `where` picks, unless there are none."""
    with main.query(where) as found:
        numbers = np.array(found.rownumbers(main), int)
    if not len(numbers):
        return []
    rows, first, arrays = da.from_array(numbers, chunk), int(numbers[0]), {}
    for name in (name for name in columns if name in main.colnames() and main.iscelldefined(name, first)):
        sample = main.getcol(name, first, 1)
        dims = {1: (), 2: ("uvw" if name == "UVW" else "corr",), 3: ("chan", "corr")}[sample.ndim]
        arrays[name] = ("row", *dims), rows.map_blocks(
            _read, main.name(), name, new_axis=range(1, sample.ndim),
            chunks=(rows.chunks[0], *sample.shape[1:]), meta=sample[:0],
        )  # fmt: skip
    return [xr.Dataset(arrays, {"ROWID": ("row", rows)})]


def _read(rows: np.ndarray, path: str, column: str) -> np.ndarray:
    with _ONE_AT_A_TIME, tables.table(path, ack=False) as main, main.selectrows(rows.ravel()) as chosen:
        return chosen.getcol(column)
