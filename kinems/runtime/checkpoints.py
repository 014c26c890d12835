"""What a job needs in order to be resumed."""

from typing import Protocol

import numpy as np

Arrays = dict[str, np.ndarray]


class Checkpoints(Protocol):
    """Where unfinished fits keep their state."""

    def load(self, name: str) -> Arrays | None: ...

    def save(self, name: str, arrays: Arrays) -> None: ...
