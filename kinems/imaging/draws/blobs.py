"""An image as a sum of smooth blobs: single pixels, and then cubic B-splines that double in width."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

SPLINE = np.array([1, 4, 6, 4, 1]) / 8  # a B-spline in terms of five of half its width
FEWEST = 5  # blobs across the field, at the widest level


@dataclass(frozen=True)
class Blobs:
    """At level j they lie 2^j pixels apart, and those of one level add up to 1 in every pixel.

    Amplitudes are in Jy/pixel, as one vector that holds each level's (row, column) array in turn.
    """

    shape: tuple[int, int]

    @cached_property
    def profiles(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        """For each level, its blobs along y and along x, (pixel, blob)."""
        found = [(sparse.eye_array(self.shape[0]).tocsr(), sparse.eye_array(self.shape[1]).tocsr())]
        for rows, columns in self._steps:
            found.append((found[-1][0] @ rows, found[-1][1] @ columns))
        return found

    def levels(self, amplitudes: np.ndarray) -> list[np.ndarray]:
        """Views of the vector, (row, column) for each level."""
        shapes = [(rows.shape[1], columns.shape[1]) for rows, columns in self.profiles]
        parts = np.split(amplitudes, np.cumsum(np.prod(shapes, axis=1))[:-1])
        return list(map(np.reshape, parts, shapes))

    def image(self, amplitudes: np.ndarray) -> np.ndarray:
        *finer, image = self.levels(amplitudes)
        for level, (rows, columns) in zip(finer[::-1], self._steps[::-1], strict=True):
            image = level + rows @ (columns @ image.T).T
        return image

    def sums(self, image: np.ndarray) -> np.ndarray:
        """The image summed under each blob: the adjoint of `image`."""
        found = [image]
        for rows, columns in self._transposed_steps:
            found.append((columns @ (rows @ found[-1]).T).T)
        return np.concatenate([level.ravel() for level in found])

    def means(self, image: np.ndarray) -> np.ndarray:
        return self.sums(image) / self.sums(np.ones(self.shape, np.float32))

    @cached_property
    def _steps(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        """From each level to the next finer one, along y and along x."""
        steps, (rows, columns) = [], self.shape
        while max(rows, columns) > FEWEST:
            steps.append((_refinement(rows), _refinement(columns)))
            rows, columns = (one.shape[1] for one in steps[-1])
        return steps

    @cached_property
    def _transposed_steps(self) -> list[tuple[sparse.csc_array, sparse.csc_array]]:
        return [(rows.T, columns.T) for rows, columns in self._steps]


def _refinement(count: int) -> sparse.csr_array:
    """(count, wider): all the wider blobs that overlap `count` narrow ones, in terms of those."""
    wider = (count + 4) // 2
    spline = sparse.diags_array(SPLINE, offsets=range(len(SPLINE)), shape=(count, 2 * wider + 4)).tocsr()
    return spline[:, 1 : 2 * wider : 2].astype(np.float32)
