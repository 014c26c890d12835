"""Minimising a quadratic χ² by preconditioned conjugate gradients."""

from collections.abc import Callable

import numpy as np


def minimised(
    normal: Callable[[np.ndarray], np.ndarray],
    values: np.ndarray,
    left: np.ndarray,
    scaling: np.ndarray,
    steps: int,
) -> np.ndarray:
    """The real or complex `values` x, after at most so many `steps` towards H x = b.

    `normal` applies H, in units of the noise. `left` is b − H x, and `scaling` is about 1 over H's diagonal.
    """
    direction = scaling * left
    size = _dot(left, direction)
    for _ in range(steps):
        if size < 1:  # what χ² could still gain
            break
        response = normal(direction)
        length = size / _dot(direction, response)
        values, left = values + length * direction, left - length * response
        size, last = _dot(left, scaling * left), size
        direction = scaling * left + size / last * direction
    return values


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float((a.conj() * b).real.sum(dtype=float))
