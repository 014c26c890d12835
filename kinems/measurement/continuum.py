"""Taking a continuum out of visibilities.

First its model goes, which is right anywhere in the field. Then a straight line is fitted to what is left
of each row's line-free channels, as in CASA's uvcontsub. That takes emission too faint for the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from kinems.calibration.jones import Jones
from kinems.data.block import Block, Status
from kinems.data.tuning import Tuning
from kinems.data.visibilities import Visibilities, mapped
from kinems.measurement.equation import Measurement
from kinems.measurement.mosaic_view import FieldBeams
from kinems.sky.model import SkyModel
from kinems.sky.spans import Spans

SLOPE_VARIANCE = 0.5  # of a channel's; a slope that would add more to the farthest channel is not fitted
FEWEST_ALONE = 4  # line-free channels for a fit beside a model; with fewer it would mostly add noise


def line_free_only(visibilities: Visibilities, line_free: Spans) -> Visibilities:
    """With every other sample flagged, and without the windows that then have nothing."""

    def flagged(tuning: Tuning, block: Block) -> Block:
        return _keeping(block, _is_line_free(block.time, block.frequency, tuning, line_free))

    windows = [
        _changed(window, partial(flagged, Tuning.of(window)))
        for window in visibilities.windows
        if has_line_free(window, line_free)
    ]
    return replace(visibilities, windows=tuple(windows))


def has_line_free(window: xr.Dataset, line_free: Spans) -> bool:
    tuning = Tuning.of(window)
    extremes = tuning.times[np.r_[0, tuning.drifts.argmin(), tuning.drifts.argmax()]]
    return bool(_is_line_free(extremes, window.frequency.to_numpy(), tuning, line_free).any())


@dataclass(frozen=True)
class Subtraction:
    line_free: Spans  # Hz in the cube's frame
    models: Sequence[SkyModel] = ()  # of the continuum, in the field and outside it
    gains: Jones | None = None  # that were found on the continuum, and are taken out first
    threads: int | None = None

    def of(self, visibilities: Visibilities) -> Visibilities:
        windows = []
        for window in visibilities.windows:
            telescope = Measurement(threads=self.threads, beams=FieldBeams.of(visibilities, window))
            windows.append(_changed(window, partial(self._of_block, telescope, Tuning.of(window))))
        return replace(visibilities, windows=tuple(windows))

    def _of_block(self, telescope: Measurement, tuning: Tuning, block: Block) -> Block:
        block = self.gains.correct(block) if self.gains else block
        left = block.vis
        for model in self.models:
            left = left - telescope.transform(model, block.uvw, block.frequency, block.time, block.stations)
        weight = block.weight * _is_line_free(block.time, block.frequency, tuning, self.line_free)
        counts = np.count_nonzero(weight, axis=2, keepdims=True)
        if self.models:
            weight = weight * (counts >= FEWEST_ALONE)
        else:  # nothing is known of the continuum of a row that has no line-free channel
            block = _keeping(block, counts > 0)
        line, variance = _straight_line(left, weight, block.frequency)
        # The line's own noise adds to that of the channels which took no part in its fit.
        weight = block.weight / (1 + block.weight * variance * (weight == 0))
        return replace(block, vis=np.where(weight > 0, left - line, 0).astype(np.complex64), weight=weight)


def _straight_line(
    vis: np.ndarray, weight: np.ndarray, frequency: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted least-squares fit along the last axis, and its variance. Both are 0 without weights."""
    total = weight.sum(axis=-1, keepdims=True)
    share = weight / np.where(total > 0, total, 1)
    place = ((frequency - frequency.mean()) / (np.ptp(frequency) or 1)).astype(np.float32)
    offset = place - (share @ place)[..., None]
    spread = (share * offset**2).sum(axis=-1, keepdims=True)
    farthest = np.maximum(-offset[..., :1], offset[..., -1:])
    is_known = farthest**2 < SLOPE_VARIANCE * spread * np.count_nonzero(weight, axis=-1, keepdims=True)
    weighted = share * vis
    leverage = offset * is_known / np.where(is_known, spread, 1)
    line = weighted.sum(axis=-1, keepdims=True) + leverage * (weighted * offset).sum(axis=-1, keepdims=True)
    return line, (1 + leverage * offset) / np.where(total > 0, total, np.inf)


def _is_line_free(time: np.ndarray, frequency: np.ndarray, tuning: Tuning, line_free: Spans) -> np.ndarray:
    """(row, chan)."""
    in_frame = np.outer(tuning.drift(time), frequency)
    nearest = line_free.index(in_frame)
    return (in_frame >= line_free.start[nearest]) & (in_frame <= line_free.end[nearest])


def _keeping(block: Block, kept: np.ndarray) -> Block:
    """With the samples flagged that are not `kept`, which broadcasts to (stokes, row, chan)."""
    weight = block.weight * kept
    status = np.where(
        (block.status == Status.USED) & (weight[0] == 0), np.uint8(Status.FLAGGED), block.status
    )
    return replace(block, vis=block.vis * kept, weight=weight, status=status)


def _changed(window: xr.Dataset, change: partial[Block]) -> xr.Dataset:
    return mapped(window, change, window.frequency.to_numpy(), window.channel_width.to_numpy())
