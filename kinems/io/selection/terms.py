"""The terms that CASA's selections share: numbers, ranges, names and quantities."""

import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from kinems.units import NUMBER

_QUANTITY = rf"\s*({NUMBER})\s*([a-zA-Z]*)\s*"


class BadTerm(ValueError):
    """Part of a selection cannot be read, or names nothing. The message completes a sentence."""


def split(text: str, separator: str) -> list[str]:
    """The stripped parts of a list, none of which may be empty."""
    parts = [part.strip() for part in text.split(separator)]
    if not all(parts):
        raise BadTerm("a term is empty")
    return parts


def whole_range(term: str) -> tuple[float, float] | None:
    """The first and last number of `3`, `3~7`, `<3` or `>=3`; None for any other term."""
    if match := re.fullmatch(r"([0-9]{1,18})(?:\s*~\s*([0-9]{1,18}))?", term):
        return ordered(int(match[1]), int(match[2] or match[1]), term)
    if match := re.fullmatch(r"([<>])(=?)\s*([0-9]{1,18})", term):
        limit, strict = int(match[3]), not match[2]
        return (0, limit - strict) if match[1] == "<" else (limit + strict, math.inf)
    return None


def quantity_range(term: str, units: Mapping[str, float]) -> tuple[float, float, str] | None:
    """The ends of `2km`, `2~8km`, `<2km` or `>2km` in base units, and the unit in lower case."""
    if match := re.fullmatch(rf"([<>]?){_QUANTITY}(?:~{_QUANTITY})?", term):
        sign, low, low_unit, high, high_unit = match.groups("")
        low_unit, high_unit = (low_unit or high_unit).lower(), (high_unit or low_unit).lower()
        alike = low_unit.endswith("lambda") == high_unit.endswith("lambda")
        if alike and {low_unit, high_unit} <= units.keys() and not (sign and high):
            first, last = float(low) * units[low_unit], float(high or low) * units[high_unit]
            ends = {"<": (0, last), ">": (first, math.inf), "": (first, last)}[sign]
            return *ordered(*ends, term), high_unit
    return None


def ordered(low: float, high: float, term: str) -> tuple[float, float]:
    if low > high:
        raise BadTerm(f"{term!r} runs backwards")
    return low, high


def named(term: str, names: Mapping[int, str]) -> set[int]:
    """The numbers whose name is `term` or fits it as a pattern. Case counts unless nothing would match."""
    term = term[1:-1] if len(term) > 1 and term[0] == term[-1] == '"' else term
    return (
        {number for number, name in names.items() if name.strip() == term}
        or {number for number, name in names.items() if fnmatchcase(name.strip(), term)}
        or {number for number, name in names.items() if fnmatchcase(name.strip().casefold(), term.casefold())}
    )


def numbered_or_named(term: str, names: Mapping[int, str]) -> set[int]:
    ends = whole_range(term)
    return {number for number in names if ends and ends[0] <= number <= ends[1]} or named(term, names)
