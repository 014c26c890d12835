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
from kinems.io.output import output_path, product_path
from kinems.options import RenderOptions
from kinems.solvers.interface import Progress, no_progress
from kinems.units import DAY

ROUNDING = 0.5 * DAY  # by which a typed date may miss a video that spans years


def render(prefix: str | os.PathLike, options: RenderOptions, progress: Progress = no_progress) -> Result:
    """Sample a fitted kine field at any times and pixel size, with its flux conserved."""
    saved = SavedField.read(prefix)
    target = output_path(options.output, product_path(saved.prefix, "render"))
    if os.path.lexists(product_path(target, products.SUMMARY)):
        cause = f"{target} is the prefix of a fit, whose model would be replaced"
        raise InputError(cause, "Choose another -o")
    fitted = saved.axes.grid
    cell = options.quantity("cell") or fitted.cell
    size = options.size or (math.ceil(fitted.width / cell) + 2 if options.cell else fitted.size)
    with products.claimed_prefix(
        target, options.overwrite, [saved.path], products.SKY, ["model.fits"]
    ) as output:
        progress("Rendering", 0, None)
        cubes = saved.render(_times(saved, options), replace(fitted, size=size, cell=cell))
        with output.staged() as staging:
            products.write_sky(staging, cubes)
    return Result(cubes, output.written, {"mjd": (cubes["model"].axes.times / DAY).tolist()})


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
