import numpy as np
import pytest
from astropy import coordinates, units
from astropy.time import Time
from astropy.utils import iers

from kinems.measurement.doppler import Doppler, frame_velocity
from kinems.sky.grid import Direction
from tests.references import C

SITE = np.array([-1601185.0, -5041977.0, 3554876.0])
TIMES = 86400 * np.linspace(55000, 59000, 7)


@pytest.mark.parametrize(("frame", "kind"), [("BARYCENT", "barycentric"), ("HELIOCEN", "heliocentric")])
def test_the_observatory_s_motion_is_astropy_s(frame, kind):
    source, site = coordinates.SkyCoord(4.0, -0.3, unit="rad"), coordinates.EarthLocation(*SITE * units.m)
    with iers.conf.set_temp("auto_download", False):
        expected = source.radial_velocity_correction(kind, Time(TIMES / 86400, format="mjd"), site)
    found = C * (Doppler(frame, "TOPOCENT", Direction(4.0, -0.3), SITE)(TIMES) - 1)
    # astropy's barycentric value includes 4.7 m/s of time dilation.
    assert found == pytest.approx(expected.to_value("m/s"), abs=5)


@pytest.mark.parametrize("frame", ["LSRK", "LSRD"])
def test_the_local_standards_of_rest_are_astropy_s(frame):
    at_rest = coordinates.CartesianDifferential([0, 0, 0] * units.m / units.s)
    place = coordinates.CartesianRepresentation([1, 0, 0] * units.pc, differentials=at_rest)
    expected = getattr(coordinates, frame)(place).transform_to(coordinates.ICRS()).velocity.d_xyz
    assert frame_velocity(frame, TIMES, SITE)[0] == pytest.approx(expected.to_value("m/s"), abs=0.1)
