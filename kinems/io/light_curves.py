"""Reading a table of total flux against time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from kinems.data.timeline import JD_OF_MJD_ZERO, MJD_ZERO, iso_date
from kinems.errors import InputError
from kinems.io.light_curve_columns import UNIT, Columns, janskys, names_time
from kinems.io.text_tables import (
    Line,
    content_lines,
    delimiter,
    has_decimal_commas,
    parse_number,
    split_cells,
)
from kinems.units import DAY

_FORMAT = "Give each row an MJD or a date as YYYY-MM-DD, then a flux such as 1250.5. Start notes with #"
_NAMING = "Give each column one name, such as MJD, flux (mJy) and error, and write no thousands separators"
_DATE = r"\d{4}[-/]\d\d[-/]\d\d"
_NUMERIC = re.compile(r"[-+.]?\d[.,\d]*([eE][-+]?\d+)?")


def parse_time(text: str) -> float:
    """An MJD, a Julian date or an ISO date, as UTC seconds since MJD 0. Raises ValueError otherwise."""
    if re.match(_DATE, text):
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix("UTC").strip())
        return (
            (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None) - MJD_ZERO
        ).total_seconds()
    days = float(text) - JD_OF_MJD_ZERO * (float(text) > JD_OF_MJD_ZERO)
    if not 15020 < days < 124593:  # the years 1900 to 2200
        raise ValueError(f"{text} is not an MJD")
    return days * DAY


@dataclass(frozen=True)
class LightCurve:
    path: Path
    times: np.ndarray  # UTC seconds since MJD 0, rising
    flux: np.ndarray  # Jy

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """Interpolated linearly. Times may lie beyond its ends by one of its steps."""
        margin = np.median(np.diff(self.times)) if len(self.times) > 1 else DAY
        outside = times[(times < self.times[0] - margin) | (times > self.times[-1] + margin)]
        if outside.size:
            span = f"{iso_date(self.times[0])} to {iso_date(self.times[-1])}"
            cause = f"{self.path} runs from {span}, but there is a frame at {iso_date(outside[0])}"
            raise InputError(cause, "Extend the light curve to cover every frame")
        return np.interp(times, self.times, self.flux)


def read_light_curve(path: Path) -> LightCurve:
    """From the columns that a header names, else the first two. Every row is either read or refused."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror})", "Check --light-curve") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text", "Save it as CSV UTF-8") from error
    # A date and its time of day make one cell, and one column, whatever parts them.
    text, joined = re.subn(rf'({_DATE})"?[ ,;|\t]+"?(\d\d:)', r"\1T\2", text)
    if joined:
        text = re.sub(r'(?i)\b(date)"?[ ,;|\t]+"?(time|utc?)\b', r"\1", text)
    notes, rows = _notes_and_rows(content_lines(text))
    if not rows:
        raise InputError(f"{path} has no rows of numbers", _FORMAT)
    try:
        table = split_cells([row.text for row in rows], delimiter(rows[0].text))
        columns = Columns.of(notes, rows, table)
    except ValueError as error:
        raise InputError(f"In {path}, {error}", _NAMING) from None

    pairs = [columns.time_and_flux(cells) for cells in table]
    commas = has_decimal_commas([flux for _, flux in pairs] + [time for time, _ in pairs])
    curve: dict[float, float] = {}
    for row, (time_cell, flux_cell) in zip(rows, pairs, strict=True):
        try:
            time, flux = _time(time_cell, commas), _flux(flux_cell, commas, columns.unit)
            if curve.setdefault(time, flux) != flux:
                raise ValueError("an earlier row gives another flux at this time")
        except ValueError as error:
            raise InputError(
                f"Line {row.number} of {path} reads {row.text!r}, and {error}", _FORMAT
            ) from None
    return LightCurve(path, *np.transpose(sorted(curve.items())))


def _time(cell: str, decimal_comma: bool | None) -> float:
    try:
        return parse_time(cell if re.match(_DATE, cell) else str(parse_number(cell, decimal_comma)))
    except ValueError:
        raise ValueError(f"{cell!r} is not an MJD, a Julian date or an ISO date") from None


def _flux(cell: str, decimal_comma: bool | None, unit: float) -> float:
    """In Jy. A cell may have a unit of its own."""
    flux = parse_number(UNIT.sub("", cell).strip(), decimal_comma) * min(janskys(cell), default=unit)
    if not 0 < flux < np.inf:
        raise ValueError("a flux must be above zero")
    return flux


def _notes_and_rows(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """The lines above the table, with its header, and its rows. What could be a mistyped row is a row."""
    start = next((n for n, line in enumerate(lines) if _is_row(line)), len(lines))
    for index in reversed(range(start)):
        line, words = lines[index], _words(lines[index])
        if line.is_comment:
            continue
        if names_time(line) and not any(map(_is_time, words)):  # the header; only titles come before it
            break
        is_headed = any(names_time(above) and not above.is_comment for above in lines[:index])
        if _is_time(words[0]) or any(
            map(_NUMERIC.fullmatch, words if is_headed else words[1:2] + words[-1:])
        ):
            start = index
    return lines[:start], [line for line in lines[start:] if not line.is_comment]


def _is_row(line: Line) -> bool:
    """Whether it holds a time and a number, and is not a sentence."""
    words = _words(line)
    numbers = sum(bool(_NUMERIC.fullmatch(word)) or _is_time(word) for word in words)
    return not line.is_comment and any(map(_is_time, words)) and numbers >= max(2, len(words) / 2)


def _is_time(word: str) -> bool:
    with suppress(ValueError):
        return parse_time(word) > 0
    return False


def _words(line: Line) -> list[str]:
    return re.findall(r'[^\s,;|"]+', line.text)
