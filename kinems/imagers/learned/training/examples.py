"""Simulated observations, made inside the training step."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kinems.imagers.learned.problem import FLAT, NATURAL, Estimate, Problem, flat_taper
from kinems.imagers.learned.training import coverages, skies
from kinems.imagers.learned.training.coverages import Coverage
from kinems.imagers.learned.training.dice import Dice
from kinems.operators.convolution import cropped_image, padded_spectrum

TRUE, SINGLE, DISTRIBUTION = range(3)  # which coverage an example has
PAPER_INPUT_SNR = 10 ** (30 / 20)


class Example(NamedTuple):
    """In units of the flat-weighted noise."""

    truth: Array
    problem: Problem
    estimate: Estimate


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simulator:
    size: int = field(metadata={"static": True})
    gaussian: bool = field(default=False, metadata={"static": True})  # the paper's coverages
    plain: bool = field(default=False, metadata={"static": True})  # the paper's noise, and no other trouble
    coverage: Coverage | None = None  # the true one; default: invented
    images: Any = None  # (image, y, x); default: generated

    def example(self, key: Array, which: Array) -> Example:
        sky_key, coverage_key, key = jax.random.split(key, 3)
        dice, size = Dice(key, 9 * self.size**2), self.size
        sky, angle = (
            skies.generated_sky(sky_key, size)
            if self.images is None
            else skies.stored_sky(sky_key, self.images, size)
        )
        rarely = 0.0 if self.plain else 1.0
        signed, mask = dice.chance(0.1 * rarely), _mask(dice, size, 0.1 * rarely)
        sky = mask * sky * jnp.where(signed, jnp.cos(dice.uniform(0, 2) * angle + dice.uniform(0, 7)), 1)

        natural = self._coverage(coverage_key, which).gridded(size)
        taper = jnp.stack([jnp.ones_like(natural), _flat_taper(natural)])
        peaks = jnp.fft.irfft2(jnp.stack([taper * natural, taper**2 * natural]))
        psfs, variance = peaks[0], peaks[1, :, 0, 0]
        gains = taper / psfs[:, :1, :1]
        noise = jnp.sqrt(variance) / psfs[:, 0, 0]

        vis = padded_spectrum(sky)
        thermal, systematic = jnp.fft.rfft2(dice.normal(2, 2 * size, 2 * size))
        if self.plain:  # σ of a sample is that of the image times the root of their number
            power = jnp.fft.irfft2(natural * abs(vis) ** 2)[0, 0] / psfs[NATURAL, 0, 0]
            sigma = jnp.sqrt(power / (PAPER_INPUT_SNR**2 * size**2)) / noise[NATURAL]
        else:
            dynamic_range = jnp.where(dice.chance(0.7), dice.log_uniform(10, 3e3), dice.log_uniform(3, 2e5))
            sigma = abs(cropped_image(gains[FLAT] * natural * vis)).max() / dynamic_range / noise[FLAT]
        scale = ~dice.chance(0.03 * rarely) / (sigma + 1e-12)
        gain_error = dice.chance(0.1 * rarely) * dice.log_uniform(0.003, 0.1)
        data = scale * natural * vis * (1 + gain_error * systematic / (2 * size))
        dirty = cropped_image(gains * (data + jnp.sqrt(natural) * thermal)) / noise[FLAT]

        stated = noise / noise[FLAT] * jnp.exp(0.07 * rarely * dice.normal())
        problem = Problem.of(
            jnp.fft.fftshift(psfs, axes=(1, 2)) / psfs[:, :1, :1], stated, mask, signed * 1.0
        )
        return Example(sky * scale / noise[FLAT], problem, Estimate.of(jnp.zeros_like(sky), dirty))

    def _coverage(self, key: Array, which: Array) -> Coverage:
        key = jnp.where(which == DISTRIBUTION, key, jax.random.key(which))
        if self.coverage is None:
            return (coverages.paper_coverage if self.gaussian else coverages.invented_coverage)(
                key, self.size
            )
        varied = coverages.varied_coverage(key, self.coverage)
        return varied._replace(position=jnp.where(which == TRUE, self.coverage.position, varied.position))


def _flat_taper(natural: Array) -> Array:
    """Weights are counted on the image's own uv cells, each of which is 2 × 2 of these."""
    size = len(natural) // 2
    density = natural[:, :size].reshape(size, 2, size // 2, 2).sum(axis=(1, 3))
    taper = flat_taper(density.ravel()).reshape(density.shape).repeat(2, axis=0).repeat(2, axis=1)
    axis = jnp.minimum(taper[:, 0], jnp.roll(taper[::-1, 0], 1))  # u = 0 holds its own conjugates
    return jnp.pad(taper, [(0, 0), (0, 1)]).at[:, 0].set(axis)


def _mask(dice: Dice, size: int, probability: float) -> Array:
    """Usually all ones; else a box, as a user draws it or as padding leaves it."""
    low, high = dice.uniform(-0.2, 0.35, (2, 1)), dice.uniform(0.65, 1.2, (2, 1))
    place = jnp.arange(size) / size
    return (jnp.outer(*((place > low) & (place < high))) | ~dice.chance(probability)) * 1.0
