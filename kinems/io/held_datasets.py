"""dask-ms datasets that a script already holds."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import xarray as xr
from daskms.table_proxy import NOLOCK, TableProxy

from kinems.errors import InputError
from kinems.io.measurement_set import MeasurementSet


def open_datasets(datasets: Sequence[xr.Dataset]) -> list[MeasurementSet]:
    """The datasets supply the rows, and the sets from which they were opened supply the subtables."""
    by_path: dict[Path, list[xr.Dataset]] = {}
    for dataset in datasets:
        if not {"FIELD_ID", "DATA_DESC_ID"} <= dataset.attrs.keys():
            cause = "A dataset is not grouped by FIELD_ID and DATA_DESC_ID"
            raise InputError(cause, "Open it with xds_from_ms and its default group_cols")
        grouped = {
            name: xr.full_like(dataset.ANTENNA1, dataset.attrs[name])
            for name in ("SCAN_NUMBER", "OBSERVATION_ID", "STATE_ID")
            if name in dataset.attrs
        }
        whole = (
            dataset.assign(grouped)
            .chunk({"row": "auto"} if not dataset.chunks else {})
            .chunk(dict.fromkeys(dataset.sizes.keys() - {"row"}, -1))
            .unify_chunks()
        )
        by_path.setdefault(_origin(dataset), []).append(whole)
    return [MeasurementSet(path, held) for path, held in by_path.items()]


def _origin(dataset: xr.Dataset) -> Path:
    """dask-ms keeps a set's path only inside its task graph, which pickling is the way to walk."""
    found = []

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, TableProxy):
                return None
            found.append(value.submit(lambda table: table.partnames(True)[0], NOLOCK).result())
            return "table"

    lazy = next((column.data for column in dataset.variables.values() if column.chunks), None)
    if lazy is not None:
        Finder(io.BytesIO()).dump(lazy.dask)
    for path in map(Path, found):
        if (path / "ANTENNA").is_dir():
            return path
    cause = "A dataset is no longer tied to its Measurement Set, whose subtables are needed"
    raise InputError(cause, "Pass the lazy datasets of xds_from_ms, without computing them first")
