"""The folder in which JAX's compiled code is kept between runs."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MOST_BYTES = 250e6
ENTRIES = "*-cache"  # JAX's names
TRIMMED = ".trimmed"  # touched by each trimming


def cache_folder() -> Path | None:
    """None if the user's home is read-only, which costs only the compile time."""
    with suppress(OSError):
        if os.access(folder := user_cache_path("kinems", ensure_exists=True), os.W_OK):
            return folder
    return None


def trim(folder: Path, most_bytes: float = MOST_BYTES) -> None:
    """Remove the entries that were used longest ago, until the rest fit.

    JAX's own bound reads the whole folder for every entry that it adds, and needs a file lock.
    """
    mark = folder / TRIMMED
    with suppress(OSError):  # another run is trimming too
        if mark.exists() and mark.stat().st_mtime_ns > folder.stat().st_mtime_ns:
            return
        entries = {path: path.stat() for path in folder.glob(ENTRIES)}
        kept = 0
        for path in sorted(entries, key=lambda path: -max(entries[path].st_atime, entries[path].st_mtime)):
            kept += entries[path].st_size
            if kept > most_bytes:
                path.unlink()
        mark.touch()
