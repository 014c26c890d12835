"""Reading a table of total flux against time."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from kinems.data.timeline import JD_OF_MJD_ZERO, MJD_ZERO, iso_date
from kinems.errors import InputError
from kinems.units import DAY

_FORMAT = "Give each row an MJD or a date as YYYY-MM-DD, then a flux in Jy, with no thousands separators"
_NUMERIC = r"[-+.]?\d[-+.,:/\dTZeE]*"


def parse_time(text: str) -> float:
    """An MJD, a Julian date or an ISO date, as UTC seconds since MJD 0. Raises ValueError otherwise."""
    if re.match(r"\d{4}-\d\d-", text):
        moment = datetime.fromisoformat(text)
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
    times: np.ndarray
    flux: np.ndarray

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
    """The columns that a header names, else the first two. Titles, blanks and comments are passed over."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({error})", "Check --light-curve") from error
    rows: list[tuple[float, float]] = []
    scale, header = 1.0, None
    for number, line in enumerate(lines, 1):
        cells = _cells(line)
        columns = header[:2] if header and header[2] == len(cells) else (0, 1)
        time, flux = (cells[column] if column < len(cells) else "" for column in columns)
        is_data = re.fullmatch(_NUMERIC, flux) and (header or re.fullmatch(_NUMERIC, time))
        if not (rows or is_data or re.match(r"\d{5}|\d{4}-\d\d-\d\d", time)):
            scale = 1e-3 if re.search(r"(?<![a-z])mjy(?![a-z])", line, re.IGNORECASE) else scale
            header = _header(line) or header
        elif cells:
            try:
                rows.append((parse_time(time), scale * float(flux)))
            except ValueError:
                raise InputError(f"Line {number} of {path} reads {line.strip()!r}", _FORMAT) from None
            if not 0 < rows[-1][1] < np.inf:
                raise InputError(f"Line {number} of {path} has a flux of {flux}", "Give fluxes above zero")
    if not rows:
        raise InputError(f"{path} has no rows of numbers", _FORMAT)
    return LightCurve(path, *np.transpose(sorted(rows)))


def _header(line: str) -> tuple[int, int, int] | None:
    """The columns of time and flux, and the number of columns, if the line names them."""
    line = re.sub(r"\(.*?\)|\[.*?\]|[#\"]", "", line.lower()).strip("| ")
    names = [
        name.strip() for name in (re.split(r"[,;|\t]", line) if re.search(r"[,;|\t]", line) else line.split())
    ]
    times = [
        n for kind in ("m?jd", "date|time|epoch") for n, name in enumerate(names) if re.match(kind, name)
    ]
    fluxes = [
        n for n, name in enumerate(names) if "flux" in name and not re.search("err|sig|unc|^[ed]_?f", name)
    ]
    return (times[0], fluxes[0], len(names)) if times and fluxes else None


def _cells(line: str) -> list[str]:
    """Where another mark parts the columns, a comma inside a number is a decimal comma."""
    line = re.sub(
        r"(\d{4}-\d\d-\d\d) (\d\d:)", r"\1T\2", line.split("#")[0].replace('"', "").strip().strip("| ")
    )
    if not line.strip(",;|\t -=:"):
        return []
    if re.match(r"[^,\s;|]+(,\d+)?\s*[;|\t]|[^,\s]+(,\d+)? +[-+.\d]", line):
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return re.split(r"\s*[,;|\t]\s*|\s+", line)
