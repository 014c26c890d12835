"""Dirty images, PSFs and residuals, streamed block by block through the wgridder."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import TypeVar

import numpy as np

from kinems.core.grid import ImageGrid
from kinems.core.timeline import Spans
from kinems.core.units import SPEED_OF_LIGHT
from kinems.core.visibilities import Block, Visibilities
from kinems.operators.weighting import Weighting, require_samples
from kinems.operators.wgridder import WGridder

T = TypeVar("T", bound=tuple)

EXCERPT = 3000  # samples kept for plots
EXCERPT_TYPE = np.dtype([("u", float), ("v", float), ("data", complex), ("model", complex)])


@dataclass(frozen=True)
class DirtyImages:
    """(frame, stokes, y, x) in Jy/beam; NaN for a plane without data."""

    dirty: np.ndarray
    psf: np.ndarray
    residual: np.ndarray | None
    noise: np.ndarray  # (frame, stokes), the thermal rms that the natural weights imply
    beyond_nyquist: int  # usable samples left out because the pixels are too coarse for them
    excerpt: np.ndarray  # EXCERPT_TYPE: some Stokes I samples, in wavelengths and Jy


def dirty_images(
    visibilities: Visibilities,
    grid: ImageGrid,
    frames: Spans,
    weighting: Weighting,
    *,
    model: np.ndarray | None = None,
    threads: int | None = None,
) -> DirtyImages:
    """With a `model`, (frame, stokes, y, x) in Jy/pixel, also the image of data minus model."""
    tapers = {}
    if weighting.scheme != "natural":
        densities = _sum_by_frame(visibilities, frames, lambda _, block: (weighting.density(grid, block),))
        tapers = {frame: weighting.taper(density) for frame, (density,) in densities.items()}

    def grid_block(frame: int, block: Block) -> tuple:
        gridder = WGridder(grid, block.uvw, block.frequency, threads)
        weights = weighting.weights(grid, block, tapers.get(frame))
        planes, predicted = [], None
        for stokes, (vis, weight) in enumerate(zip(block.vis, weights, strict=True)):
            values = [vis, np.broadcast_to(np.complex64(1), vis.shape)]
            if model is not None:
                explained = gridder.forward(model[frame, stokes].astype(np.float32))
                values.append(vis - explained)
                predicted = predicted if stokes else explained
            planes.append([gridder.adjoint(value, weight) for value in values])
        variance = np.divide(weights, block.weight, out=np.zeros_like(weights), where=weights > 0)
        variance *= weights
        totals = (total.sum(axis=(1, 2), dtype=float) for total in (weights, variance))
        return (
            np.array(planes),
            *totals,
            np.array(np.count_nonzero(block.weight[0]) - np.count_nonzero(weights[0])),
            [_excerpt(block, predicted, EXCERPT // len(frames) + 1)],
        )

    sums = _sum_by_frame(visibilities, frames, grid_block)
    *totals, excerpts = zip(*(sums[frame] for frame in range(len(frames))), strict=True)
    images, total, variance, beyond = map(np.array, totals)
    require_samples(total.any())
    total[total == 0] = np.nan
    dirty, psf, *residual = np.moveaxis(images / total[..., None, None, None].astype(np.float32), 2, 0)
    excerpt = np.concatenate([part for parts in excerpts for part in parts])
    noise = np.sqrt(variance) / total
    return DirtyImages(dirty, psf, next(iter(residual), None), noise, int(beyond.sum()), thinned(excerpt))


def thinned(values: np.ndarray, most: int = EXCERPT) -> np.ndarray:
    """At most `most` of the values, and always the same ones."""
    return values[np.random.default_rng(0).choice(len(values), min(most, len(values)), replace=False)]


def _excerpt(block: Block, predicted: np.ndarray | None, most: int) -> np.ndarray:
    row, channel = np.unravel_index(thinned(np.flatnonzero(block.weight[0]), most), block.status.shape)
    excerpt = np.zeros(len(row), EXCERPT_TYPE)
    excerpt["u"], excerpt["v"] = block.uvw[row, :2].T * block.frequency[channel] / SPEED_OF_LIGHT
    excerpt["data"] = block.vis[0, row, channel]
    excerpt["model"] = 0 if predicted is None else predicted[row, channel]
    return excerpt


def _sum_by_frame(
    visibilities: Visibilities, frames: Spans, measure: Callable[[int, Block], T]
) -> dict[int, T]:
    def each_frame(block: Block) -> dict[int, T]:
        if len(frames) == 1:
            return {0: measure(0, block)}
        index = frames.index(block.time)
        return {frame: measure(frame, block.rows(index == frame)) for frame in np.unique(index).tolist()}

    def merge(a: dict, b: dict) -> dict:
        return a | b | {key: tuple(map(add, a[key], b[key])) for key in a.keys() & b.keys()}

    return visibilities.reduce(each_frame, merge)
