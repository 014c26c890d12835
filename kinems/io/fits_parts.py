"""The extensions of a FITS model that hold whatever was fitted besides its primary image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kinems.errors import InputError
from kinems.sky.cube import PER_PIXEL
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import Basis, Part, SkyModel
from kinems.units import DEGREE

PART, PART_VERSION, ROTATING_VERSION = "PART", 1, 2


def part_image(part: Part, number: int, stokes: tuple[str, ...], cards: dict[str, Any]) -> fits.ImageHDU:
    """Extension `number`, counted from 1, as (term, I or IQUV, y, x). `cards` give its grid's coordinates."""
    images = part.sky.images[:, 0]
    values = np.zeros((len(images), 4 if stokes[1:] else 1, *images.shape[2:]), np.float32)
    places = ["IQUV".index(name) for name in stokes] if stokes[1:] else [0]
    values[:, places[: images.shape[1]]] = images
    header = fits.Header({"BUNIT": PER_PIXEL} | cards)
    header["PARTVER"] = (
        PART_VERSION if part.sky.rotation is None else ROTATING_VERSION,
        "the format of this extension",
    )
    header["KIND"] = part.kind.upper()
    if part.plane is not None:
        header["PLANE"] = part.plane, "of the primary image, counted from 0"
    if part.sky.terms > 1 or part.sky.rotation is not None:
        header["REFFREQ"] = part.sky.basis.reference_frequency, "[Hz] f0"
    header.add_comment("Add this to the primary image's PLANE or, without one, at every frequency.")
    header.add_comment("Axis 3 is I or IQUV. Term k of axis 4 is multiplied by ln(f / f0)**k.")
    if part.sky.rotation is not None:
        values[0, 0] = part.sky.rotation
        header.add_comment("This part has no Stokes I. In its place in term 0 is the RM in rad/m2.")
        header.add_comment("Q + iU is multiplied by exp(2i RM c**2 (1 / f**2 - 1 / f0**2)).")
    return fits.ImageHDU(values, header, name=PART, ver=number)


def read_parts(path: Path, hdus: fits.HDUList) -> tuple[Part, ...]:
    """With their pixels as stored, on grids whose centre stands for the primary image's reference point."""
    return tuple(_part(path, hdu) for hdu in hdus if hdu.name == PART)


def _part(path: Path, hdu: fits.ImageHDU) -> Part:
    header, (rows, columns) = hdu.header, hdu.shape[-2:]
    if (version := header.get("PARTVER")) not in (PART_VERSION, ROTATING_VERSION):
        known = f"{PART_VERSION} and {ROTATING_VERSION}"
        cause = f"A {PART} extension of {path} has format {version}, and this kinems reads {known}"
        raise InputError(cause, "Upgrade kinems")
    cell = header["CDELT2"] * DEGREE
    offset = (header["CRPIX1"] - 1 - columns // 2) * cell, (rows // 2 + 1 - header["CRPIX2"]) * cell
    grid = ImageGrid(1, cell, Direction(), offset).with_shape(rows, columns)
    sky = SkyModel(grid, hdu.data[:, None], Basis(reference_frequency=header.get("REFFREQ")))
    if version == ROTATING_VERSION:
        images = np.array(sky.images, np.float32)
        sky = replace(sky, images=images, rotation=images[0, 0, 0].copy())
        images[0, 0, 0] = 0
    return Part(header["KIND"].lower(), sky, header.get("PLANE"))
