"""Fitted fields and weights: safetensors files, with their settings as JSON in the header."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from kinems.errors import InputError
from kinems.io.paths import require_reachable
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import Axes
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.source import Source

LONGEST_HEADER = 100_000_000  # bytes, as the format allows


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    source: str  # where a user gets such a file

    def write(self, path: Path, arrays: Arrays, header: dict[str, str]) -> None:
        write_arrays(path, arrays, header | {"format": self.name, "version": str(self.version)})

    def read(self, path: Path) -> tuple[dict[str, str], Arrays]:
        require_reachable(path)
        if not path.is_file():
            cause = f"{path} is a folder" if path.is_dir() else f"{path} does not exist"
            raise InputError(cause, f"Give {self.source}")
        try:
            header = _header(path)
            if header.get("format") != self.name:
                raise InputError(f"{path} is not a {self.name} file", f"Give {self.source}")
            arrays = load(path.read_bytes())
        except SafetensorError as error:
            cause = f"{path} is damaged or is not a {self.name} file ({error})"
            raise InputError(cause, "Copy or make it again") from error
        if (found := header.get("version")) not in [str(n) for n in range(1, self.version + 1)]:
            cause = f"{path} has format version {found}, and this kinems reads up to version {self.version}"
            raise InputError(cause, "Upgrade kinems")
        return header, arrays


# Version 2 may hold a mask, 3 a spectrum, 4 coordinates that travel, and 5 that its position is absolute.
FIELD = Format("kinems field", 5, "the prefix of a kine run, or its field file")


def write_field(path: Path, axes: Axes, settings: dict[str, Any], arrays: Arrays) -> None:
    described = json.dumps(asdict(axes) | {"times": axes.times.tolist()})
    FIELD.write(path, arrays, {"axes": described, "settings": json.dumps(settings)})


def read_field(path: Path) -> tuple[Axes, dict[str, Any], Arrays]:
    header, arrays = FIELD.read(path)
    stored = json.loads(header["axes"])
    centre = Direction(**stored["source"]["centre"])
    grid: dict[str, Any] = {
        name: tuple(one) if isinstance(one, list) else one for name, one in stored["grid"].items()
    }
    grid["centre"] = centre
    axes = Axes(
        ImageGrid(**grid), np.array(stored["times"]), tuple(stored["stokes"]),
        stored["frequency"], stored["bandwidth"], Source(**stored["source"] | {"centre": centre}),
        spans=tuple(map(tuple, stored.get("spans", ()))), shifts=tuple(map(tuple, stored.get("shifts", ()))),
    )  # fmt: skip
    return axes, json.loads(header["settings"]), arrays


def _header(path: Path) -> dict[str, str]:
    """The format begins with the length of its JSON. The library's own reader takes only UTF-8 paths."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            return dict(json.loads(file.read(min(length, LONGEST_HEADER))).get("__metadata__") or {})
        except (ValueError, AttributeError):
            raise SafetensorError("its header cannot be read") from None


def write_arrays(path: Path, arrays: Arrays, header: dict[str, str] | None = None) -> None:
    """safetensors ignores strides, and its own `save_file` makes files that only their owner can read."""
    path.write_bytes(save({name: np.array(array, order="C") for name, array in arrays.items()}, header))
