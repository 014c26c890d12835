"""The true noise of the visibilities, measured against what their weights claim."""

import numpy as np

from kinems.core.block import Block
from kinems.core.chunks import Stream
from kinems.core.visibilities import Visibilities

NEIGHBOUR_SECONDS = 130.0
FEWEST_PAIRS = 100
PAIRS_PER_BLOCK = 200_000
MOST_CHUNKS = 8  # spread over the data
MEDIAN_ABS_NORMAL = 0.67449


def noise_scale(visibilities: Visibilities) -> float | None:
    """The noise over 1/√weight, from neighbours in time or frequency; None if there are too few.

    The sky and the gains can only add to a difference, so the smallest estimate wins. Samples far
    apart in time give only an upper limit, which counts if the weights break it.
    """
    far, *near = _estimates(visibilities)
    return min(filter(None, near), default=far if 0 < far < 0.8 else None)


def noise_ceiling(visibilities: Visibilities) -> float | None:
    """An upper limit on `noise_scale`, which samples far apart in time also give."""
    far, *near = _estimates(visibilities)
    return min(filter(None, near), default=far or None)


def _estimates(visibilities: Visibilities) -> list[float]:
    chunks = visibilities.chunks
    spread = Stream(chunks[:: -(-len(chunks) // MOST_CHUNKS)], visibilities.resources)
    return [_scale(np.concatenate(direction)) for direction in zip(*spread.blocks(_differences), strict=True)]


def _scale(differences: np.ndarray) -> float:
    """0 where they tell nothing: too few, or mere rounding, as in a noiseless simulation."""
    return float(np.median(differences) / MEDIAN_ABS_NORMAL) if len(differences) >= FEWEST_PAIRS else 0.0


def _differences(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Between successive samples of a baseline however far apart, those close in time, and channels."""
    order = np.lexsort((block.time, *block.stations.T))
    step = np.diff(block.time[order])
    successive = (np.diff(block.stations[order], axis=0) == 0).all(axis=1) & (step > 0)
    stride = 1 + block.status.size // PAIRS_PER_BLOCK
    vis, weight = block.vis[0], block.weight[0]

    def in_time(pairs: np.ndarray) -> np.ndarray:
        earlier, later = order[:-1][pairs][::stride], order[1:][pairs][::stride]
        return _radial(vis[earlier], vis[later], weight[earlier], weight[later])

    lag = min(3, max(1, vis.shape[1] - 1))  # smoothing correlates adjacent channels
    low, high = np.s_[::stride, :-lag], np.s_[::stride, lag:]
    in_frequency = _radial(vis[low], vis[high], weight[low], weight[high])
    close = (step < NEIGHBOUR_SECONDS) & (np.diff(block.scan[order]) == 0)
    return in_time(successive), in_time(successive & close), in_frequency


def _radial(a: np.ndarray, b: np.ndarray, weight_a: np.ndarray, weight_b: np.ndarray) -> np.ndarray:
    """|a − b| in sigmas along the pair's mean: Gaussian at any signal level, and blind to phase drift."""
    both = (weight_a > 0) & (weight_b > 0)
    a, b, weight_a, weight_b = a[both], b[both], weight_a[both].astype(float), weight_b[both].astype(float)
    along = ((a - b) * np.exp(-1j * np.angle(weight_a * a + weight_b * b))).real
    return np.where(abs(a - b) > 1e-6 * abs(a), abs(along), 0) / np.sqrt(1 / weight_a + 1 / weight_b)
