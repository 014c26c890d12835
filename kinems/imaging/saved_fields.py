"""A kine field that an earlier run saved."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinems.errors import InputError
from kinems.imaging import products
from kinems.io.archives import read_field
from kinems.options import ResourceOptions
from kinems.runtime.libraries import configure_jax
from kinems.runtime.memory import RESTORED_BYTES, memory_for_data
from kinems.sky.cube import PER_PIXEL, Axes, SkyCube
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans

if TYPE_CHECKING:
    from kinems.solvers.kine.model.field import FittedField

MOST_PIXELS = 2**28  # in a cube, and in one frame before it is cropped


@dataclass(frozen=True)
class SavedField:
    path: Path
    axes: Axes
    field: "FittedField"

    @classmethod
    def read(cls, prefix: str | os.PathLike) -> "SavedField":
        path = products.field_path(Path(prefix).expanduser())
        axes, settings, arrays = read_field(path)
        configure_jax()
        from kinems.solvers.kine.model.field import FittedField  # JAX is slow to import

        return cls(path, axes, FittedField.restored(settings, arrays))

    @property
    def prefix(self) -> Path:
        stem = self.path.name.removesuffix(f"-{products.FIELD}").removesuffix(".safetensors")
        return self.path.with_name(stem)

    def evenly(self, step: float) -> np.ndarray:
        """Times `step` seconds apart, from the first frame to no later than the last."""
        first, last = self.axes.times[[0, -1]]
        count = math.floor((last - first) / step + 1e-9) + 1
        self._require_room(count, self.axes.grid)
        return first + step * np.arange(count)

    def axes_at(self, times: np.ndarray) -> Axes:
        """For frames at other times. Each keeps the place in the data of the nearest fitted frame."""
        fitted = self.axes
        spans = Spans(*np.transpose(fitted.spans)) if fitted.spans else Spans(fitted.times, fitted.times)
        return replace(
            fitted,
            times=times,
            spans=fitted.spans if np.array_equal(times, fitted.times) else (),
            shifts=tuple(fitted.shifts[frame] for frame in spans.index(times)) if fitted.shifts else (),
        )

    def render(self, times: np.ndarray, grid: ImageGrid) -> dict[str, SkyCube]:
        self._require_room(len(times), grid)
        axes = replace(self.axes_at(times), grid=grid)
        terms, others = self.field.render(times, self.axes.grid, grid)
        model = replace(SkyCube.of(terms[0], axes, PER_PIXEL), terms=terms[1:] if len(terms) > 1 else None)
        return {"model": model} | {name: SkyCube.of(one, axes, PER_PIXEL) for name, one in others.items()}

    def _require_room(self, frames: int, grid: ImageGrid) -> None:
        pixels = len(self.axes.stokes) * max(frames * grid.size**2, (self.axes.grid.width / grid.cell) ** 2)
        pixels *= self.field.series_length
        if pixels > MOST_PIXELS:
            raise InputError(
                f"That needs more than the limit of {MOST_PIXELS:,} pixels", "Ask for fewer frames or pixels"
            )
        memory_for_data(ResourceOptions(), RESTORED_BYTES * pixels, "That video", "fewer frames or pixels")
