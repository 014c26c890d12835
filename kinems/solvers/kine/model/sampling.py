"""Evaluating the field densely where it is bright, and sparsely where it is faint.

Three nested lattices take every ninth, third and single pixel. The coarsest covers the image; each
finer one is interpolated from the one before, and then overwritten at its chosen points.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy.ndimage import gaussian_filter

from kinems.solvers.kine.data.padding import rounded_up

REFINEMENT = 3
FEW_FINE = 128  # points


class Sampling(NamedTuple):
    pixels: Any  # (point, 2): y and x of the coarsest lattice, then of each finer one's chosen points
    chosen: tuple[Any, ...]  # for each finer lattice, the flat indices of its points

    @classmethod
    def dense(cls, size: int) -> "Sampling":
        return cls(_lattice(size, 1), ())

    @staticmethod
    def counts_for(images: list[np.ndarray], frames: int, smooth: bool) -> tuple[int, int] | None:
        """The points that the emission in any of these (y, x) images calls for; None if that saves little.

        A `smooth` sky is resolved by the middle lattice, and needs single pixels only at its peaks.
        """
        needed = []
        for image in images:
            ordered = np.cumsum(np.sort(image, axis=None)[::-1])
            needed.append(
                np.searchsorted(ordered, np.array([0.98, 0.9]) * ordered[-1]) * [2 / REFINEMENT**2, 1]
            )
        size, fewest = len(images[0]), 1536 if frames == 1 else 512
        middle, fine = (
            rounded_up(int(np.clip(count, fewest, 32 * fewest))) for count in np.max(needed, axis=0)
        )
        middle, fine = min(middle, _side(size, REFINEMENT) ** 2), FEW_FINE if smooth else fine
        return (middle, fine) if middle + fine < 0.6 * size**2 else None

    @classmethod
    def adapted(cls, brightness: np.ndarray, counts: tuple[int, ...]) -> "Sampling":
        """The `counts` brightest points of the middle and finest lattices, for a (y, x) image."""
        size = len(brightness)
        pixels, chosen = [_lattice(size, REFINEMENT**2)], []
        for stride, count in zip((REFINEMENT, 1), counts, strict=True):
            points = _lattice(size, stride)
            # The wide blur reaches into the dark around a feature, where it may yet grow or move.
            score = gaussian_filter(brightness, stride) + 0.03 * gaussian_filter(brightness, 3 * stride)
            at_points = score[*points.astype(int).clip(max=size - 1).T]
            chosen.append(np.sort(np.argsort(-at_points, kind="stable")[:count]).astype(np.int32))
            pixels.append(points[chosen[-1]])
        return cls(np.concatenate(pixels), tuple(chosen))

    def expand(self, values: Array, size: int) -> Array:
        """Values at the points, (point,), as an image (y, x)."""
        side = _side(size, REFINEMENT ** len(self.chosen))
        image, used = values[: side**2].reshape(side, side), side**2
        for level, chosen in zip(reversed(range(len(self.chosen))), self.chosen, strict=True):
            cubic = cubic_weights(np.arange(_side(size, REFINEMENT**level)) / REFINEMENT, len(image))
            finer = (cubic @ image @ cubic.T).ravel()
            finer = finer.at[chosen].set(
                values[used : used + len(chosen)], unique_indices=True, mode="promise_in_bounds"
            )
            image, used = finer.reshape(len(cubic), len(cubic)), used + len(chosen)
        return image


def cubic_weights(positions: np.ndarray, count: int) -> np.ndarray:
    """The Catmull-Rom matrix from `count` evenly spaced values to `positions`, in units of their step."""
    positions = np.clip(positions, 0, count - 1)
    nodes = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    gap = abs(positions[:, None] - nodes)
    kernel = np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, ((2.5 - 0.5 * gap) * gap - 4) * gap + 2)
    weights = np.zeros((len(positions), count), np.float32)
    np.add.at(weights, (np.arange(len(positions))[:, None], nodes.clip(0, count - 1)), kernel)
    return weights


def _side(size: int, stride: int) -> int:
    return -(-(size - 1) // stride) + 1


def _lattice(size: int, stride: int) -> np.ndarray:
    side = _side(size, stride)
    return stride * np.indices((side, side), np.float32).reshape(2, -1).T
