"""Spectral frames: how the motion of a standard of rest changes the frequency measured in it.

A frame that moves with velocity βc against the solar system's barycentre measures

    ν = ν_barycentre · √((1 + β·s) / (1 − β·s))

for a source in direction s. As in casacore, motion across the line of sight is left out. Frames have
their FITS names, and casacore's velocities.
"""

import warnings
from dataclasses import dataclass

import erfa
import numpy as np

from kinems.sky.grid import Direction
from kinems.units import DAY, DEGREE, SPEED_OF_LIGHT

EARTH_SPIN = 7.292115e-5  # radians a second
TT_AHEAD_OF_UTC = 69.0  # seconds, near enough: a minute changes the Earth's velocity by 0.4 m/s


def _towards_galactic(speed: float, longitude: float, latitude: float) -> np.ndarray:
    return speed * erfa.s2c(*erfa.g2icrs(longitude * DEGREE, latitude * DEGREE))


_SUN_IN_LSRD = _towards_galactic(9e3, 0, 0) + _towards_galactic(12e3, 90, 0) + _towards_galactic(7e3, 0, 90)
_SUN_VELOCITY = {  # in each frame, in m/s along the ICRS axes
    "BARYCENT": np.zeros(3),
    "LSRK": 20e3 * erfa.s2c(270.95954 * DEGREE, 30.00467 * DEGREE),  # towards 18h +30° of B1900
    "LSRD": _SUN_IN_LSRD,
    "GALACTOC": _SUN_IN_LSRD + _towards_galactic(220e3, 90, 0),
    "LOCALGRP": _towards_galactic(308e3, 105, -7),
    "CMBDIPOL": _towards_galactic(369.5e3, 264.4, 48.4),
}
FRAMES = ("TOPOCENT", "GEOCENTR", "HELIOCEN", *_SUN_VELOCITY)


@dataclass(frozen=True)
class Doppler:
    """The change from one of the `FRAMES` to another, for one source and one observatory."""

    old: str
    new: str
    direction: Direction
    site: np.ndarray  # (3,), metres in the Earth's frame

    def __call__(self, time: np.ndarray) -> np.ndarray:
        """ν_new / ν_old at these UTC seconds since MJD 0."""
        distinct, place = np.unique(time, return_inverse=True)
        return (self._factor(self.new, distinct) / self._factor(self.old, distinct))[place]

    def _factor(self, frame: str, time: np.ndarray) -> np.ndarray:
        beta = frame_velocity(frame, time, self.site) / SPEED_OF_LIGHT
        approach = beta @ erfa.s2c(self.direction.ra, self.direction.dec)
        return np.sqrt((1 + approach) / (1 - approach))


def observatory(positions: np.ndarray, is_vlbi: bool) -> np.ndarray:
    """Where topocentric frequencies are measured. VLBI correlators refer them to the Earth's centre."""
    known = positions[positions.any(axis=1) & np.isfinite(positions).all(axis=1)]
    return np.zeros(3) if is_vlbi or not len(known) else known.mean(axis=0)


def frame_velocity(frame: str, time: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Against the barycentre, (time, 3) in m/s along the ICRS axes, at UTC seconds since MJD 0."""
    if frame in _SUN_VELOCITY:
        return np.broadcast_to(-_SUN_VELOCITY[frame], (len(time), 3))
    terrestrial = erfa.DJM0, (time + TT_AHEAD_OF_UTC) / DAY
    with warnings.catch_warnings(action="ignore", category=erfa.ErfaWarning):  # dates outside 1900 to 2100
        about_sun, about_barycentre = (state["v"] * erfa.DAU / DAY for state in erfa.epv00(*terrestrial))
    if frame == "HELIOCEN":
        return about_barycentre - about_sun
    if frame == "GEOCENTR":
        return about_barycentre
    to_earth_axes = erfa.c2t00b(*terrestrial, erfa.DJM0, time / DAY, 0, 0)
    return about_barycentre + erfa.trxp(to_earth_axes, np.cross([0, 0, EARTH_SPIN], site))
