"""The table of a mosaic's pointings in a FITS model. With it, the model says what each pointing saw."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import numpy as np
from astropy.io import fits

from kinems.errors import InputError
from kinems.io.fits_beams import FitsBeam, beam_for_mosaic
from kinems.measurement.pointings import DishBeam, Pointing
from kinems.measurement.primary_beams import DISHES
from kinems.sky.grid import Direction
from kinems.sky.mosaic import Mosaic, MosaicPointing
from kinems.sky.primary_beam import PrimaryBeam
from kinems.units import DEGREE

MOSAIC, MOSAIC_VERSION = "MOSAIC", 1
BETWEEN_DISHES = " and "


def mosaic_table(mosaic: Mosaic) -> fits.BinTableHDU:
    pointings, first = mosaic.pointings, mosaic.pointings[0].beam
    columns = [
        fits.Column("RA", "D", unit="deg", array=[one.direction.ra / DEGREE for one in pointings]),
        fits.Column("DEC", "D", unit="deg", array=[one.direction.dec / DEGREE for one in pointings]),
        fits.Column("SHARE", "D", array=[one.share for one in pointings]),
    ]
    header = fits.Header({"MOSVER": MOSAIC_VERSION, "LOWEST": mosaic.band[0], "HIGHEST": mosaic.band[1]})
    if isinstance(first, FitsBeam):
        header["BEAMFILE"] = Path(first.name).absolute().as_uri()  # which is ASCII, whatever the name
    else:
        names = [one.beam.name for one in pointings]
        columns.append(fits.Column("DISHES", f"{max(map(len, names))}A", array=names))
    header.add_comment(
        "The model is the sky times the mosaic's beam, sqrt(sum of SHARE * beam**2) / its peak."
    )
    return fits.BinTableHDU.from_columns(columns, header, name=MOSAIC)


def read_mosaic(path: Path, hdus: fits.HDUList, frame: str) -> Callable[[], Mosaic] | None:
    """What builds the mosaic, or None if the model is not one's. Directions are in the model's `frame`.

    Only building it opens a FITS beam, so the model serves other uses even if that file has gone.
    """
    if MOSAIC not in hdus:
        return None
    header, rows = hdus[MOSAIC].header, hdus[MOSAIC].data
    if (version := header.get("MOSVER")) != MOSAIC_VERSION:
        cause = (
            f"The {MOSAIC} extension of {path} has format {version}, and this kinems reads {MOSAIC_VERSION}"
        )
        raise InputError(cause, "Upgrade kinems")
    return cache(partial(_mosaic, header, rows.copy(), frame))


def _mosaic(header: fits.Header, rows: fits.FITS_rec, frame: str) -> Mosaic:
    band = header["LOWEST"], header["HIGHEST"]
    directions = [Direction(row["RA"] * DEGREE, row["DEC"] * DEGREE, frame) for row in rows]
    beams: list[PrimaryBeam]
    if "BEAMFILE" in header:
        stored = beam_for_mosaic(Path(os.fsdecode(unquote_to_bytes(urlsplit(header["BEAMFILE"]).path))), band)
        beams = [replace(stored, pointing=direction) for direction in directions]
    else:
        dishes = (frozenset(DISHES[name] for name in row["DISHES"].split(BETWEEN_DISHES)) for row in rows)
        beams = [DishBeam([pointing]) for pointing in map(Pointing, directions, dishes)]
    return Mosaic(list(map(MosaicPointing, directions, beams, np.array(rows["SHARE"]).tolist())), band)
