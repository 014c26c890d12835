"""The parts that every network shares. Features are (y, x, channel); batches come from `jax.vmap`."""

from collections.abc import Callable
from typing import Any, Protocol

from kinems.measurement.convolution import Array

BATCH = "batch"  # the name of the mapped axis

Layer = Callable[[Array], Array]


class Layers(Protocol):
    """What the GU-Net asks of a library. Layers are matched to their weights in the order of their making.

    In training, a layer's weights `start` with this variance over the usual one, and it computes in `dtype`.
    """

    xp: Any  # `numpy` or `jax.numpy`
    inner_type: Any  # of the U-Net's inner layers

    def dense(self, width: int, start: float | None = None, dtype: Any = None) -> Layer: ...

    def convolution(
        self, width: int, side: int, stride: int = 1, bias: bool = True, start: float | None = None,
        dtype: Any = None,
    ) -> Layer:  # fmt: skip
        """With a square kernel, and zeros beyond the edges."""

    def sigmoid(self, values: Array) -> Array: ...

    def silu(self, values: Array) -> Array: ...

    def constant(self, values: Any) -> Any:
        """The values, through which no gradient flows."""

    def tamed(self, values: Array) -> Array:
        """The values, with their gradient's length limited, so that no one example rules a training step."""

    def repeated(self, step: Callable[[Any], Any], start: Any, times: int) -> Any: ...


def u_shape(
    features: Array,
    levels: int,
    block: Callable[[Array, int], Array],
    down: Callable[[Array, int], Array],
    join: Callable[[Array, Array, int], Array],
) -> Array:
    """A `block` at each of `levels` scales on the way down, and at all but the coarsest on the way up.

    `down` halves the features' size; `join` doubles it and merges the skipped features. Each is also
    given the level that it leads to, with 0 the finest.
    """
    skipped = []
    for level in range(levels):
        features = block(down(features, level) if level else features, level)
        skipped.append(features)
    for level in reversed(range(levels - 1)):
        features = block(join(features, skipped[level], level), level)
    return features


def folded(features: Array) -> Array:
    """Half the size, with each 2 × 2 pixels as channels."""
    height, width, channels = features.shape
    squares = features.reshape(height // 2, 2, width // 2, 2 * channels)
    return squares.swapaxes(1, 2).reshape(height // 2, width // 2, 4 * channels)


def unfolded(features: Array) -> Array:
    """The inverse of `folded`."""
    height, width, channels = features.shape
    squares = features.reshape(height, width, 2, channels // 2)
    return squares.swapaxes(1, 2).reshape(2 * height, 2 * width, channels // 4)
