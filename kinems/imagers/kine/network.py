"""The coordinate network."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class Layer(nn.Module):
    """A dense layer whose bias is the last row of its matrix, so that SOAP preconditions both."""

    width: int
    gain: float = 2.0  # He's

    @nn.compact
    def __call__(self, x: Array) -> Array:
        initial = nn.initializers.variance_scaling(self.gain, "fan_in", "uniform")
        matrix = self.param("matrix", initial, (x.shape[-1] + 1, self.width))
        return x @ matrix[:-1] + matrix[-1]


class Network(nn.Module):
    """A GELU perceptron, (point, input) to (point, output). The first hidden layer is added to the last."""

    width: int
    depth: int
    outputs: int
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> Array:
        hidden = []
        for _ in range(self.depth):
            x = Layer(self.width)(x)
            if self.batch_norm:
                # Every step sees the whole grid, so the last step's statistics are the ones to keep.
                x = nn.BatchNorm(use_running_average=not training, momentum=0.0)(x)
            x = nn.gelu(x)
            hidden.append(x)
        return Layer(self.outputs, 2.0 if self.batch_norm else 0.01)(jnp.add(hidden[0], hidden[-1]))
