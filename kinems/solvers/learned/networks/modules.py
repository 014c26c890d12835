"""Layers in JAX, for features (y, x, channel), and networks that are made of them.

A network makes its layers as it runs. Each is named by its kind and the order of its making, as in `Conv_3`,
and finds its weights under that name. Names, first weights and arithmetic are as in Flax, which is not
used because it installs dozens of further packages.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import initializers, relu, sigmoid, silu

from kinems.solvers.learned.networks.layers import folded, unfolded

__all__ = ["initializers", "relu", "sigmoid", "silu"]

Variables = dict[str, Any]  # "params", and "batch_stats" if there is a batch norm
Initialiser = Callable[[Array, tuple[int, ...]], Array]

USUAL_START = initializers.lecun_normal()
AXES = "NHWC", "HWIO", "NHWC"  # of a convolution's inputs, kernel and outputs
LEAST_VARIANCE = 1e-5


@dataclass
class _Run:
    """One run of a network. With a `key`, it draws the variables that it needs."""

    variables: Variables
    key: Array | None = None
    made: Counter[str] = field(default_factory=Counter)

    def variable(self, path: Sequence[str], start: Initialiser, shape: tuple[int, ...]) -> Array:
        branch = self.variables
        for name in path[:-1]:
            branch = branch[name] if self.key is None else branch.setdefault(name, {})
        if self.key is not None and path[-1] not in branch:
            # A layer has one random array, whose key follows from the layer's name.
            number = int.from_bytes(sha1(path[1].encode() + b"\1").digest()[:4], "big")
            branch[path[-1]] = start(jax.random.fold_in(self.key, jnp.uint32(number)), shape)
        return branch[path[-1]]


_RUN: ContextVar[_Run] = ContextVar("run")


class Module:
    """A network: a subclass's `__call__` makes its layers and applies them."""

    __call__: Callable[..., Any]

    def init(self, key: Array, *arguments: Any) -> Variables:
        """Variables with which to start training."""
        self._ran(run := _Run({}, key), arguments)
        return run.variables

    def apply(self, variables: Variables, *arguments: Any, mutable: Sequence[str] = ()) -> Any:
        """The output. If some collections of variables are `mutable`, their new values follow it."""
        run = _Run(jax.tree.map(lambda leaf: leaf, variables))  # the caller's dictionaries stay as they are
        output = self._ran(run, arguments)
        changed = {name: tree for name, tree in run.variables.items() if name in mutable}
        return (output, changed) if mutable else output

    def _ran(self, run: _Run, arguments: Sequence[Any]) -> Any:
        token = _RUN.set(run)
        try:
            return self(*arguments)
        finally:
            _RUN.reset(token)


class _Layer:
    def __post_init__(self) -> None:
        self.run, kind = _RUN.get(), type(self).__name__
        self.name = f"{kind}_{self.run.made[kind]}"
        self.run.made[kind] += 1

    def weights(self, name: str, start: Initialiser, shape: tuple[int, ...], dtype: Any = None) -> Array:
        return jnp.asarray(self.run.variable(("params", self.name, name), start, shape), dtype)


@dataclass
class Dense(_Layer):
    width: int
    dtype: Any = None  # in which it computes; by default, single precision
    kernel_init: Initialiser = USUAL_START

    def __call__(self, features: Array) -> Array:
        kernel = self.weights("kernel", self.kernel_init, (features.shape[-1], self.width), self.dtype)
        bias = self.weights("bias", initializers.zeros, (self.width,), self.dtype)
        return features.astype(kernel.dtype) @ kernel + bias


@dataclass
class Conv(_Layer):
    """With zeros beyond the edges."""

    width: int
    shape: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    use_bias: bool = True
    dtype: Any = None
    kernel_init: Initialiser = USUAL_START

    def __call__(self, features: Array) -> Array:
        shape = *self.shape, features.shape[-1], self.width
        kernel = self.weights("kernel", self.kernel_init, shape, self.dtype)
        outputs = self._convolved(features.astype(kernel.dtype), kernel)
        if not self.use_bias:
            return outputs
        return outputs + self.weights("bias", initializers.zeros, (self.width,), self.dtype)

    def _convolved(self, features: Array, kernel: Array) -> Array:
        if self.strides == (1, 1):
            return _convolution(features, kernel, "SAME")
        # A 4 × 4 kernel with a stride of 2 is a 2 × 2 one on folded pixels.
        squares = kernel.reshape(2, 2, 2, 2, *kernel.shape[2:]).swapaxes(1, 2).reshape(2, 2, -1, self.width)
        return _convolution(folded(jnp.pad(features, [(1, 1), (1, 1), (0, 0)])), squares, "VALID")


class ConvTranspose(Conv):
    """A 3 × 3 kernel that doubles the image's size."""

    def _convolved(self, features: Array, kernel: Array) -> Array:
        # Along each axis, output 2i is k₀ x[i − 1] + k₂ x[i], and output 2i + 1 is k₁ x[i].
        order = jnp.array([0, 3, 2, 1])
        taps = jnp.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)])[order][:, order]
        squares = taps.reshape(2, 2, 2, 2, *kernel.shape[2:]).transpose(0, 2, 4, 1, 3, 5)
        return unfolded(_convolution(features, squares.reshape(2, 2, -1, 4 * self.width), [(1, 0), (1, 0)]))


def _convolution(features: Array, kernel: Array, padding: Any) -> Array:
    """Without strides, whose gradients take a CPU ten times as long."""
    return jax.lax.conv_general_dilated(features[None], kernel, (1, 1), padding, dimension_numbers=AXES)[0]


@dataclass
class BatchNorm(_Layer):
    """Scales each channel by its statistics over the pixels and the mapped axis, or by running means."""

    use_running_average: bool
    momentum: float
    axis_name: str

    def __call__(self, features: Array) -> Array:
        shape, starts = features.shape[-1:], {"mean": initializers.zeros, "var": initializers.ones}
        kept = {
            name: self.run.variable(("batch_stats", self.name, name), starts[name], shape) for name in starts
        }
        used = kept
        if not self.use_running_average and self.run.key is None:
            mean, square = jax.lax.pmean((features.mean((0, 1)), (features**2).mean((0, 1))), self.axis_name)
            used = {"mean": mean, "var": jnp.maximum(square - mean**2, 0)}
            self.run.variables["batch_stats"][self.name] = {
                name: self.momentum * kept[name] + (1 - self.momentum) * used[name] for name in kept
            }
        scale = self.weights("scale", initializers.ones, shape) * jax.lax.rsqrt(used["var"] + LEAST_VARIANCE)
        return (features - used["mean"]) * scale + self.weights("bias", initializers.zeros, shape)


def max_pool(features: Array) -> Array:
    """The largest of each 2 × 2 pixels."""
    rows = jnp.maximum(features[::2], features[1::2])
    return jnp.maximum(rows[:, ::2], rows[:, 1::2])
