"""The steps that fit the data after each pass of the paper's networks. They are kinems's, not the paper's.

A network's image is only roughly right, and it keeps some sidelobes as sources. Each step therefore lowers
χ² plus a penalty that is steep where the model is faint, so flux drains from sidelobes into their source.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT
from kinems.solvers.learned.networks.gunet import mixed, solve
from kinems.solvers.learned.networks.layers import Layers
from kinems.solvers.learned.problem import Estimate, Problem

MOMENTUM = 0.4  # the share of the last pass's step that is taken again
SURROUNDINGS = 10.0  # beams
FAINTEST = 0.005  # of the noise in a pixel


class Settings(NamedTuple):
    """Pure numbers, fitted to simulations with no network. `caution` is higher, to suit real data."""

    natural: Any = 50.0  # the odds of natural weights against flat ones,
    flatter: Any = 0.75  # which fall by this power of the residual over the noise
    caution: Any = 0.8  # the share of the residual that counts as noise
    negative: Any = 0.025  # what these count for in the brightness: negative Stokes I,
    ringing: Any = 1.1  # unless it is within this share of a compact source beside it;
    peaks: Any = 0.3  # the residual's peaks;
    residual: Any = 0.1  # the whole residual;
    neighbours: Any = 2.2  # and the pixels around
    contrast: Any = 4.0  # a beam that is this much brighter than its surroundings is half compact,
    detection: Any = 0.7  # if they are taken to be at least this bright
    freedom: Any = 0.16  # 1 / λ, at a brightness of 1,
    pixel_power: Any = 0.65  # and the powers by which it grows
    beam_power: Any = 0.7
    peak_power: Any = 1.2
    bright: Any = 1.4  # above this, extended emission is not pulled towards zero,
    smooth: Any = 1.5  # but towards its neighbours,
    rectify: Any = 0.3  # and out of negative values
    damping: Any = 0.5  # of the preconditioner,
    compact_damping: Any = 0.1  # and a further factor for compact sources


SETTINGS = Settings()


def fitted(nn: Layers, estimate: Estimate, problem: Problem, settings: Settings = SETTINGS) -> Estimate:
    """Two steps that sharpen compact sources quickly, and one that settles their fluxes."""

    def stepped(now: Estimate, sharpening: Array) -> tuple[Estimate, None]:
        return now.moved(_step(nn, now, problem, sharpening, settings), problem), None

    return jax.lax.scan(stepped, estimate, jnp.array([1.0, 1.0, 0.0]))[0]


def steadied(nn: Layers, before: Estimate, after: Estimate, problem: Problem) -> Estimate:
    """Finishes a pass from `before` to `after`, by a network that was not trained with these steps.

    Its step is shortened to the length that fits the data best, so that it cannot worsen the fit.
    """
    step, residual = after.model - before.model, before.residual[FLAT]
    length = (step * residual).sum() / (abs((step * (residual - after.residual[FLAT])).sum()) + 1e-30)
    moved = before.moved(length.clip(0, 1) * step + MOMENTUM * before.memory[0], problem)
    return remembered(before, fitted(nn, moved, problem))


def remembered(before: Estimate, after: Estimate) -> Estimate:
    """`after`, with its step from `before` kept for the next pass."""
    return after._replace(memory=jnp.zeros_like(before.memory).at[0].set(after.model - before.model))


def _step(nn: Layers, estimate: Estimate, problem: Problem, sharpening: Array, settings: Settings) -> Array:
    """Solves (PSF + λ) step = residual − λ excess, where the stiffness λ falls as the model brightens."""
    model, residual = estimate.model, estimate.residual
    unfitted = nn.constant(jnp.mean((residual / problem.noise[:, None, None]) ** 2))
    odds = settings.natural * (1 + unfitted) ** (-settings.flatter / 2)
    mix = jnp.stack([odds, 1]) / (odds + 1) * problem.fill
    gradient = mixed(mix, residual)  # in Jy/pixel, as is the noise
    noise = jnp.sqrt((mix @ problem.noise) ** 2 + settings.caution**2 * nn.constant(jnp.mean(gradient**2)))

    pixel, beam, compact = _brightness(model / noise, gradient / noise, problem, settings)
    peaked = compact * jnp.log(0.5 + pixel / beam)
    log_freedom = settings.pixel_power * jnp.log(pixel) + settings.beam_power * jnp.log(beam)
    stiffness = jnp.exp(-log_freedom - settings.peak_power * peaked) / settings.freedom
    extended = (1 - compact) * beam / (beam + settings.bright)
    rough = settings.smooth * (model - _smoothed(model))
    negative = settings.rectify * (1 - problem.signed) * jnp.minimum(model, 0)
    excess = (1 - extended) * model + extended * (rough + negative)

    eased = jnp.exp(sharpening * (compact * jnp.log(settings.compact_damping) - peaked))
    scaling = problem.mask / (stiffness + settings.damping * mix.sum() ** (2 / 3) * eased)
    psf = PsfConvolution(mixed(mix, problem.psf.spectrum))
    return solve(nn, psf, stiffness, scaling, gradient - stiffness * excess)


def _brightness(model: Array, residual: Array, problem: Problem, settings: Settings) -> tuple[Array, ...]:
    """Of each pixel and of the beam around it, and how compact its source is, from 0 to 1.

    The images are in units of the noise. The residual counts a little, so that new sources can appear.
    """

    def counted(image: Array) -> Array:
        return jnp.where(image > 0, image, -jnp.where(problem.signed, 1, settings.negative) * image)

    areas = jnp.array([1, SURROUNDINGS]) / problem.fill[FLAT]
    beam, around = counted(_blurred(model + settings.residual * residual, areas)) + FAINTEST / 5
    compact = jax.nn.sigmoid(4 * jnp.log(beam / (settings.contrast * (around + settings.detection))))
    # A point between pixels rings negative around it.
    nearby = settings.ringing * _blurred(compact * beam, areas[:1] * 3)[0].clip(0)
    peak = jax.lax.stop_gradient(abs(residual * problem.mask).max()) + 1e-6
    pixel = counted(model) + jnp.minimum(jnp.maximum(-model, 0), nearby)
    pixel += settings.peaks * counted(residual) * (residual * problem.mask / peak) ** 2
    pixel += settings.neighbours * (1 - 0.9 * compact) * _smoothed(pixel)
    return pixel + FAINTEST, beam + nearby, compact


def _smoothed(image: Array) -> Array:
    """By the weights ¼, ½, ¼ along each axis."""
    padded = jnp.pad(image, 1)
    rows = padded[2:] + 2 * padded[1:-1] + padded[:-2]
    return (rows[:, 2:] + 2 * rows[:, 1:-1] + rows[:, :-2]) / 16


def _blurred(image: Array, areas: Array) -> Array:
    """By Gaussians of unit sum that cover these `areas` in pixels: (area, y, x)."""
    rows, columns = image.shape
    squares = jnp.fft.fftfreq(rows)[:, None] ** 2 + jnp.fft.rfftfreq(columns) ** 2
    return jnp.fft.irfft2(jnp.exp(-jnp.pi * areas[:, None, None] * squares) * jnp.fft.rfft2(image))
