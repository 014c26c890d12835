"""Which columns of a light curve hold the time and the flux, and in what unit."""

import re
from dataclasses import dataclass

from kinems.io.text_tables import Line, delimiter, split_cells

_PREFIXES = {"": 1.0, "m": 1e-3, "milli": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "micro": 1e-6, "k": 1e3}
UNIT = re.compile(rf"(?<![^\W\d_])({'|'.join(_PREFIXES)})[ -]?(?:jy|janskys?)(?![a-z])", re.IGNORECASE)
_BRACKETS = r"\(.*?\)|\[.*?\]"
_TIMES = (r"m?jd(?![a-z])|(modified )?julian", r"(obs.?)?date", r"(time|epoch|utc?|t)(?![a-z])")  # best first
_NOT_FLUX = re.compile(r"err|sig|unc|rms|std|±|\+/?-|^e_|^[ed]_?(flux|[fsy]\b)|freq|^nu\b|band|pol|frac|flag")
_NOT_JANSKYS = re.compile(r"log|\bmag|erg|10\s*(\^|\*\*)|\de-?\d|[(\[]m?k[)\]]|[(\[]w[ /]")


@dataclass(frozen=True)
class Columns:
    time: int
    flux: int
    unit: float  # Jy

    @classmethod
    def of(cls, notes: list[Line], rows: list[Line], table: list[list[str]]) -> "Columns":
        """From the `notes` above the rows, and the rows' cells. Raises ValueError where they leave doubt."""
        header = _header(notes, len(table[0]))
        names = _names(header) if header else []
        _require_even_rows(names, rows, table)
        if header is None:
            return cls(0, 1, _unit(notes))
        time = _time_column(names) or 0
        flux = _flux_column(names, time)
        if _NOT_JANSKYS.search(names[flux]):
            raise ValueError(f"the column {names[flux]!r} is not in Jy, mJy or µJy")
        # A row of units may follow the header.
        below = [_names(note) for note in notes if note.number > header.number]
        stated = janskys(" ".join(cells[flux] for cells in (names, *below) if len(cells) == len(names)))
        if not stated and janskys(header.text) - {1.0}:
            raise ValueError(f"another column has a unit, and {names[flux]!r} has none")
        return cls(time, flux, min(stated) if stated else _unit(notes))

    def time_and_flux(self, cells: list[str]) -> tuple[str, str]:
        padded = cells + [""] * (max(self.time, self.flux) + 1)
        return padded[self.time], padded[self.flux]


def janskys(text: str) -> set[float]:
    """The size in Jy of each unit that the text names."""
    return {_PREFIXES[prefix.lower()] for prefix in UNIT.findall(text)}


def names_time(line: Line) -> bool:
    """Whether this could be a header: one of its cells names a time."""
    names = _names(line)
    return len(names) > 1 and _time_column(names) is not None


def _names(line: Line) -> list[str]:
    """A header's cells. Where spaces part them, 'density' and a unit stay with the name before them."""
    text = line.text.lower().replace('"', "")
    if (mark := delimiter(re.sub(_BRACKETS, "", text))) != " ":
        return split_cells([re.sub(r"[,;](?=[^(]*\))", " ", text)], mark)[0]  # as in flux (Jy, 15 GHz)
    return re.findall(rf"\S+?(?: density)?(?:\s*(?:{_BRACKETS}))*(?=\s|$)", text)


def _header(notes: list[Line], width: int) -> Line | None:
    """The last note that names a time, or else the last of all, if it has a cell for each column."""
    for note in reversed(notes):
        is_prose = note.is_comment and width == 2 and len(_names(note)) > 2
        if names_time(note) and not is_prose:
            return note
    is_header = notes and not notes[-1].is_comment and len(_names(notes[-1])) == width
    return notes[-1] if is_header and delimiter(notes[-1].text) != " " else None


def _require_even_rows(names: list[str], rows: list[Line], table: list[list[str]]) -> None:
    """A stray separator, as in 1,250.5, or an empty cell between spaces would shift the columns."""
    width, mark = len(names or table[0]), delimiter(rows[0].text)
    for row, cells in zip(rows, table, strict=True):
        if len(cells) > width or (1 < len(cells) < width and (mark == " " or not names)):
            other = "the header" if names else f"line {rows[0].number}"
            raise ValueError(f"line {row.number} has {len(cells)} cells, and {other} has {width}")
        if not names and re.fullmatch(r"\d+ (\d+|\d{3}\.\d*)", " ".join(cells[1:3])):
            raise ValueError(f"line {row.number} reads {row.text!r}, where the flux may be split in two")


def _time_column(names: list[str]) -> int | None:
    return next((n for pattern in _TIMES for n, name in enumerate(names) if re.match(pattern, name)), None)


def _flux_column(names: list[str], time: int) -> int:
    """The only one that is called flux, or else has a unit of flux, or else could be the flux."""
    possible = [
        n
        for n, name in enumerate(names)
        if not (n == time or _NOT_FLUX.search(name) or _time_column([name]) == 0)
    ]
    for pattern in (rf"^flux([ _]density)?\s*({_BRACKETS})?$", "flux", UNIT.pattern, ""):
        found = [n for n in possible if re.search(pattern, names[n])]
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"any of the columns {', '.join(repr(names[n]) for n in found)} could be the flux"
            )
    raise ValueError("no column is named as the flux")


def _unit(notes: list[Line]) -> float:
    """The unit that the notes give, as in 'fluxes in mJy' but not in 'rms 2 mJy'."""
    units = janskys(" ".join(re.sub(r"\d\s*[a-zµμ]?jy", "", note.text.lower()) for note in notes))
    if len(units) > 1:
        raise ValueError("the lines above the table name several units")
    return min(units, default=1.0)
