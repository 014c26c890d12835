"""Fitted fields and checkpoints: safetensors files, with their settings as JSON in the header."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from kinems.errors import InputError
from kinems.io.output import staged
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import Axes
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.source import Source


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    source: str  # where a user gets such a file

    def write(self, path: Path, arrays: Arrays, header: dict[str, str]) -> None:
        _write(path, arrays, header | {"format": self.name, "version": str(self.version)})

    def read(self, path: Path) -> tuple[dict[str, str], Arrays]:
        if not path.is_file():
            raise InputError(f"{path} does not exist", f"Give {self.source}")
        try:
            with safe_open(path, "numpy") as file:
                header = file.metadata() or {}
            if header.get("format") != self.name:
                raise InputError(f"{path} is not a {self.name} file", f"Give {self.source}")
            arrays = load_file(path)
        except SafetensorError as error:
            cause = f"{path} is damaged or is not a {self.name} file ({error})"
            raise InputError(cause, "Copy or make it again") from error
        if (found := header.get("version")) not in [str(n) for n in range(1, self.version + 1)]:
            cause = f"{path} has format version {found}, and this kinems reads up to version {self.version}"
            raise InputError(cause, "Upgrade kinems")
        return header, arrays


FIELD = Format("kinems field", 2, "the prefix of a kine run, or its field file")  # 2 may hold a mask


def write_field(path: Path, axes: Axes, settings: dict[str, Any], arrays: Arrays) -> None:
    described = json.dumps(asdict(axes) | {"times": axes.times.tolist()})
    FIELD.write(path, arrays, {"axes": described, "settings": json.dumps(settings)})


def read_field(path: Path) -> tuple[Axes, dict[str, Any], Arrays]:
    header, arrays = FIELD.read(path)
    stored = json.loads(header["axes"])
    centre = Direction(**stored["source"]["centre"])
    axes = Axes(
        ImageGrid(**stored["grid"] | {"centre": centre}), np.array(stored["times"]), tuple(stored["stokes"]),
        stored["frequency"], stored["bandwidth"], Source(**stored["source"] | {"centre": centre}),
    )  # fmt: skip
    return axes, json.loads(header["settings"]), arrays


@dataclass(frozen=True)
class CheckpointFolder:
    folder: Path

    def load(self, name: str) -> Arrays | None:
        path = self.folder / f"{name}.safetensors"
        try:
            return load_file(path) if path.exists() else None
        except SafetensorError:
            return None  # that part is simply fitted again

    def save(self, name: str, arrays: Arrays) -> None:
        with staged(self.folder / f"{name}.safetensors") as staging:
            _write(staging, arrays)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _write(path: Path, arrays: Arrays, header: dict[str, str] | None = None) -> None:
    """safetensors ignores strides, and its own `save_file` makes files that only their owner can read."""
    path.write_bytes(save({name: np.array(array, order="C") for name, array in arrays.items()}, header))
