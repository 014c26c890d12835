"""Checking that a Measurement Set can be used now, since casacore would wait for ever."""

import os
from pathlib import Path

from casacore import tables

from kinems.errors import InputError

ATTEMPTS = 3  # a second apart; long enough for a program that is only passing through


def require_unlocked(main: tables.table, path: Path, *, writing: bool) -> None:
    """A reader is kept out by another process's write lock, and a writer by its having the set open.

    A process that had it open would go on reading the column that was replaced.
    """
    mend = "Close it there (in CASA: tb.close() or ms.close()), or wait until that process ends"
    if not main.haslock(write=False):
        main.lock(False, ATTEMPTS)
        if not main.haslock(write=False):
            raise InputError(f"{path} is locked by another process", mend)
        main.unlock()
    if writing and main.ismultiused():
        raise InputError(
            f"{path} is open or locked in another process, so MODEL_DATA cannot be replaced", mend
        )


def require_write_access(path: Path) -> None:
    """Permissions that deny everyone bind root too: someone set them to protect the data."""
    for part in (path, *path.glob("table.*")):
        if not os.access(part, os.W_OK) or not part.stat().st_mode & 0o222:
            raise InputError(
                f"{path} is read-only, so MODEL_DATA cannot be written",
                "Use a copy, or run chmod -R u+w on it",
            )
