import numpy as np
import pytest

import kinems
from kinems.solvers.kine.data.gains import (
    gain_problem,
    log_misfit,
    on_baselines,
    solve_gains,
    solved_variance,
    unit_gains,
)
from kinems.solvers.kine.data.samples import Samples
from tests.solvers.kine.skies import observe
from tests.solvers.kine.test_still import CORRUPT, GRID, jet


def test_the_variance_of_solved_gains_is_that_of_repeated_solutions():
    rng, slots = np.random.default_rng(0), 2000
    pairs = np.transpose(np.triu_indices(5, 1))
    sigma = np.tile(rng.uniform(0.005, 0.03, len(pairs)), slots)[:, None]
    vis = 1 + sigma * (rng.normal(size=sigma.shape) + 1j * rng.normal(size=sigma.shape))
    slot, zeros = np.repeat(np.arange(slots), len(pairs)), np.zeros(len(vis))
    samples = Samples(vis, sigma, zeros, np.tile(pairs, (slots, 1)), slot, zeros, zeros, zeros)
    problem = gain_problem(samples.ignoring(np.arange(len(vis)) % len(pairs) == 3), 1.0)
    log_gains = solve_gains(problem, log_misfit(problem, np.ones(len(vis))), unit_gains(problem), 5)
    scatter = np.mean(abs(on_baselines(problem, log_gains).reshape(slots, -1)) ** 2, axis=0) / 2
    assert solved_variance(problem).reshape(slots, -1).mean(axis=0) == pytest.approx(scatter, rel=0.1)


def test_a_right_image_predicts_held_out_baselines_to_the_noise():
    summary = kinems.image(jet(**CORRUPT, noise=0.02), **GRID, no_report=True).summary
    validation = summary["validation"]
    assert 7 <= validation["held_out_baselines"] <= 9
    assert validation["chi2_fitted"] == pytest.approx(1, abs=0.15)
    assert 0.8 < validation["chi2_held_out"] < 1.5 < 100 < validation["chi2_held_out_with_no_model"]
    assert summary["limited_by"] is None
    assert summary["notes"][0].startswith(f"χ² was {validation['chi2_held_out']:.3g} on")


def test_a_snapshot_of_random_phases_fails_on_held_out_baselines():
    simulation = kinems.simulate(
        array="vla", sky="point", scans=1, integrations=1, phase_error=180, noise=0.28
    )
    with pytest.raises(kinems.FitError, match=r"held out|of the signal") as failure:
        kinems.image(simulation, method="kine", size=32, steps=200, no_report=True)
    assert failure.value.result.summary["chi2"]["vis"] < 10


def test_six_stations_give_a_long_jet_its_flux():
    knots = [(0.3, 0, 0, 60), (0.25, 400, 150, 140), (0.25, 900, 250, 220), (0.2, 1400, 500, 300)]
    path = observe("six.ms", lambda *_: knots, frequency="43GHz", gain_error=0.05, phase_error=3, stations=6)
    summary = kinems.image(path, size=96, cell="50uas", no_report=True).summary
    assert summary["flux"] == pytest.approx(1, rel=0.05)
    assert summary["validation"]["held_out_baselines"] == 0


def test_an_empty_field_gains_no_flux():
    path = observe("empty.ms", lambda *_: [(0, 0, 0, 60)], frequency="15GHz")
    summary = kinems.image(path, **GRID, weighting="natural", no_report=True).summary
    assert summary["flux"] < 3 * summary["thermal_rms"]
