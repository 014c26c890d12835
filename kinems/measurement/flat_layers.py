"""A narrow field as a few flat layers, each of which needs only a two-dimensional transform.

There e = n − 1 varies so little that a polynomial through a few of its values e_k follows the w term:

    exp(2πi w e) ≈ Σ_k exp(2πi w e_k) L_k(e)

The L_k are Lagrange's polynomials. Layer k holds the share L_k(e) of each pixel, and lies flat at height e_k.
"""

from functools import lru_cache
from math import factorial

import numpy as np
from numpy.polynomial.chebyshev import chebpts1

from kinems.sky.grid import ImageGrid

MOST_LAYERS = 7  # w-gridding is quicker than more
WIDEST = 0.5  # the largest l or m; the corners of a wider field near the horizon


def layers_needed(grid: ImageGrid, w_max: float, accuracy: float) -> int | None:
    """For a w of up to `w_max` wavelengths; None if MOST_LAYERS are too few.

    If the w phase varies by φ over the field, K layers at Chebyshev's points err by at most 2 (φ/4)^K / K!.
    """
    if grid.reach > WIDEST:
        return None
    phase = 2 * np.pi * w_max * np.ptp(_height_range(grid))
    counts = range(1, MOST_LAYERS + 1)
    return next((count for count in counts if 2 * (phase / 4) ** count / factorial(count) < accuracy), None)


def layer_heights(grid: ImageGrid, count: int) -> np.ndarray:
    """The e_k, (layer,)."""
    lowest, highest = _height_range(grid)
    return (lowest + highest + chebpts1(count) * (highest - lowest)) / 2


@lru_cache(maxsize=4)
def layer_shares(grid: ImageGrid, count: int) -> np.ndarray:
    """L_k of each pixel, (layer, y, x)."""
    (east, north), nodes = grid.offsets(), layer_heights(grid, count)
    own_height = height(east**2 + north**2)
    shares = np.ones((count, *grid.shape), np.float32)
    for share, node in zip(shares, nodes, strict=True):
        for other in nodes[nodes != node]:
            share *= (own_height - other) / (node - other)
    return shares


def _height_range(grid: ImageGrid) -> np.ndarray:
    """The least and the greatest n − 1 in the field."""
    east, north = grid.east**2, grid.north**2
    return height(np.array([east.max() + north.max(), east.min() + north.min()]))


def height(squared: np.ndarray) -> np.ndarray:
    """n − 1 from l² + m², in a form that does not underflow."""
    return -squared / (1 + np.sqrt(1 - squared))
