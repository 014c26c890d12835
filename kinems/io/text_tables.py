"""Tables that people type or save from a spreadsheet. astropy splits them; every cell stays text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_QUOTED = re.compile(r'"[^"]*"')
_COMMENT = re.compile(r'[\s"]*#(?!N/A|[A-Z/0]+[!?]|#*[,;\t]\d)')  # but not a spreadsheet's #N/A or #DIV/0!
_THOUSANDS = r"[,'\s]"
_NUMBER = re.compile(rf"[-+]?((\d+|[1-9]\d{{0,2}}({_THOUSANDS}\d{{3}})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,250 or 1.250


class Line(NamedTuple):
    number: int  # counted from 1, as an editor shows it
    text: str  # without its comment mark, or the comment at its end
    is_comment: bool


def content_lines(text: str) -> list[Line]:
    """Every line but empty rows and rules such as |---|---|."""
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        is_comment = bool(_COMMENT.match(line))
        line = line.replace("#", "", 1) if is_comment else re.split(r"\s#", line)[0]
        if re.search(r"[^\W_]", line):
            lines.append(Line(number, line.strip(" |").rstrip(), is_comment))
    return lines


def delimiter(text: str) -> str:
    """The mark between a line's cells. A comma comes late, since it may also be part of a number."""
    return next((mark for mark in ";|\t," if mark in _QUOTED.sub("", text)), " ")


def split_cells(texts: Sequence[str], mark: str) -> list[list[str]]:
    """Each line's cells, without the empty ones at its end."""
    from astropy.table import Table  # slow to import

    texts = [text.replace("\t", " ") for text in texts] if mark == " " else texts
    names = [str(column) for column in range(max(text.count(mark) for text in texts) + 1)]
    table = Table.read(
        [mark.join(names), *texts], format="ascii.csv", delimiter=mark, converters={"*": str},
        fill_values=None, guess=False, fast_reader=False,
    )  # fmt: skip
    if len(table) != len(texts):
        raise ValueError("a quotation mark is not closed")
    rows = [[cell.strip() for cell in row] for row in table.as_array().tolist()]
    return [row[: max((n + 1 for n, cell in enumerate(row) if cell), default=0)] for row in rows]


def has_decimal_commas(cells: Sequence[str]) -> bool | None:
    """Whether these numbers are written as 1,5 or as 1.5. None if all could be either, as 1,250 could."""
    for cell in cells:
        if (mark := re.fullmatch(r"[-+]?[\d.,]*([.,])\d+([eE][-+]?\d+)?", cell)) and not _EITHER.fullmatch(
            cell
        ):
            return mark[1] == ","
    return None


def parse_number(cell: str, decimal_comma: bool | None) -> float:
    """Raises ValueError, which says what is wrong with the cell."""
    if "," in cell and _EITHER.fullmatch(cell) and not decimal_comma:
        raise ValueError(f"the comma in {cell} could mark decimals or thousands")
    if "." in cell and _EITHER.fullmatch(cell) and decimal_comma:
        raise ValueError(f"the point in {cell} could mark decimals or thousands")
    plain = cell.translate(str.maketrans(",.", ".,")) if decimal_comma else cell
    if not _NUMBER.fullmatch(plain):
        style = " written like the others" if re.search("[.,]", cell) else ""
        raise ValueError(f"{cell!r} is not a number{style}" if cell else "a cell is empty")
    return float(re.sub(_THOUSANDS, "", plain))
