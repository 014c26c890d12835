"""The record of every option's resolved value, and of why kinems chose it."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kinems.options.fields import flag_name

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class Choices:
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    for_one_plane: bool = False  # of a cube, so that they are not options of the whole run
    is_quiet: bool = False  # they repeat those that the log already has

    def record(self, option: str, value: T, why: str | None = None) -> T:
        """Keep and return `value`. With `why` it was kinems's choice, and goes to the log as an option.

        Given that option, a run must do just the same. A choice that no option can express is only logged.
        """
        self.values[option] = value
        if why is not None and not self.is_quiet:
            self.reasons[option] = why
            typed = f"{flag_name(option)} {shlex.quote(str(value))}"
            log.info(f"This plane's {option} is {value}: {why}" if self.for_one_plane else f"{typed}: {why}")
        return value

    def adopt(self, planes: Sequence["Choices"]) -> None:
        """Record what every plane of a cube chose alike."""
        for option, value in planes[0].values.items() if planes else ():
            if all(plane.values.get(option) == value for plane in planes):
                self.record(option, value, planes[0].reasons.get(option))
