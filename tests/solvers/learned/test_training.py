from pathlib import Path

import jax
import numpy as np
import pytest
from astropy.io import fits

import kinems
from kinems.io.weights import read_weights, shipped_weights
from kinems.measurement.convolution import PsfConvolution
from kinems.sky.grid import ImageGrid
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.networks.published import data_gradient
from kinems.solvers.learned.training.examples import DISTRIBUTION, SINGLE, TRUE, Example, Simulator
from kinems.solvers.learned.training.steps import Regime, cohort
from kinems.solvers.learned.training.trainer import Budget, Trainer
from tests.references import fringes, snr_db

SMALL = {"network": "unet", "recipe": "paper", "array": "gauss", "size": 32, "batch": 8, "steps": 80}
REGIME, SIMULATOR = Regime("unet", True, 8), Simulator(32, True, True)


def direct_normal(size, uv, image, cell=1.0):
    """Re Φ* Φ image, for uv in cycles a unit of `cell`."""
    matrix = fringes(size, 1e-9 * cell, np.c_[1e9 * uv, 0 * uv[:, 0]])
    return np.tensordot(np.tensordot(matrix, image, 2), matrix.conj(), 1).real


def psf_of(size, uv):
    point = np.zeros(ImageGrid(2 * size, 1).shape)
    point[size, size] = 1
    return PsfConvolution.of(direct_normal(2 * size, uv, point))


def test_the_convolution_is_the_direct_sum():
    rng = np.random.default_rng(0)
    uv, image = rng.uniform(-0.5, 0.5, (200, 2)), rng.normal(size=(16, 16))
    assert snr_db(direct_normal(16, uv, image), psf_of(16, uv).normal(image)) > 100


def test_a_sub_scale_gradient_uses_the_short_baselines_alone():
    rng = np.random.default_rng(0)
    uv = rng.integers(-31, 32, (400, 2)) / 64
    uv = uv[(abs(uv) != 0.25).all(axis=1)]
    short, coarse = uv[(abs(uv) < 0.25).all(axis=1)], rng.normal(size=(16, 16))
    gradient, _ = data_gradient(coarse, np.zeros((32, 32)), psf_of(32, uv), 2)
    assert snr_db(4 * direct_normal(16, short, coarse, cell=2), gradient) > 80


@pytest.mark.parametrize(("name", "millions"), [("unet", 2.16), ("gunet-paper", 2.57)])
def test_the_papers_networks_have_their_size(name, millions):
    shapes = jax.eval_shape(lambda: Network.untrained(name, 0).variables["params"])
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == pytest.approx(1e6 * millions, rel=0.01)


def test_examples_have_the_noise_that_they_state():
    examples = cohort(REGIME, SIMULATOR, 0, 0, DISTRIBUTION)
    solved = examples._replace(estimate=examples.estimate._replace(model=examples.truth))
    residual = jax.jit(jax.vmap(Example.exact))(solved).estimate.residual
    assert np.mean(np.std(residual, axis=(2, 3)) / examples.problem.noise) == pytest.approx(1, rel=0.05)


def test_strategies_choose_their_coverages():
    def spectra(which, seed):
        return np.asarray(cohort(REGIME, SIMULATOR, seed, 0, which).problem.psf.spectrum)

    true, single, varied = (spectra(which, 0) for which in (TRUE, SINGLE, DISTRIBUTION))
    assert np.allclose(true[0], spectra(TRUE, 1), atol=1e-4)
    assert np.allclose(single[0], single, atol=1e-4)
    assert not np.allclose(true[0], single[0], atol=0.1)
    assert not np.allclose(varied[0], varied[1], atol=0.1)
    transfer = Trainer(REGIME, SIMULATOR, "single-transfer", Budget(1), 0, None)
    assert [transfer._schedule(spent, 500, False)[0] for spent in (0.1, 0.9, 0.95)] == [SINGLE, SINGLE, TRUE]


def test_training_learns_and_resumes_to_the_same_weights():
    untrained = kinems.train(output="none.safetensors", **SMALL | {"steps": 1})
    whole = kinems.train(output="whole.safetensors", **SMALL)
    assert whole.summary["true_coverage"]["snr_db"] > untrained.summary["true_coverage"]["snr_db"] + 0.5

    def interrupt(stage, fraction, chi2):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kinems.train(output="parts.safetensors", progress=interrupt, **SMALL)
    assert not Path("parts.safetensors").exists()
    seen = []
    kinems.train(output="parts.safetensors", progress=lambda _, fraction, __: seen.append(fraction), **SMALL)
    assert min(seen) > 0.5
    first, second = (read_weights(Path(f"{name}.safetensors"))[1] for name in ("whole", "parts"))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert not Path("parts-checkpoint").exists()


def test_the_gunet_trains_on_a_users_skies_and_coverage_and_then_images():
    Path("my skies").mkdir()
    y, x = np.indices((50, 40))
    for width in (2, 4):
        blob = np.exp(-((y - 20) ** 2 + (x - 18) ** 2) / width**2 / 2)
        fits.writeto(f"my skies/{width}.FITS", np.where(x > 0, blob, np.nan)[None, None])
    simulation = kinems.simulate(array="vla", sky="point", scans=4)
    training = kinems.train(weights="shipped", skies="my skies", like=simulation.path, size=32, steps=5)
    assert training.summary["true_coverage"]["snr_db"] > 20
    result = kinems.image(simulation, size=96, weights=training.files[0])
    assert result.summary["flux"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 40}, "multiple of 16"),
        ({"batch": 6}, "multiple of 4"),
        ({"skies": "."}, "no FITS image"),
        ({"like": "absent.ms"}, "does not exist"),
        ({"like": "absent.ms", "array": "vla"}, "both set"),
        ({"weights": shipped_weights("unet"), "network": "gunet-paper"}, "holds unet"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(kinems.InputError, match=message):
        kinems.train(**options)
