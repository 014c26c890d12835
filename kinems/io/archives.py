"""Fitted fields and checkpoints: safetensors files, with their settings as JSON in the header."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from kinems.core.cube import Axes
from kinems.core.errors import InputError
from kinems.core.grid import Direction, ImageGrid
from kinems.core.imager import Arrays
from kinems.core.visibilities import Source
from kinems.io.output import staged

FIELD_FORMAT = "kinems field"
FIELD_VERSION = 1


def write_field(path: Path, axes: Axes, settings: dict[str, Any], arrays: Arrays) -> None:
    described = json.dumps(asdict(axes) | {"times": axes.times.tolist()})
    header = {"format": FIELD_FORMAT, "version": str(FIELD_VERSION), "axes": described}
    _write(path, arrays, header | {"settings": json.dumps(settings)})


def read_field(path: Path) -> tuple[Axes, dict[str, Any], Arrays]:
    if not path.is_file():
        raise InputError(f"{path} does not exist", "Give the prefix of a kine run, or its field file")
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
        arrays = load_file(path)
    except SafetensorError as error:
        raise InputError(
            f"{path} is damaged or is not a saved field ({error})", "Copy or fit it again"
        ) from error
    if header.get("format") != FIELD_FORMAT:
        raise InputError(f"{path} is not a kinems field", "Give the field file of a kine run")
    if header["version"] != str(FIELD_VERSION):
        cause = (
            f"{path} has format version {header['version']}, and this kinems reads version {FIELD_VERSION}"
        )
        raise InputError(cause, "Upgrade kinems")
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
        with staged(self.folder) as stage:
            _write(stage / f"{name}.safetensors", arrays)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _write(path: Path, arrays: Arrays, header: dict[str, str] | None = None) -> None:
    """safetensors ignores strides, and its own `save_file` makes files that only their owner can read."""
    path.write_bytes(save({name: np.array(array, order="C") for name, array in arrays.items()}, header))
