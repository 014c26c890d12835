"""The true noise of the visibilities, measured against what their weights claim."""

from operator import add

import numpy as np

from kinems.core.visibilities import Block, Visibilities

NEIGHBOUR_SECONDS = 130.0
FEWEST_PAIRS = 100
PAIRS_PER_BLOCK = 200_000
MEDIAN_ABS_NORMAL = 0.67449


def noise_scale(visibilities: Visibilities) -> float | None:
    """The noise over 1/√weight, from neighbours in time or frequency; None if there are too few.

    The sky and the gains can only add to a difference, so the smaller of the two estimates wins.
    """
    measured = visibilities.reduce(lambda block: [_differences(block)], add)
    pooled = (np.concatenate(direction) for direction in zip(*measured, strict=True))
    scales = [np.median(values) / MEDIAN_ABS_NORMAL for values in pooled if len(values) >= FEWEST_PAIRS]
    # Noiseless simulations and repeated channels differ only by rounding, and tell nothing.
    return min((float(scale) for scale in scales if scale > 0), default=None)


def _differences(block: Block) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((block.time, *block.stations.T))
    step = np.diff(block.time[order])
    close = (np.diff(block.stations[order], axis=0) == 0).all(axis=1) & (step > 0) & (step < NEIGHBOUR_SECONDS)
    stride = 1 + block.status.size // PAIRS_PER_BLOCK
    earlier, later = order[:-1][close][::stride], order[1:][close][::stride]
    vis, weight = block.vis[0], block.weight[0]
    lag = min(3, max(1, vis.shape[1] - 1))  # smoothing correlates adjacent channels
    return (
        _radial(vis[earlier], vis[later], weight[earlier], weight[later]),
        _radial(vis[::stride, :-lag], vis[::stride, lag:], weight[::stride, :-lag], weight[::stride, lag:]),
    )


def _radial(a: np.ndarray, b: np.ndarray, weight_a: np.ndarray, weight_b: np.ndarray) -> np.ndarray:
    """|a − b| in sigmas along the pair's mean: Gaussian at any signal level, and blind to phase drift."""
    both = (weight_a > 0) & (weight_b > 0)
    a, b, weight_a, weight_b = a[both], b[both], weight_a[both].astype(float), weight_b[both].astype(float)
    along = ((a - b) * np.exp(-1j * np.angle(weight_a * a + weight_b * b))).real
    return np.where(abs(a - b) > 1e-6 * abs(a), abs(along), 0) / np.sqrt(1 / weight_a + 1 / weight_b)
