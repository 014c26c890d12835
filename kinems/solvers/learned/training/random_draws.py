"""Random numbers inside compiled code."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

Number = float | Array


class Dice:
    """Deals out one array of uniform numbers, since every call to a generator is slow to compile."""

    def __init__(self, key: Array, supply: int) -> None:
        self._numbers, self._used = jax.random.uniform(key, (supply,), minval=1e-7), 0

    def uniform(self, low: Number = 0.0, high: Number = 1.0, shape: tuple[int, ...] = ()) -> Array:
        start, self._used = self._used, self._used + math.prod(shape)
        return low + (high - low) * self._numbers[start : self._used].reshape(shape)

    def log_uniform(self, low: Number, high: Number, shape: tuple[int, ...] = ()) -> Array:
        return low * (high / low) ** self.uniform(shape=shape)

    def normal(self, *shape: int) -> Array:
        return ndtri(self.uniform(shape=shape))

    def chance(self, probability: Number, shape: tuple[int, ...] = ()) -> Array:
        return self.uniform(shape=shape) < probability

    def angle(self, *shape: int) -> Array:
        """Complex numbers of unit length."""
        return jnp.exp(2j * jnp.pi * self.uniform(shape=shape))
