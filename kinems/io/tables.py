"""Small products: CSV tables and the JSON summary."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from kinems.runtime.checkpoints import Arrays

FORMULA_STARTS = ("=", "+", "-", "@")


def joined_tables(tables: list[Arrays]) -> Arrays:
    """One under another."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def write_table(path: Path, columns: Arrays) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        cells = (map(_as_text, column.tolist()) for column in columns.values())
        writer.writerows(zip(*cells, strict=True))


def _as_text(cell: Any) -> Any:
    """A spreadsheet would evaluate a name such as =A1, quoted or not, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) or cell.startswith(("\t", "\r")) else cell


def write_summary(path: Path, summary: dict[str, Any]) -> None:
    """Strict JSON: what is not finite becomes null, and the bytes of a name that is not UTF-8 are escaped."""
    plain = json.loads(json.dumps(summary, default=str), parse_constant=lambda _: None)
    text = json.dumps(plain, indent=2, ensure_ascii=False) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
