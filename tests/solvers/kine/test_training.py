import os

import jax
import numpy as np
import optax
import pytest
from scipy.ndimage import correlate

from kinems.options import ResourceOptions
from kinems.runtime.libraries import configure_jax, running
from kinems.solvers.kine.training.curvature import curvature
from kinems.solvers.kine.training.jet_prior import RIDGE_COST, RIDGE_ROUGH, ridge_roughness
from kinems.solvers.kine.training.optimisers import Adamax, Soap
from kinems.solvers.kine.training.recipes import recipe_for


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_curvature_and_its_gradient_are_those_of_the_stencils():
    image, weights = normal(0, 7, 9), normal(1, 3, 5, 7)
    second, first = np.array([1, -2, 1]), np.array([-0.5, 0, 0.5])
    stencils = np.outer(second, [0, 1, 0]), np.outer([0, 1, 0], second), np.outer(first, first)
    found, backward = jax.vjp(curvature, image)
    expected = np.array([correlate(image, one)[1:-1, 1:-1] for one in stencils])
    assert np.array(found) == pytest.approx(expected, abs=1e-5)
    pulls = (correlate(np.pad(w, 1), one, mode="constant") for w, one in zip(weights, stencils, strict=True))
    assert backward(tuple(weights))[0] == pytest.approx(sum(pulls), abs=1e-5)


@pytest.mark.parametrize("angle", [0.0, 0.6])
def test_a_ridge_costs_the_same_at_any_angle(angle):
    y, x = np.indices((5, 5))
    turned = (x + 1j * y) * np.exp(1j * angle)
    level = -0.5 * RIDGE_ROUGH * (3 * turned.real**2 + 0.5 * turned.imag**2)
    expected = 9 * RIDGE_COST * (np.log1p(3**2) + np.log1p(0.5**2))
    assert ridge_roughness(level, 1.0) == pytest.approx(expected, rel=1e-4)


def test_adamax_takes_the_steps_of_optax():
    ours, theirs = Adamax(), optax.scale_by_adamax()
    state, their_state = ours.initial(normal(0, 4)), theirs.init(normal(0, 4))
    for seed in range(3):
        step, state = ours.update(normal(seed, 4), state)
        their_step, their_state = theirs.update(normal(seed, 4), their_state)
        assert np.array(step) == pytest.approx(np.array(their_step), rel=1e-5)


def test_soap_solves_ill_conditioned_least_squares_in_a_matrix_of_any_height():
    mixing = np.linalg.qr(normal(0, 8, 8))[0] * np.geomspace(1, 1e-2, 8, dtype=np.float32)
    wanted, soap = {"wide": normal(1, 8, 5), "tall": normal(2, 70, 1)}, Soap(refresh=2)

    def step(carry, rate):
        params, state = carry
        wide, tall = (params[name] - wanted[name] for name in ("wide", "tall"))
        update, state = soap.update({"wide": mixing @ (mixing.T @ wide), "tall": tall}, state)
        return (jax.tree.map(lambda value, change: value - rate * change, params, update), state), None

    start = jax.tree.map(np.zeros_like, wanted)
    (found, _), _ = jax.lax.scan(step, (start, soap.initial(start)), np.linspace(0.05, 0, 1500, dtype="f"))
    assert all(np.array(found[name]) == pytest.approx(wanted[name], abs=0.05) for name in wanted)


@pytest.mark.parametrize(("given", "used"), [(None, "false"), ("true", "true")])
def test_a_gpus_memory_is_not_reserved_unless_the_user_asks(monkeypatch, given, used):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.setenv(name, given) if given else monkeypatch.delenv(name, raising=False)
    with running(ResourceOptions()):
        configure_jax()
        assert os.environ[name] == used
    assert os.environ.get(name) == given


def test_a_flare_of_chi2_does_not_stop_the_papers_recipe_but_a_level_stretch_does():
    paper, falling = recipe_for("paper", None, None, True, True), np.geomspace(2, 0.5, 3000)
    flaring = np.r_[falling, np.full(100, 1.2)]
    assert not paper.finished(flaring, 1) and not paper.sets_aside(flaring) and paper.sets_aside(falling)
    assert not paper.finished(np.r_[falling, np.full(800, 0.5)], 1)
    assert paper.finished(np.r_[falling, np.full(1100, 0.5)], 1)
    assert not paper.finished(np.full(3000, 5.0), 1)
