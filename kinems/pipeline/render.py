"""`kinems render`: a fitted field at any times and pixel size."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinems.core.cube import PER_PIXEL, Axes, SkyCube
from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.imager import Progress, no_progress
from kinems.core.timeline import iso_date
from kinems.core.units import DAY
from kinems.io.archives import read_field
from kinems.io.light_curves import parse_time
from kinems.io.output import product_path, require_free, staged
from kinems.options import RenderOptions, ResourceOptions
from kinems.pipeline import products
from kinems.pipeline.memory import RESTORED_BYTES, memory_for_data
from kinems.pipeline.products import Result
from kinems.pipeline.runtime import configure_jax

if TYPE_CHECKING:
    from kinems.imagers.kine.field import FittedField

MOST_PIXELS = 2**28  # in a cube, and in one frame before it is cropped
ROUNDING = 0.5 * DAY  # by which a typed date may miss a video that spans years


@dataclass(frozen=True)
class SavedField:
    prefix: Path
    axes: Axes
    field: "FittedField"

    @classmethod
    def read(cls, prefix: str | os.PathLike) -> "SavedField":
        path = products.field_path(Path(prefix).expanduser())
        axes, settings, arrays = read_field(path)
        configure_jax()
        from kinems.imagers.kine.field import FittedField  # JAX is slow to import

        stem = path.name.removesuffix(f"-{products.FIELD}").removesuffix(".safetensors")
        return cls(path.with_name(stem), axes, FittedField.restored(settings, arrays))

    def evenly(self, step: float) -> np.ndarray:
        """Times `step` seconds apart, from the first frame to no later than the last."""
        first, last = self.axes.times[[0, -1]]
        count = math.floor((last - first) / step + 1e-9) + 1
        self._require_room(count, self.axes.grid)
        return first + step * np.arange(count)

    def render(self, times: np.ndarray, grid: ImageGrid) -> dict[str, SkyCube]:
        self._require_room(len(times), grid)
        axes = replace(self.axes, times=times, grid=grid)
        cubes = self.field.render(times, self.axes.grid, grid)
        return {name: SkyCube.of(values, axes, PER_PIXEL) for name, values in cubes.items()}

    def _require_room(self, frames: int, grid: ImageGrid) -> None:
        pixels = len(self.axes.stokes) * max(frames * grid.size**2, (self.axes.grid.width / grid.cell) ** 2)
        if pixels > MOST_PIXELS:
            raise InputError(
                f"That needs more than the limit of {MOST_PIXELS:,} pixels", "Ask for fewer frames or pixels"
            )
        memory_for_data(ResourceOptions(), RESTORED_BYTES * pixels, "That video", "fewer frames or pixels")


def render(prefix: str | os.PathLike, options: RenderOptions, progress: Progress = no_progress) -> Result:
    """Sample a fitted kine field at any times and pixel size, with its flux conserved."""
    saved = SavedField.read(prefix)
    output = options.output or product_path(saved.prefix, "render")
    possible = [product_path(output, suffix) for suffix in products.RENDERED]
    require_free(possible, options.overwrite)
    if product_path(output, products.SUMMARY).exists():
        raise InputError(
            f"{output} is the prefix of a fit, whose model would be replaced", "Choose another -o"
        )
    fitted = saved.axes.grid
    cell = options.quantity("cell") or fitted.cell
    size = options.size or (math.ceil(fitted.width / cell) + 2 if options.cell else fitted.size)
    progress("Rendering", 0, None)
    cubes = saved.render(_times(saved, options), replace(fitted, size=size, cell=cell))
    with staged(output, replaces=possible) as staging:
        products.write_sky(staging, cubes)
    written = [path for path in possible if path.exists()]
    return Result(cubes, written, {"mjd": (cubes["model"].axes.times / DAY).tolist()})


def _times(saved: SavedField, options: RenderOptions) -> np.ndarray:
    step = options.quantity("every")
    if options.times is None:
        return saved.evenly(step) if step else saved.axes.times
    if step:
        raise InputError("--times and --every both set the frames", "Give one of them")
    try:
        times = np.array([parse_time(text.strip()) for text in options.times.split(",")])
    except ValueError as error:
        raise InputError(
            f"--times cannot be read ({error})", "Give MJDs or ISO dates, separated by commas"
        ) from None
    first, last = saved.axes.times[[0, -1]]
    slack = min(ROUNDING, 0.01 * (last - first)) if saved.axes.is_video else np.inf
    if (outside := times[(times < first - slack) | (times > last + slack)]).size:
        cause = f"{iso_date(outside[0])} is outside the fitted frames, where the field means nothing"
        raise InputError(cause, f"Choose times from {iso_date(first)} to {iso_date(last)}")
    return times
