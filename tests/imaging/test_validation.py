from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kinems.data.noise import Noise, measured_noise
from kinems.io.reader import open_recording, read
from kinems.options.choices import Choices
from kinems.sky.spectrum import Passband
from kinems.validation.held_out import PredictionTest, held_out_baselines
from kinems.validation.verdict import Score, Verdict
from tests.sets import make_set
from tests.troubled import Observation


def test_redundant_baselines_are_held_out_together():
    positions = np.outer(np.arange(14), [30.0, 140.0, 0])
    held = held_out_baselines(positions, np.arange(14), alike=10)
    spacing = abs(np.subtract.outer(np.arange(14), np.arange(14)))
    assert (held == np.isin(spacing, [3, 8, 13])).all()


def test_a_small_array_spares_no_baseline():
    assert not held_out_baselines(np.random.default_rng(0).normal(size=(6, 3)), np.arange(6), 0.01).any()


def test_a_change_that_knows_nothing_of_the_noise_seldom_passes():
    rng, test = np.random.default_rng(0), PredictionTest(np.full(40, 25))
    noise = rng.normal(size=(2000, 40, 50))
    change = rng.normal(size=(40, 50)) * np.sqrt(9 / 2000)  # the size that is likeliest to pass
    passes = sum(map(test.improves, (noise**2).sum(axis=2), ((noise - change) ** 2).sum(axis=2)))
    assert passes <= 10
    assert test.improves(((noise[0] + 3 * change) ** 2).sum(axis=1), (noise[0] ** 2).sum(axis=1))


@pytest.mark.parametrize(
    ("fitted", "held_out", "cause"),
    [
        (Score(1, 1, 1), Score(1.1, 1.05, 1.2), None),
        (Score(9, 9, 8), Score(10, 10, 9), None),  # errors that are left in the residual mislead nobody
        (Score(1, 1, 1), Score(4, 3, 9), "held out of the fit"),
        (Score(700, 700, 80), Score(800, 800, 90), "of the signal"),
    ],
)
def test_the_verdict_fails_only_models_that_do_not_predict(fitted, held_out, cause):
    noise, nothing = Noise(1.0, 1.0), Score(900, 900, 100)
    failure = Verdict(fitted, held_out, noise).failure(Verdict(nothing, nothing, noise))
    assert cause in failure.cause if cause else failure is None


def test_a_noise_that_few_samples_measured_too_low_raises_no_alarm():
    rng, scores = np.random.default_rng(0), []
    plain = read([open_recording(Path(make_set(windows=(1.4e9 + 1e5 * np.arange(7),))))], Choices()).held()
    (window,), sigma = plain.windows, plain.windows[0].weight.to_numpy() ** -0.5
    window = window.assign(time=window.time / 60, scan=0 * window.scan)  # so that samples are neighbours
    for _ in range(100):
        vis = window.vis + sigma * (rng.normal(size=(*sigma.shape, 2)) @ [1, 1j])
        noise = measured_noise(replace(plain, windows=(window.assign(vis=vis),)))
        scores.append((noise.scale - 1) / noise.error)
        assert Verdict(Score(1, 1, 1), Score(1, 1, 1), noise).at_noise
        assert not Verdict(Score(2, 2, 1.5), Score(2, 2, 1.5), noise).at_noise
    assert np.std(scores) == pytest.approx(1, abs=0.25)
    assert not Verdict(Score(1, 1, 1.12), Score(1, 1, 1.12), Noise(1.0, 1.0, error=0.002)).at_noise


@pytest.mark.parametrize(("band", "expected"), [(1e-4, pytest.approx(1, abs=0.05)), (0.5, None)])
def test_a_spectrum_between_channels_is_not_taken_for_noise(band, expected):
    Observation([(10, 0, 0, -0.8)], band, channels=4, integrations=1).image(method="dirty")
    assert measured_noise(read([open_recording(Path("obs.ms"))], Choices())).scale == expected


@pytest.mark.parametrize("seed", range(5))
def test_the_terms_of_a_power_law_give_back_its_spectrum_and_index(seed):
    rng = np.random.default_rng(seed)
    frequency, index = 1e9 * (1 + 10 ** rng.uniform(-2, 0) * np.sort(rng.random(20))), rng.uniform(-3, 2)
    band = Passband(frequency, rng.dirichlet(np.ones(20)))
    terms = band.power_law(index, 6)
    assert band.index(terms[1])[0] == pytest.approx(index, abs=1e-3)
    powers = band.to_powers(6, band.middle) @ terms
    spectrum = np.polyval(powers[::-1], np.log(frequency / band.middle)) / powers[0]
    assert spectrum == pytest.approx((frequency / band.middle) ** index, rel=1e-3)
