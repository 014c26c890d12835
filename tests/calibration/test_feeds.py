import numpy as np
import pytest
from astropy import units
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.utils import iers

from kinems.calibration.jones import Jones
from kinems.calibration.leakage import Leakage
from kinems.data.feeds import Feeds, mount_named
from kinems.sky.grid import Direction
from kinems.sky.spans import Spans
from tests.sets import CIRCULAR, LINEAR, correlate

PICO_VELETA, BREWSTER = (5088967.9, -301681.6, 3825015.8), (-2112065.2, -3705356.5, 4726813.7)
SOURCE, TIMES = Direction(3.2766, 0.2163), 57854 * 86400 + 3600 * np.arange(-3.0, 4)
EVERYTHING = Spans(np.zeros(1), np.ones(1))


def feeds(hands="RL", mounts=("alt-az", "alt-az")):
    return Feeds(hands, SOURCE, np.array([PICO_VELETA, BREWSTER]), mounts, np.zeros(2))


def test_feed_angles_agree_with_astropy():
    site = EarthLocation.from_geocentric(*PICO_VELETA, unit="m")
    source = SkyCoord(SOURCE.ra, SOURCE.dec, unit="rad")
    with iers.conf.set_temp("auto_download", False):
        frame = AltAz(location=site, obstime=Time(TIMES / 86400, format="mjd"))
        seen = source.transform_to(frame)
        above = SkyCoord(az=seen.az, alt=seen.alt + 1 * units.arcmin, frame=frame)
        parallactic = source.position_angle(above.icrs).rad
    for mount, expected in {
        "alt-az": parallactic,
        "equatorial": 0,
        "nasmyth-r": parallactic + seen.alt.rad,
        "nasmyth-l": parallactic - seen.alt.rad,
    }.items():
        found = feeds(mounts=(mount, mount)).angles(TIMES, np.array(0))
        assert abs(np.exp(1j * found) - np.exp(1j * expected)).max() < 1e-3


def test_mounts_come_from_the_file_unless_it_gives_a_nasmyth_station_the_default():
    assert [mount_named(one) for one in ("ALT-AZ+NASMYTH-L", "EQUATORIAL", "")] == [
        "nasmyth-l",
        "equatorial",
        "alt-az",
    ]
    assert feeds().with_known_mounts().mounts == ("nasmyth-l", "alt-az")


@pytest.mark.parametrize("derotated", [True, False])
@pytest.mark.parametrize("names", [CIRCULAR, LINEAR])
def test_correlations_are_freed_of_gains_leakage_and_rotation(names, derotated):
    rng, own = np.random.default_rng(0), feeds(names[1])
    gains, terms = rng.normal(0, [[[[0.3]]], [[[0.05]]]], (2, 2, 2, 2)) @ [1, 1j]
    sky, jones = correlate(names, 1, 0.05, -0.03, 0), []
    for station in 0, 1:
        angle = own.angles(TIMES, np.array(station))
        cos, sin, turn = np.cos(angle), np.sin(angle), np.exp(1j * angle)
        rotation = [[1 / turn, 0 * cos], [0 * cos, turn]] if names == CIRCULAR else [[cos, sin], [-sin, cos]]
        rotation = np.moveaxis(rotation, -1, 0)
        leaky = np.array([[1, terms[station, 0]], [terms[station, 1], 1]]) @ rotation
        jones.append(
            np.diag(np.exp(gains[station])) @ (np.linalg.solve(rotation, leaky) if derotated else leaky)
        )
    order = [0, 3, 1, 2]  # as in UVFITS
    values = (jones[0] @ sky.reshape(2, 2) @ jones[1].conj().mT).reshape(-1, 1, 4)[..., order]
    weights = np.ones(values.shape)
    values[0, 0, [0, 2]], weights[0, 0, [0, 2]] = np.nan, 0  # the first station has lost a hand
    leakage = Leakage(EVERYTHING, EVERYTHING, terms[None, None], np.zeros((1, 1, 2, 2)), own)
    solution = Jones(
        EVERYTHING, EVERYTHING, ("A", "B"), np.exp(gains)[None, None], leakage, None if derotated else own
    )
    found, weights = solution.correct_correlations(
        values, weights, [names[n] for n in order], TIMES, np.ones(1), np.tile([0, 1], (len(TIMES), 1))
    )
    assert abs(found[1:, 0] - sky[order]).max() < 1e-9
    assert abs(found[0, 0] - sky[order])[[1, 3]].max() < (0.1 if names == LINEAR and not derotated else 0.01)
    assert (weights[0, 0] > 0).tolist() == [False, True, False, True]
    assert weights[1, 0, 2] == pytest.approx(np.exp(2 * (gains[0, 0] + gains[1, 1]).real))
