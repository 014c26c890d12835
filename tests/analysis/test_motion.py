import numpy as np
import pytest

import kinems
from kinems.analysis.components import follow
from kinems.analysis.flow import Video, is_significant
from kinems.gaussian_fit.model import Model
from kinems.gaussian_fit.search import Search
from kinems.imaging.epochs import averaged_epochs, reading_options
from kinems.imaging.inputs import observe, open_inputs
from kinems.options.choices import Choices


def test_a_motionless_jet_with_gain_errors_has_no_speed():
    simulation = kinems.simulate(sky="core-jet", epochs=6, gain_error=0.1, phase_error=180, integrations=1)
    observation = observe(open_inputs(simulation), reading_options({}), Choices())
    searches = [Search(epoch, 8, gains="fit") for epoch in averaged_epochs(observation, 3e-8)]
    motions = [track.motion() for track in follow(searches, lambda _: Model.empty(), lambda _: None)[1]]
    errors = np.sqrt([np.diag(one.covariance)[2:] for one in motions])
    assert len(motions) == 5
    assert (abs(np.array([one.velocity for one in motions])) < 3 * errors).all()
    assert np.degrees(errors.max()) * 3.6e6 < 0.023  # mas a year: 0.5c at a redshift of 0.34


@pytest.mark.parametrize("speed", [0, 2])
def test_flow_is_significant_only_if_a_wavy_ridge_moves_along_itself(speed):
    years, (y, x) = np.arange(8.0), np.indices((48, 48))
    ridges = np.exp(-((y - 24 - 4 * np.sin((x - speed * years[:, None, None]) / 6)) ** 2) / 8 - x / 30)
    frames = ridges * np.random.default_rng(0).lognormal(0, 0.03, ridges.shape)
    velocity, covariance = (one[0, 21:28, 10:38] for one in Video(frames, years, 0.01, 2.0, 1e-3).velocity())
    assert is_significant(velocity, covariance).mean() == pytest.approx(speed / 2, abs=0.1)
    assert np.median(velocity, axis=(0, 1)) == pytest.approx([0, speed], abs=0.1)


def test_a_still_core_gives_the_jet_beside_it_no_false_speed():
    years, (y, x) = np.arange(8.0), np.indices((48, 64))
    swing = 4 * np.sin((x - 2 * years[:, None, None]) / 6) * np.clip((x - 10) / 15, 0, 1)
    jet = np.exp(-((y - 24 - swing) ** 2) / 8 - x / 30) * (x > 10)
    frames = jet + 30 * np.exp(-((y - 24) ** 2 + (x - 10) ** 2) / 6)
    velocity, covariance = (one[0, 22:27, 12:50] for one in Video(frames, years, 0.01, 2.0, 1e-3).velocity())
    shown = is_significant(velocity, covariance)
    assert shown.mean() > 0.5
    assert np.mean(abs(velocity[shown, 1] - 2) > 3 * covariance[shown, 1, 1] ** 0.5) < 0.03


def test_a_long_video_shows_a_change_of_speed():
    years, (y, x) = np.arange(25.0), np.indices((32, 32))
    travelled = np.minimum(years, 12 + (years - 12) / 2)[:, None, None]
    frames = 3 + np.sin((x - travelled) / 2.5) + np.sin(y / 2.5)
    velocity = Video(frames, years, 0.01, 2.0, 1e-3).velocity()[0]
    assert velocity[[0, -1], 16, 16, 1] == pytest.approx([1, 0.5], abs=0.05)
