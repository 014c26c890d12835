"""Where the planes of a cube are kept: in memory or, if they would not fit, in files.

Either way they are read as NumPy arrays. Code that goes through one with `plane_by_plane` holds only one
plane of a file at a time.
"""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np


class PlaneStore:
    """Stacks of `count` images in single precision, by name. A plane is zero until it is put."""

    def __init__(self, count: int, folder: Path | None = None) -> None:
        """With a `folder`, each stack is a file there. These have no names, so none outlives the run."""
        self.count, self.folder = count, folder
        self._stacks: dict[str, np.ndarray] = {}
        self._files: dict[str, IO[bytes]] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        """(plane, ...)"""
        return self._stacks[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stacks)

    def put(self, name: str, plane: int, values: np.ndarray) -> np.ndarray:
        """Keep one plane, and give the view of the stack that stands for it from now on."""
        if self.count == 1:
            self._stacks[name] = values[None]
            return values
        if name not in self._stacks:
            self._stacks[name] = self._new(name, (self.count, *values.shape))
        kept = self._stacks[name][plane]
        if not self.folder:
            kept[...] = values
        elif not np.may_share_memory(kept, values):
            # Written through the map, a full disk would kill the process instead of raising an error.
            self._files[name].seek(plane * kept.nbytes)
            self._files[name].write(np.ascontiguousarray(values, np.float32).data)
            self._files[name].flush()
        return kept

    def release(self) -> None:
        """Give back the memory of all that has been read from the files."""
        for stack in self._stacks.values():
            release(stack)

    def _new(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if not self.folder:
            return np.zeros(shape, np.float32)
        file = self._files[name] = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        weakref.finalize(self, file.close)  # the map keeps the file for as long as an array uses it
        file.truncate(4 * int(np.prod(shape)))
        return np.ndarray(shape, np.float32, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def plane_by_plane(values: np.ndarray, planes: Iterable[int] | None = None) -> Iterator[np.ndarray]:
    """These `planes`, or all, along the first axis."""
    for plane in range(len(values)) if planes is None else planes:
        yield values[plane]
        release(values)


def release(values: np.ndarray) -> None:
    """Give back the memory that reading took, if the array is a view of a stored file."""
    owner: object = values
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and not values.flags.writeable:
        owner.madvise(mmap.MADV_DONTNEED)
