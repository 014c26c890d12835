"""The folder in which JAX's traced and compiled code is kept between runs."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

MOST_BYTES = 250e6
TRACE = ".trace"
ENTRIES = "*-cache", f"*{TRACE}"  # JAX's names, and those of `write_trace`
TRIMMED = ".trimmed"  # touched by each trimming


def cache_folder() -> Path | None:
    """None if the user's home is read-only, which costs only the compile time."""
    with suppress(OSError):
        if os.access(folder := user_cache_path("kinems", ensure_exists=True), os.W_OK):
            return folder
    return None


def read_trace(folder: Path, name: str) -> bytes | None:
    """None if it is missing or damaged."""
    with suppress(OSError, zlib.error):
        return zlib.decompress((folder / f"{name}{TRACE}").read_bytes())
    return None


def write_trace(folder: Path, name: str, program: bytes) -> None:
    """It appears whole or not at all, since other runs may be reading. zlib adds a checksum."""
    partial = folder / f"{uuid4().hex}{TRACE}"
    with suppress(OSError):
        partial.write_bytes(zlib.compress(program, 1))
        partial.replace(folder / f"{name}{TRACE}")


def trim(folder: Path, most_bytes: float = MOST_BYTES) -> None:
    """Remove the entries that were used longest ago, until the rest fit.

    JAX's own bound reads the whole folder for every entry that it adds, and needs a file lock.
    """
    mark = folder / TRIMMED
    with suppress(OSError):  # another run is trimming too
        if mark.exists() and mark.stat().st_mtime_ns > folder.stat().st_mtime_ns:
            return
        entries = {path: path.stat() for pattern in ENTRIES for path in folder.glob(pattern)}
        kept = 0
        for path in sorted(entries, key=lambda path: -max(entries[path].st_atime, entries[path].st_mtime)):
            kept += entries[path].st_size
            if kept > most_bytes:
                path.unlink()
        mark.touch()
