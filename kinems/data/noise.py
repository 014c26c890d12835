"""The true noise of the visibilities, measured against what their weights claim."""

from typing import NamedTuple

import numpy as np

from kinems.data.block import Block
from kinems.data.chunks import Stream
from kinems.data.visibilities import Visibilities

NEIGHBOUR_SECONDS = 130.0
FEWEST_PAIRS = 100
PAIRS_PER_BLOCK = 200_000
MOST_CHUNKS = 8  # spread over the data
OUTLIERS = 2.0  # the factor by which they may raise the ceiling; wilder ones are no noise
MEDIAN_ABS_NORMAL = 0.67449


class Noise(NamedTuple):
    """Over 1/√weight; None where too few samples tell."""

    scale: float | None
    ceiling: float | None  # which counts outliers, as χ² does, and which samples far apart also give


def measured_noise(visibilities: Visibilities) -> Noise:
    """From neighbours in time or frequency.

    The sky and the gains can only add to a difference, so the smallest estimate wins. Samples far
    apart in time give only an upper limit, which is the scale too if the weights break it.
    """
    chunks = visibilities.chunks
    spread = Stream(chunks[:: -(-len(chunks) // MOST_CHUNKS)], visibilities.resources)
    far, *near = (np.concatenate(one) for one in zip(*spread.blocks(_differences), strict=True))
    if estimates := [(scale, float(np.sqrt(np.mean(one**2)))) for one in near if (scale := _scale(one))]:
        scale, rms = map(min, zip(*estimates, strict=True))
        return Noise(scale, min(rms, OUTLIERS * scale))
    limit = _scale(far) or None
    return Noise(limit if limit and limit < 0.8 else None, limit)


def robust_rms(values: np.ndarray) -> float:
    """That of Gaussian noise about zero, whatever a few bright values do. NaNs are passed over."""
    return float(np.nanmedian(abs(values)) / MEDIAN_ABS_NORMAL)


def _scale(differences: np.ndarray) -> float:
    """0 where they tell nothing: too few, or mere rounding, as in a noiseless simulation."""
    return robust_rms(differences) if len(differences) >= FEWEST_PAIRS else 0.0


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
