"""The GU-Net is one network, whichever library runs it."""

import jax
import numpy as np
import pytest
from scipy.signal import fftconvolve

from kinems.io.weights import read_weights, shipped_weights
from kinems.measurement.convolution import PsfConvolution
from kinems.solvers.learned.networks import Network, in_jax, in_numpy, in_tiles, modules
from kinems.solvers.learned.problem import Estimate, Problem


def psfs_of(rows, columns):
    y, x = np.ogrid[-rows:rows, -columns:columns]
    return np.float32([np.exp(-(y**2 + x * y + 2 * x**2) / width) for width in (20, 6)])


@pytest.mark.parametrize("shape", [(16, 32), (9, 7)])
def test_convolving_with_a_psf_is_the_direct_sum(shape):
    image, psfs = np.random.default_rng(0).normal(size=shape), psfs_of(*shape).astype(float)
    psfs[:, 0], psfs[:, :, 0] = 0, 0  # so that they are symmetric
    expected = [fftconvolve(image, psf)[shape[0] :, shape[1] :][: shape[0], : shape[1]] for psf in psfs]
    assert PsfConvolution.of(psfs).normal(image) == pytest.approx(np.array(expected), abs=1e-9)


def test_numpy_and_jax_make_the_same_passes(monkeypatch):
    monkeypatch.setattr(in_numpy, "BAND_VALUES", 2**13)  # so that threads share even this small image
    rng, shape = np.random.default_rng(1), (48, 32)
    variables = Network.restored(*read_weights(shipped_weights("gunet"))).variables
    weights = in_numpy.prepared(variables)
    mask = rng.random(shape) < 0.9
    settings = [np.asarray(one, np.float32) for one in (psfs_of(*shape), [0.5, 1], mask, 0, 0.1)]
    problem, jax_problem = Problem.of(*settings), jax.jit(Problem.of)(*settings)
    dirty = problem.psf.normal(np.float32(100 * rng.random(shape) ** 30)) + rng.normal(0, 0.5, shape)
    ours = theirs = Estimate.of(np.zeros(shape, np.float32), np.float32(dirty))
    for _ in range(3):
        ours = in_numpy.improve(weights, ours, problem, threads=3)
        theirs = in_jax.improve("gunet", variables, theirs, jax_problem)
    for one, other in zip(ours, theirs, strict=True):
        assert one.dtype == np.float32
        assert abs(one - other).max() < 1e-4 * abs(one).max()
    assert np.array_equal(*(in_numpy.improve(weights, ours, problem, n).model for n in (1, 2)))


def test_layers_with_strides_are_those_of_jax():
    class Resizing(modules.Module):
        def __call__(self, features):
            return [
                modules.ConvTranspose(5, (3, 3), (2, 2))(features),
                modules.Conv(5, (4, 4), (2, 2))(features),
            ]

    features = np.random.default_rng(0).normal(size=(6, 8, 3)).astype(np.float32)
    variables = Resizing().init(jax.random.key(0), features)
    references = jax.lax.conv_transpose, jax.lax.conv_general_dilated
    layers = variables["params"].values()
    for found, reference, layer in zip(
        Resizing().apply(variables, features), references, layers, strict=True
    ):
        expected = reference(features[None], layer["kernel"], (2, 2), "SAME", dimension_numbers=modules.AXES)
        assert abs(found - expected[0]).max() < 1e-5


def test_tiles_make_the_same_passes_as_the_whole_image(monkeypatch):
    monkeypatch.setattr(in_tiles, "FINE", in_tiles.FINE._replace(side=48))
    monkeypatch.setattr(in_tiles, "COARSE", in_tiles.COARSE._replace(side=96))
    monkeypatch.setattr("kinems.measurement.fourier.STRIP_VALUES", 1)
    rng, shape = np.random.default_rng(2), (208, 176)
    weights = in_numpy.prepared(Network.restored(*read_weights(shipped_weights("gunet"))).variables)
    settings = psfs_of(*shape), [0.5, 1], rng.random(shape) < 0.9, 0, 0.1
    problem = Problem.of(*(np.asarray(one, np.float32) for one in settings))
    dirty = problem.psf.normal(np.float32(100 * rng.random(shape) ** 30)) + rng.normal(0, 0.5, shape)
    whole = tiled = Estimate.of(np.zeros(shape, np.float32), np.float32(dirty))
    for _ in range(2):
        whole = in_numpy.improve(weights, whole, problem, threads=1)
        tiled = in_tiles.improve(weights, tiled, problem, threads=2)
    for one, other in zip(whole, tiled, strict=True):
        assert abs(one - other).max() < 1e-4 * abs(one).max()
