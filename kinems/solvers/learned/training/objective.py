"""What training minimises, and what validation reports."""

import jax.numpy as jnp
from jax import Array

from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.solvers.learned.training.examples import Example

LOG_DEPTH = 1000.0
CLOSE_FLUX = 0.01


def loss(example: Example) -> Array:
    """Logarithms of five errors, so that easy and hard examples count alike.

    They are the squared errors of the pixels, their logarithms, the visibilities and the flux, and the
    absolute error of the pixels.
    """
    truth, problem, model = example.truth, example.problem, example.estimate.model
    error, pixel_noise = model - truth, problem.fill[FLAT]
    faint = jnp.maximum(abs(truth).max() / LOG_DEPTH / 2, 0.1 * pixel_noise)
    pixels = (error**2).sum() + pixel_noise + 1e-5 * (truth**2).sum()
    logarithms = ((jnp.arcsinh(model / faint) - jnp.arcsinh(truth / faint)) ** 2).sum() + 1
    response = PsfConvolution(problem.psf.spectrum[NATURAL]).normal(error)
    chi2 = abs((error * response).sum()) / problem.noise[NATURAL] ** 2 + 10
    flux = (error.sum() / (abs(truth).sum() + 3)) ** 2 + CLOSE_FLUX**2
    haze = abs(error).sum() + 3  # unlike a square, this does not reward a faint guess over empty sky
    errors = jnp.stack([pixels, logarithms, chi2, flux, haze])
    return jnp.log(errors) @ jnp.array([1, 0.7, 0.4, 0.2, 1])


def squared_error(example: Example) -> Array:
    """The paper's loss, for a truth that peaks at 1."""
    return ((example.estimate.model - example.truth) ** 2).mean() / (example.truth.max() ** 2 + 1)


def scores(truth: Array, model: Array) -> Array:
    """SNR and log-SNR in dB. The second compares ln(1 + 1000 I / peak)."""

    def snr(true: Array, found: Array) -> Array:
        return 10 * jnp.log10((true**2).sum() / ((true - found) ** 2).sum())

    logarithms = (jnp.log1p(LOG_DEPTH * one.clip(0) / truth.max()) for one in (truth, model))
    return jnp.stack([snr(truth, model), snr(*logarithms)])
