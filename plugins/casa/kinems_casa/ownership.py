"""The mark that shows which CASA images the task wrote. It replaces or removes no others."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator  # noqa: UP035

from kinems_casa.images import opened


def require_replaceable(targets: list[Path], inputs: list[str]) -> None:
    """Refuse, before any work, to write over an input or over what the task did not write."""
    for target in filter(os.path.lexists, targets):
        for given in inputs:
            if (os.path.realpath(given) + os.sep).startswith(os.path.realpath(target) + os.sep):
                raise ValueError(f"{given} is an input, and this call would replace it. Change imagename")
        if not _mark(target):
            raise ValueError(
                f"{target} was not written by this task, and would be replaced. Change imagename;"
                " an earlier model can be given as startmodel"
            )


def is_as_written(path: Path, sources: list[str]) -> bool:
    """Whether the task made this image from these FITS files, and none of them has changed since."""
    mark = _mark(path)
    return (
        bool(mark) and all(map(os.path.isfile, sources)) and mark["kinems_digest"] == _digest(path, sources)
    )


def remove(path: Path) -> None:
    """Remove an image, if the task wrote it."""
    if _mark(path):
        shutil.rmtree(path)


@contextmanager
def replacing(path: Path, sources: list[str]) -> Iterator[str]:
    """A name at which to write an image. Once whole, it is marked and takes the place of `path`."""
    with tempfile.TemporaryDirectory(prefix=".kinems-", dir=path.parent) as folder:
        draft = Path(folder, "image")
        yield str(draft)
        digest = _digest(draft, sources) if ".model" in path.name else "none"  # only models are read again
        with opened(draft) as image:
            image.setmiscinfo({**image.miscinfo(), "kinems_name": path.name, "kinems_digest": digest})
        remove(path)
        draft.rename(path)  # fails if something of the user's has appeared there


def _mark(path: Path) -> dict[str, Any]:
    """Empty for any other file. A copy of a marked image, or one derived from it, has another name."""
    if path.is_symlink() or not (path / "logtable").is_dir():
        return {}
    with opened(path) as image:
        mark = image.miscinfo()
    return mark if mark.get("kinems_name") == path.name else {}


def _digest(path: Path, sources: list[str]) -> str:
    digest = hashlib.sha256()
    with opened(path) as image:
        for plane in range(image.shape()[-1]):
            digest.update(image.getchunk([0, 0, 0, plane], [-1, -1, -1, plane]).tobytes())
    for source in sources:
        with Path(source).open("rb") as file:
            while block := file.read(2**24):
                digest.update(block)
    return digest.hexdigest()
