"""Reading a sky from a FITS image, whatever degenerate axes it has."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.units import DAY, DEGREE


@dataclass(frozen=True)
class FitsModel:
    """Square, with the file's reference pixel at the grid's centre, to the nearest pixel."""

    values: np.ndarray  # (frame, IQUV, y, x), Jy/pixel
    grid: ImageGrid
    times: np.ndarray | None  # UTC seconds since MJD 0, for a video
    restored: bool  # the file was in Jy/beam, so its sky is blurred


def read_model(path: Path) -> FitsModel:
    try:
        with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as hdus:
            header, values = hdus[0].header, np.nan_to_num(np.array(hdus[0].data, float), posinf=0, neginf=0)
            times = np.array(hdus["TIMES"].data["MJD"], float) * DAY if "TIMES" in hdus else None
        steps = [_pixel_step(header, axis) for axis in (1, 2)]
    except (OSError, TypeError, ValueError) as error:
        cause = f"{path} is not a readable FITS image ({str(error).split('. ')[0]})"
        raise InputError(cause, "Check the path") from error
    skewed = any(abs(header.get(key, 0)) > 1e-6 * abs(scale) for key, scale in _off_diagonal(header))
    if (
        values.ndim < 2
        or skewed
        or not steps[0]
        or not np.isclose(abs(steps[0]), abs(steps[1]), rtol=1e-4, atol=0)
    ):
        raise InputError(
            f"{path} has no square, unrotated pixels", "Set CDELT1 and CDELT2, or regrid the image"
        )

    values = _frames_and_stokes(path, values, header, 1 if times is None else len(times))
    reference = [round(header.get(f"CRPIX{axis}", header[f"NAXIS{axis}"] // 2 + 1) - 0.75) for axis in (2, 1)]
    for axis, flipped in enumerate((steps[1] < 0, steps[0] > 0)):
        if flipped:
            values, reference[axis] = np.flip(values, axis - 2), values.shape[axis - 2] - 1 - reference[axis]
    if not all(0 <= pixel < count for pixel, count in zip(reference, values.shape[2:], strict=True)):
        raise InputError(
            f"The reference pixel of {path} is outside the image", "Set CRPIX to the phase centre"
        )
    half = max(*reference, *(np.array(values.shape[2:]) - reference))
    padding = [
        (half - pixel, half + pixel - count) for pixel, count in zip(reference, values.shape[2:], strict=True)
    ]
    values, cell = np.pad(values, [(0, 0), (0, 0), *padding]), abs(steps[0])
    restored = "beam" in str(header.get("BUNIT", "")).lower() and header.get("BMAJ", 0) > 0
    if restored:
        area = np.pi / (4 * np.log(2)) * header["BMAJ"] * header.get("BMIN", header["BMAJ"]) * DEGREE**2
        values = values * cell**2 / area
    return FitsModel(values, ImageGrid(int(2 * half), cell), times, restored)


def _pixel_step(header: fits.Header, axis: int) -> float:
    step = header.get(f"CD{axis}_{axis}", header.get(f"CDELT{axis}", 0) * header.get(f"PC{axis}_{axis}", 1))
    unit = str(header.get(f"CUNIT{axis}", "")).strip().lower()
    return step * (DEGREE if unit.startswith("deg") or not unit else units.Unit(unit).to("rad"))


def _off_diagonal(header: fits.Header) -> list[tuple[str, float]]:
    """The cards that rotate an image, each with the size against which it counts as zero."""
    return [
        ("CROTA2", 1),
        ("PC1_2", 1),
        ("PC2_1", 1),
        *((key, header.get("CD1_1", 0)) for key in ("CD1_2", "CD2_1")),
    ]


def _frames_and_stokes(path: Path, values: np.ndarray, header: fits.Header, frames: int) -> np.ndarray:
    planes = [0]
    for axis in range(3, values.ndim + 1):
        if str(header.get(f"CTYPE{axis}", "")).strip().upper() == "STOKES":
            values = np.moveaxis(values, values.ndim - axis, -3)
            pixels = np.arange(values.shape[-3]) + 1 - header.get(f"CRPIX{axis}", 1)
            codes = header.get(f"CRVAL{axis}", 1) + pixels * header.get(f"CDELT{axis}", 1)
            planes = [round(code) - 1 for code in codes] if len(codes) > 1 else [0]
    values = values.reshape(-1, len(planes), *values.shape[-2:])
    if len(values) != frames or not set(planes) <= {0, 1, 2, 3}:
        cause = f"{path} has planes that are neither Stokes parameters nor frames dated by a TIMES table"
        raise InputError(cause, "Extract the one plane that you want")
    full = np.zeros((frames, 4, *values.shape[-2:]))
    full[:, planes] = values
    return full
