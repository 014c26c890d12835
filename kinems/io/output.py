"""Writing products so that none is ever seen half-written, and none is replaced unasked."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kinems.errors import InputError


def product_path(prefix: Path, suffix: str) -> Path:
    return prefix.with_name(f"{prefix.name}-{suffix}")


def require_free(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse, before any work, what could not be written afterwards."""
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists", "Add --overwrite to replace it, or choose another -o")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{folder} is not a folder that can be written to", "Choose another -o")


@contextmanager
def staged(target: Path, replaces: Iterable[Path] = ()) -> Iterator[Path]:
    """A stand-in for a file or prefix, in a hidden folder whose contents move beside it once all are whole.

    `replaces` lists earlier products to remove then, so that two runs' files never mix.
    """
    folder, mark = target.parent, f".{target.name}.unfinished-"
    folder.mkdir(parents=True, exist_ok=True)
    for abandoned in folder.glob(f"{glob.escape(mark)}*"):  # by a run that was killed
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=mark, dir=folder) as scratch:
        stage, old = Path(scratch, "new"), Path(scratch, "old")
        stage.mkdir()
        old.mkdir()
        yield stage / target.name
        written = sorted(stage.iterdir(), key=lambda path: path.name.endswith("summary.json"))
        for path in {*replaces, *(folder / path.name for path in written if path.is_dir())}:
            if path.exists():
                shutil.move(path, old / path.name)
        for path in written:
            path.replace(folder / path.name)
