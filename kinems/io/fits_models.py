"""Reading a sky from a FITS image, whatever degenerate axes it has."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy import units
from astropy.io import fits

from kinems.data.stokes import FITS_CODES
from kinems.errors import InputError
from kinems.io.fits_files import opened
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.spans import Spans
from kinems.units import ARCSEC, DAY, DEGREE, MAS

_STOKES = {code: name for name, code in FITS_CODES.items()}


@dataclass(frozen=True)
class FitsModel:
    """Square, with the file's reference pixel at the grid's centre, to the nearest pixel."""

    values: np.ndarray  # (plane, IQUV, y, x), Jy/pixel; a lone polarisation counts as I
    grid: ImageGrid
    times: np.ndarray | None  # UTC seconds since MJD 0, for a video
    is_in_janskys: bool  # else the values are as stored, since the unit gives no flux
    restored: bool  # the file was in Jy/beam, so its sky is blurred
    header: fits.Header
    stokes: tuple[str, ...]  # those in the file
    frames: Spans | None  # the times that each plane of a video stands for
    bands: Spans | None  # the frequencies in Hz that each plane of a cube stands for
    offsets: np.ndarray  # (plane, 2): east and north in radians from the reference point to the grid's centre


def read_model(path: Path, *, cubes: bool = False) -> FitsModel:
    """A still image or a video; with `cubes`, also a frequency cube."""
    with opened(path) as (header, values, hdus):
        times = np.array(hdus["TIMES"].data["MJD"], float) * DAY if "TIMES" in hdus else None
        frames = (
            None if times is None else _spans(hdus, "TIMES", ("START", "END"), DAY) or Spans(times, times)
        )
        bands = _bands(header, hdus) if cubes else None
        shifts = (
            np.array(hdus["SHIFTS"].data["OFFSET"], float) * MAS if "SHIFTS" in hdus else np.zeros((1, 2))
        )
        steps = [_pixel_step(header, axis) for axis in (1, 2)]
        unit = _brightness_unit(header)
        area = _beam_area(header, hdus) if unit.is_equivalent("Jy/beam") else 0.0
    skewed = any(abs(header.get(key, 0)) > 1e-6 * abs(scale) for key, scale in _off_diagonal(header))
    if skewed or not steps[0] or not np.isclose(abs(steps[0]), abs(steps[1]), rtol=1e-4, atol=0):
        raise InputError(
            f"{path} has no square, unrotated pixels", "Set CDELT1 and CDELT2, or regrid the image"
        )

    values, stokes = _planes_and_stokes(path, values, header, len(frames or bands or [0]))
    if bands is not None and bands.start[0] > bands.start[-1]:
        values, bands = values[::-1], Spans(bands.start[::-1], bands.end[::-1])
    values, (up, right) = _centred(path, values, header, steps)
    cell = abs(steps[0])
    restored = area > 0
    pixels = {"Jy": 1.0, "Jy/pix": 1.0, "Jy/sr": cell**2} | ({"Jy/beam": cell**2 / area} if restored else {})
    janskys = next((unit.to(name) * size for name, size in pixels.items() if unit.is_equivalent(name)), None)
    values = values * (janskys or 1.0)
    full = np.zeros((len(values), 4, *values.shape[-2:]))
    full[:, ["IQUV".index(name) for name in stokes] if stokes[1:] else [0]] = values
    offsets = np.broadcast_to(shifts + cell * np.array([-right, up]), (len(values), 2))
    return FitsModel(
        full,
        ImageGrid(full.shape[-1], cell),
        times,
        bool(janskys),
        restored,
        header,
        stokes,
        frames,
        bands,
        offsets,
    )


def reference_point(path: Path, header: fits.Header) -> Direction | None:
    """CRVAL, if the file has one. J2000 and ICRS are not told apart, as few Measurement Sets do."""
    if "CRVAL1" not in header or "CRVAL2" not in header:
        return None
    equatorial = [str(header.get(f"CTYPE{n}", kind)).startswith(kind) for n, kind in ((1, "RA"), (2, "DEC"))]
    if not all(equatorial) or "2000" not in str(header.get("EQUINOX", header.get("EPOCH", 2000))):
        raise InputError(f"The axes of {path} are not J2000 or ICRS RA and Dec", "Regrid the image")
    return Direction(*(header[f"CRVAL{axis}"] * _angle_unit(header, axis) for axis in (1, 2)))


def _centred(
    path: Path, values: np.ndarray, header: fits.Header, steps: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Turned and padded to an ImageGrid, and the (y, x) pixels from the reference point to its centre."""
    exact = np.array([header.get(f"CRPIX{n}", header[f"NAXIS{n}"] // 2 + 1) - 1.0 for n in (2, 1)])
    reference, shape = np.round(exact + 0.25).astype(int), np.array(values.shape[2:])
    rounding = reference - exact
    for axis in np.flatnonzero([steps[1] < 0, steps[0] > 0]).tolist():
        values = np.flip(values, axis - 2)
        reference[axis], rounding[axis] = shape[axis] - 1 - reference[axis], -rounding[axis]
    if not ((reference >= 0) & (reference < shape)).all():
        raise InputError(
            f"The reference pixel of {path} is outside the image", "Set CRPIX to the phase centre"
        )
    half = max(*reference, *(shape - reference))
    return np.pad(
        values, [(0, 0), (0, 0), *zip(half - reference, half + reference - shape, strict=True)]
    ), rounding


def _brightness_unit(header: fits.Header) -> units.UnitBase:
    """Many programs write units in capitals. MJY could then be either of two, and stays unknown."""
    text = str(header.get("BUNIT", "")).strip() or "Jy"
    if not text.startswith("MJY"):
        text = "M" * text.startswith("M") + text.removeprefix("M").lower()
        text = re.sub("px|pixels?", "pix", text).replace("jy", "Jy")
    return units.Unit(text, parse_strict="silent")


def _beam_area(header: fits.Header, hdus: fits.HDUList) -> float:
    """In square radians; the median, if each plane has its own."""
    major = header.get("BMAJ", 0) * DEGREE
    product = major * (header.get("BMIN", 0) * DEGREE or major)
    if "BEAMS" in hdus:
        product = np.median(hdus["BEAMS"].data["BMAJ"] * hdus["BEAMS"].data["BMIN"]) * ARCSEC**2
    return float(np.pi / (4 * np.log(2)) * product)


def _angle_unit(header: fits.Header, axis: int) -> float:
    unit = str(header.get(f"CUNIT{axis}", "")).strip().lower()
    return DEGREE if unit.startswith("deg") or not unit else units.Unit(unit).to("rad")


def _pixel_step(header: fits.Header, axis: int) -> float:
    step = header.get(f"CD{axis}_{axis}", header.get(f"CDELT{axis}", 0) * header.get(f"PC{axis}_{axis}", 1))
    return step * _angle_unit(header, axis)


def _off_diagonal(header: fits.Header) -> list[tuple[str, float]]:
    """The cards that rotate an image, each with the size against which it counts as zero."""
    return [
        ("CROTA2", 1),
        ("PC1_2", 1),
        ("PC2_1", 1),
        *((key, header.get("CD1_1", 0)) for key in ("CD1_2", "CD2_1")),
    ]


def _axis(header: fits.Header, kind: str) -> tuple[int, np.ndarray] | None:
    """The number of the axis of this CTYPE, and its coordinates."""
    for axis in range(3, header["NAXIS"] + 1):
        if str(header.get(f"CTYPE{axis}", "")).strip().upper().startswith(kind):
            pixels = np.arange(header[f"NAXIS{axis}"]) + 1 - header.get(f"CRPIX{axis}", 1)
            return axis, header.get(f"CRVAL{axis}", 1) + pixels * header.get(f"CDELT{axis}", 1)
    return None


def _spans(hdus: fits.HDUList, table: str, columns: tuple[str, str], unit: float) -> Spans | None:
    if table in hdus and set(columns) <= set(hdus[table].columns.names):
        return Spans(*(np.array(hdus[table].data[name], float) * unit for name in columns))
    return None


def _bands(header: fits.Header, hdus: fits.HDUList) -> Spans | None:
    if header.get("CTYPE3") == "CHANNEL":  # unevenly spaced planes
        return _spans(hdus, "CHANNELS", ("LOWEST", "HIGHEST"), 1.0)
    axis, frequency = _axis(header, "FREQ") or (0, np.empty(0))
    if len(frequency) < 2:
        return None
    frequency = frequency * units.Unit(header.get(f"CUNIT{axis}", "").replace("HZ", "Hz") or "Hz").to("Hz")
    return _spans(hdus, "CHANNELS", ("LOWEST", "HIGHEST"), 1.0) or Spans(frequency, frequency)


def _planes_and_stokes(
    path: Path, values: np.ndarray, header: fits.Header, planes: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    stokes: tuple[str, ...] = ("I",)
    if found := _axis(header, "STOKES"):
        values = np.moveaxis(values, values.ndim - found[0], -3)
        stokes = tuple(_STOKES.get(round(code), "unknown") for code in found[1])
    values = values.reshape(-1, len(stokes), *values.shape[-2:])
    if len(values) != planes or (stokes[1:] and not set(stokes) <= set("IQUV")):
        cause = f"{path} has planes that are neither Stokes parameters nor frames dated by a TIMES table"
        raise InputError(cause, "Extract the one plane that you want")
    return values, stokes
