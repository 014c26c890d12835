"""A clean box: the rectangle of an image's pixels within which a solver looks for emission."""

from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

STEP = 16  # pixels; a network takes sides that are multiples of this
RIM = 24  # pixels inside a box's edge, which must be empty
LEAST_MARGIN, MARGIN = 56, 0.25  # around the emission: in pixels, and as a share of its extent
LARGEST_SHARE = 0.3  # of the image; a larger box would save little time


class Box(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int

    @classmethod
    def around(cls, emission: np.ndarray) -> "Box | None":
        """With a margin about the pixels (y, x) that are true; None if that is much of the image."""
        (top, rows), (left, columns) = _span(emission.max(axis=1)), _span(emission.max(axis=0))
        return cls(top, left, rows, columns) if rows * columns <= LARGEST_SHARE * emission.size else None

    @property
    def pixels(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.rows), slice(self.left, self.left + self.columns)

    def interior(self, shape: tuple[int, ...]) -> np.ndarray:
        """True within the rim, for an image of this `shape`. There is no rim along the image's own edge."""
        inner = [
            slice(run.start and run.start + RIM, run.stop - RIM if run.stop < side else side)
            for run, side in zip(self.pixels, shape, strict=True)
        ]
        inside = np.zeros(shape, bool)
        inside[*inner] = True
        return inside


def _span(emission: np.ndarray) -> tuple[int, int]:
    """The first pixel along one axis, and a length that is quick to transform."""
    first, last = np.flatnonzero(emission)[[0, -1]].tolist()
    wanted = last + 1 - first + 2 * max(LEAST_MARGIN, round(MARGIN * (last - first)))
    length = min(STEP * next_fast_len(-(-wanted // STEP), real=True), len(emission))
    return min(max(0, (first + last + 1 - length) // 2), len(emission) - length), length
