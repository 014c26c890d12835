"""`--timerange`, as in `07:55:00~07:58:00`, `>2020/05/31/12:00:00` or `07:55:00+0:03:00`."""

import math
import re
from datetime import datetime

from kinems.data.timeline import MJD_ZERO
from kinems.io.selection.terms import BadTerm, ordered, split
from kinems.units import DAY

_DATE = r"([0-9]{4})/([0-9]{1,2})/([0-9]{1,2})"
_CLOCK = r"([0-9]{1,4}):([0-9]{1,4}):([0-9]{1,6}(?:\.[0-9]*)?)?"


def time_limits(text: str, first: float, exposure: float) -> list[tuple[float, float]]:
    """Ranges in seconds since MJD 0. The `first` row's time supplies what a term leaves out."""
    return [_limits(term, first, exposure / 2) for term in split(text, ",")]


def _limits(term: str, first: float, half: float) -> tuple[float, float]:
    if term.startswith("[") and term.endswith("]"):
        low, high = _limits(term[1:-1].strip("[ ]"), first, half)
        return math.nextafter(low - half, math.inf), math.nextafter(high + half, 0)
    if term.startswith(("<", ">")):
        limit = _moment(term[1:], first)
        return (0, limit) if term[0] == "<" else (limit, math.inf)
    start, *rest = re.split("([~+])", term, maxsplit=1)
    low = _moment(start, first)
    if not rest:
        return low - half, low + half
    return ordered(low, _moment(rest[1], low) if rest[0] == "~" else low + _clock(rest[1]), term)


def _moment(text: str, default: float) -> float:
    match = re.fullmatch(rf"{_DATE}(?:/(.*))?", text.strip())
    if match is None:
        return default // DAY * DAY + _clock(text)
    try:
        day = datetime(int(match[1]), int(match[2]), int(match[3]))
    except ValueError:
        raise BadTerm(f"{text!r} is not a date") from None
    return (day - MJD_ZERO).total_seconds() + (_clock(match[4]) if match[4] else default % DAY)


def _clock(text: str) -> float:
    """CASA reads `10:20` as minutes and seconds, which few intend, so that form is refused."""
    if match := re.fullmatch(_CLOCK, text.strip()):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3] or 0)
    raise BadTerm(f"{text!r} is not hh:mm:ss or YYYY/MM/DD/hh:mm:ss")
