"""Directions and times as files store them, converted to J2000 and UTC."""

import re
import warnings

import erfa
import numpy as np

from kinems.errors import InputError
from kinems.io.recording import Field
from kinems.sky.grid import Direction
from kinems.units import ARCSEC, DAY

_AHEAD_OF_TAI = {"TAI": 0.0, "IAT": 0.0, "TT": 32.184, "TDT": 32.184, "ET": 32.184, "TDB": 32.184}


def phase_centre(field: Field) -> tuple[Direction, float]:
    """The centre, and the position angle there of the north that the field's own UVW refer to."""
    if not field.moving and field.frame in ("J2000", "ICRS"):
        frame = "FK5" if field.frame == "J2000" else "ICRS"
        return Direction(field.longitude % (2 * np.pi), field.latitude, frame), 0.0

    from astropy import coordinates  # slow to import and seldom needed
    from astropy.time import Time

    frames = {"B1950_VLA": coordinates.FK4(obstime="B1979.9"), "GALACTIC": coordinates.Galactic()}
    if re.fullmatch(r"B[0-9.]+", field.frame):
        # FK4 turns by up to 0.5″ a century against distant sources, so the date counts, as it does in tclean.
        date = Time(field.time / DAY, format="mjd", scale="tt")
        frames[field.frame] = coordinates.FK4(equinox=field.frame, obstime=date)
    elif re.fullmatch(r"J[0-9.]+", field.frame):
        frames[field.frame] = coordinates.FK5(equinox=field.frame)
    if field.moving or field.frame not in frames:
        kind = "a moving phase centre" if field.moving else f"its phase centre in the {field.frame} frame"
        raise InputError(f"Field {field.name!r} has {kind}", "Phase it to a fixed J2000 direction first")
    native = coordinates.SkyCoord(field.longitude, field.latitude, unit="rad", frame=frames[field.frame])
    above = native.directional_offset_by(coordinates.Angle(0, "rad"), coordinates.Angle(ARCSEC, "rad"))
    centre, above = (one.transform_to(coordinates.FK5(), merge_attributes=False) for one in (native, above))
    return Direction(centre.ra.rad, centre.dec.rad), float(centre.position_angle(above).rad)


def rotate_uvw(uvw: np.ndarray, north: float) -> np.ndarray:
    """(row, 3) baselines whose v axis lies at position angle `north`, with v turned to true north."""
    cos, sin = np.cos(north), np.sin(north)
    return uvw @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) if north else uvw


def to_utc(time: np.ndarray, scale: str) -> np.ndarray:
    """Seconds since MJD 0 on `scale`, in UTC."""
    if scale in ("UTC", "UT1", "UT"):
        return time
    if scale not in _AHEAD_OF_TAI:
        raise InputError(f"Times are on the {scale} scale", "Convert them to UTC, TAI or TT")
    tai = time - _AHEAD_OF_TAI[scale]
    days, day = np.unique(np.floor(tai / DAY), return_inverse=True)
    with warnings.catch_warnings(action="ignore", category=erfa.ErfaWarning):  # dates past the leap table
        return tai - erfa.dat(*erfa.jd2cal(erfa.DJM0, days))[day]
