"""Small products: CSV tables and the JSON summary."""

import csv
import json
from pathlib import Path
from typing import Any

from kinems.runtime.checkpoints import Arrays


def write_table(path: Path, columns: Arrays) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def write_summary(path: Path, summary: dict[str, Any]) -> None:
    """Strict JSON: what is not finite becomes null."""
    plain = json.loads(json.dumps(summary, default=str), parse_constant=lambda _: None)
    path.write_text(json.dumps(plain, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
