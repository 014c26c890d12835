"""What the small tables of a Measurement Set say, as the Measurement Set v2 note defines them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from casacore import tables

from kinems.data.stokes import MS_CODES
from kinems.io.recording import SPECTRAL_FRAMES, Feed, Field, SpectralWindow

_MIXED = ("RX", "RY", "LX", "LY", "XR", "XL", "YR", "YL")
_CORRELATIONS = {code: name for name, code in MS_CODES.items()} | dict(enumerate(_MIXED, 13))


def text(table: tables.table, column: str, row: int) -> str:
    """casacore stores bytes, which older programs wrote in Latin-1."""
    try:
        return table.getcell(column, row)
    except UnicodeDecodeError as error:
        return error.object.decode("latin-1")


def texts(table: tables.table, column: str) -> list[str]:
    return [text(table, column, row) for row in range(table.nrows())]


def station_names(names: list[str], pads: list[str]) -> list[str]:
    """From NAME and STATION. importuvfits leaves a number in the first and the code in the second."""
    coded = len(set(pads)) > 1  # other writers put the array's name there
    return [
        (code if coded and code and (name.isdigit() or not name) else name) or str(row)
        for row, (name, code) in enumerate(zip(names, pads, strict=True))
    ]


def feeds(table: tables.table) -> set[Feed]:
    if not table.nrows():
        return set()
    antennas, windows = (table.getcol(name).tolist() for name in ("ANTENNA_ID", "SPECTRAL_WINDOW_ID"))
    return {
        Feed(antennas[row], windows[row], hand)
        for row in range(table.nrows())
        if table.iscelldefined("POLARIZATION_TYPE", row)
        for hand in table.getcell("POLARIZATION_TYPE", row)
    }


def feed_angles(table: tables.table, antennas: int) -> np.ndarray:
    """Of each antenna's first receptor, in radians, from its first row in FEED."""
    angles = np.zeros(antennas)
    if table.nrows():
        for antenna, row in zip(*np.unique(table.getcol("ANTENNA_ID"), return_index=True), strict=True):
            if 0 <= antenna < antennas and table.iscelldefined("RECEPTOR_ANGLE", int(row)):
                angles[antenna] = table.getcell("RECEPTOR_ANGLE", int(row))[:1].sum()
    return angles


def spectral_window(table: tables.table, row: int) -> SpectralWindow:
    frequency, widths = table.getcell("CHAN_FREQ", row), abs(table.getcell("CHAN_WIDTH", row))
    return SpectralWindow(
        text(table, "NAME", row), frequency, widths, table.getcell("REF_FREQUENCY", row) or frequency[0]
    )


def spectral_frame(table: tables.table, row: int) -> str | None:
    return SPECTRAL_FRAMES.get(table.getcell("MEAS_FREQ_REF", row))


def correlations(table: tables.table, row: int) -> tuple[str, ...]:
    return tuple(_CORRELATIONS.get(code, f"type {code}") for code in table.getcell("CORR_TYPE", row))


def field(table: tables.table, row: int, rows: int, time: float, states: frozenset[int]) -> Field:
    """Programs that move the phase centre leave the original one, the pointing, in REFERENCE_DIR."""
    polynomial = table.getcell("PHASE_DIR", row).reshape(-1, 2)
    ephemeris = "EPHEMERIS_ID" in table.colnames() and table.getcell("EPHEMERIS_ID", row) >= 0
    moving = bool(polynomial[1:].any() or (ephemeris and any(Path(table.name()).glob("EPHEM*"))))
    longitude, latitude = polynomial[0].tolist()
    frame = _direction_frame(table, "PHASE_DIR", row)
    found = Field(row, text(table, "NAME", row), longitude, latitude, frame, rows, time, moving, states)
    if "REFERENCE_DIR" not in table.colnames() or not table.iscelldefined("REFERENCE_DIR", row):
        return found
    original = table.getcell("REFERENCE_DIR", row).reshape(-1, 2)[0].tolist()
    return found.pointed_at(original[0], original[1], _direction_frame(table, "REFERENCE_DIR", row))


def _direction_frame(table: tables.table, column: str, row: int) -> str:
    measure = table.getcolkeywords(column).get("MEASINFO", {})
    frame = measure.get("Ref", "J2000")
    if "VarRefCol" in measure:
        frame = table.getcell(measure["VarRefCol"], row)
        if not isinstance(frame, str):
            codes = dict(zip(measure.get("TabRefCodes", ()), measure.get("TabRefTypes", ()), strict=True))
            frame = codes.get(frame, "J2000" if frame == 0 else f"frame {frame}")
    return frame.upper()


def lines(table: tables.table, source: int, windows: Collection[int]) -> dict[int, np.ndarray]:
    """From SOURCE, the rest frequencies in Hz that are listed for a source in each window."""
    if "REST_FREQUENCY" not in table.colnames() or not table.nrows():
        return {}
    listed: dict[int, np.ndarray] = {}
    for row in np.flatnonzero(table.getcol("SOURCE_ID") == source).tolist():
        if table.iscelldefined("REST_FREQUENCY", row):
            rest = np.atleast_1d(table.getcell("REST_FREQUENCY", row))
            if (rest > 0).any():
                listed.setdefault(table.getcell("SPECTRAL_WINDOW_ID", row), rest)
    return {window: found for window in windows if (found := listed.get(window, listed.get(-1))) is not None}


def tracked_line(table: tables.table, source: int, doppler: int) -> int:
    """From DOPPLER, the place among a source's rest frequencies of the line that the telescope followed."""
    for row in range(table.nrows()):
        if (table.getcell("DOPPLER_ID", row), table.getcell("SOURCE_ID", row)) == (doppler, source):
            return table.getcell("TRANSITION_ID", row)
    return 0
