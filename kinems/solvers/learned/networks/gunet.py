"""The default GU-Net. Each pass, a U-Net corrects the model and says how free each pixel is to change;
a few conjugate-gradient steps then fit the data with that freedom."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.solvers.learned.networks.layers import folded, u_shape, unfolded
from kinems.solvers.learned.problem import Estimate, Problem

FAINT = 0.03  # of the noise in a pixel; brighter emission is seen by its logarithm
NOISE_PEAK = 5.0  # sigmas
OUTPUTS = 10
TRUST = 3.0  # times the residual
STRONGEST_PULL = 1.5


class GUNet(nn.Module):
    widths: tuple[int, ...] = (32, 64, 96, 96)  # from half the image's size down
    solver_steps: int = 6
    dtype: Any = jnp.float32  # of the U-Net's inner layers

    @nn.compact
    def __call__(self, estimate: Estimate, problem: Problem) -> Estimate:
        pixels, context = _describe(estimate, problem)
        context = nn.silu(nn.Dense(64)(nn.silu(nn.Dense(64)(context))))
        *corrections, log_freedom, compactness = _tamed(self._u_net(pixels, context))
        proposal = _corrected(estimate, problem, corrections) - estimate.model

        share = nn.sigmoid(_tamed(nn.Dense(1, kernel_init=nn.initializers.zeros)(context)[0]) - 1)
        mix = jnp.stack([share, 1 - share]) * problem.fill
        psf = PsfConvolution(_mixed(mix, problem.psf.spectrum))
        gradient, response = _mixed(mix, estimate.residual), psf.normal(proposal)
        # A proposal may change the residual by only so much, so that no run of passes can blow up.
        allowed = TRUST**2 * (jnp.mean(gradient**2) + (mix @ problem.noise) ** 2)
        trusted = jax.lax.rsqrt(jnp.maximum(jnp.mean(response**2) / allowed, 1))
        proposal, gradient = trusted * proposal, gradient - trusted * response
        log_freedom = 12 * jnp.tanh(log_freedom / 3)
        stiffness = jnp.exp(-log_freedom)
        scaling = problem.mask / (stiffness + mix.sum() ** nn.sigmoid(compactness))
        fitted = _solve(psf, stiffness, scaling, gradient, self.solver_steps)

        step = proposal + fitted
        return estimate.moved(step, problem)._replace(memory=jnp.stack([step, fitted, log_freedom]))

    def _u_net(self, pixels: Array, context: Array) -> Array:
        """(output, y, x). Only the first and last layers work on single pixels."""
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        dense, convolution = partial(nn.Dense, dtype=self.dtype), partial(nn.Conv, dtype=self.dtype)

        def block(features: Array, level: int) -> Array:
            width = self.widths[level]
            gain, shift = dense(2 * width, kernel_init=small)(context).reshape(2, -1)
            inner = convolution(width, (3, 3), use_bias=False)(features) * (1 + gain) + shift
            return features + convolution(width, (3, 3), kernel_init=small)(nn.silu(inner))

        def down(features: Array, level: int) -> Array:
            return dense(self.widths[level])(folded(features))

        def join(features: Array, skipped: Array, level: int) -> Array:
            return skipped + unfolded(dense(4 * self.widths[level], kernel_init=small)(features))

        features = nn.Conv(self.widths[0], (4, 4), (2, 2))(pixels) + nn.Dense(self.widths[0])(context)
        features = u_shape(nn.silu(features).astype(self.dtype), len(self.widths), block, down, join)
        fine = nn.silu(unfolded(dense(4 * 16)(features)) + nn.Dense(16)(pixels))
        tiny = nn.initializers.variance_scaling(1e-3, "fan_in", "normal")
        return jnp.moveaxis(nn.Dense(OUTPUTS, kernel_init=tiny)(fine), -1, 0)


@jax.custom_gradient
def _tamed(outputs: Array) -> Any:
    """`outputs`, with their gradient's length limited, so that no one example rules a training step."""

    def limited(pull: Array) -> Array:
        return jnp.nan_to_num(pull / jnp.maximum(jnp.linalg.norm(pull) / STRONGEST_PULL, 1))

    return outputs, limited


def _mixed(mix: Array, pair: Array) -> Array:
    return mix[NATURAL] * pair[NATURAL] + mix[FLAT] * pair[FLAT]  # XLA sums over a first axis slowly


def _faint(problem: Problem) -> Array:
    return FAINT * problem.fill[FLAT] * problem.noise[FLAT]


def _describe(estimate: Estimate, problem: Problem) -> tuple[Array, Array]:
    """Inputs that are free of units: (y, x, channel) for each pixel, and a vector for the whole image."""
    model, (step, fitted, log_freedom) = estimate.model, estimate.memory
    sigmas = estimate.residual / problem.noise[:, None, None]
    level = jnp.hypot(1, abs(sigmas * problem.mask).max(axis=(1, 2)) / NOISE_PEAK)
    level, typical = jax.lax.stop_gradient((level, abs(sigmas).mean(axis=(1, 2))))
    spent = nn.sigmoid(log_freedom + jnp.log(problem.fill[FLAT])).mean() / problem.fill[FLAT]  # of the data
    pixel_noise = _faint(problem) / FAINT
    brightness = jnp.arcsinh(model / _faint(problem))
    edged = jnp.pad(brightness, 1, mode="edge")
    around = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
    local = 0.3 * pixel_noise + 0.03 * abs(model)
    pixels = [
        brightness / 5,
        jnp.arcsinh(4 * brightness - around),
        jnp.arcsinh(model / (pixel_noise * level[FLAT])) / 3,
        *jnp.arcsinh(sigmas / 2) / 1.5,
        *sigmas / level[:, None, None] / 2,
        jnp.arcsinh(sigmas[FLAT] * pixel_noise / local) / 2,
        jnp.arcsinh(step / local) / 2,
        jnp.arcsinh(fitted / local) / 2,
        log_freedom / 6,
        problem.mask,
    ]  # fmt: skip
    context = [
        jnp.log(level) / 3,
        jnp.arcsinh(typical) / 3,
        jnp.log(problem.fill) / 3 + 1,
        jnp.log(problem.noise[FLAT] / problem.noise[NATURAL])[None],
        problem.profile / 4 + 0.5,
        jnp.stack(
            [
                problem.signed,
                jnp.log1p(problem.w_phase),
                abs(brightness).max() / 6 - 1,
                jnp.log(spent + 1e-3) / 3,
            ]
        ),
    ]
    return jnp.stack(pixels, axis=-1), jax.lax.stop_gradient(jnp.concatenate(context))


def _corrected(estimate: Estimate, problem: Problem, outputs: list[Array]) -> Array:
    """The model after gated steps along the data's gradients and the last step, and a free correction."""
    natural, extended, momentum, free = map(jnp.tanh, outputs[:4])
    compact, reach, erase, rectify = outputs[4:]
    model, residual, faint = estimate.model, estimate.residual, _faint(problem)
    model += (
        natural * problem.fill[NATURAL] * residual[NATURAL]
        + (extended * problem.fill[FLAT] + nn.sigmoid(4 * compact - 5)) * residual[FLAT]
        + momentum * estimate.memory[0]
        + free * 5 * faint * (1 + abs(model) / (10 * faint)) ** nn.sigmoid(2 * reach + 1)
    )
    kept = nn.sigmoid(5 - 4 * erase) * jnp.where(model < 0, nn.sigmoid(3 * problem.signed - 4 * rectify), 1)
    return problem.mask * kept * model


def _solve(psf: PsfConvolution, stiffness: Array, scaling: Array, gradient: Array, steps: int) -> Array:
    """Conjugate gradients on (PSF + stiffness) x = gradient, preconditioned by `scaling`."""
    unit = jax.lax.stop_gradient(abs(gradient).max()) + 1e-30

    def step(carried: Any, _: None) -> tuple[Any, None]:
        solution, left, direction, size = carried
        response = psf.normal(direction) + stiffness * direction
        length = size / (abs((direction * response).sum()) + 1e-10)
        left -= length * response
        new_size = (scaling * left**2).sum()
        turned = scaling * left + new_size / (size + 1e-10) * direction
        return (solution + length * direction, left, turned, new_size), None

    left = gradient / unit
    start = jnp.zeros_like(left), left, scaling * left, (scaling * left**2).sum()
    return unit * jax.lax.scan(step, start, length=steps)[0][0]
