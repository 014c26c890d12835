"""FITS images as plain pixels, for training, where coordinates and units do not matter."""

from pathlib import Path

import numpy as np
from astropy.io import fits

from kinems.core.errors import InputError


def read_images(path: Path) -> np.ndarray:
    """Every plane of the file's first image, (plane, y, x), with blanks as 0."""
    try:
        values = np.asarray(fits.getdata(path), np.float32)
        return np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, values.shape[-2], values.shape[-1])
    except (OSError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is not a readable FITS image", "Move it out of the folder") from error
