"""The true noise of the visibilities, measured without a model, against what their weights claim."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kinems.data.block import Block
from kinems.data.census import VLBI_BASELINE
from kinems.data.chunks import Stream
from kinems.data.visibilities import Visibilities

NEIGHBOUR_SECONDS = 130.0
FEWEST_PAIRS = 100
PAIRS_PER_BLOCK = 200_000
MOST_CHUNKS = 8  # spread over the data
SHORTEST = 0.06  # the share of the baselines on which the sky changes most slowly
FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
SMOOTHED = 3  # channels this far apart share no noise, even after Hanning smoothing
SKY_SHARE = 0.5  # channels are far apart if an ordinary spectrum would give this much of their differences
MEDIAN_ABS_NORMAL = 0.67449
SCATTER = 1.3  # over √n, the relative error of a scale from the median of n overlapping differences


class Noise(NamedTuple):
    """Over 1/√weight; None where too few samples tell."""

    scale: float | None
    ceiling: float | None  # which samples far apart also give
    smoothing: float = 1.0  # by which noise shared between channels raises an image's
    error: float = 0.0  # the statistical error of `scale`, as a share of it

    def thermal(self, residual: float) -> float:
        """The best figure for the scale, given the rms residual of data that a model was not fitted to.

        That residual holds all of the noise. If it is well under the differences, those held sky too
        and measured nothing, so the weights must be taken at their word, up to that ceiling.
        """
        if self.scale and residual > 0.8 * self.scale:
            return self.scale
        return min(1.0, self.ceiling or 1.0)


class _Differences(NamedTuple):
    """In sigmas, by the weights."""

    successive: np.ndarray  # samples of a baseline, however far apart
    in_time: np.ndarray  # those close together
    in_frequency: np.ndarray
    by_spectrum: np.ndarray  # those that a spectral index of 1 would give
    short_in_time: np.ndarray  # fourth differences on the shortest baselines
    short_in_frequency: np.ndarray
    by_lag: np.ndarray  # (row, lag): mean products of time differences, from 0 to SMOOTHED channels apart


def measured_noise(visibilities: Visibilities) -> Noise:
    """From neighbours in time or frequency.

    The sky and the gains can only add to a difference, so the smallest estimate wins. Samples far
    apart in time or frequency give only an upper limit, which is the scale too if the weights break it.
    """
    found = _Differences(
        *map(np.concatenate, zip(*spread_chunks(visibilities).blocks(_differences), strict=True))
    )
    limit = _scale(found.successive) or np.inf
    if _scale(found.by_spectrum) > SKY_SHARE * (apart := _scale(found.in_frequency)) > 0:
        limit, none = min(limit, apart), np.empty(0)
        found = found._replace(in_frequency=none, short_in_frequency=none)
    scale, count = min((_scale(one) or np.inf, len(one)) for one in (found.in_time, found.in_frequency))
    # A bright sky spoils those, but is smooth on short baselines. They are few, so this must win clearly.
    for short in found.short_in_time, found.short_in_frequency:
        if (smooth := _scale(short)) and smooth * (1 + 6 / np.sqrt(len(short))) < min(scale, limit):
            # Nor can so few tell a small error in the weights from chance.
            scale = 1.0 if abs(np.log(smooth)) < 4 / np.sqrt(len(short)) else smooth
            count = len(short)
    if not np.isfinite(scale):
        if limit < 0.8:
            return Noise(limit, limit, error=SCATTER / len(found.successive) ** 0.5)
        return Noise(None, limit if np.isfinite(limit) else None)
    # Fringes also link neighbouring channels, so this is measured only where they are slow and faint.
    is_noise = _scale(found.in_time) < 1.1 * scale
    smoothing = _smoothing(found.by_lag) if is_noise else 1.0
    return Noise(min(scale, max(limit, 1.0)), min(scale, limit), smoothing, SCATTER / count**0.5)


def spread_chunks(visibilities: Visibilities) -> Stream:
    """A few chunks from all over the data, for what need not read them all."""
    chunks = visibilities.chunks
    return Stream(chunks[:: -(-len(chunks) // MOST_CHUNKS)], visibilities.resources)


def robust_rms(values: np.ndarray) -> float:
    """That of Gaussian noise about zero, whatever a few bright values do. NaNs are passed over."""
    return float(np.nanmedian(abs(values)) / MEDIAN_ABS_NORMAL)


def _scale(differences: np.ndarray) -> float:
    """0 where they tell nothing: too few, or mere rounding, as in a noiseless simulation."""
    return robust_rms(differences) if len(differences) >= FEWEST_PAIRS else 0.0


def _smoothing(by_lag: np.ndarray) -> float:
    """√(1 + 2 Σ ρ), for the correlations ρ of a channel's noise with its neighbours'.

    The sky and the gains correlate near and far channels alike, so the farthest lag is the zero point.
    """
    if len(by_lag) < FEWEST_PAIRS:
        return 1.0
    own, *shared = by_lag[:, :-1].T - by_lag[:, -1]
    ratio = 2 * np.sum(shared, axis=0)
    if not (own.mean() > by_lag[:, -1].mean() and ratio.mean() > 5 * ratio.std() / np.sqrt(len(ratio))):
        return 1.0
    return float(np.sqrt(1 + ratio.mean() / own.mean()))


def _differences(block: Block) -> _Differences:
    order = np.lexsort((block.time, *block.stations.T))
    step = np.diff(block.time[order])
    successive = (np.diff(block.stations[order], axis=0) == 0).all(axis=1) & (step > 0)
    close = successive & (step < NEIGHBOUR_SECONDS) & (np.diff(block.scan[order]) == 0)
    stride = 1 + block.status.size // PAIRS_PER_BLOCK
    vis, weight = block.vis[0], block.weight[0]

    def pairs(chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        earlier, later = order[:-1][chosen][::stride], order[1:][chosen][::stride]
        return vis[earlier], vis[later], weight[earlier], weight[later]

    lag = min(SMOOTHED, max(1, vis.shape[1] - 1))
    length, usable = np.hypot(*block.uvw[:, :2].T), weight.any(axis=1)
    short = usable & (length <= np.quantile(length[usable] if usable.any() else length, SHORTEST))
    # VLBI data are often self-calibrated sample by sample, which takes the noise out of short baselines.
    smooth = short & (length.max() <= VLBI_BASELINE)

    amplitude = abs(vis[::stride, lag:]) * np.sqrt(weight[::stride, lag:] / 2)

    def in_frequency(rows: np.ndarray | slice) -> np.ndarray:
        return _radial(vis[rows, :-lag], vis[rows, lag:], weight[rows, :-lag], weight[rows, lag:])

    return _Differences(
        _radial(*pairs(successive)),
        _radial(*pairs(close)),
        in_frequency(np.s_[::stride]),
        amplitude[amplitude > 0] * np.ptp(np.log(block.frequency[: lag + 1])),
        _fourth_differences(block, order, np.where(successive & smooth[order[1:]], step, np.nan)),
        in_frequency(smooth),
        _lag_products(*pairs(close & short[order[1:]])),
    )


def _radial(a: np.ndarray, b: np.ndarray, weight_a: np.ndarray, weight_b: np.ndarray) -> np.ndarray:
    """|a − b| in sigmas along the pair's mean: Gaussian at any signal level, and blind to phase drift."""
    both = (weight_a > 0) & (weight_b > 0)
    a, b, weight_a, weight_b = a[both], b[both], weight_a[both].astype(float), weight_b[both].astype(float)
    along = ((a - b) * np.sign(weight_a * a + weight_b * b).conj()).real
    return np.where(abs(a - b) > 1e-6 * abs(a), abs(along), 0) / np.sqrt(1 / weight_a + 1 / weight_b)


def _fourth_differences(block: Block, order: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Over five evenly spaced samples. `step` is the time between rows in that `order`, or NaN."""
    if len(step) < 4:
        return np.empty(0)
    steps = np.ascontiguousarray(sliding_window_view(step, 4).T)
    rows = sliding_window_view(order, 5)[np.ptp(steps, axis=0) < 0.05 * steps[0]]
    vis, weight = (np.moveaxis(one[0, rows], 1, -1) for one in (block.vis, block.weight))
    whole = (weight > 0).all(axis=-1)
    difference = (vis[whole] @ FOURTH_DIFFERENCE).real
    difference[abs(difference) < 1e-5 * abs(vis[whole][:, 0])] = 0
    return difference / np.sqrt(1 / weight[whole].astype(float) @ FOURTH_DIFFERENCE**2)


def _lag_products(a: np.ndarray, b: np.ndarray, weight_a: np.ndarray, weight_b: np.ndarray) -> np.ndarray:
    """For each row of a − b, in units of its own rms, so that interference counts for no more than noise."""
    if a.shape[1] <= 2 * SMOOTHED:
        return np.empty((0, SMOOTHED + 1))
    change = (a - b) * np.sqrt(np.minimum(weight_a, weight_b))
    first = change[:, :-SMOOTHED]
    products = np.stack(
        [
            (first.conj() * change[:, lag : lag + first.shape[1]]).real.sum(axis=1)
            for lag in range(SMOOTHED + 1)
        ],
        axis=1,
    )
    products = products[products[:, 0] > 0]
    return products / products[:, :1]
