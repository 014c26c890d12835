"""Coverages to train on. A sample's position is u + iv, in cycles a pixel."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.visibilities import Block
from kinems.imagers.learned.training.dice import Dice
from kinems.operators.weighting import Weighting

STATIONS, TIMES = 40, 64
BINS_PER_CELL = 4
PAPER_SAMPLES_PER_PIXEL = 0.5


class Coverage(NamedTuple):
    position: Any  # (sample,)
    weight: Any

    def gridded(self, size: int) -> Array:
        """Weights on the real transform of 2 size × 2 size pixels; samples past the Nyquist limit are lost."""
        position = 2 * size * self.position * jnp.where(self.position.real < 0, -1, 1)
        u, v = position.real.round().astype(int), position.imag.round().astype(int)
        weight = self.weight * (u < size) * (abs(v) < size)
        half = jnp.zeros((2 * size, size + 1)).at[v % (2 * size), u].add(weight)
        return half.at[:, 0].add(jnp.roll(half[::-1, 0], 1))


def measured_coverage(blocks: Iterable[Block], grid: ImageGrid) -> Coverage:
    """The coverage of some data, binned finely enough for images on this `grid`."""
    size = BINS_PER_CELL * grid.size
    density = np.sum([Weighting().density(ImageGrid(size, grid.cell), block)[0] for block in blocks], axis=0)
    if not density.any():
        raise InputError("Every baseline is too long for pixels of this size", "Use a smaller --cell")
    (cells,) = np.nonzero(density)
    v, u = np.divmod(cells, size)
    position = (size / 2 - u - 0.5 + 1j * (v + 0.5)) / size  # east is towards x = 0
    return Coverage(position.astype(np.complex64), (density[cells] / density.max()).astype(np.float32))


def varied_coverage(key: Array, coverage: Coverage) -> Coverage:
    """Another observation by the same array: turned, foreshortened, and at a nearby frequency."""
    dice = Dice(key, 4)
    turned = coverage.position * dice.angle()
    squashed = turned.real + 1j * turned.imag * dice.uniform(0.7, 1)
    return Coverage(squashed * dice.angle() * dice.log_uniform(0.8, 1.25), coverage.weight)


def paper_coverage(key: Array, size: int) -> Coverage:
    """Gaussian, with σ = π/3 radians a pixel."""
    count = round(PAPER_SAMPLES_PER_PIXEL * size**2)
    u, v = Dice(key, 2 * count).normal(2, count) / 6
    return Coverage(u + 1j * v, jnp.ones(count))


def invented_coverage(key: Array, size: int) -> Coverage:
    """The tracks of a random array, or a random scatter, with random flags and weights."""
    first, second = np.triu_indices(STATIONS, 1)
    shape = len(first), TIMES
    dice = Dice(key, 5 * len(first) * TIMES + 5000)
    stations = _layout(dice)
    hours = dice.uniform(-0.5, 0.5) + jnp.pi / 2 * dice.uniform(0.1, 1) ** 1.5 * jnp.linspace(-1, 1, TIMES)
    turned = (stations[first] - stations[second])[:, None] * jnp.exp(1j * hours)
    polar = dice.uniform(0, 0.8) * (stations[first] - stations[second]).real[:, None]
    sine = dice.uniform(0.1, 1) ** 0.5
    tracks = turned.imag + 1j * (sine * turned.real + jnp.sqrt(1 - sine**2) * polar)
    tracks *= 1 + dice.chance(0.5) * dice.log_uniform(0.01, 0.3) * dice.uniform(-1, 1, shape)  # bandwidth
    sensitivity = jnp.exp(dice.uniform(0, 0.5) * dice.normal(STATIONS))
    sensitivity *= jnp.arange(STATIONS) < 7 + (STATIONS - 6) * dice.uniform() ** 0.6
    on_tracks = (sensitivity[first] * sensitivity[second])[:, None] * ~dice.chance(
        dice.uniform(-0.3, 0.3), (TIMES,)
    )

    scatter = dice.normal(*shape) + 1j * dice.normal(*shape)
    scatter *= abs(scatter) ** dice.uniform(-0.5, 1).clip(0)
    drawn = dice.chance(dice.log_uniform(0.03, 4) * size**2 / (len(first) * TIMES), shape)
    scattered = dice.chance(0.2)
    position, weight = jnp.where(scattered, scatter, tracks), jnp.where(scattered, drawn, on_tracks)

    longest = ((weight * abs(position) ** 8).sum() / weight.sum()) ** (1 / 8)
    position *= dice.uniform(0.08, 0.45) * dice.angle() / longest
    weight *= abs(position) > dice.chance(0.4) * dice.uniform(0, 0.035).clip(
        max=4 / size
    )  # no short spacings
    return Coverage(position.ravel(), weight.ravel() + 1e-9)


def _layout(dice: Dice) -> Array:
    """Stations (east + i north) in a cloud that may have a dense core, on three arms, or on a line."""
    index = jnp.arange(STATIONS)
    spread = dice.uniform(0, 1.3)
    cloud = jnp.sqrt(dice.uniform(shape=index.shape)) * jnp.exp(spread * dice.normal(STATIONS).clip(-2, 1.6))
    along = (index // 3 + 1 + dice.uniform(-0.2, 0.2, index.shape)) ** dice.uniform(1.3, 2)
    arms = along * jnp.exp(2j * jnp.pi * index / 3) * dice.angle()
    line = 1j * (
        index + dice.uniform(0, 0.8) * dice.normal(STATIONS).clip(-1, 1) * dice.chance(0.7)
    ) ** dice.uniform(1, 1.6)
    kind = dice.uniform()
    return jnp.select([kind < 0.6, kind < 0.88], [cloud * dice.angle(STATIONS), arms], line)
