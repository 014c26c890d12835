"""Optical flow: the velocity of the emission at each pixel of a video."""

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.registration import optical_flow_ilk

from kinems.sky.grid import ImageGrid

SMOOTHING = 1.0  # pixels
WINDOW = 5  # pixels in radius


def displacement(before: np.ndarray, after: np.ndarray, grid: ImageGrid, threshold: float) -> np.ndarray:
    """East and north displacement (2, y, x) in radians, by Lucas-Kanade on log intensity.

    It is NaN where either (y, x) frame is fainter than `threshold` times its peak. The two
    directions of time are averaged, which centres the result between the frames.
    """
    before, after = (gaussian_filter(frame, SMOOTHING) for frame in (before, after))
    floor = threshold * max(before.max(), after.max())
    first, second = (np.log(frame + floor) for frame in (before, after))
    forward, backward = (
        optical_flow_ilk(*pair, radius=WINDOW, gaussian=True) for pair in ((first, second), (second, first))
    )
    up, across = (forward - backward) / 2 * grid.cell
    return np.where(np.minimum(before, after) > floor, [-across, up], np.nan)
