"""The record of every option's resolved value, and of why kinems chose it."""

import logging
from dataclasses import dataclass, field
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class Choices:
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def record(self, option: str, value: T, why: str | None = None) -> T:
        """Keep and return `value`. With `why` it was kinems's choice, and goes to the log."""
        self.values[option] = value
        if why is not None:
            self.reasons[option] = why
            log.info(f"--{option.replace('_', '-')} {value}: {why}")
        return value
