"""The visibilities of one plane of a cube, from channels that may straddle its borders.

Each channel counts by the share f of it that lies in the plane at the row's own time:

    V = Σ f·w·V / Σ f·w

So the plane is the spectrum's mean between its borders, and a line keeps its flux and its mean velocity.
Channels are averaged only as far as that does not smear the field's corners. Others stay separate samples.
"""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from kinems.data.block import Block, Status
from kinems.data.tuning import Tuning, channel_limits
from kinems.data.visibilities import Visibilities, mapped
from kinems.sky.grid import ImageGrid

SMEARING = 0.01  # turns of the fastest fringe across an average; it then loses under 0.02% of its amplitude
SLIVER = 0.005  # of a channel; a smaller share is left out
LEAST_COVERED = 0.4  # of a channel, or of a plane that is narrower; a row with less says too little of it


def widest_average(uv_max: float, grid: ImageGrid) -> float:
    """The largest Δν/ν over which to average baselines of up to `uv_max` wavelengths."""
    return SMEARING / (uv_max * grid.width / np.sqrt(2))


def reaching(window: xr.Dataset, low: float, high: float) -> xr.Dataset:
    """The channels that lie between `low` and `high` Hz, wholly or partly, at some time."""
    (lower, upper), drifts = channel_limits(window), Tuning.of(window).drifts
    margin = SLIVER * np.minimum(upper - lower, high - low)
    inside = np.flatnonzero((upper * drifts.max() > low + margin) & (lower * drifts.min() < high - margin))
    span = slice(inside[0], inside[-1] + 1) if inside.size else slice(0)
    part = window.isel(chan=span)
    part.variables["channel_width"].data = (upper - lower)[span]  # which the cut neighbours no longer limit
    return part


def band_of(visibilities: Visibilities, low: float, high: float) -> Visibilities:
    windows = (reaching(window, low, high) for window in visibilities.windows)
    return replace(visibilities, windows=tuple(window for window in windows if window.sizes["chan"]))


def plane_of(visibilities: Visibilities, low: float, high: float, widest: float) -> Visibilities:
    """The plane from `low` to `high` Hz, with its channels averaged over a Δν/ν of up to `widest`."""
    windows = []
    for window in band_of(visibilities, low, high).windows:
        plane = _Plane.of(window, low, high, widest * low)
        windows.append(mapped(window, plane.regridded, plane.frequency, plane.width))
    return replace(visibilities, windows=tuple(windows))


@dataclass(frozen=True)
class _Plane:
    """One plane as one window sees it. Each run of the window's channels becomes one channel."""

    low: float  # Hz
    high: float
    tuning: Tuning
    starts: np.ndarray  # (run,), each one's first channel
    frequency: np.ndarray  # (run,), Hz
    width: np.ndarray

    @classmethod
    def of(cls, window: xr.Dataset, low: float, high: float, widest: float) -> "_Plane":
        """No run is over `widest` Hz wide, unless it is one channel."""
        tuning, (lower, upper) = Tuning.of(window), channel_limits(window)
        frequency, width = window.frequency.to_numpy(), upper - lower
        if high - low + width.max() <= widest:
            middle = np.array([(low + high) / 2])
            return cls(low, high, tuning, np.zeros(1, int), middle, np.array([high - low]))
        runs = np.floor((frequency - frequency[0]) / max(widest - width.max(), width.min() / 2))
        starts = np.flatnonzero(np.diff(runs, prepend=-1))
        ends = np.r_[starts[1:], len(frequency)] - 1
        middles = (frequency[starts] + frequency[ends]) / 2
        return cls(low, high, tuning, starts, middles, upper[ends] - lower[starts])

    def regridded(self, block: Block) -> Block:
        times, place = np.unique(block.time, return_inverse=True)
        share = self._shares(block, times)
        # Sharing smooths the noise, so the plane's is less than the shared weights would add up to.
        covered = share.sum(axis=1, keepdims=True)
        squares = (share**2).sum(axis=1, keepdims=True) + (1 - covered).clip(min=0) ** 2
        weight = block.weight * (share * np.maximum(covered, 1) / squares)[place]
        weight *= np.einsum("rc,src->sr", share[place], block.weight > 0)[..., None] >= LEAST_COVERED
        if len(self.starts) == len(block.frequency):  # nothing is averaged
            total, vis, cause = weight, block.vis * (weight > 0), block.status.copy()
        else:
            total, cause = self._by_run(weight), np.maximum.reduceat(block.status, self.starts, axis=1)
            vis = self._by_run(weight * block.vis) / np.where(total > 0, total, 1)

        # Each baseline keeps the mean length in wavelengths of the samples that it now stands for.
        true, listed = weight[0] @ block.frequency, total[0] @ self.frequency
        stretch = np.divide(true, listed, out=np.ones_like(true), where=listed > 0)
        cause[cause == Status.USED] = Status.FLAGGED
        return replace(
            block,
            vis=vis,
            weight=total,
            status=np.where(total[0] > 0, np.uint8(Status.USED), cause),
            uvw=block.uvw * stretch[:, None],
            frequency=self.frequency,
            channel_width=self.width,
        )

    def _shares(self, block: Block, times: np.ndarray) -> np.ndarray:
        """(time, chan): 1 for a channel that lies wholly in the plane, or that covers all of it."""
        drift, half = self.tuning.drift(times)[:, None], block.channel_width / 2
        lower = np.maximum(block.frequency - half, self.low / drift)
        upper = np.minimum(block.frequency + half, self.high / drift)
        share = (upper - lower) / np.minimum(2 * half, self.high - self.low)
        return np.where(share > SLIVER, share, 0).astype(np.float32)

    def _by_run(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)
