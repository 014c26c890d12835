"""The coordinate network."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class Network(nn.Module):
    """A GELU perceptron, (point, input) to (point, output). The first hidden layer is added to the last.

    Each layer's bias is the last row of its matrix, so that SOAP preconditions the two together.
    """

    width: int
    depth: int
    outputs: int
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> Array:
        he = nn.initializers.he_uniform
        quiet = he() if self.batch_norm else nn.initializers.variance_scaling(0.01, "fan_in", "uniform")
        first = self.param("first", he(), (x.shape[-1] + 1, self.width))
        hidden = self.param("hidden", he(batch_axis=0), (self.depth - 1, self.width + 1, self.width))
        last = self.param("last", quiet, (self.width + 1, self.outputs))
        activations = []
        for matrix in (first, *hidden):
            x = x @ matrix[:-1] + matrix[-1]
            if self.batch_norm:
                # Every step sees the whole grid, so the last step's statistics are the ones to keep.
                x = nn.BatchNorm(use_running_average=not training, momentum=0.0)(x)
            x = nn.gelu(x) if self.batch_norm else _cubic_gelu(x)
            activations.append(x)
        return jnp.add(activations[0], activations[-1]) @ last[:-1] + last[-1]


def _cubic_gelu(x: Array) -> Array:
    """GELU with a cubic for the Gaussian's integral, which takes a quarter off a CPU's step."""
    t = jnp.clip(x / 2.2, -1, 1)
    return x * (0.5 + t * (0.75 - 0.25 * t**2))
