"""Exchanging one run's products for another's, wholly or not at all.

The stage holds `new/`, `old/` and, during the exchange, a journal of the new items. Every old item
leaves before any new one arrives, so the two are never seen together. While the journal exists the
exchange can be undone, by this run or by the next.
"""

import json
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kinems.errors import InputError
from kinems.io.output.ownership import is_table, items_of

log = logging.getLogger(__name__)

PARTS = {"new", "old", "draft", "journal"}
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU)


@dataclass(frozen=True)
class Stage:
    folder: Path  # hidden, beside the products

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """An empty folder to write in."""
        self.folder.mkdir()
        try:
            (self.folder / "new").mkdir()
            yield self.folder / "new"
        finally:
            with _stops_delayed():
                self.discard()

    def swap(self, old: Sequence[Path], new: Sequence[Path]) -> None:
        """Remove the `old` items from beside the stage, and move the `new` ones there in their order."""
        home, journal = self.folder.parent, self.folder / "journal"
        arrivals = {str(path.relative_to(self.folder / "new")): _identity(path) for path in new}
        with _stops_delayed():
            (draft := self.folder / "draft").write_text(json.dumps(arrivals))
            draft.rename(journal)
            for path in reversed(old):
                self._move(path.relative_to(home), home, self.folder / "old")
            for name in arrivals:
                self._move(Path(name), self.folder / "new", home)
            journal.unlink()

    def discard(self) -> None:
        """Remove the stage, and first undo an exchange that did not finish."""
        if not os.path.lexists(self.folder):
            return
        is_folder = self.folder.is_dir() and not self.folder.is_symlink()
        if not is_folder or {path.name for path in self.folder.iterdir()} - PARTS:
            raise InputError(f"{self.folder} is in the way, and kinems did not write it", "Move it")
        home, journal, old = self.folder.parent, self.folder / "journal", self.folder / "old"
        if journal.exists():
            log.warning("An exchange of products did not finish, so the earlier ones are put back")
            for name, identity in reversed(json.loads(journal.read_text()).items()):
                if os.path.lexists(home / name) and _identity(home / name) == identity:
                    self._move(Path(name), home, self.folder / "new")
            for item in [item for path in old.glob("*") for item in items_of(path)]:
                if not os.path.lexists(home / item.relative_to(old)):
                    self._move(item.relative_to(old), old, home)
            journal.unlink()
        shutil.rmtree(self.folder)

    @staticmethod
    def _move(name: Path, source: Path, destination: Path) -> None:
        """A folder of frames comes with its first item, and goes with its last."""
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).rename(destination / name)
        if name.parent.name:
            with suppress(OSError):
                (source / name.parent).rmdir()


def _identity(path: Path) -> list[int]:
    """What a rename keeps, and a user's replacement or edit after a kill does not."""
    status = (path / "table.dat" if is_table(path) else path).lstat()
    return [status.st_size, status.st_mtime_ns]


@contextmanager
def _stops_delayed() -> Iterator[None]:
    """A signal to stop takes effect after the block. Python lets only the main thread arrange that."""
    arrived: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {one: handler for one in STOPS if in_main and (handler := signal.getsignal(one)) is not None}
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: arrived.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for one in arrived:
            signal.raise_signal(one)
