"""The loop on data as they really come."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from tests.sets import column, edit
from tests.troubled import CELL, NOISE, POINTS, RADIAN, SIZE, Observation


def test_calibrated_data_are_left_alone():
    data = Observation()
    summary = data.image().summary
    data.assert_right()
    assert summary["self_calibration"] is None and not Path("obs-gains.csv").exists()
    assert summary["options"]["nterms"] == 1 and not Path("obs-alpha.fits").exists()
    assert not any(summary["down_weighted"].values()) and summary["limited_by"] is None
    assert summary["rms_over_thermal"] == pytest.approx(1, abs=0.1)
    assert summary["validation"]["chi2_held_out"] == pytest.approx(1, abs=0.1)
    assert summary["validation"]["held_out_baselines"] == pytest.approx(351 / 5, rel=0.1)


def test_a_dynamic_range_past_the_limit_is_named_and_its_artefacts_are_as_stated():
    data = Observation([(1e7 * NOISE, 7.3, -4.6, 0)])
    assert "dynamic range" in data.image().summary["limited_by"]
    assert data.errors()[1] < 2e-5 * 1e7


def test_emission_that_only_short_baselines_see_is_imaged_and_not_taken_for_bad_data():
    data = Observation(points=[])
    data.add_nebula(1.5, side=128)
    summary = data.image(size=192).summary
    assert summary["flux"] == pytest.approx(1.5, rel=0.05) and summary["rms_over_thermal"] < 1.1
    assert summary["self_calibration"] is None and not any(summary["down_weighted"].values())


@pytest.mark.parametrize("seed", range(2))
def test_noise_is_not_calibrated_into_a_source(seed):
    data = Observation(points=[], seed=seed)
    assert data.image(gains="fit").summary["self_calibration"] is None
    data.assert_right()


def test_a_wide_band_gives_fluxes_and_spectral_indices():
    data = Observation(band=0.5, channels=8)
    result = data.image(save_model=True)
    data.assert_right()
    assert result.summary["chi2"]["vis"] == pytest.approx(1, abs=0.1)
    pixels = tuple(np.round([POINTS[:, 2], -POINTS[:, 1]]).astype(int) + SIZE // 2)
    alpha, error = result.alpha.to_numpy().squeeze(), result.alpha_error.to_numpy().squeeze()
    assert (abs(alpha[pixels] - POINTS[:, 3]) < np.hypot(0.02, 4 * error[pixels])).all()
    assert error[pixels].max() < 0.03 and np.isnan(alpha[5, 5])
    with edit("obs.ms") as main:
        assert np.std(main.getcol("MODEL_DATA")[..., 0] - data.vis) < 0.3 * data.sigma

    data.image(reffreq=f"{0.85 * data.middle}Hz", start="obs", output="again", passes=3)
    assert fits.getval("again-image.fits", "CRVAL3") == pytest.approx(0.85 * data.middle)
    true_flux = POINTS[:, 0] @ 0.85 ** POINTS[:, 3]
    assert json.loads(Path("again-summary.json").read_text())["flux"] == pytest.approx(true_flux, rel=0.02)


def test_one_term_over_a_wide_band_gives_the_true_chi2_and_its_cause(caplog):
    data = Observation(band=0.5, channels=8)
    summary = data.image(nterms=1).summary
    spectra = POINTS[:, :1] * (1 + 0.5 * np.linspace(-0.5, 0.5, 8)) ** POINTS[:, 3:]
    assert summary["chi2"]["vis"] == pytest.approx(
        1 + spectra.var(axis=1).sum() / 2 / data.sigma**2, rel=0.25
    )
    assert "spectra change across the band. Use --nterms auto" in caplog.text


@pytest.mark.parametrize(("amplitude", "degrees"), [(0.05, 20), (0.005, 0.3)])
def test_gain_errors_are_solved(amplitude, degrees):
    data = Observation()
    true = data.corrupt(amplitude, degrees)
    result = data.image()
    data.assert_right(0.03)
    assert result.summary["rms_over_thermal"] < 1.1
    table = result.gains
    dump = np.unique(table["mjd"], return_inverse=True)[1]
    station = [result.summary["data"]["stations"].index(name) for name in table["station"]]
    assert np.std(table["amplitude"] - abs(true[dump, station])) < 0.003
    assert Path("obs-gains.cal").is_dir()


def test_each_hand_gets_its_own_gains_if_they_differ():
    data = Observation()
    sky = data.vis.copy()
    first, right = data.corrupt(0.05, 20), data.vis
    data.vis = sky
    second, left = data.corrupt(0.05, 20), data.vis
    data.vis, data.difference = (right + left) / 2, (right - left) / 2
    result = data.image()
    data.assert_right(0.03)
    assert result.summary["rms_over_thermal"] < 1.15
    table = result.gains
    dump = np.unique(table["mjd"], return_inverse=True)[1]
    station = [result.summary["data"]["stations"].index(name) for name in table["station"]]
    assert np.std(table["amplitude"] - abs(np.array([first, second])[table["hand"], dump, station])) < 0.003


def test_gain_errors_that_may_not_be_solved_stay_in_the_residual(caplog):
    data = Observation()
    data.corrupt(0.02, 3)
    summary = data.image(gains="none").summary
    assert "gains are in error. Use --gains fit" in caplog.text
    assert summary["chi2"]["vis"] > 2 and summary["rms_over_thermal"] > 3
    assert data.errors()[1] < 6 * summary["rms_over_thermal"]


def test_an_interval_can_be_given():
    data = Observation()
    data.corrupt(0.02, 10)
    assert len(np.unique(data.image(solint="10min").gains["mjd"])) == 8
    data.assert_right()


def test_uncalibrated_phases_lose_the_sources_places_and_fail_the_image():
    data = Observation()
    data.corrupt(0, 180)
    with pytest.raises(kinems.FitError, match="Calibrate it"):
        data.image()
    assert Path("obs-residual.fits").exists()


def test_bad_data_are_down_weighted_and_named():
    data = Observation(channels=8)
    on = [(data.first == station) | (data.second == station) for station in range(27)]
    data.vis[on[3]] = 0
    data.vis[on[11]] += 8 * data.noise(data.vis[on[11]].shape)
    data.vis[on[5] & on[20]] += 0.5
    hit = data.rng.choice(data.vis.size, 60, replace=False)
    data.vis.flat[hit] += 300 * data.noise(60)
    data.vis[1000, 0] = 1e4
    summary = data.image().summary
    data.assert_right()
    names, found = summary["data"]["stations"], summary["down_weighted"]
    assert (found["dead_stations"], found["noisy_stations"]) == ([names[3]], [names[11]])
    assert found["baselines"] == [f"{names[5]}&{names[20]}"] and 50 <= found["samples"] <= 70
    with edit("obs.ms") as main:
        assert not main.getcol("FLAG").any()


@pytest.mark.parametrize("coverage", [{}, {"scans": 1, "integrations": 6}], ids=["track", "snapshot"])
def test_a_source_outside_the_field_is_subtracted_and_listed(coverage):
    data = Observation([*POINTS, (1.5, 130.4, -75.2, 0)], **coverage)
    outside = data.image(save_model=True).summary["outside_sources"]
    data.assert_right()
    assert (column("obs.ms", "MODEL_DATA")[..., 0] - data.vis).std() < data.sigma
    assert (outside[0]["east_arcsec"], outside[0]["north_arcsec"]) == pytest.approx(
        (130.4 * CELL, -75.2 * CELL), abs=1
    )
    assert sum(one["flux"] for one in outside) == pytest.approx(1.5, rel=0.03)


def test_a_source_outside_a_video_is_subtracted_from_every_frame():
    data = Observation([*POINTS, (1.5, 130.4, -75.2, 0)])
    data.vis[data.dump >= 12] *= 2
    result = data.image(method="gunet", frames=f"{np.ptp(column('obs.ms', 'TIME')) * 0.51}s", save_model=True)
    assert result.model.sum(["east", "north"]).values.ravel() == pytest.approx([1.4, 2.8], rel=0.02)
    assert float(abs(result.residual).max()) < 6 * NOISE * np.sqrt(2)
    assert sum(one["flux"] for one in result.summary["outside_sources"]) == pytest.approx(2.25, rel=0.03)
    assert (column("obs.ms", "MODEL_DATA")[..., 0] - data.vis).std() < data.sigma


def test_a_faint_source_outside_the_field_is_found_by_its_naturally_weighted_sidelobes():
    outside = Observation([*POINTS, (0.013, 110, -70, 0)], scans=24).image().summary["outside_sources"]
    assert [one["flux"] for one in outside] == pytest.approx([0.013], rel=0.15)


def test_a_negative_source_beside_positive_ones_is_imaged():
    data = Observation(POINTS * [[1, 1, 1, 1], [-1, 1, 1, 1], [1, 1, 1, 1]])
    data.image()
    data.assert_right()


def test_noise_shared_between_channels_counts_as_thermal():
    data = Observation(channels=32)
    white = data.noise((len(data.vis), 34))
    data.vis += (white[:, :-2] + 2 * white[:, 1:-1] + white[:, 2:]) / np.sqrt(6)  # Hanning smoothing
    data.noise = lambda shape: 0
    summary = data.image().summary
    assert summary["thermal_rms"] == pytest.approx(NOISE * np.sqrt(8 / 3), rel=0.1)
    assert summary["limited_by"] is None


def test_the_shortest_spacings_of_a_wide_source_are_not_outliers():
    """Each baseline has samples of every length here, so its short ones hold far more flux than the rest."""
    seen = Observation(points=[])
    cycles = seen.rng.normal(0, 1 / 8, (len(seen.vis), 3)) * [1, 1, 0]  # in a pixel
    with edit("obs.ms") as main:
        main.putcol("UVW", cycles * RADIAN / CELL * 299792458 / seen.middle)
    seen.vis += 10 * np.exp(-2 * (np.pi * 12) ** 2 * (cycles**2).sum(axis=1, keepdims=True))
    summary = seen.image().summary
    assert summary["down_weighted"]["samples"] == 0
    assert summary["flux"] == pytest.approx(10, rel=0.02)
