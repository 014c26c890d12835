"""Skies to train on, (y, x) on an arbitrary scale: generated, or cut from the user's images."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from kinems.solvers.learned.training.random_draws import Dice

BLOBS, SOURCES, JET_KNOTS = 8, 96, 96


def generated_sky(key: Array, size: int, largest: Array) -> tuple[Array, Array]:
    """A sky with features up to `largest` pixels in radius, and a smooth field from which to polarise it."""
    dice = Dice(key, 10 * size**2 + 5000)
    broad, fine = _fields(dice, size, 4, 3.8, 5.5), _fields(dice, size, 3, 2.0, 4.2)
    diffuse = _diffuse(dice, broad, fine, 2 * (largest / 2) ** dice.uniform() ** 0.6)
    parts = jnp.stack([diffuse, _jet(dice, size), _clumps(dice, diffuse)])
    present = dice.chance(jnp.array([0.8, 0.25, 0.4]), (3,))
    weights = present * dice.log_uniform(0.1, 10, (3,)).at[0].set(1)
    sky = _unit(_blurred((weights[:, None, None] * parts).sum(axis=0), dice.log_uniform(0.3, 2.5)))
    # Published images carry noise, and are often cut at a contour.
    grain = _blurred(dice.normal(size, size), dice.uniform(0, 1.2))
    sky += weights.any() * dice.chance(0.15) * dice.log_uniform(2e-4, 1e-2) * grain / grain.std()
    sky = _unit((sky - dice.chance(0.5) * dice.log_uniform(3e-4, 0.1)).clip(0))
    points = (dice.chance(0.35) | ~weights.any()) * dice.log_uniform(0.3, 1000) * _points(dice, size)
    return sky + points, broad[3]


def stored_sky(key: Array, images: Array, size: int) -> tuple[Array, Array]:
    """A random part of one of `images`, (image, y, x), turned and mirrored at random."""
    dice = Dice(key, size**2 + 100)
    image = images[dice.uniform(0, len(images)).astype(int)]
    image = jnp.where(dice.chance(0.5), image, image.T)
    for axis in (0, 1):
        image = jnp.where(dice.chance(0.5), image, jnp.flip(image, axis))
    centre = jnp.stack(_positions_by_brightness(dice, jnp.sqrt(image), 1))[:, 0] + size * dice.uniform(
        -0.3, 0.3, (2,)
    )
    corner = (centre - size / 2).clip(0, len(image) - size).astype(int)
    return jax.lax.dynamic_slice(image, corner, (size, size)), _fields(dice, size, 1, 3.8, 5.5)[0]


def _unit(image: Array) -> Array:
    return image / (image.max() + 1e-20)


def _frequency(size: int) -> Array:
    return jnp.hypot(jnp.fft.fftfreq(size)[:, None], jnp.fft.rfftfreq(size))


def _blurred(image: Array, sigma: Array) -> Array:
    kernel = _gaussians(jnp.arange(len(image)), sigma + 0.05, len(image))
    return kernel @ image @ kernel.T


def _gaussians(centres: Array, sigma: Array, size: int) -> Array:
    """(centre, pixel), each summing to about 1."""
    sigma = jnp.asarray(sigma)[..., None]
    profile = jnp.exp(-0.5 * ((jnp.arange(size) - centres[:, None]) / sigma) ** 2)
    return profile / jnp.maximum(2.5066 * sigma, profile.sum(axis=1, keepdims=True))


def _fields(dice: Dice, size: int, count: int, shallowest: float, steepest: float) -> Array:
    """Gaussian random fields of unit variance whose power falls with a slope in this range."""
    slope, largest = (
        dice.uniform(shallowest, steepest, (count, 1, 1)),
        dice.log_uniform(12, 300, (count, 1, 1)),
    )
    amplitude = (1 + (largest * _frequency(size)) ** 2) ** (-slope / 4)
    fields = jnp.fft.irfft2(jnp.fft.rfft2(dice.normal(count, size, size)) * amplitude.at[:, 0, 0].set(0))
    return fields / fields.std(axis=(1, 2), keepdims=True)


def _diffuse(dice: Dice, broad: Array, fine: Array, scale: Array) -> Array:
    """Warped haloes, lobes and shells, times turbulence and filaments."""
    size, each = broad.shape[-1], (BLOBS, 1, 1)
    pixels = jnp.indices((size, size)) * 1.0
    y, x = pixels + dice.uniform(0, 0.2) * scale * broad[:2]
    centre = size * (dice.uniform(0.25, 0.75) + 1j * dice.uniform(0.25, 0.75))
    centres = centre + scale * dice.log_uniform(1, 3) * dice.uniform(0, 1.2, each) * dice.angle(*each)
    offset = (x + 1j * y - centres) * dice.angle(*each) / (1 + scale * dice.log_uniform(0.1, 1, each))
    radius = jnp.hypot(offset.real, offset.imag * dice.log_uniform(1, 3, each))
    radius = jnp.where(dice.chance(0.12, each), abs(radius - 1) * dice.uniform(2, 8, each), radius)
    halo = (1 + (2 * radius) ** 2) ** -dice.uniform(0.8, 2.5, each)
    profiles = jnp.where(dice.chance(0.1, each), halo, jnp.exp(-(radius ** dice.log_uniform(0.7, 7, each))))
    present = dice.chance(dice.uniform(0, 0.9), each).at[0].set(True)
    envelope = (present * dice.log_uniform(0.03, 1, each) * profiles).sum(axis=0)

    swirled = pixels + dice.log_uniform(0.3, 8) * broad[1:3]
    turbulence = map_coordinates(fine[0], list(swirled), order=1, mode="wrap")
    ridges = jnp.exp(
        -abs(broad[2] + dice.uniform(0, 0.5) * fine[1]) / dice.log_uniform(0.05, 0.5) + 0.7 * fine[2]
    )
    texture = jnp.exp(dice.uniform(0, 1.2) ** 2 * turbulence)
    return _unit(envelope * texture * (1 + dice.chance(0.5) * dice.log_uniform(0.3, 6) * ridges))


def _spots(y: Array, x: Array, sigma: Array, flux: Array, size: int) -> Array:
    return (flux[:, None] * _gaussians(y, sigma, size)).T @ _gaussians(x, sigma, size)


def _jet(dice: Dice, size: int) -> Array:
    """A bending, widening chain of knots that may end in hot spots."""
    along = jnp.linspace(-dice.uniform() * dice.chance(0.6), 1, JET_KNOTS)
    bend = dice.uniform(0, 0.2) * along * jnp.sin(dice.uniform(0, 7) * along + dice.uniform(0, 7))
    path = (along + 1j * bend) * dice.angle() * dice.log_uniform(8, size / 2)
    path += size * (dice.uniform(0.3, 0.7) + 1j * dice.uniform(0.3, 0.7))
    sigma = 0.6 + dice.log_uniform(0.3, 6) * abs(along) * dice.log_uniform(0.6, 1.5, (JET_KNOTS,))
    flux = jnp.exp(dice.uniform(0.2, 2) * dice.normal(JET_KNOTS) + dice.uniform(-4, 3) * abs(along))
    return _unit(_spots(path.imag, path.real, sigma, flux, size))


def _positions_by_brightness(dice: Dice, image: Array, count: int) -> tuple[Array, Array]:
    rows = jnp.cumsum(image.sum(axis=1))
    y = (rows < rows[-1] * dice.uniform(shape=(count, 1))).sum(axis=1)
    columns = jnp.cumsum(image[y], axis=1)
    return y, (columns < columns[:, -1:] * dice.uniform(shape=(count, 1))).sum(axis=1)


def _fluxes(dice: Dice) -> Array:
    """From one to SOURCES of them are not zero."""
    present = jnp.arange(SOURCES) < dice.log_uniform(0.5, SOURCES)
    return present * dice.log_uniform(3, 3e4) ** -(dice.uniform(shape=(SOURCES,)) ** 0.6).at[0].set(0)


def _clumps(dice: Dice, diffuse: Array) -> Array:
    """Compact sources, mostly where the diffuse emission is."""
    y, x = jnp.stack(_positions_by_brightness(dice, diffuse ** dice.uniform(0.1, 1), SOURCES)) + dice.normal(
        2, SOURCES
    )
    sigma = 0.5 + dice.log_uniform(0.1, 2) * dice.log_uniform(0.4, 2.5, (SOURCES,))
    return _unit(_spots(y, x, sigma, jnp.sqrt(_fluxes(dice)) * sigma, len(diffuse)))


def _points(dice: Dice, size: int) -> Array:
    """On pixels, or between them, where only a kernel with negative lobes gives a point's visibilities."""
    places = dice.uniform(2, size - 3, (2, SOURCES))
    offset = jnp.arange(size) - jnp.where(dice.chance(0.5), places, places.round())[..., None]
    y, x = jnp.sinc(offset) * jnp.exp(-0.5 * (offset / dice.uniform(1, 2)) ** 2)
    return (_fluxes(dice)[:, None] * y).T @ x
