"""Writing products so that nothing is lost.

A command claims its output before any work, writes into a hidden folder, and moves all of it into
place at the end. Only unchanged files that kinems wrote are replaced, and never an input of the run.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kinems.errors import InputError
from kinems.io.output.lock import locked
from kinems.io.output.ownership import SUMMARY, Ledger, is_table, items_of
from kinems.io.output.staging import Stage
from kinems.io.paths import explained
from kinems.options.fields import Folder

log = logging.getLogger(__name__)

ELSEWHERE = "choose another -o"


def product_path(prefix: Path, suffix: str) -> Path:
    return prefix.with_name(f"{prefix.name}-{suffix}")


def output_path(given: Path | None, default: Path) -> Path:
    """What `-o` names. In a folder, such as `out/` or `.`, the default's name is kept."""
    if given is None:
        return default
    return Path(given, default.name) if isinstance(given, Folder) or given.name in ("", "..") else given


@dataclass
class Output:
    """One run's sole right to a file, or to the products of a prefix."""

    target: Path
    possible: Sequence[Path]  # every product of this command; a new run removes an earlier one's
    inputs: Sequence[Path]
    overwrite: bool
    ledger: Ledger
    stage: Stage
    written: list[Path] = field(default_factory=list)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A stand-in for the target. What is written beside it takes the earlier products' place."""
        try:
            with self.stage.opened() as folder:
                yield folder / self.target.name
                made = [path for path in self.possible if (folder / path.name).exists()]
                unlisted = set(folder.iterdir()) - {folder / path.name for path in made}
                assert not unlisted, f"{unlisted} must be listed among the command's products"
                new = [item for path in made for item in items_of(folder / path.name)]
                old = self.replaceable([self.target.parent / item.relative_to(folder) for item in new])
                new = self.ledger.recorded(new, old, folder)
                # The record is the first to go and the last to come, so it never describes half a set.
                if os.path.lexists(record := self.ledger.record):
                    old = [*(path for path in old if path != record), record]
                self.stage.swap(old, new)
        except OSError as error:
            raise OSError(error.errno, f"{self.target} could not be written: {explained(error)}") from error
        self.written = made
        for path in self.possible:
            if path not in made and os.path.lexists(path):
                log.warning(f"{path} is left as it was, and is not a product of this run")

    def replaceable(self, wanted: Iterable[Path]) -> list[Path]:
        """The earlier products to remove, if that would leave room for the `wanted` paths."""
        own = self.ledger.own_among([item for path in self.possible for item in items_of(path)])
        old = [path for path in own if not self._is_input(path)]
        removed = set(old)
        for path in wanted:
            if path in removed or not (obstacle := self._obstacle(path)):
                continue
            if (items := items_of(obstacle)) and removed.issuperset(items):
                continue  # a table gives way to a folder of tables, or the reverse
            if self._is_input(obstacle):
                cause = f"{obstacle} is an input of this run, and would be replaced"
                raise InputError(cause, f"Use a copy of it, or {ELSEWHERE}")
            kind = "a symbolic link" if obstacle.is_symlink() else "not as kinems wrote it"
            cause = f"{obstacle} exists and is {kind}, so even --overwrite does not replace it"
            raise InputError(cause, f"Move or delete it, or {ELSEWHERE}")
        if old and not self.overwrite:
            raise InputError(f"{old[0]} exists", f"Add --overwrite to replace it, or {ELSEWHERE}")
        return old

    def _obstacle(self, path: Path) -> Path | None:
        """What is at `path`, or is where the folder of frames that holds it should be."""
        folder = path.parent
        if folder != self.target.parent and os.path.lexists(folder) and items_of(folder) == [folder]:
            return folder
        return path if os.path.lexists(path) else None

    def _is_input(self, path: Path) -> bool:
        """Whether an input is this path, or lies in it. Another hard link would outlive it."""
        real = Path(os.path.realpath(path))
        return any(one.is_relative_to(real) for one in self.inputs)


@contextmanager
def claimed(
    target: Path,
    overwrite: bool,
    inputs: Iterable[Path | None] = (),
    possible: Sequence[Path] = (),
    certain: Sequence[Path] = (),
) -> Iterator[Output]:
    """Keep other runs from `target`, and refuse at once what could not be written afterwards.

    `target` is the one file to write, or else the prefix of the `possible` products, of which the run
    will write at least the `certain` ones.
    """
    real_inputs = [Path(os.path.realpath(path)) for path in inputs if path is not None]
    for table in filter(is_table, real_inputs):
        if Path(os.path.realpath(target.parent)).is_relative_to(table):
            raise InputError(f"{target} would be written inside the input {table}", "Choose another -o")
    with locked(target):
        stage = Stage(target.with_name(f".{target.name}.kinems-stage"))
        stage.discard()  # of a run that was killed
        ledger = Ledger(target, in_summary=product_path(target, SUMMARY) in possible)
        output = Output(target, possible or [target], real_inputs, overwrite, ledger, stage)
        output.replaceable(certain if possible else [target])
        yield output
