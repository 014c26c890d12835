"""`--antenna`, as in `ea01&ea02;!ea05`, and `--uvrange`, as in `2~8klambda`."""

import re

import numpy as np

from kinems.io.recording import Recording
from kinems.io.selection.terms import BadTerm, named, quantity_range, split, whole_range
from kinems.units import NUMBER, SPEED_OF_LIGHT

_METRES = {"m": 1.0, "km": 1e3}
_LENGTHS = _METRES | {"": 1.0, "lambda": 1.0, "klambda": 1e3, "mlambda": 1e6, "glambda": 1e9}


def select_baselines(text: str, recording: Recording) -> np.ndarray:
    """Whether each (antenna, antenna) is chosen. From left to right, terms add and negated terms remove."""
    chosen = None
    for term in split(text, ";"):
        if term.startswith("!"):
            kept = ~_baselines(term[1:].strip(), recording)
            chosen = kept if chosen is None else chosen & kept
        else:
            added = _baselines(term, recording)
            chosen = added if chosen is None else chosen | added
    assert chosen is not None
    return chosen


def _baselines(term: str, recording: Recording) -> np.ndarray:
    positions = recording.station_positions
    if lengths := quantity_range(term, _METRES):
        length = np.linalg.norm(positions[:, None] - positions, axis=-1)
        return (length >= lengths[0]) & (length <= lengths[1])
    match = re.fullmatch(r"([^&]+)(?:(&&?)([^&]*)|(&&&))?", term)
    if match is None:
        raise BadTerm(f"{term!r} is not a list of antennas or baselines")
    left, operator, right, only_autos = match.groups("")
    first, autos = _antennas(left, recording), np.eye(len(positions), dtype=bool)
    if only_autos:
        return autos & first
    second = _antennas(right, recording) if right.strip() else first | (not operator)
    pairs = np.outer(first, second) | np.outer(second, first)
    return pairs if operator == "&&" else pairs & ~autos


def _antennas(text: str, recording: Recording) -> np.ndarray:
    names, pads = dict(enumerate(recording.antenna_names)), dict(enumerate(recording.pad_names))
    chosen = np.zeros(len(names), bool)
    for term in split(text, ","):
        name, at, pad = (part.strip() for part in term.partition("@"))
        if ends := whole_range(name):
            # A number is a name if some antenna bears it, and otherwise a row of the ANTENNA table.
            numeric = {row: int(text) for row, text in names.items() if re.fullmatch("[0-9]+", text)}
            found = {row for row, number in numeric.items() if ends[0] <= number <= ends[1]}
            found |= {row for row in names.keys() - numeric.values() if ends[0] <= row <= ends[1]}
        else:
            found = named(name or "*", names) or named(name, pads)
        found &= named(pad, pads) if at else found
        if not found:
            raise BadTerm(f"{term!r} matches none of the antennas {' '.join(recording.station_names[:80])}")
        chosen[list(found)] = True
    return chosen


def uv_limits(text: str, frequency: float) -> list[tuple[float, float]]:
    """Ranges of projected length in metres, with wavelengths counted at `frequency` Hz."""
    limits = []
    for term in split(text, ","):
        span, colon, tolerance = (part.strip() for part in term.partition(":"))
        lengths, percent = quantity_range(span, _LENGTHS), re.fullmatch(rf"({NUMBER})\s*%", tolerance)
        if lengths is None or (colon and percent is None):
            raise BadTerm(f"{term!r} is not a range in m, km, lambda, klambda, Mlambda or Glambda")
        low, high, unit = lengths
        scale = SPEED_OF_LIGHT / frequency if unit.endswith("lambda") else 1.0
        slack = float(percent[1]) / 100 if percent else 0.0
        limits.append((low * scale * (1 - slack), high * scale * (1 + slack)))
    return limits
