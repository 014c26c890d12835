"""A smooth image as a sum of maps from the coarse to the single pixel, each interpolated between knots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse


class KnotMaps:
    """`scales` are each map's pixels between knots, and the rms of its prior in whose units they are."""

    def __init__(self, shape: tuple[int, int], scales: Sequence[tuple[int, float]]):
        self.shape = shape
        self._scales = [(_Interpolation.of(shape, spacing), width) for spacing, width in scales]
        *self._ends, self.knots = np.cumsum([np.prod(one.knots) for one, _ in self._scales]).tolist()

    def to_pixels(self, maps: np.ndarray) -> np.ndarray:
        """(term, knot) to (term, y, x), real or complex, in single precision."""
        images = np.zeros((len(maps), *self.shape), np.complex64 if np.iscomplexobj(maps) else np.float32)
        for (one, width), part in zip(self._scales, np.split(maps, self._ends, axis=1), strict=True):
            for image, knots in zip(images, part, strict=True):
                image += one.to_pixels(width * knots.reshape(one.knots))
        return images

    def to_knots(self, images: np.ndarray) -> np.ndarray:
        """The transpose of `to_pixels`."""
        return np.array([
            np.concatenate([width * one.to_knots(image).ravel() for one, width in self._scales])
            for image in images
        ])  # fmt: skip

    def information(self, sky: np.ndarray, dirty: np.ndarray) -> np.ndarray:
        """About how much the data tell of each knot, if the maps multiply a `sky`. Images are in sigmas."""
        power = np.maximum(sky * dirty, sky**2)
        parts = [
            width**2 * (sky**2 if one.knots == self.shape else one.to_knots(power)).ravel()
            for one, width in self._scales
        ]
        return np.concatenate(parts)


class _Interpolation(NamedTuple):
    """Linear, by a (pixel, knot) matrix for each axis."""

    up: sparse.csr_array
    across: sparse.csr_array

    @classmethod
    def of(cls, shape: tuple[int, int], spacing: int) -> "_Interpolation":
        def matrix(side: int) -> sparse.csr_array:
            place = np.arange(side) / spacing
            knots = np.arange(int(np.ceil(place[-1])) + 1)
            return sparse.csr_array(np.float32(1 - abs(place[:, None] - knots)).clip(min=0))

        return cls(*map(matrix, shape))

    @property
    def knots(self) -> tuple[int, int]:
        return self.up.shape[1], self.across.shape[1]

    def to_pixels(self, knots: np.ndarray) -> np.ndarray:
        return knots if len(knots) == self.up.shape[0] else self.up @ (self.across @ knots.T).T

    def to_knots(self, image: np.ndarray) -> np.ndarray:
        """The transpose of `to_pixels`."""
        return image if image.shape == self.knots else self.up.T @ (self.across.T @ image.T).T
