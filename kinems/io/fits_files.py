"""Opening FITS images."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from kinems.errors import InputError

BLOCK = 2880  # bytes; each part of a FITS file fills a whole number of these


@contextmanager
def opened(path: Path) -> Iterator[tuple[fits.Header, np.ndarray, fits.HDUList]]:
    """As `mapped`, but with the values in memory, and `without_blanks`."""
    with mapped(path) as (header, values, hdus):
        yield header, without_blanks(values), hdus


def without_blanks(values: np.ndarray, dtype: type = float) -> np.ndarray:
    """A copy, with 0 for each value that is not finite."""
    copy: np.ndarray = np.array(values, dtype)
    copy[~np.isfinite(copy)] = 0
    return copy


@contextmanager
def mapped(path: Path) -> Iterator[tuple[fits.Header, np.ndarray, fits.HDUList]]:
    """The first image's header and values, and the whole file. Plain values are read only as they are used.

    Whatever astropy cannot read of it becomes an InputError.
    """
    try:
        with (
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
            fits.open(path, "denywrite") as hdus,
        ):
            images = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) > 1 and all(hdu.shape)]
            if not images:
                raise ValueError("it holds none")
            yield images[0].header, images[0].data, hdus
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        cause = f"{path} is not a readable FITS image ({str(error).strip().split('. ')[0]})"
        raise InputError(cause, "Check the path; CASA's exportfits converts a CASA image") from error


def read_planes(path: Path) -> np.ndarray:
    """Every plane as plain pixels, (plane, y, x), for when coordinates and units do not matter."""
    with opened(path) as (_, values, _):
        return values.reshape(-1, *values.shape[-2:]).astype(np.float32)
