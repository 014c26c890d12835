"""The ways in which a job fails."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

EXHAUSTED = {  # what the system can run out of, and the mend
    errno.ENFILE: "Wait until other programs have closed theirs",
    errno.EMFILE: "Raise the limit, as in ulimit -n 4096",
    errno.ENOSPC: "Free some space, or write to another disk",
    errno.EDQUOT: "Free some space, or write to another disk",
    errno.EFBIG: "Raise the limit of ulimit -f, or write to another disk",
}


class InputError(ValueError):
    """The input or the options cannot be used. Nothing has been written."""

    def __init__(self, cause: str, mend: str) -> None:
        super().__init__(cause, mend)
        self.cause, self.mend = cause, mend

    def __str__(self) -> str:
        return f"{self.cause}. {self.mend}."


class Failure(NamedTuple):
    """How a fit fails to explain the data, and what to try."""

    cause: str
    mend: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.mend}."


class FitError(RuntimeError):
    """The fit does not explain the data. `result` and the products are there for inspection."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


@contextmanager
def exhaustion_named() -> Iterator[None]:
    """Running out of space or of open files is an OSError that says so, whatever a library made of it.

    casacore, HDF5 and Python's imports each raise their own type, with the system's words in the text.
    """
    try:
        yield
    except Exception as error:
        link: BaseException | None = error
        while link is not None:
            for number, mend in EXHAUSTED.items():
                if (reason := os.strerror(number)) in str(link):
                    said = (error.strerror or str(error)) if isinstance(error, OSError) else ""
                    if f"{reason}. " in said:  # it has its mend already
                        raise
                    cause = said.rstrip(".") if reason in said else reason
                    raise OSError(number, f"{cause}. {mend}.") from error
            link = link.__cause__ or link.__context__
        raise
