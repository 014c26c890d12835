"""Writing gains as a CASA calibration table. `applycal` divides the data by g₁g₂*."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from casacore import tables

from kinems.calibration.jones import Jones
from kinems.io.measurement_set import MeasurementSet
from kinems.io.sky_frames import to_utc

_SUBTABLES = ("OBSERVATION", "ANTENNA", "FIELD", "SPECTRAL_WINDOW", "HISTORY")
_NUMBERS = ("FIELD_ID", "SPECTRAL_WINDOW_ID", "ANTENNA1", "ANTENNA2", "SCAN_NUMBER", "OBSERVATION_ID")
_ARRAYS = {"CPARAM": "complex", "PARAMERR": "float", "FLAG": "boolean", "SNR": "float", "WEIGHT": "float"}
MARGIN = 0.25  # seconds around an interval; CASA interpolates in single precision


def write_caltable(
    path: Path,
    solutions: Sequence[Jones],
    ms: MeasurementSet,
    stations: np.ndarray,
    field_ids: list[int],
    doppler: dict[int, float] | None = None,
) -> None:
    """A G Jones table, or B Jones if a window has several bands. `stations` is that of each antenna row.

    `solutions` cover different frequencies. Each gain is stored at both ends of its interval, so that
    interpolation gives it unchanged in between. What was not solved is flagged. `doppler` takes each
    window's frequencies to the frame of the solutions.
    """
    query = "SELECT DISTINCT TIME, SCAN_NUMBER, OBSERVATION_ID FROM $1 WHERE FIELD_ID IN"
    with ms.table() as main, tables.taql(f"{query} {field_ids} ORDERBY TIME", tables=[main]) as found:
        stamps, scans, observations = map(found.getcol, ("TIME", "SCAN_NUMBER", "OBSERVATION_ID"))
    utc = to_utc(stamps, ms.time_scale)
    bands = {
        number: _bands_in(window.frequency * (doppler or {}).get(number, 1.0), solutions)
        for number, window in ms.spectral_windows.items()
    }
    by_channel = any(len(found) > 1 for found in bands.values())
    with _created(path, ms, "B Jones" if by_channel else "G Jones") as table:
        for number, found in bands.items():
            edges = [_edges(jones, band, utc) for jones, band, _ in found]
            if not len(times := np.unique(np.concatenate([[], *edges]))):
                continue
            width = len(ms.spectral_windows[number].frequency) if by_channel else 1
            values: np.ndarray = np.full((len(times), len(stations), width, 2), np.nan, np.complex64)
            for jones, band, channels in found:
                solved = jones.gains[jones.intervals.index(times), band][:, stations]
                values[:, :, channels if by_channel else slice(None)] = solved[:, :, None]
            nearest = np.repeat(utc.searchsorted(times - MARGIN - 1e-3).clip(max=len(utc) - 1), len(stations))
            rows, start = len(nearest), table.nrows()
            values = values.reshape(rows, width, 2)
            columns = {
                "TIME": np.repeat(times, len(stations)) + (stamps - utc)[nearest],
                "FIELD_ID": np.full(rows, field_ids[0]),
                "SPECTRAL_WINDOW_ID": np.full(rows, number),
                "ANTENNA1": np.arange(rows) % len(stations),
                "ANTENNA2": np.full(rows, -1),
                "SCAN_NUMBER": scans[nearest],
                "OBSERVATION_ID": observations[nearest],
                "CPARAM": np.nan_to_num(values, nan=1),
                "FLAG": np.isnan(values),
                "PARAMERR": np.zeros(values.shape, np.float32),
                "SNR": np.isfinite(values).astype(np.float32),
            }
            table.addrows(rows)
            for name, column in columns.items():
                table.putcol(name, column, start, rows)
    if not by_channel:
        _merge_channels(path / "SPECTRAL_WINDOW")


def _bands_in(frequency: np.ndarray, solutions: Sequence[Jones]) -> list[tuple[Jones, int, np.ndarray]]:
    """Each band that holds some of a window's channels, with the numbers of those channels."""
    return [
        (jones, band, channels)
        for jones in solutions
        for band, (low, high) in enumerate(zip(jones.bands.start, jones.bands.end, strict=True))
        if (channels := np.flatnonzero((frequency >= low) & (frequency <= high))).size
    ]


def _edges(jones: Jones, band: int, stamps: np.ndarray) -> np.ndarray:
    """Times just outside each interval that has gains in this band and holds one of `stamps`."""
    start, end = jones.intervals.start, jones.intervals.end
    gaps = np.minimum((start[1:] - end[:-1]) / 4, MARGIN)
    used = np.isfinite(jones.gains[:, band]).any(axis=(1, 2)) & (
        stamps.searchsorted(end, "right") > stamps.searchsorted(start)
    )
    return np.r_[(start - np.r_[MARGIN, gaps])[used], (end + np.r_[gaps, MARGIN])[used]]


def _created(path: Path, ms: MeasurementSet, kind: str) -> tables.table:
    seconds = {"QuantumUnits": ["s"]}
    epoch = seconds | {"MEASINFO": {"type": "epoch", "Ref": "UTC"}}
    columns = [
        tables.makescacoldesc("TIME", 0.0, valuetype="double", options=5, keywords=epoch),
        tables.makescacoldesc("INTERVAL", 0.0, valuetype="double", options=5, keywords=seconds),
        *(tables.makescacoldesc(name, 0, valuetype="int", options=5) for name in _NUMBERS),
        *(tables.makearrcoldesc(name, 0, -1, valuetype=values) for name, values in _ARRAYS.items()),
    ]
    table = tables.table(str(path), tables.maketabdesc(columns), ack=False)
    table.putinfo({"type": "Calibration", "subType": kind})
    table.putkeywords({"ParType": "Complex", "MSName": ms.path.name, "VisCal": kind, "PolBasis": "unknown"})
    for name in _SUBTABLES:
        with (
            ms.table(name) as source,
            source.copy(str(path / name), True, True, copynorows=name == "HISTORY") as copy,
        ):
            table.putkeyword(name, copy)
    return table


def _merge_channels(path: Path) -> None:
    """A G table describes each window as one channel."""
    with tables.table(str(path), readonly=False, ack=False) as windows:
        for row in range(windows.nrows()):
            windows.putcell("CHAN_FREQ", row, windows.getcell("CHAN_FREQ", row).mean(keepdims=True))
            width = abs(windows.getcell("CHAN_WIDTH", row)).sum(keepdims=True)
            for name in ("CHAN_WIDTH", "EFFECTIVE_BW", "RESOLUTION"):
                windows.putcell(name, row, width)
            windows.putcell("NUM_CHAN", row, 1)
