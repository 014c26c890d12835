"""Which files kinems wrote, and that nobody has changed since.

Each product's SHA-256 is recorded: in `PREFIX-summary.json` if the run writes one, and otherwise in a
hidden `.NAME.kinems.json`. A name or a header proves nothing, since a user's edited copy has them too.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinems.io.output.unrecorded import is_old, is_old_image
from kinems.io.tables import write_summary

SUMMARY = "summary.json"
RECORD_VERSION = 1


def items_of(product: Path) -> list[Path]:
    """What is replaced as a whole: a file, a link or a casacore table, or each of these in a plain folder."""
    if not os.path.lexists(product):
        return []
    if product.is_symlink() or not product.is_dir() or is_table(product):
        return [product]
    return sorted(product.iterdir())


@dataclass
class Ledger:
    """The records of one prefix, or of one file."""

    target: Path
    in_summary: bool  # whether this command keeps its record there
    _digests: dict[tuple[int, ...], str] = field(default_factory=dict)

    @property
    def summary(self) -> Path:
        return self.target.with_name(f"{self.target.name}-{SUMMARY}")

    @property
    def hidden(self) -> Path:
        return self.target.with_name(f".{self.target.name}.kinems.json")

    @property
    def record(self) -> Path:
        return self.summary if self.in_summary else self.hidden

    def own_among(self, items: Sequence[Path]) -> list[Path]:
        """Those that are just as kinems wrote them."""
        summary, hidden = _read(self.summary), _read(self.hidden)
        records = [record["sha256"] for record in (summary, hidden) if "sha256" in record]
        is_recorded = "sha256" in (summary if self.in_summary else hidden)

        def is_own(item: Path) -> bool:
            if item.is_symlink() or not (item.is_file() or _is_only_a_table(item)):
                return False
            if item == self.summary and "sha256" in summary:
                return summary.get("seal") == self._seal(summary)
            name = str(item.relative_to(self.target.parent))
            entries = [record[name] for record in records if name in record]
            if entries or is_recorded:
                return any(self._entry(item, entry.get("part")) == entry for entry in entries)
            return is_old_image(item, self.summary, summary) if self.in_summary else is_old(item, self.target)

        return list(filter(is_own, items))

    def recorded(self, new: Sequence[Path], removed: Sequence[Path], stage: Path) -> list[Path]:
        """Record the `new` items on the `stage`. Gives them with their record, which comes last."""
        path, home = stage / self.record.name, self.target.parent
        items, gone = [item for item in new if item != path], set(removed)
        kept = {
            name: entry
            for name, entry in _read(self.record).get("sha256", {}).items()
            if home / name not in gone and os.path.lexists(home / name)
        }
        record = _read(path) | {
            "record_version": RECORD_VERSION,
            "sha256": kept | {str(item.relative_to(stage)): self._entry(item) for item in items},
        }
        write_summary(path, record | {"seal": self._seal(record)})
        return [*items, path]

    def _seal(self, record: dict[str, Any]) -> str:
        """Shows that a record is this prefix's, and unedited."""
        contents = {key: value for key, value in record.items() if key != "seal"}
        return hashlib.sha256(json.dumps([self.target.name, contents]).encode()).hexdigest()

    def _entry(self, item: Path, part: str | None = None) -> dict[str, str]:
        """A table is known by the file that holds its data, since flagging or predicting changes others.

        A calibrated set is known by all its columns, since the flags that a user adds to it are work.
        """
        if not item.is_dir():
            return {"digest": self._digest(item)}
        if self.in_summary and item.suffix == ".ms":
            every = "".join(map(self._digest, sorted(item.glob("table.f*"))))
            return {"digest": hashlib.sha256(every.encode()).hexdigest()}
        files = list(item.glob("table.f*_TSM*")) or list(item.glob("table.f*"))
        part = part or max(files, key=lambda path: (path.stat().st_size, path.name)).name
        return {"part": part, "digest": self._digest(item / part) if (item / part).is_file() else ""}

    def _digest(self, path: Path) -> str:
        """A file is read again only if it has been touched."""
        status = path.stat()
        state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if state not in self._digests:
            with path.open("rb") as file:
                self._digests[state] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[state]


def is_table(path: Path) -> bool:
    return (path / "table.dat").is_file()


def _is_only_a_table(path: Path) -> bool:
    """Whether nobody keeps files of their own in it."""
    return is_table(path) and all(
        part.name.startswith(("table.", ".")) or _is_only_a_table(part) for part in path.iterdir()
    )


def _read(path: Path) -> dict[str, Any]:
    """A summary or record; empty if there is none, or if the file is something else."""
    try:
        found = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        return {}
    is_ours = isinstance(found, dict) and (
        "record_version" in found or ("sha256" not in found and isinstance(found.get("versions"), dict))
    )
    return found if is_ours else {}
