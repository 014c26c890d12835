"""A 3 × 3 convolution with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3).

For a 6 × 6 tile d and a kernel g, the 4 × 4 outputs are  A [(G g Gᵀ) ⊙ (B d Bᵀ)] Aᵀ.
The matrices interpolate at 0, ±1, ±2 and ∞ (Lavin and Gray 2016).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

TILE, REACH = 4, 6  # the sides of a tile's outputs and of its inputs
A = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)
B = np.array([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
], np.float32)  # fmt: skip
G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32) / 24


def transformed(kernel: np.ndarray) -> np.ndarray:
    """(3, 3, input, output) to (36, input, output)."""
    return _both_ways(G, kernel).reshape(-1, *kernel.shape[2:])


def tiles(padded: np.ndarray) -> np.ndarray:
    """A view of (y + 2, x + 2, channel) as (y / 4, x / 4, channel, 6, 6)."""
    return sliding_window_view(padded, (REACH, REACH), (0, 1))[::TILE, ::TILE]


def convolve(tiles: np.ndarray, kernel: np.ndarray, outputs: np.ndarray) -> None:
    """Fills the (y, x, channel) `outputs` from `tiles` and a `transformed` kernel."""
    rows, columns, channels = tiles.shape[:3]
    products = _both_ways(B, tiles.transpose(3, 4, 0, 1, 2)).reshape(len(kernel), -1, channels) @ kernel
    squares = _both_ways(A, products).reshape(TILE, TILE, rows, columns, -1)
    outputs.reshape(rows, TILE, columns, TILE, -1)[:] = squares.transpose(2, 0, 3, 1, 4)


def _both_ways(matrix: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """M s Mᵀ, for squares s that lie along the leading axes."""
    new, old = matrix.shape
    return matrix @ (matrix @ squares.reshape(old, -1)).reshape(new, old, -1)
