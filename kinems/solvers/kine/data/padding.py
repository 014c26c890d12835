"""Frames of unequal length as one array, so that one compiled step serves them all."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

T = TypeVar("T")

_SINGLE = {"f": np.float32, "c": np.complex64, "i": np.int32, "b": np.bool_}


def rounded_up(count: int) -> int:
    """One of four lengths an octave, so that similar observations share compiled code."""
    step = 1 << max(0, count.bit_length() - 3)
    return max(1, -(-count // step) * step)


def stacked(trees: Sequence[T], *, single: bool = True) -> T:
    """Each leaf padded with zeros and stacked on a new first axis. Axes of under 8 keep their length."""

    def stack(*leaves: np.ndarray) -> np.ndarray:
        shape = [rounded_up(int(size)) for size in np.max([np.shape(leaf) for leaf in leaves], axis=0)]
        whole = np.zeros((len(leaves), *shape), _SINGLE[leaves[0].dtype.kind] if single else leaves[0].dtype)
        for frame, leaf in enumerate(leaves):
            whole[frame, ...][tuple(map(slice, leaf.shape))] = leaf
        return whole

    return jax.tree.map(stack, *trees)
