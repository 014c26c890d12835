"""Difmap's model files.

A line holds flux (Jy), radius (mas) and position angle (degrees), and may go on with the major axis (mas),
axial ratio, the major axis's angle, a type, a reference frequency (Hz) and a spectral index. A `v` after a
number lets a fit vary it, and `!` starts a comment.
"""

import re
from pathlib import Path

import numpy as np

from kinems.errors import InputError
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import Direction
from kinems.units import DEGREE, FWHM_PER_SIGMA, MAS

DEFAULTS = (0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0)
# By type, the FWHM of the Gaussian that is as wide in its second moment, over the major axis: a point,
# a Gaussian, a uniform disc, an optically thin sphere and a ring.
FWHM_BY_TYPE = np.array([0, 1, *FWHM_PER_SIGMA / np.sqrt([16, 20, 8])])
_CENTRE = re.compile(r"Center RA: *(\d+) +(\d+) +([\d.]+), *Dec: *([+-]?)(\d+) +(\d+) +([\d.]+) *\(2000")
_MEND = "Give flux, radius and angle, then perhaps major axis, axial ratio, its angle and type"


def read_difmap(path: Path) -> Gaussians:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    rows, flags, words = [], [], []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = line.partition("!")[0].strip()
        words += line.removesuffix("\\").lower().split()
        if words and not line.endswith("\\"):
            rows.append(_numbers(words, f"Line {number} of {path}"))
            flags.append([word.endswith("v") for word in words] + [False] * (len(DEFAULTS) - len(words)))
            words = []
    if not rows:
        raise InputError(f"{path} holds no components", _MEND)
    flux, radius, theta, major, ratio, phi, kind, frequency, index = np.transpose(rows)
    major = major * MAS * FWHM_BY_TYPE[kind.astype(int)]
    # One frequency stands for all the lines' own.
    shared = float(frequency.max())
    index = np.where(frequency > 0, index, 0)
    flux = flux * np.divide(shared, frequency, out=np.ones(len(flux)), where=frequency > 0) ** index
    marks = np.transpose(flags)
    varied = np.column_stack([marks[0], marks[1] | marks[2], marks[3], marks[4] | marks[5], marks[8]])
    return Gaussians(
        flux, radius * MAS * np.sin(theta * DEGREE), radius * MAS * np.cos(theta * DEGREE),
        major * np.maximum(ratio, 1), major * np.minimum(ratio, 1), (phi + 90 * (ratio > 1)) * DEGREE, index,
        shared or None, _centre(text), varied if varied.any() else None,
    )  # fmt: skip


def _numbers(words: list[str], place: str) -> list[float]:
    try:
        numbers = [float(word.removesuffix("v")) for word in words]
    except ValueError:
        numbers = []
    if not 0 < len(numbers) <= len(DEFAULTS) or not np.isfinite(numbers).all():
        raise InputError(f"{place} is not a Difmap component", _MEND)
    numbers += DEFAULTS[len(numbers) :]
    if numbers[6] not in range(len(FWHM_BY_TYPE)):
        raise InputError(f"{place} has a component of type {numbers[6]:g}", "Use types 0 to 4")
    if min(numbers[3:5]) < 0 or abs(numbers[1]) * MAS >= 1:
        raise InputError(f"{place} has a negative size, or lies beyond the horizon", _MEND)
    return numbers


def _centre(text: str) -> Direction | None:
    if not (found := _CENTRE.search(text)):
        return None
    ra, dec = (
        np.array(parts, float) @ [1, 1 / 60, 1 / 3600] for parts in (found.groups()[:3], found.groups()[4:])
    )
    return Direction(15 * ra * DEGREE, dec * DEGREE * (-1 if found[4] == "-" else 1))


def write_difmap(path: Path, sky: Gaussians) -> None:
    lines = []
    if sky.centre:
        ra, dec = sky.centre.ra / DEGREE % 360 / 15, sky.centre.dec / DEGREE
        lines.append(
            f"! Center RA: {_sexagesimal(ra)},  Dec: {'-' if dec < 0 else '+'}{_sexagesimal(dec)} (2000.0)"
        )
    lines.append("! Flux (Jy), radius (mas), theta (deg), major FWHM (mas), axial ratio, phi (deg), type,")
    lines.append("! frequency (Hz), spectral index")
    ratio = np.divide(sky.minor, sky.major, out=np.ones(len(sky)), where=sky.major > 0)
    places = np.hypot(sky.east, sky.north) / MAS, np.arctan2(sky.east, sky.north) / DEGREE
    rows = np.column_stack([sky.flux, *places, sky.major / MAS, ratio, sky.angle / DEGREE])
    varied = np.zeros((len(sky), 5), bool) if sky.varied is None else sky.varied
    for row, index, marks in zip(rows, sky.index, np.where(varied, "v", " "), strict=True):
        words = [f"{value:#15.9g}{mark}" for value, mark in zip(row, marks[[0, 1, 1, 2, 3, 3]], strict=True)]
        words.append("1" if row[3] or marks[2] == "v" else "0")
        if sky.frequency:
            words += [f"{sky.frequency:.8e}", f"{index:.6g}{marks[4]}"]
        lines.append(" ".join(words).rstrip())
    path.write_text("\n".join(lines) + "\n", encoding="ascii")


def _sexagesimal(value: float) -> str:
    minutes, seconds = divmod(round(abs(value) * 3600, 8), 60)
    return f"{int(minutes // 60):02d} {int(minutes % 60):02d} {seconds:011.8f}"
