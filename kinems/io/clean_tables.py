"""AIPS CC tables: a FITS image's list of components, with offsets from its reference pixel."""

import warnings
from pathlib import Path

import numpy as np
from astropy.io import fits

from kinems.errors import InputError
from kinems.io.fits_files import opened
from kinems.io.fits_images import sky_cards
from kinems.io.fits_models import FitsModel
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import ImageGrid
from kinems.units import DEGREE

NAME = "AIPS CC"
ANGLES = ("DELTAX", "DELTAY", "MAJOR AX", "MINOR AX", "POSANGLE")
KEPT_CARDS = ("OBJECT", "TELESCOP", "DATE-OBS", "OBSRA", "OBSDEC")
NOMINAL_FREQUENCY = 1e9  # Hz; AIPS needs a frequency axis


def read_clean_table(model: FitsModel) -> Gaussians | None:
    """The first table of the file that holds `model`, if it has one with any rows."""
    with opened(model.path) as (_, _, hdus):
        if NAME not in hdus or not len(table := hdus[NAME].data):
            return None
        flux, x, y, major, minor, angle, kind = (
            np.array(table[name], float)
            if name in table.names or name in ANGLES[:2]
            else np.zeros(len(table))
            for name in ("FLUX", *ANGLES, "TYPE OBJ")
        )
    if not np.isin(kind, (0, 1)).all() or not np.isfinite([flux, x, y, major, minor, angle]).all():
        cause = f"The {NAME} table of {model.path} holds something other than points and Gaussians"
        raise InputError(cause, "Remove the table, and the image is used")
    # The offsets run along the image's axes, which CROTA2 may turn.
    steps = model.coordinates.steps
    turn = np.arctan2(steps[0, 1], steps[1, 1]) if steps[0, 1] else 0.0
    offset = (y + 1j * x) * DEGREE * np.exp(1j * turn)
    return Gaussians(
        flux, offset.imag, offset.real, kind * major * DEGREE, kind * minor * DEGREE, angle * DEGREE + turn,
        np.zeros(len(flux)), model.basis.reference_frequency,
        model.coordinates.reference if model.coordinates.placed else None,
    )  # fmt: skip


def write_clean_table(
    path: Path, sky: Gaussians, image: np.ndarray, grid: ImageGrid, known: fits.Header
) -> None:
    """`sky`, about the grid's centre, and the same in Jy/pixel, since AIPS attaches a table to an image."""
    stated = (known.get(f"CRVAL{axis}") for axis in (3, 4) if known.get(f"CTYPE{axis}") == "FREQ")
    frequency = sky.frequency or next(stated, known.get("FREQ")) or NOMINAL_FREQUENCY
    header = fits.Header({"BUNIT": "JY/PIXEL", "NITER": len(sky)})
    header.update(sky_cards(grid, ("FREQ", 1, frequency, 1e-3 * frequency, "Hz"), ("STOKES", 1, 1, 1, "")))
    header.update({key: known[key] for key in KEPT_CARDS if key in known})
    angles = np.array([sky.east, sky.north, sky.major, sky.minor, sky.angle]) / DEGREE
    columns = [
        fits.Column("FLUX", "1E", "JY", array=sky.flux),
        *(fits.Column(name, "1E", "DEGREES", array=one) for name, one in zip(ANGLES, angles, strict=True)),
        fits.Column("TYPE OBJ", "1E", "CODE", array=(sky.major > 0) * 1.0),
    ]
    with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):  # of the names' spaces
        table = fits.BinTableHDU.from_columns(columns if sky.major.any() else columns[:3], name=NAME, ver=1)
        fits.HDUList([fits.PrimaryHDU(image[None, None].astype(np.float32), header), table]).writeto(path)
