"""Large images that are kept for later, in files, so that they take no memory until they are read."""

import mmap
import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kinems.runtime.memory import return_freed_memory

FEWEST_PIXELS = 2**21  # smaller images take too little memory to matter


@dataclass(frozen=True)
class Shelf:
    """The files are in the `folder`. They have no names, so none outlives its array."""

    folder: Path | None = None  # without one, everything stays in memory
    _maps: weakref.WeakSet[mmap.mmap] = field(default_factory=weakref.WeakSet)

    def put(self, images: np.ndarray) -> np.ndarray:
        """An array that stands for these (..., y, x) `images`, and may be read-only."""
        is_small = images.shape[-2] * images.shape[-1] < FEWEST_PIXELS or not images.size
        if self.folder is None or is_small or not images.flags.writeable:
            return images
        with tempfile.TemporaryFile(dir=self.folder) as file:
            for place in np.ndindex(images.shape[:-2]):
                file.write(np.ascontiguousarray(images[place]).data)
            file.flush()
            self._maps.add(mapped := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.ndarray(images.shape, images.dtype, mapped)

    def release(self) -> None:
        """Give back the memory that reading has taken and, if images are that large, all that is free."""
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)
        if self._maps:
            return_freed_memory()
