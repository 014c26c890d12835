"""The square part of the grid that holds the emission. A jet is one-sided, so it is about half as wide."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, label, sum_labels

from kinems.data.noise import robust_rms
from kinems.sky.grid import ImageGrid

STACKED_EPOCHS = 7  # noise comes and goes between epochs, while emission stays
FAINTEST_ISLAND = 0.004  # of the flux
LEFT_OUT = 0.001  # of the islands' flux, on each side
SIGNIFICANT = 6.0  # sigmas
REACH = 1.5  # a jet fades outwards, so it goes on past what a coarse image shows


@dataclass(frozen=True)
class Window:
    size: int
    corner: tuple[int, int] = (0, 0)  # the grid's pixel (y, x) that is the window's first

    @classmethod
    def around(cls, bounds: np.ndarray, grid: ImageGrid, fringe: float) -> "Window":
        """`bounds` are as `emission_bounds` gives them. The whole grid, if a window would save little."""
        bounds = np.column_stack([bounds, REACH * bounds])
        bounds = np.column_stack([bounds.min(axis=1) - 2 * fringe, bounds.max(axis=1) + 2 * fringe])
        bounds = bounds.clip(-grid.width / 2, grid.width / 2)
        size = 16 * int(np.ceil(np.ptp(bounds, axis=1).max() / grid.cell / 16))
        if size > 0.85 * grid.size:
            return cls(grid.size)
        corner = np.round(bounds.mean(axis=1) / grid.cell).astype(int) + grid.size // 2 - size // 2
        return cls(size, tuple(corner.clip(0, grid.size - size).tolist()))

    @property
    def pixels(self) -> tuple[slice, slice]:
        y, x = self.corner
        return slice(y, y + self.size), slice(x, x + self.size)

    def centre(self, grid: ImageGrid) -> np.ndarray:
        """East and north of the grid's centre, in radians."""
        y, x = np.add(self.corner, self.size // 2)
        return np.array([grid.east[x], grid.north[y]])

    def misses_emission(self, residuals: np.ndarray) -> bool:
        """Whether residual images (frame, y, x), alone or stacked, peak outside and above their noise."""
        outside = np.ones(residuals.shape[1:], bool)
        outside[self.pixels] = False
        return any(
            image[outside].max() > max(SIGNIFICANT * robust_rms(image), abs(image[~outside]).max())
            for image in (*residuals, *_stacks(residuals))
        )

    def pasted(self, images: np.ndarray, grid: ImageGrid) -> np.ndarray:
        """The window's (..., y, x) images on an otherwise empty grid."""
        whole = np.zeros(images.shape[:-2] + grid.shape, images.dtype)
        whole[..., *self.pixels] = images
        return whole


def emission_bounds(images: np.ndarray, grid: ImageGrid) -> np.ndarray:
    """The emission's first and last row, then column, in radians from the centre: (2, 2).

    `images` are sparse images (epoch, y, x) of about equal flux, in order of time.
    """
    bounds = []
    for image in _stacks(images):
        islands, count = label(gaussian_filter(image, 1.5, truncate=2) > 0)
        bright = sum_labels(image, islands, np.arange(count + 1)) > FAINTEST_ISLAND * image.sum()
        profiles = np.cumsum([(image * bright[islands]).sum(axis=axis) for axis in (1, 0)], axis=1)
        shares = np.array([LEFT_OUT, 1 - LEFT_OUT]) * profiles[0, -1]
        bounds.append(
            [np.searchsorted(profile, shares) for profile in profiles] if bright.any() else [[0, -1]] * 2
        )
    offsets = grid.north[bounds]
    return np.column_stack([offsets[..., 0].min(axis=0), offsets[..., 1].max(axis=0)])


def _stacks(images: np.ndarray) -> list[np.ndarray]:
    return [stack.mean(axis=0) for stack in np.array_split(images, -(-len(images) // STACKED_EPOCHS))]
