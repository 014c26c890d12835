"""The two ways in which a job fails."""

from typing import Any, NamedTuple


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
