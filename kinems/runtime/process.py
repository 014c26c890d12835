"""The settings of the process: kinems borrows them for a call, and gives them back as they were."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


class Process:
    """Calls may overlap in several threads, so a setting is restored only when the last of them ends."""

    def __init__(self) -> None:
        self.is_ours = False  # true on the command line, which may also change what cannot be changed back
        self.caller_has_jax = False  # whether JAX was imported before kinems needed it
        self._lock = threading.RLock()
        self._calls = 0
        self._changed: set[Callable[..., Any]] = set()
        self._undo = ExitStack()

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self.caller_has_jax = "jax" in sys.modules
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                self.restore()

    def change(self, setting: Callable[..., AbstractContextManager[Any]], *arguments: Any) -> None:
        """Enter `setting(*arguments)`, unless it is in force already."""
        with self._lock:
            if setting not in self._changed:
                self._undo.enter_context(setting(*arguments))
                self._changed.add(setting)

    def restore(self) -> None:
        """Undo every change, unless a call still needs them."""
        with self._lock:
            if not self._calls:
                self._changed.clear()
                self._undo.close()


PROCESS = Process()


@contextmanager
def loading(module: str) -> Iterator[None]:
    """For the import of a large `module`. Its objects last, so the garbage collector is kept off them.

    Freezing hides them from it. Thawing puts them in its oldest generation, which it seldom looks at.
    """
    if module in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if PROCESS.is_ours:
            gc.freeze()
        elif not gc.get_freeze_count():  # what a caller has frozen stays so
            gc.freeze()
            gc.unfreeze()
        gc.enable()
