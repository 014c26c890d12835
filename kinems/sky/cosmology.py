"""Apparent speeds, in a flat universe with Planck 2018's parameters."""

import numpy as np

from kinems.units import YEAR

HUBBLE_TIME = 3.0856776e19 / 67.66  # seconds, from km/s/Mpc
MATTER = 0.3111


def light_speed_on_sky(redshift: float) -> float:
    """The proper motion, in radians a year, of something that seems to move at c."""
    z = np.linspace(0, redshift, 2001)
    comoving = HUBBLE_TIME * np.trapezoid((MATTER * (1 + z) ** 3 + 1 - MATTER) ** -0.5, z)
    return float(YEAR / comoving)
