"""Replacing a column of a casacore table so that, whenever the process dies, it is wholly old or new.

A table is the file `table.dat`, which lists its columns, and the files `table.fN…` of its storage
managers. casacore writes `table.dat` under another name and renames it, and that rename is the commit.
The new column is filled in files of its own, which `table.dat` does not mention until they are whole.
Three habits of casacore would still break a table, and are worked around here:

- It keeps a second count of the columns in `table.lock`, and refuses a table whose counts differ.
- It deletes a column's files before it rewrites `table.dat`.
- It aborts the process if the disk fills while it writes `table.dat`.
"""

import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from casacore import tables

from kinems.io.paths import require_room

log = logging.getLogger(__name__)

UNFINISHED = "KINEMS_UNFINISHED_"  # the prefix of columns that only an interrupted run leaves behind
RETIRED = "KINEMS_RETIRED_"  # the prefix of an old column that shares its files with others
SCRATCH = "kinems-unfinished"  # a folder in the table, there only while a column is replaced
LOCK_REQUEST_BYTES = 260  # the start of table.lock; the counts of rows and columns follow
SPARE_BYTES = 2**18  # ample for the headers of storage managers
SYNC_SECONDS = 0.05
_MANAGER_FILE = re.compile(r"table\.f(\d+)(i|_TSM\d+)?")


@contextmanager
def replacement(table: tables.table, column: str, tile: tuple[int, int, int], shapes: int) -> Iterator[str]:
    """The name of an empty complex column, which becomes `column` if the block ends normally.

    `table` is write-locked. The block must not flush or unlock it, nor close any table that refers to it.
    `tile` is (correlations, channels, rows), and the cells will have as many `shapes` as given.
    """
    scratch, name = Path(table.name(), SCRATCH), f"{UNFINISHED}{uuid.uuid4().hex[:12]}"
    if scratch.exists():
        _remove_unlisted_files(table)
    scratch.mkdir(exist_ok=True)
    try:
        _record_row_count(table)
        _discard_unfinished(table)
        with _added(table, name, column, tile, shapes), _syncing(table, name):
            yield name
        try:
            _sync_files(table, name)
            _require_room(table)
            _commit(table, name, column)
        finally:
            try:
                _discard_unfinished(table)
            except (OSError, RuntimeError) as error:
                log.warning(f"{table.name()} keeps an unused column until the next prediction: {error}")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _record_row_count(table: tables.table) -> None:
    """Write `table.dat` afresh, since rows that were added are counted only in `table.lock`.

    The first such write also rewrites the label `table.info` in place, so a copy of that is kept meanwhile.
    """
    label, kept = Path(table.name(), "table.info"), Path(table.name(), SCRATCH, "table.info")
    if label.exists() and not kept.exists():
        Path(shutil.copy(label, kept.with_suffix(".part"))).replace(kept)
    _require_room(table)
    table.putkeywords({})
    table.flush(recursive=False)
    if kept.exists():
        kept.replace(label)


@contextmanager
def _added(
    table: tables.table, name: str, like: str, tile: tuple[int, int, int], shapes: int
) -> Iterator[None]:
    """A column that is listed on disk once the block has filled it, and never if the block fails."""
    keywords = table.getcolkeywords(like) if like in table.colnames() else {}
    described = tables.makearrcoldesc(name, 0j, 2, valuetype="complex", comment="Model", keywords=keywords)
    specification = {"DEFAULTTILESHAPE": np.array(tile, np.int32)}
    try:
        table.addcols(described, {"TYPE": "TiledShapeStMan", "NAME": name[-12:], "SPEC": specification})
        yield
        _require_room(table, shapes * 8 * int(np.prod(tile)))  # the last tile of each shape is in memory
        _forget_counts(table)
        table.flush(recursive=False)
    except BaseException:
        if name in table.colnames() and name.encode() not in _listing(table).read_bytes():
            table.removecols(name)
        raise


def _commit(table: tables.table, name: str, column: str) -> None:
    """Both columns are renamed by one call, so that Ctrl-C cannot come between them."""
    renames = f"{name} TO {column}"
    if column in table.colnames():
        # Taking a column out of shared files rewrites them in place, which a kill would leave half done.
        alone = len(_manager(table, column)["COLUMNS"]) == 1
        renames = f"{column} TO {UNFINISHED if alone else RETIRED}{uuid.uuid4().hex[:12]}, {renames}"
    tables.taql(f"ALTER TABLE $1 RENAME COLUMN {renames}", tables=[table])
    table.flush(recursive=False)


def _discard_unfinished(table: tables.table) -> None:
    """Remove columns from `table.dat` first, and only then their files.

    The removal is rehearsed on a twin made of hard links, whose `table.dat` then replaces the table's.
    """
    columns = [name for name in table.colnames() if name.startswith(UNFINISHED)]
    if not columns:
        return
    twin = Path(table.name(), SCRATCH, uuid.uuid4().hex)
    twin.mkdir()
    for path in Path(table.name()).glob("table.f*"):
        if "_TSM" not in path.name:  # tiles are not opened until they are read
            _link(path.resolve(), twin / path.name)
    shutil.copy(_listing(table), twin)
    _require_room(table)
    with tables.table(str(twin), readonly=False, ack=False) as rehearsal:
        rehearsal.removecols(columns)
    _sync(twin / "table.dat")
    _forget_counts(table)
    (twin / "table.dat").replace(_listing(table))
    shutil.rmtree(twin)
    table.removecols(columns)
    table.flush(recursive=False)


def _link(path: Path, twin: Path) -> None:
    try:
        twin.hardlink_to(path)
    except OSError:  # exFAT and some network disks have no links
        shutil.copyfile(path, twin)


def _forget_counts(table: tables.table) -> None:
    """Without the counts in `table.lock`, casacore trusts `table.dat`. The next flush restores them.

    The file is cut by name, since closing it would give up this process's locks.
    """
    os.truncate(Path(table.name(), "table.lock"), LOCK_REQUEST_BYTES)


def _require_room(table: tables.table, more: int = 0) -> None:
    """Meet a full disk or quota here, where it is an OSError, just before casacore would."""
    require_room(Path(table.name(), SCRATCH), _listing(table).stat().st_size + SPARE_BYTES + more)


def _sync_files(table: tables.table, column: str) -> None:
    """Network disks report that they are full only now."""
    _sync_manager(Path(table.name()), _manager(table, column)["SEQNR"])


@contextmanager
def _syncing(table: tables.table, column: str) -> Iterator[None]:
    """Sends the column to the disk while the block fills it, so that little is left to wait for."""
    folder, number, done = Path(table.name()), _manager(table, column)["SEQNR"], Event()

    def sync() -> None:
        while not done.wait(SYNC_SECONDS):
            _sync_manager(folder, number)

    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(sync)
        try:
            yield
        finally:
            done.set()
    syncing.result()  # the system reports a failed write only once


def _sync_manager(folder: Path, number: int) -> None:
    for path, own in _manager_files(folder).items():
        if own == number:
            _sync(path)


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _remove_unlisted_files(table: tables.table) -> None:
    """Those of a column that a killed run was filling or discarding."""
    listed = {manager["SEQNR"] for manager in table.getdminfo().values()}
    for path, number in _manager_files(Path(table.name())).items():
        if number not in listed:
            path.unlink()


def _manager_files(folder: Path) -> dict[Path, int]:
    """The files of storage managers, each with its manager's number."""
    matches = {path: _MANAGER_FILE.fullmatch(path.name) for path in folder.iterdir()}
    return {path: int(match[1]) for path, match in matches.items() if match}


def _manager(table: tables.table, column: str) -> dict[str, Any]:
    return next(manager for manager in table.getdminfo().values() if column in manager["COLUMNS"])


def _listing(table: tables.table) -> Path:
    return Path(table.name(), "table.dat")
