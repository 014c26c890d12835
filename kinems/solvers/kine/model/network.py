"""The coordinate network."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

GELU_REACH = 2.2  # beyond ± this, the cubic GELU is x or 0
QUIET = 0.005  # of the usual variance: a last layer that starts near zero gives a flat image


@dataclass(frozen=True)
class Network:
    """A GELU perceptron, (input, point) to (output, point). The first hidden layer is added to the last.

    Each layer's bias is the last row of its matrix, so that SOAP preconditions the two together.
    """

    width: int
    depth: int
    outputs: int
    batch_norm: bool = False

    def initial(self, rng: np.random.Generator, inputs: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """He's uniform weights, and the statistics of any batch norm."""

        def uniform(*shape: int, variance: float = 1.0) -> np.ndarray:
            return (np.sqrt(6 * variance / shape[-2]) * rng.uniform(-1, 1, shape)).astype(np.float32)

        params = {
            "first": uniform(inputs + 1, self.width),
            "hidden": uniform(self.depth - 1, self.width + 1, self.width),
            "last": uniform(self.width + 1, self.outputs, variance=1.0 if self.batch_norm else QUIET),
        }
        names = [f"BatchNorm_{layer}" for layer in range(self.depth * self.batch_norm)]
        zeros, ones = np.zeros(self.width, np.float32), np.ones(self.width, np.float32)
        return (
            params | {name: {"scale": ones, "bias": zeros} for name in names},
            {name: {"mean": zeros, "var": ones} for name in names},
        )

    def apply(
        self, params: dict[str, Any], x: Array, statistics: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """The outputs, and the batch norm's statistics: those given, or else those of these points."""
        activations, used = [], {}
        for layer, matrix in enumerate((params["first"], *params["hidden"])):
            x = _dense(matrix, x)
            if self.batch_norm:
                name = f"BatchNorm_{layer}"
                used[name] = statistics[name] if statistics else {"mean": x.mean(1), "var": x.var(1)}
                scale = params[name]["scale"] * jax.lax.rsqrt(used[name]["var"] + 1e-5)
                x = (x - used[name]["mean"][:, None]) * scale[:, None] + params[name]["bias"][:, None]
            x = jax.nn.gelu(x) if self.batch_norm else _cubic_gelu(x)
            activations.append(x)
        return _dense(params["last"], activations[0] + activations[-1]), used


def _dense(matrix: Array, x: Array) -> Array:
    return matrix[:-1].T @ x + matrix[-1][:, None]


@jax.custom_jvp
def _cubic_gelu(x: Array) -> Array:
    """GELU with a cubic for the Gaussian's integral, which takes a quarter off a CPU's step."""
    t = jnp.clip(x * (1 / GELU_REACH), -1, 1)
    return x * (0.5 + t * (0.75 - 0.25 * t**2))


@_cubic_gelu.defjvp
def _cubic_gelu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    t = jnp.clip(primals[0] * (1 / GELU_REACH), -1, 1)
    return _cubic_gelu(primals[0]), tangents[0] * (0.5 + t * (1.5 - t**2))
