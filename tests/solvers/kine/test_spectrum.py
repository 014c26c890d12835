import numpy as np
import pytest

import kinems
from kinems.calibration.jones import Jones
from kinems.sky.spans import Spans
from kinems.solvers.kine.calibration import spectrum_in_gains
from kinems.solvers.kine.model.spectrum import Spectrum, series, series_length
from tests.solvers.kine.skies import observe, within

GRID = {"size": 48, "cell": "25uas", "no_report": True}
KNOTS = [(1.0, 0.3, 0, 0, 60), (0.4, -0.9, 380, 100, 110)]  # Jy at 60 GHz, α, and µas east, north and across


def jet(_, frequency):
    return [(flux * (frequency / 60e9) ** index, *shape) for flux, index, *shape in KNOTS]


@pytest.mark.parametrize(
    "bands", [[43e9, 43.2e9, 86e9, 86.2e9], np.linspace(1e9, 2e9, 64), [5e9, 15e9, 43e9]]
)
@pytest.mark.parametrize("coefficients", [(-1.7,), (0.6,), (0.2, -0.4)])
def test_a_few_nodes_give_a_spectrum_at_every_channel(bands, coefficients):
    def exact(s):
        return np.exp(np.polyval([*coefficients[::-1], 0], s))

    spectrum = Spectrum.across(np.array(bands), len(coefficients) + 1, np.mean(bands), -0.5)
    found = exact(np.array(spectrum.nodes)) @ spectrum.interpolation(np.array(bands))
    assert len(spectrum.nodes) <= 4
    assert found == pytest.approx(exact(np.log(bands / np.mean(bands))), rel=5e-3)


@pytest.mark.parametrize("end", [0.05, -0.4, 1.5])
def test_the_series_is_long_enough_for_the_band(end):
    coefficients = np.random.default_rng(0).uniform(-1, 1, (2, 5, 5)) * [[[2]], [[0.4]]]
    length = series_length(np.ones((5, 5)), coefficients, np.array([end]))
    found = np.tensordot(end ** np.arange(length), series(coefficients, length), 1)
    exact = np.exp(coefficients[0] * end + coefficients[1] * end**2)
    assert abs(found - exact).sum() < 2e-4 * exact.sum()


def test_two_uncalibrated_bands_give_each_knot_its_spectral_index():
    errors = {"gain_error": 0.05, "phase_error": 3}
    paths = [
        observe(path, jet, frequency=band, **errors) for path, band in (("q.ms", "43GHz"), ("ww.ms", "86GHz"))
    ]
    result = kinems.image(paths, output="out", reffreq="60GHz", **GRID)
    model, alpha = result.cubes["model"], result.cubes["alpha"].values[0, 0]
    assert model.axes.frequency == 60e9
    for flux, index, east, north, _ in KNOTS:
        assert model.values[0, 0][within(model, east, north, 190)].sum() == pytest.approx(flux, rel=0.03)
        assert alpha[within(model, east, north, 40)] == pytest.approx(index, abs=0.05)
    low = result.gains["frequency_hz"] < 60e9
    assert [np.log(result.gains["amplitude"][band]).mean() for band in (low, ~low)] == pytest.approx(
        [0, 0], abs=0.015
    )

    assert (kinems.render("out").cubes["model"].terms == model.terms).all()
    finer = kinems.render("out", output="fine", cell="10uas").cubes["model"]
    assert finer.terms.sum(axis=(-2, -1)) == pytest.approx(model.terms.sum(axis=(-2, -1)), abs=0.005)


def test_the_spectrum_that_all_gains_share_is_told_from_each_stations_own():
    times, bands = np.array([0.0, 60, 1e5]), np.array([15e9, 43e9, 86e9])
    own = np.random.default_rng(0).normal(0, 0.1, (3, 3, 5, 1))
    power = 1.3 * (bands / 30e9) ** -0.4 * np.exp(0.2 * np.log(bands / 30e9) ** 2)
    gains = 1j * np.exp(own - own.mean(axis=2, keepdims=True)) * np.sqrt(power)[:, None, None]
    gains[2, 1:] = np.nan  # the second frame has one band
    jones = Jones(Spans(times, times), Spans(bands, bands), tuple("ABCDE"), gains)
    found = spectrum_in_gains(jones, Spans(times[[0, 2]], times[1:]), Spectrum(3, 30e9, 0.0))
    assert found == pytest.approx(np.array([[-0.4, 0.2], [0, 0]]))


def test_a_spectrum_needs_several_frequencies():
    with pytest.raises(kinems.InputError, match="--nterms 2"):
        kinems.image(observe("q.ms", jet, frequency="43GHz"), nterms=2, **GRID)


def test_the_core_shift_of_two_uncalibrated_bands_is_measured_against_the_jet():
    def sky(_, frequency):
        thin = (frequency / 60e9) ** -0.8
        return [(1, 30 * (frequency < 60e9), 0, 60), (0.4 * thin, 380, 100, 110)]

    paths = [
        observe(path, sky, frequency=band, gain_error=0.05, phase_error=3)
        for path, band in (("q.ms", "43GHz"), ("ww.ms", "86GHz"))
    ]
    shift = kinems.image(paths, reffreq="60GHz", **GRID).summary["core_shift"]
    assert [shift["east_mas"], shift["north_mas"]] == pytest.approx([0.03, 0], abs=0.007)
    assert shift["misregistration_mas"] < 0.005
