"""Simulated observations, with the faults of real ones, made on the device that trains."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kinems.measurement.convolution import PsfConvolution, cropped_image, padded_spectrum
from kinems.measurement.weighting import FLAT, NATURAL, flat_taper
from kinems.solvers.learned.problem import Estimate, Problem
from kinems.solvers.learned.training import coverages, skies
from kinems.solvers.learned.training.coverages import Coverage
from kinems.solvers.learned.training.random_draws import Dice

TRUE, SINGLE, DISTRIBUTION = range(3)  # which coverage an example has
PAPER_INPUT_SNR = 10 ** (30 / 20)
LARGEST_FEATURE = 0.35  # of the widest fringe; observers choose arrays that do not resolve their source out
SHARES = {  # of the examples
    "signed": 0.1,
    "masked": 0.1,
    "empty": 0.03,
    "resolved out": 0.08,
    "gain errors": 0.3,
    "outliers": 0.1,
    "wide field": 0.25,
}


class Example(NamedTuple):
    """In units of the flat-weighted noise."""

    truth: Array
    problem: Problem
    estimate: Estimate
    errors: Array  # (2, y, x), the part of the dirty images that the truth does not explain
    raised: Array  # (2 size, size + 1), the share of each uv cell's samples that have a w
    screen: Array  # (y, x), the phase factor of that w

    def exact(self) -> "Example":
        """With the residual that a major cycle would give."""
        missing, spectrum, size = self.truth - self.estimate.model, self.problem.psf.spectrum, len(self.truth)
        level = PsfConvolution(spectrum * (1 - self.raised)).normal(missing)
        vis = jnp.fft.fft2(self.screen * missing, (2 * size,) * 2)[:, : size + 1]
        raised = jnp.fft.ifft2(spectrum * self.raised * vis, (2 * size,) * 2)[:, :size, :size]
        residual = self.errors + level + 2 * (self.screen.conj() * raised).real
        return self._replace(estimate=self.estimate._replace(residual=residual))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simulator:
    size: int = field(metadata={"static": True})
    gaussian: bool = field(default=False, metadata={"static": True})  # the paper's coverages
    plain: bool = field(default=False, metadata={"static": True})  # the paper's noise, and no other trouble
    coverage: Coverage | None = None  # the true one; default: invented
    images: Any = None  # (image, y, x); default: generated

    def example(self, key: Array, which: Array) -> Example:
        """Its residual is still to be made `exact`."""
        sky_key, coverage_key, key = jax.random.split(key, 3)
        dice, size = Dice(key, 5 * self.size**2), self.size
        has = {name: dice.chance(0.0 if self.plain else share) for name, share in SHARES.items()}
        coverage = self._coverage(coverage_key, which)
        natural, gain_errors = coverage.gridded(size)
        taper = jnp.stack([jnp.ones_like(natural), _flat_taper(natural)])
        psfs, squares = jnp.fft.irfft2(jnp.stack([taper * natural, taper**2 * natural]))
        gains, noise = taper / psfs[:, :1, :1], jnp.sqrt(squares[:, 0, 0]) / psfs[:, 0, 0]

        shortest = jnp.where(coverage.weight > 1e-6, abs(coverage.position), 1).min()
        largest = jnp.where(has["resolved out"], size, LARGEST_FEATURE / shortest).clip(3, size / 2)
        if self.images is None:
            sky, angle = skies.generated_sky(sky_key, size, largest)
        else:
            sky, angle = skies.stored_sky(sky_key, self.images, size)
        mask = _box(dice, size) | ~has["masked"]
        sky = (
            mask * sky * jnp.where(has["signed"], jnp.cos(dice.uniform(0, 2) * angle + dice.uniform(0, 7)), 1)
        )

        vis = padded_spectrum(sky)
        peak = abs(cropped_image(gains[FLAT] * natural * vis)).max()
        if self.plain:  # σ of a sample is that of the image times the root of their number
            power = jnp.fft.irfft2(natural * abs(vis) ** 2)[0, 0] / psfs[NATURAL, 0, 0]
            sigma = jnp.sqrt(power / (PAPER_INPUT_SNR**2 * size**2)) / noise[NATURAL] * noise[FLAT]
        else:
            sigma = peak / jnp.where(dice.chance(0.65), dice.log_uniform(10, 3e3), dice.log_uniform(3, 2e5))
        scale = ~has["empty"] / (sigma + 1e-12)
        faults = has["gain errors"] * dice.log_uniform(0.002, 0.3) * gain_errors * vis
        faults += has["outliers"] * dice.log_uniform(0.002, 0.5) * peak * natural * _outliers(dice, size)
        thermal = jnp.sqrt(natural) * jnp.fft.rfft2(dice.normal(2 * size, 2 * size)) / noise[FLAT]
        errors = cropped_image(gains * (scale * faults + thermal))

        w_phase = has["wide field"] * dice.log_uniform(0.03, 10)
        stated = noise / noise[FLAT] * jnp.exp((0.0 if self.plain else 0.07) * dice.normal())
        psfs = jnp.fft.fftshift(psfs, axes=(1, 2)) / psfs[:, :1, :1]
        problem = Problem.of(psfs, stated, mask * 1.0, has["signed"] * 1.0, w_phase)
        estimate = Estimate.of(jnp.zeros_like(sky), errors)
        return Example(sky * scale, problem, estimate, errors, *_w_term(coverage, size, w_phase))

    def _coverage(self, key: Array, which: Array) -> Coverage:
        layout_key = jnp.where(which == DISTRIBUTION, key, jax.random.key(which))
        if self.coverage is not None:
            varied = coverages.varied_coverage(layout_key, self.coverage)
            return varied._replace(position=jnp.where(which == TRUE, self.coverage.position, varied.position))
        return (coverages.paper_coverage if self.gaussian else coverages.invented_coverage)(
            layout_key, self.size
        )


def _flat_taper(natural: Array) -> Array:
    """Weights are counted on the image's own uv cells, each of which is 2 × 2 of these."""
    size = len(natural) // 2
    density = natural[:, :size].reshape(size, 2, size // 2, 2).sum(axis=(1, 3))
    taper = flat_taper(density.ravel()).reshape(density.shape).repeat(2, axis=0).repeat(2, axis=1)
    axis = jnp.minimum(taper[:, 0], jnp.roll(taper[::-1, 0], 1))  # u = 0 holds its own conjugates
    return jnp.pad(taper, [(0, 0), (0, 1)]).at[:, 0].set(axis)


def _box(dice: Dice, size: int) -> Array:
    """A mask, as a user draws it or as padding leaves it."""
    low, high = dice.uniform(-0.2, 0.35, (2, 1)), dice.uniform(0.65, 1.2, (2, 1))
    place = jnp.arange(size) / size
    return jnp.outer(*((place > low) & (place < high)))


def _outliers(dice: Dice, size: int) -> Array:
    """The padded spectrum of a few points outside the field."""
    y, x = dice.uniform(size + 2, 2 * size - 2, (3,)), dice.uniform(0, 2 * size, (3,))
    y, x = jnp.where(dice.chance(0.5, (3,)), jnp.stack([y, x]), jnp.stack([x, y])).astype(int)
    return jnp.fft.rfft2(jnp.zeros((2 * size,) * 2).at[y, x].set(dice.log_uniform(0.03, 1, (3,))))


def _w_term(coverage: Coverage, size: int, w_phase: Array) -> tuple[Array, Array]:
    """Two w planes stand for all: the longer a baseline, the more of its samples lie in the upper one."""
    typical = jnp.sqrt(jnp.average(abs(coverage.position) ** 2, weights=coverage.weight))
    u, v = jnp.fft.rfftfreq(2 * size), jnp.fft.fftfreq(2 * size)[:, None]
    offset = (2 * jnp.arange(size) / size - 1) ** 2
    raised = (u > 0) * (jnp.hypot(u, v) / (2 * typical)).clip(max=0.7)
    return raised, jnp.exp(0.7j * w_phase * (offset + offset[:, None]))
