"""What a job needs in order to be resumed."""

import hashlib
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]


class Checkpoints(Protocol):
    """Where unfinished fits keep their state."""

    def load(self, name: str) -> Arrays | None: ...

    def save(self, name: str, arrays: Arrays) -> None: ...


def fingerprint(settings: Any, arrays: Iterable[Any]) -> str:
    """A name for a checkpoint, which changes with the release, the settings' text and the arrays."""
    digest = hashlib.sha256(repr((version("kinems"), settings)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()[:16]
