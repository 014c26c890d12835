"""Where unfinished fits keep their state."""

import glob
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load

from kinems.io.archives import write_arrays
from kinems.io.output import product_path
from kinems.runtime.checkpoints import Arrays

MARK = ".kinems-checkpoint"  # in a folder that kinems made
ENDING = ".state.safetensors"


@dataclass(frozen=True)
class CheckpointFolder:
    folder: Path  # made by the first save

    @classmethod
    def of(cls, prefix: Path) -> "CheckpointFolder":
        """PREFIX-checkpoint, or PREFIX-checkpoint-2 and so on if something else has that name."""
        usual = product_path(prefix, "checkpoint").absolute()
        numbered = sorted(usual.parent.glob(f"{glob.escape(usual.name)}-[0-9]"))
        for folder in (usual, *numbered):
            if not folder.is_symlink() and os.path.lexists(folder / MARK):
                return cls(folder)
        names = (product_path(usual, str(number)) if number > 1 else usual for number in count(1))
        return cls(next(name for name in names if not os.path.lexists(name)))

    def load(self, name: str) -> Arrays | None:
        try:
            return load((self.folder / f"{name}{ENDING}").read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None  # that part is simply fitted again

    def save(self, name: str, arrays: Arrays) -> None:
        with suppress(FileExistsError):
            self.folder.mkdir()
            (self.folder / MARK).touch()
        draft = self.folder / f".{uuid.uuid4().hex}{ENDING}"
        try:
            write_arrays(draft, arrays)
            draft.replace(self.folder / f"{name}{ENDING}")
        finally:
            draft.unlink(missing_ok=True)

    def clear(self) -> None:
        """Whatever else has been put in the folder stays, and so then does the folder."""
        if os.path.lexists(mark := self.folder / MARK):
            for path in self.folder.glob(f"*{ENDING}"):
                path.unlink()
            if list(self.folder.iterdir()) == [mark]:
                mark.unlink()
                self.folder.rmdir()
