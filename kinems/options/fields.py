"""How an option is declared, named and checked."""

import difflib
import math
import os
import typing
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path, PosixPath
from typing import Any, Self

from kinems.errors import InputError
from kinems.units import Dimension


class Folder(PosixPath):
    """A path that was typed with a final slash, which `Path` forgets."""


def option(
    default: Any,
    help: str,
    *,
    group: str = "General",
    choices: tuple[str, ...] = (),
    unit: Dimension | None = None,
    within: tuple[float, float] | None = None,
    short: str | None = None,
) -> Any:
    """A value is one of `choices`, or a quantity in `unit`, or a number `within` these bounds."""
    spec = {"help": help, "group": group, "choices": choices, "unit": unit, "within": within, "short": short}
    return field(default=default, metadata=spec)


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(spec: Field) -> type:
    """The type of an option, less its `| None`."""
    return (typing.get_args(spec.type) or (spec.type,))[0]


def value_hint(spec: Field) -> str:
    """What to type after an option, for the help."""
    unit = spec.metadata["unit"]
    kinds = {bool: [], Path: ["PATH"], int: ["N"], float: ["X"], str: ["TEXT"]}[value_type(spec)]
    return "|".join([*spec.metadata["choices"], *([unit.name.split()[-1].upper()] if unit else [])] or kinds)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checked on creation. Choices take their listed spelling; quantities stay as typed."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            object.__setattr__(self, spec.name, spec.default if value is None else _checked(spec, value))

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        names = [spec.name for spec in fields(cls)]
        for name in keywords.keys() - set(names):
            guesses = difflib.get_close_matches(name, names, cutoff=0.5) or names
            raise InputError(f"There is no option {name!r}", f"Try {', '.join(guesses)}")
        return cls(**keywords)

    def quantity(self, name: str) -> float | None:
        """An option in radians, seconds, hertz, wavelengths or Jy; None if unset or one of its choices."""
        value, spec = getattr(self, name), self.__dataclass_fields__[name].metadata
        return (
            None if value is None or value in spec["choices"] else spec["unit"].parse(value, flag_name(name))
        )

    def input_paths(self) -> list[Path]:
        """The files and folders that the options name, other than the output."""
        values = (getattr(self, spec.name) for spec in fields(self) if spec.name != "output")
        return [value for value in values if isinstance(value, Path)]

    def given(self, group: str | None = None) -> list[str]:
        """The options, in one group or in all, that differ from their defaults."""
        chosen = (spec for spec in fields(self) if group is None or spec.metadata["group"].startswith(group))
        return [spec.name for spec in chosen if getattr(self, spec.name) != spec.default]


def _checked(spec: Field, value: Any) -> Any:
    flag, kind, rules = flag_name(spec.name), value_type(spec), spec.metadata
    if kind is str:
        value = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        spellings = {choice.casefold(): choice for choice in rules["choices"]}
        if value.strip().casefold() in spellings:
            return spellings[value.strip().casefold()]
        if rules["unit"]:
            try:
                rules["unit"].parse(value, flag)
            except InputError as error:
                words = f", or give {' or '.join(spellings)}" if spellings else ""
                raise InputError(error.cause, error.mend + words) from None
        elif spellings:
            raise InputError(f"{flag} {value!r} is not known", f"Choose from {', '.join(rules['choices'])}")
        return value
    if kind is Path and isinstance(value, str | os.PathLike):
        typed = os.path.expanduser(value)  # noqa: PTH111, since Path's raises for a file such as ~a
        if "\0" not in typed:
            return Folder(typed) if typed.endswith("/") or isinstance(value, Folder) else Path(typed)
    if kind is bool and value in (True, False):
        return bool(value)
    if kind in (int, float) and isinstance(value, Integral if kind is int else Real):
        low, high = rules["within"]
        if not (math.isfinite(value) and low <= float(value) <= high):
            raise InputError(f"{flag} {value} is out of range", f"Give a value from {low:,} to {high:,}")
        return int(float(value)) if kind is int else float(value)
    wanted = {Path: "a path", bool: "True or False", int: "a whole number", float: "a number"}[kind]
    raise InputError(f"{flag} cannot be {value!r}", f"Give {wanted}")
