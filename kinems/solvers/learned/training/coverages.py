"""Coverages to train on. A sample's position is u + iv, in cycles a pixel."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.data.block import Block
from kinems.measurement.weighting import add_to_density, empty_density, require_samples
from kinems.sky.grid import ImageGrid
from kinems.solvers.learned.training.random_draws import Dice

STATIONS = 40
FIRST, SECOND = np.triu_indices(STATIONS, 1)
BINS_PER_CELL = 4
PAPER_SAMPLES_PER_PIXEL = 0.5


class Coverage(NamedTuple):
    position: Any  # (sample,)
    weight: Any
    error: Any = 0j  # what gain errors of unit size would add to each sample, over its value

    def gridded(self, size: int) -> tuple[Array, Array]:
        """Weights, and weighted errors, on the real transform of 2 size × 2 size pixels.

        Samples past the Nyquist limit are lost.
        """
        mirrored = self.position.real < 0
        position = 2 * size * jnp.where(mirrored, -self.position, self.position)
        u, v = position.real.round().astype(int), position.imag.round().astype(int)
        weight = self.weight * (u < size) * (abs(v) < size)
        errors = weight * self.error.real, weight * jnp.where(mirrored, -1, 1) * self.error.imag
        weight, real, imaginary = (
            jnp.zeros((2 * size, size + 1)).at[v % (2 * size), u].add(one) for one in (weight, *errors)
        )
        return _with_conjugates(weight), _with_conjugates(real + 1j * imaginary)


def _with_conjugates(half: Array) -> Array:
    return half.at[:, 0].add(jnp.roll(half[::-1, 0], 1).conj())


def measured_coverage(blocks: Iterable[Block], grid: ImageGrid) -> Coverage:
    """The coverage of some data, binned finely enough for images on this `grid`."""
    size = BINS_PER_CELL * grid.size
    fine = ImageGrid(size, grid.cell)
    counted = empty_density(fine, 1)
    for block in blocks:
        add_to_density(counted, fine, block)
    density = counted[0, :-1]
    require_samples(density.any())
    (cells,) = np.nonzero(density)
    v, u = np.divmod(cells, size)
    position = (size / 2 - u - 0.5 + 1j * (v + 0.5)) / size  # east is towards x = 0
    return Coverage(position.astype(np.complex64), (density[cells] / density.max()).astype(np.float32))


def varied_coverage(key: Array, coverage: Coverage) -> Coverage:
    """Another observation by the same array: turned, foreshortened, and at a nearby frequency."""
    count = len(coverage.weight)
    dice = Dice(key, 4 + count)
    turned = coverage.position * dice.angle()
    squashed = turned.real + 1j * turned.imag * dice.uniform(0.7, 1)
    return Coverage(squashed * dice.angle() * dice.log_uniform(0.8, 1.25), coverage.weight, dice.angle(count))


def paper_coverage(key: Array, size: int) -> Coverage:
    """Gaussian, with σ = π/3 radians a pixel."""
    count = round(PAPER_SAMPLES_PER_PIXEL * size**2)
    dice = Dice(key, 3 * count)
    u, v = dice.normal(2, count) / 6
    return Coverage(u + 1j * v, jnp.ones(count), dice.angle(count))


def invented_coverage(key: Array, size: int) -> Coverage:
    """The tracks of a random array, or a random scatter, often without short spacings."""
    shape = len(FIRST), max(64, size // 2)
    dice = Dice(key, 7 * shape[0] * shape[1] + 5000)
    scatter = dice.normal(*shape) + 1j * dice.normal(*shape)
    scatter *= abs(scatter) ** dice.uniform(-0.5, 0.8).clip(0)
    drawn = dice.chance(dice.log_uniform(0.02, 4) * size**2 / (shape[0] * shape[1]), shape)
    scattered = Coverage(scatter, drawn, dice.angle(*shape))
    position, weight, error = jax.tree.map(
        partial(jnp.where, dice.chance(0.17)), scattered, _tracks(dice, shape[1])
    )

    position /= ((weight * abs(position) ** 8).sum() / weight.sum()) ** (1 / 8)
    weight *= abs(position) > dice.chance(0.1) * dice.log_uniform(0.05, 0.6)
    position *= (0.08 + 0.38 * dice.uniform() ** 1.3) * dice.angle()
    weight *= abs(position) > dice.chance(0.4) * dice.uniform(0, 4 / size)
    return Coverage(position.ravel(), weight.ravel() + 1e-9, error.ravel())


def _tracks(dice: Dice, times: int) -> Coverage:
    """(baseline, time), for some of the stations, in a few scans or in many."""
    stations, clock = _layout(dice), jnp.linspace(-1, 1, times)
    baselines = (stations[FIRST] - stations[SECOND])[:, None]
    hours = dice.uniform(-0.5, 0.5) + jnp.pi / 2 * dice.uniform(0.1, 1) ** 1.5 * clock
    turned, sine = baselines * jnp.exp(1j * hours), dice.uniform(0.1, 1) ** 0.5
    polar = dice.uniform(0, 0.8) * baselines.real
    position = turned.imag + 1j * (sine * turned.real + jnp.sqrt(1 - sine**2) * polar)
    bandwidth = dice.chance(0.4) * dice.log_uniform(0.01, 0.3)
    position *= 1 + bandwidth * dice.uniform(-1, 1, turned.shape)

    sensitivity = jnp.exp(dice.uniform(0, 0.5) * dice.normal(STATIONS))
    sensitivity *= jnp.arange(STATIONS) < 5 + (STATIONS - 4) * dice.uniform() ** 0.6
    duty = jnp.where(dice.chance(0.3), dice.log_uniform(0.03, 0.5), dice.uniform(0.7, 1.3))
    observing = (clock + 1) * dice.log_uniform(1, 8) % 1 < duty
    weight = (sensitivity[FIRST] * sensitivity[SECOND])[:, None] * observing

    waves = 3, STATIONS, 1
    gains = (
        dice.angle(*waves)
        * jnp.cos(dice.log_uniform(1, 40) * dice.normal(*waves) * clock + dice.uniform(0, 7, waves))
    ).sum(axis=0)
    gains *= 0.5 * jnp.exp(0.5 * dice.normal(STATIONS, 1))
    steady = dice.uniform(0, 0.5) * dice.angle(len(FIRST), 1)  # errors that do not close
    return Coverage(position, weight, gains[FIRST] + gains[SECOND].conj() + steady)


def _layout(dice: Dice) -> Array:
    """Stations (east + i north) in a cloud that may have a dense core, on three arms, or on a line."""
    index = jnp.arange(STATIONS)
    spread = dice.uniform(0, 1.3)
    cloud = jnp.sqrt(dice.uniform(shape=index.shape)) * jnp.exp(spread * dice.normal(STATIONS).clip(-2, 1.6))
    along = (index // 3 + 1 + dice.uniform(-0.2, 0.2, index.shape)) ** dice.uniform(1.3, 2)
    arms = along * jnp.exp(2j * jnp.pi * index / 3) * dice.angle()
    line = 1j * (
        index + 1 + dice.uniform(0, 0.8) * dice.normal(STATIONS).clip(-1, 1) * dice.chance(0.7)
    ) ** dice.uniform(1, 1.6)
    kind = dice.uniform()
    return jnp.select([kind < 0.6, kind < 0.88], [cloud * dice.angle(STATIONS), arms], line)
