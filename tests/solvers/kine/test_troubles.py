import numpy as np
import pytest

import kinems
from kinems.calibration.jones import Jones
from kinems.sky.spans import Spans
from kinems.solvers.kine.calibration import flux_in_gains
from kinems.solvers.kine.data.gains import gain_problem, log_misfit, solve_gains, unit_gains
from kinems.solvers.kine.data.samples import Samples
from tests.troubled_vlbi import SCANS, Trial


def solved_amplitudes(gains, sigma, gain_error):
    """Of a point of 1 Jy, seen through `gains` (slot, station)."""
    rng, (slots, stations) = np.random.default_rng(0), gains.shape
    pairs = np.tile(np.transpose(np.triu_indices(stations, 1)), (slots, 1))
    slot, zeros = np.repeat(np.arange(slots), len(pairs) // slots), np.zeros(len(pairs))
    vis = gains[slot[:, None], pairs].prod(axis=1) + sigma * rng.normal(size=(len(pairs), 2)) @ [1, 1j]
    samples = Samples(vis[:, None], np.full((len(vis), 1), sigma), zeros, pairs, slot, zeros, zeros, zeros)
    problem = gain_problem(samples, gain_error)
    return np.exp(
        solve_gains(problem, log_misfit(problem, np.ones(len(vis))), unit_gains(problem), 60).real.T
    )


def test_noise_does_not_raise_the_gains_of_weak_samples():
    assert solved_amplitudes(np.ones((200, 10)), 1 / 3, 0.2).mean() == pytest.approx(1, abs=0.015)


def test_a_bad_scan_gets_its_own_gain_and_spares_the_other_stations():
    gains = np.ones((10, 6))
    gains[3, 2] = 0.3
    assert solved_amplitudes(gains, 0.01, 0.02) == pytest.approx(gains, abs=0.02)


def test_the_flux_scale_is_that_of_the_sound_stations():
    times, band = np.arange(5.0), Spans(np.ones(1), np.ones(1))
    gains = 0.9 * np.exp(np.tile([0.05, -0.05, 0.02, -0.02, -1], (5, 1)))
    gains[1, 0], gains[2, 1] = 0.2, np.nan
    jones = Jones(Spans(times, times), band, tuple("ABCDE"), gains[:, None, :, None])
    assert flux_in_gains(jones, Spans(times[:1], times[-1:])) == pytest.approx([0.81])


def test_a_station_with_weak_scans_is_named_and_does_no_harm():
    trial = Trial(6, "point", 3000, "free", "weak scans")
    result = trial.image(solint="15s")
    assert max(trial.errors(result).values()) < 1
    assert len(np.unique(result.gains["mjd"])) == 2 * SCANS
    assert result.summary["rms"] >= result.summary["thermal_rms"]
    weakest = result.gains["station"][result.gains["amplitude"].argmin()]
    (note,) = (note for note in result.summary["notes"] if " records " in note)
    assert note.startswith(weakest) and f"in 4 of {2 * SCANS} intervals" in note


def test_four_stations_give_a_faint_points_flux_but_not_a_jets():
    point = Trial(4, "point", 121, "free", "weak scans", seed=14)
    assert point.image().summary["flux"] == pytest.approx(point.components[0, 0], rel=0.05)
    with pytest.raises(kinems.FitError, match=r"gains can absorb 67% .* two fits"):
        Trial(4, "long jet", 648, "free", seed=1000).image()
