"""Peaks that lie between pixels."""

import numpy as np


def vertex(near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offset in pixels and the rise of a parabola along y and along x, from a peak's 3 × 3 pixels."""
    low, middle, high = np.transpose([near[:, 1], near[1]])
    offset = 0.5 * (high - low) / np.maximum(2 * middle - low - high, 1e-9)
    return offset, offset * (high - low) / 4
