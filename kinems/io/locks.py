"""Checking that a Measurement Set can be used now, since casacore would wait for ever."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from casacore import tables

from kinems.errors import InputError
from kinems.runtime.process import Process

ATTEMPTS = 3  # a second apart; long enough for a program that is only passing through
_CLOSE_IT = "Close it there (in CASA: tb.close() or ms.close()), or wait until that process ends"
_WRITERS = Process()  # which may overlap in several threads


def require_unlocked(main: tables.table, path: Path, *, writing: bool) -> None:
    """A reader is kept out by another process's write lock, and a writer by its having the set open.

    A process that had it open would go on reading the column that was replaced.
    """
    if not main.haslock(write=False):
        _lock(main, path, write=False)
        main.unlock()
    if writing and main.ismultiused():
        cause = f"{path} is open or locked in another process, so MODEL_DATA cannot be replaced"
        raise InputError(cause, _CLOSE_IT)


@contextmanager
def write_locked(path: Path) -> Iterator[tables.table]:
    """The main table, which no other process has open, and which none can read until the block ends."""
    with _WRITERS.borrowed():
        _WRITERS.change(_without_collector)
        opened = _version(path)
        with changes_refused(path):
            main = tables.table(str(path), readonly=False, ack=False, lockoptions="usernoread")
        with main:
            with changes_refused(path, since=opened):
                _lock(main, path, write=True)
            if _version(path) != opened:
                raise _changed(path)
            require_unlocked(main, path, writing=True)
            yield main


@contextmanager
def _without_collector() -> Iterator[None]:
    """A dask-ms dataset that is collected as garbage flushes and unlocks its table."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def changes_refused(path: Path, since: tuple[int, int] | None = None) -> Iterator[None]:
    """casacore fails if another process replaces a column under it, although the set is whole."""
    before = since or _version(path)
    try:
        yield
    except RuntimeError as error:
        if _version(path) != before or "another process" in str(error):
            raise _changed(path) from error
        raise


def _changed(path: Path) -> InputError:
    return InputError(f"Another process is changing the columns of {path}", "Try again when it has ended")


def _version(path: Path) -> tuple[int, int] | None:
    """Differs each time that the list of the set's columns is written."""
    try:
        status = (path / "table.dat").stat()
    except OSError:  # opening the set will name the cause
        return None
    return status.st_ino, status.st_mtime_ns


def _lock(main: tables.table, path: Path, *, write: bool) -> None:
    main.lock(write, ATTEMPTS)
    if not main.haslock(write):
        raise InputError(f"{path} is locked by another process", _CLOSE_IT)


def require_write_access(path: Path) -> None:
    """Permissions that deny everyone bind root too: someone set them to protect the data."""
    for part in (path, *path.glob("table.*")):
        if not os.access(part, os.W_OK) or not part.stat().st_mode & 0o222:
            raise InputError(
                f"{path} is read-only, so MODEL_DATA cannot be written",
                "Use a copy, or run chmod -R u+w on it",
            )
