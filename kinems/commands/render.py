"""`kinems render`: a fitted field at any times and pixel size."""

import math
import os
from dataclasses import replace

import numpy as np

from kinems.data.timeline import iso_date
from kinems.errors import InputError
from kinems.imaging import products
from kinems.imaging.products import Result
from kinems.imaging.saved_fields import SavedField
from kinems.io.light_curves import parse_time
from kinems.io.output import product_path, require_free, staged
from kinems.options import RenderOptions
from kinems.solvers.interface import Progress, no_progress
from kinems.units import DAY

ROUNDING = 0.5 * DAY  # by which a typed date may miss a video that spans years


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
