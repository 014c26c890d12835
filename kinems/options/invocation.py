"""The command that is running, as one would type it, for the headers, the summary and the report."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from kinems.options.fields import Folder, flag_name

HELD_DATASET = "<dataset>"  # stands for an input that a script passed in memory
HISTORY_PREFIX, HISTORY_WIDTH = "kinems: ", 72


@dataclass(frozen=True)
class Invocation:
    command: str = ""
    arguments: tuple[Any, ...] = ()  # paths, datasets, and lists of them
    typed: dict[str, Any] = field(default_factory=dict)  # the options that differ from their defaults

    @property
    def line(self) -> str:
        """For a POSIX shell. A call from Python gives the command that does the same."""
        options = (word for name, value in self.typed.items() for word in option_words(name, value))
        return shlex.join(["kinems", *filter(None, [self.command]), *_paths(self.arguments), *options])

    def history(self) -> list[str]:
        """The version and the command, as the texts of FITS HISTORY cards.

        AIPS, Difmap and CASA obey some HISTORY cards, so each starts with a prefix that none of them knows.
        A card loses its final spaces, so the command is never cut just after one.
        """
        plain = self.line.encode("ascii", "backslashreplace").decode()
        plain = re.sub(r"[^ -~]", lambda control: f"\\x{ord(control[0]):02x}", plain)
        parts = re.findall(rf".{{0,{HISTORY_WIDTH - len(HISTORY_PREFIX) - 1}}}\S", plain)
        return [f"kinems {version('kinems')} wrote this file with:", *(HISTORY_PREFIX + one for one in parts)]


def option_words(name: str, value: Any) -> list[str]:
    if value is True:
        return [flag_name(name)]
    return [flag_name(name), f"{value}/" if isinstance(value, Folder) else str(value)]


def _paths(arguments: Any) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _paths(argument)
        elif isinstance(argument, str | os.PathLike):
            path = os.fspath(argument)
            yield f"./{path}" if path.startswith("-") else path
        else:
            yield HELD_DATASET


_RUNNING: ContextVar[Invocation | None] = ContextVar("invocation", default=None)


def current_invocation() -> Invocation:
    return _RUNNING.get() or Invocation()


@contextmanager
def invoked(invocation: Invocation) -> Iterator[None]:
    token = _RUNNING.set(invocation)
    try:
        yield
    finally:
        _RUNNING.reset(token)
