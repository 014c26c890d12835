"""Stokes I's image in patches, small where it is bright, each of which may have its own polarisation."""

import heapq

import numpy as np

from kinems.sky.grid import ImageGrid

MOST_PATCHES, MOST_PIXELS = 160, 2500
ROWS_AT_ONCE = 2000


def patches_of(image: np.ndarray, grid: ImageGrid) -> tuple[list[np.ndarray], np.ndarray]:
    """Each patch's flat pixel numbers, and its centre (patch, 2) in radians east and north.

    The patch with the most flux times width is halved, again and again.
    """
    flux, places = image.ravel().clip(min=1e-30).astype(float), _places(grid)

    def entry(pixels: np.ndarray) -> tuple[float, int, np.ndarray]:
        return -flux[pixels].sum() * np.ptp(places[pixels], axis=0).max(), int(pixels[0]), pixels

    heap = [entry(flux.argsort()[-MOST_PIXELS:])]
    while len(heap) < MOST_PATCHES and heap[0][0] < 0:
        pixels = heapq.heappop(heap)[2]
        along = places[pixels, np.ptp(places[pixels], axis=0).argmax()]
        lower = along < (along.min() + along.max()) / 2
        for half in pixels[lower], pixels[~lower]:
            heapq.heappush(heap, entry(half))
    patches = [pixels for _, _, pixels in heap]
    return patches, np.array([np.average(places[one], axis=0, weights=flux[one]) for one in patches])


def patch_visibilities(
    patches: list[np.ndarray], image: np.ndarray, grid: ImageGrid, uvw: np.ndarray
) -> np.ndarray:
    """(sample, patch) in Jy, by the direct sum, for `uvw` in wavelengths."""
    pixels, starts = np.concatenate(patches), np.cumsum([0, *map(len, patches[:-1])])
    places, flux = _places(grid)[pixels], image.ravel()[pixels].astype(np.float32)
    directions = np.column_stack([places, np.sqrt(1 - (places**2).sum(axis=1)) - 1])
    parts = []
    for start in range(0, len(uvw), ROWS_AT_ONCE):
        phase = (2 * np.pi * uvw[start : start + ROWS_AT_ONCE] @ directions.T).astype(np.float32)
        real, imaginary = (np.add.reduceat(part(phase) * flux, starts, axis=1) for part in (np.cos, np.sin))
        parts.append(real + 1j * imaginary.astype(float))
    return np.concatenate(parts)


def _places(grid: ImageGrid) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*grid.offsets()), axis=-1).reshape(-1, 2)
