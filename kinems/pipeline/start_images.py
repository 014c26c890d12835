"""What `--start` names, as an image for each frame."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.units import ANGLE
from kinems.io.fits_models import read_model
from kinems.operators.resampling import rebin
from kinems.pipeline.products import field_path
from kinems.pipeline.render import SavedField


def start_images(start: str) -> Callable[[ImageGrid, np.ndarray], np.ndarray] | None:
    """A function from a grid and times to Stokes I (frame, y, x); None if `start` is an angle."""
    with suppress(InputError):
        ANGLE.parse(start, "--start")
        return None
    path = field_path(Path(start).expanduser())
    if not path.is_file():
        raise InputError(
            f"--start {start!r} is neither a file nor an angle", "Give a FITS image, a saved field or a FWHM"
        )
    source = SavedField.read(path) if path.suffix == ".safetensors" else read_model(path)

    def images(grid: ImageGrid, times: np.ndarray) -> np.ndarray:
        if isinstance(source, SavedField):
            frames = source.render(times.clip(*source.axes.times[[0, -1]]), grid)["model"].values[:, 0]
        else:
            nearest = abs(times[:, None] - (0 if source.times is None else source.times)).argmin(axis=1)
            frames = rebin(source.values[nearest, 0], source.grid, grid)
        if not (frames.max(axis=(1, 2)) > 0).all():
            raise InputError(
                f"{path} has no emission inside the field", "Check its pixel size and reference pixel"
            )
        return frames

    return images
