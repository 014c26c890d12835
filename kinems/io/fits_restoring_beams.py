"""The restoring beams of a FITS image: one in its header, or CASA's table of one for each plane."""

from pathlib import Path

import numpy as np
from astropy import units
from astropy.io import fits

from kinems.errors import InputError
from kinems.sky.cube import Beam
from kinems.units import DEGREE

USUAL_UNITS = {"BMAJ": "arcsec", "BMIN": "arcsec", "BPA": "deg"}


def read_beams(
    path: Path, header: fits.Header, hdus: fits.HDUList, shape: tuple[int, ...]
) -> list[list[Beam]]:
    """For an image of this `shape`, (plane, stokes), in that order; empty if the file states none."""
    if "BEAMS" in hdus:
        beams = _tabled(path, hdus["BEAMS"], shape)
    else:
        major = header.get("BMAJ", 0)
        beams = DEGREE * np.array([[[major, header.get("BMIN", 0) or major, header.get("BPA", 0)]]], float)
    if not (stated := (beams[..., :2] > 0).all(axis=-1)).any():
        return []
    beams[~stated] = np.median(beams[stated], axis=0)  # a blank plane has none
    return [[Beam(*beam) for beam in plane] for plane in np.broadcast_to(beams, (*shape, 3)).tolist()]


def _tabled(path: Path, table: fits.BinTableHDU, shape: tuple[int, ...]) -> np.ndarray:
    """(plane or 1, stokes or 1, 3): the FWHMs and the angle, in radians."""
    rows = table.data
    planes, stokes = (np.unique(rows[name], return_inverse=True)[1] for name in ("CHAN", "POL"))
    beams = np.zeros((planes.max(initial=0) + 1, stokes.max(initial=0) + 1, 3))
    for number, (name, usual) in enumerate(USUAL_UNITS.items()):
        unit = units.Unit((table.columns[name].unit or usual).lower())
        beams[planes, stokes, number] = unit.to("rad") * np.array(rows[name], float)
    if beams.shape[1] != shape[1]:
        beams = beams[:, :1]  # Stokes I was taken out of a larger image
    if len(beams) != shape[0] and (beams != beams[0]).any():
        cause = f"{path} has {shape[0]} planes, and its BEAMS table has the beams of {len(beams)}"
        raise InputError(cause, "Cut the table as the image was cut, or give BMAJ and BMIN in its place")
    return beams if len(beams) == shape[0] else beams[:1]
