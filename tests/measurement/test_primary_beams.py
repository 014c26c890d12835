"""The dishes' patterns against other programs' values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinems.analysis.beam_correction import BeamCorrection
from kinems.measurement.pointings import DishBeam, Pointing
from kinems.measurement.primary_beams import known_dish
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.spectrum import Passband
from tests.references import C

ARCSEC, NOW = np.pi / 180 / 3600, 60000 * 86400.0


def power(telescope, angle, frequency, diameter=25, time=NOW):
    dish = known_dish(telescope, "", diameter, time, np.min(frequency))
    return dish.power(np.asarray(angle), np.asarray(frequency, float))


@pytest.mark.parametrize(
    ("telescope", "diameter", "ghz", "tclean", "tolerance"),
    [
        ("EVLA", 25, 0.344, (0.9010, 0.7894, 0.6892), 1e-3),
        ("EVLA", 25, 1.04, (0.8471, 0.6815, 0.5401), 1e-3),
        ("EVLA", 25, 3.0, (0.8530, 0.6929, 0.5553), 1e-3),
        ("EVLA", 25, 6.052, (0.8550, 0.6963, 0.5594), 1e-3),
        ("EVLA", 25, 15.052, (0.8592, 0.7049, 0.5713), 1e-3),
        ("EVLA", 25, 33, (0.8572, 0.7002, 0.5639), 1e-3),
        ("EVLA", 25, 45, (0.8542, 0.6947, 0.5569), 1e-3),
        ("ALMA", 12, 230, (0.8920, 0.7610, 0.6452), 0.015),
        ("ALMA", 7, 230, (0.9120, 0.7738, 0.6576), 0.04),
    ],
)
def test_against_tcleans_pb(telescope, diameter, ghz, tclean, tolerance):
    angle = np.array([8, 12, 15]) * 0.3 / ghz / diameter / 32
    np.testing.assert_allclose(power(telescope, angle, ghz * 1e9, diameter), tclean, rtol=tolerance)


@pytest.mark.parametrize(
    ("telescope", "frequency", "fwhm_arcmin"),
    [
        ("MeerKAT", 1.3e9, 65.70),  # the mean of katbeam's four widths
        ("MeerKAT", 0.7e9, 126.69),
        ("ASKAP", 1e9, np.degrees(1.09 * C / 1e9 / 12) * 60),
        ("WSRT", 1.4e9, 120 * np.degrees(np.arccos(0.5 ** (1 / 6))) / 65 / 1.4),
    ],
)
def test_half_power_widths(telescope, frequency, fwhm_arcmin):
    assert power(telescope, [0, 30 * fwhm_arcmin * ARCSEC], frequency) == pytest.approx([1, 0.5], abs=1e-3)


@given(st.floats(0.22e9, 50e9), st.sampled_from([0.0, NOW]))
def test_a_polynomial_never_rises_again(frequency, time):
    values = power("VLA", np.linspace(0, 5 * C / frequency / 25, 300), frequency, time=time)
    assert values[0] == 1 and values[-1] == 0 and (np.diff(values) <= 0).all()


@pytest.mark.parametrize("index", [-3.1, -0.7, 2.2])
def test_the_skys_index_and_its_error_follow_from_the_apparent_slope(index):
    frequency, rng = np.linspace(1e9, 2e9, 500), np.random.default_rng(0)
    passband, grid = Passband(frequency, rng.dirichlet(np.ones(500))), ImageGrid(8, 220 * ARCSEC)
    dish = known_dish("EVLA", "", 25, NOW, 1e9)
    correction = BeamCorrection(DishBeam([Pointing(Direction(), frozenset([dish]))]).on(grid), 0.2)
    beam = power("EVLA", np.hypot(*grid.offsets())[..., None], frequency)

    def ratio(alpha):
        spectrum = beam * frequency**alpha * passband.weights
        return (spectrum @ passband.at(frequency, 2)[1] / spectrum.sum(axis=-1))[None]

    found, steepness = correction.index(ratio(index), passband)
    np.testing.assert_allclose(found, index, atol=0.01)
    np.testing.assert_allclose(steepness, 0.02 / (ratio(index + 0.01) - ratio(index - 0.01)), rtol=0.05)
