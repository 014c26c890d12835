"""Sources whose polarisation Faraday rotation turns across the band, worked out without kinems."""

from functools import partial

import numpy as np
import pytest

from kinems.measurement.equation import Measurement
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Basis, SkyModel
from tests.references import C
from tests.sets import ARCSEC, CIRCULAR, change, column, correlate, dirty, make_set, point, put_noise

NOISE = 0.005


def record(sources, frequency):
    """`sources` map (east, north) to Stokes I, Q + iU at λ = 0, and RM. Gives the data without noise."""
    path, data = make_set(windows=(frequency,)), 0
    for place, (intensity, linear, rm) in sources.items():
        turned = linear * np.exp(2j * rm * (C / frequency) ** 2)
        hands = correlate(CIRCULAR, intensity, turned.real, turned.imag, 0 * frequency).T
        data = data + point(column(path, "UVW"), frequency, *place)[..., None] * hands
    change("DATA", partial(np.copyto, src=data))
    put_noise(NOISE)
    return data


def check(result, sources, tolerance):
    """Of every plane, at its own frequency."""
    squared, middle = (C / result.dirty.frequency.to_numpy()) ** 2, result.dirty.shape[-1] // 2
    for (east, north), (_, linear, rm) in sources.items():
        intensity, angle, found, error = (
            one.to_numpy()[0, :, 0, middle + north, middle - east]
            for one in (result.polarised_intensity, result.polarisation_angle, result.rm, result.rm_error)
        )
        truth = linear * np.exp(2j * rm * squared)
        assert intensity * np.exp(2j * np.radians(angle)) == pytest.approx(truth, rel=tolerance)
        assert abs(found - rm) < 4 * error + 1e-3 * abs(rm) < 0.1 * abs(rm)


def test_a_model_that_rotates_reaches_the_noise_and_is_what_is_saved():
    """The last source has no Stokes I, as when the shortest baselines resolve that out."""
    sources = {(3, -4): (1.0, 0.2j, 150.0), (-9, 8): (0.3, 0.05, -70.0), (12, 14): (0.0, 0.03, 40.0)}
    clean = record(sources, np.linspace(1.2e9, 1.6e9, 12))
    result = dirty(stokes="IQU", method="auto", gains="none", save_model=True, draws=2)
    check(result, sources, 0.04)
    assert result.summary["polarisation"]["kept_by_rotation"] < 0.3
    assert result.summary["chi2"]["vis_Q"] == pytest.approx(1, abs=0.2)
    assert result.summary["limited_by"] is None
    assert np.std(column("obs.ms", "MODEL_DATA")[..., 1:3] - clean[..., 1:3]) < 0.6 * NOISE
    assert result.draws.sum(("north", "east")).to_numpy()[:, 0, 0, 1:] == pytest.approx(
        np.tile(result.model.sum(("north", "east")).to_numpy()[0, 0, 1:], (2, 1)), abs=0.01
    )


def test_kine_neither_averages_the_rotation_away_nor_fails():
    sources = {(0, 0): (1.0, 0.2j, 1000.0)}
    record(sources, np.linspace(1.40e9, 1.43e9, 8))
    check(dirty(stokes="IQU", method="kine", gains="none", leakage="none", size=32, steps=100), sources, 0.03)


def test_two_rotation_measures_in_one_beam_are_fitted():
    sources = {(3, -4): (1.0, 0.2j, 80.0), (3.001, -4): (0.5, 0.1, -40.0)}
    clean = record(sources, np.linspace(1.2e9, 1.6e9, 16))
    assert dirty(stokes="IQU", method="auto", gains="none", save_model=True).summary["limited_by"] is None
    assert np.std(column("obs.ms", "MODEL_DATA") - clean) < 0.6 * NOISE


@pytest.mark.parametrize(("rm", "channels"), [(200.0, 16), (-9000.0, 400)])
def test_a_dirty_images_maps_are_not_depolarised(rm, channels):
    """The larger rotation turns the angle by over 90° within each of 32 sub-bands."""
    sources = {(3, -4): (1.0, 0.2j, rm)}
    record(sources, np.linspace(1.3e9, 1.5e9, channels))
    result = dirty(stokes="IQU")
    check(result, sources, 0.02)
    assert abs(result.dirty[0, 0, 1:, 28, 29]).max() < 0.1  # Q and U stay the band's plain mean


@pytest.mark.parametrize("method", ["dirty", "auto"])
def test_a_cubes_wide_planes_are_not_depolarised_and_give_the_true_number_of_turns(method):
    sources = {(3, -4): (1.0, 0.2j, 400.0)}
    clean = record(sources, np.linspace(1.2e9, 1.5e9, 16))
    fitted = method != "dirty"
    check(dirty(stokes="IQU", method=method, channels=2, outframe="topo", save_model=fitted), sources, 0.02)
    assert not fitted or np.std(column("obs.ms", "MODEL_DATA") - clean) < 0.6 * NOISE


def test_a_video_says_that_its_frames_hold_the_bands_mean(caplog):
    record({(3, -4): (1.0, 0.2j, 100.0)}, np.linspace(1.2e9, 1.5e9, 8))
    dirty(stokes="IQU", frames="scan")
    assert "each frame of a video holds only their mean" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_a_rotating_models_visibilities_are_the_direct_sum(seed):
    rng, grid = np.random.default_rng(seed), ImageGrid(32, 60 * ARCSEC)
    frequency = np.sort(1e9 * (1 + 10 ** rng.uniform(-2, 0) * rng.random(60)))
    uvw, reference = rng.uniform(-80, 80, (20, 3)), frequency.mean()
    images, rotation = np.zeros((2, 1, 3, 32, 32), np.float32), rng.uniform(-100, 100, (32, 32)) + 500 * seed
    direct = 0
    for y, x in rng.permutation(32)[:8].reshape(4, 2):
        images[:, 0, 1:, y, x] = terms = rng.normal(size=(2, 2))
        turn = np.exp(2j * rotation[y, x] * ((C / frequency) ** 2 - (C / reference) ** 2))
        linear = np.polyval(terms[::-1] @ [1, 1j], np.log(frequency / reference)) * turn
        direct += np.array([linear.real, linear.imag])[:, None] * point(uvw, frequency, 16 - x, y - 16)
    model = SkyModel(grid, images, Basis(reference_frequency=reference), rotation=rotation.astype(np.float32))
    found = Measurement(threads=1).transform(model, uvw, frequency, np.zeros(20))
    assert abs(found[1:] - direct).max() < 3e-4 * abs(direct).max()
