from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinems.calibration.jones import Jones
from kinems.imaging.inputs import observe
from kinems.io.reader import open_recording
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.sky.spans import Spans
from kinems.solvers.kine.calibration import self_calibrate
from kinems.solvers.kine.data.averaging import Averager
from kinems.solvers.kine.data.closures import QUADRANGLE, TRIANGLE, independent_closures
from kinems.solvers.kine.data.data_products import PRODUCTS, measure, misfit
from kinems.solvers.kine.data.samples import Samples
from tests.sets import edit, make_set


def snapshots(rng, stations, slots=1, sigma=0.01):
    pairs = np.tile(np.triu_indices(stations, 1), slots).T
    count = len(pairs)
    vis = rng.uniform(0.5, 1, count) * np.exp(2j * np.pi * rng.random(count))
    slot, zeros = np.arange(count) * slots // count, np.zeros(count, int)
    return Samples(
        vis[:, None], np.full((count, 1), sigma), np.ones((count, 3)), pairs, slot, zeros, slot, zeros
    )


def corrupted(rng, samples):
    shape = samples.slot.max() + 1, samples.stations.max() + 1
    gains = np.exp(rng.normal(0, 0.1, shape) + 2j * np.pi * rng.random(shape))
    first, second = gains[samples.slot, samples.stations.T]
    return samples.divided(1 / (first * second.conj()))


@given(st.integers(0, 2**32), st.integers(4, 12), st.sampled_from(["cphase", "camp", "logcamp"]))
def test_closures_do_not_change_with_station_gains(seed, stations, name):
    rng = np.random.default_rng(seed)
    samples = snapshots(rng, stations)
    chi2, freedom = misfit(name, measure(name, corrupted(rng, samples), 0.0), samples.vis[:, 0])
    assert freedom > 0
    assert chi2 < 1e-6


@pytest.mark.parametrize("stations", [5, 8, 12])
@pytest.mark.parametrize("missing", [0, 1])
def test_a_missing_baseline_costs_exactly_one_closure(stations, missing):
    samples = snapshots(np.random.default_rng(0), stations)
    usable = np.arange(len(samples)) >= missing
    assert len(independent_closures(samples, TRIANGLE, usable)) == usable.sum() - stations + 1
    assert len(independent_closures(samples, QUADRANGLE, usable)) == usable.sum() - stations


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_true_sky_has_a_reduced_chi2_of_one(name):
    rng = np.random.default_rng(2)
    truth = snapshots(rng, 7, slots=300)
    noisy = replace(truth, vis=truth.vis + 0.01 * rng.normal(size=(len(truth), 2)).view(complex))
    chi2, freedom = misfit(name, measure(name, noisy, 0.0), truth.vis[:, 0])
    assert chi2 / freedom == pytest.approx(1, abs=0.1)


def test_self_calibration_undoes_the_gains():
    rng = np.random.default_rng(3)
    truth = snapshots(rng, 8, slots=40)
    observed = corrupted(rng, truth)
    slots, band = np.arange(40), np.zeros(1)
    like = Jones(Spans(slots, slots), Spans(band, band), tuple("ABCDEFGH"), np.ones((40, 1, 8, 1)))
    jones, _ = self_calibrate(observed, truth.vis[:, 0], 0.3, like)
    np.testing.assert_allclose(observed.calibrated(jones).vis, truth.vis, atol=1e-3)


def test_baselines_stamped_apart_still_close():
    with edit(make_set(windows=([1.4e9],))) as table:
        table.putcol("TIME", table.getcol("TIME") + np.random.default_rng(0).uniform(0, 0.4, 126))
    observation = observe([open_recording(Path("obs.ms"))], ImageOptions(), Choices())
    averager = Averager(observation.visibilities, observation.census, observation.frames, 0.01)
    closures = measure("cphase", averager.average(1e-3, 0.0).samples, 0.0).value
    np.testing.assert_allclose(closures, np.ones(6 * 15), atol=1e-5)
