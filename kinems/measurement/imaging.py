"""Dirty images, PSFs and residuals."""

from dataclasses import dataclass

import numpy as np

from kinems.data.block import Block
from kinems.data.observation import Observation
from kinems.measurement.streaming import GriddingPass
from kinems.measurement.weighting import Weighting, densities, require_samples
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

LARGE_SAMPLES, LARGE_ACCURACY = 2_000_000, 1e-4  # of each image's own rms; it saves a third of the gridding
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
    observation: Observation, grid: ImageGrid, weighting: Weighting, model: np.ndarray | None = None
) -> DirtyImages:
    """With a `model`, (frame, stokes, y, x) in Jy/pixel, also the image of data minus model."""
    visibilities, frames = observation.visibilities, observation.frames
    counted = {} if weighting.scheme == "natural" else densities(observation, grid)
    tapers = {frame: weighting.taper(density) for frame, density in counted.items()}
    samples = min(observation.census.samples[0], sum(window.status.size for window in visibilities.windows))

    def weigh(frame: int, block: Block, predicted: list[np.ndarray]) -> tuple[list[np.ndarray], tuple]:
        factors = weighting.factors(grid, block, tapers.get(frame))
        weights = block.weight * factors
        values = [*(weights * block.vis), *weights]
        values += [weights[n] * (block.vis[n] - explained) for n, explained in enumerate(predicted)]
        total, variance = (one.sum(axis=2).sum(axis=1, dtype=float) for one in (weights, weights * factors))
        beyond = 0 if factors[0].all() else np.count_nonzero(block.weight[0][factors[0] == 0])
        return values, (total, variance, beyond, _excerpt(block, predicted, EXCERPT / samples))

    stokes, kinds = len(visibilities.stokes), 2 if model is None else 3
    models = np.empty((len(frames), 0)) if model is None else model.astype(np.float32, copy=False)
    accuracy = LARGE_ACCURACY if samples > LARGE_SAMPLES else None
    sums = GriddingPass(grid, frames, dict(enumerate(models)), kinds * stokes, weigh, accuracy).over(
        visibilities
    )
    images = np.empty((kinds, len(frames), stokes, *grid.shape), np.float32)
    noise, beyond, excerpts = np.empty((len(frames), stokes)), 0, [np.empty(0, EXCERPT_TYPE)]
    for frame in range(len(frames)):
        gridded, total, variance, left_out, excerpt = sums.pop(frame)
        total[total == 0] = np.nan
        np.divide(
            gridded.reshape(kinds, stokes, *grid.shape),
            total.astype(np.float32)[:, None, None],
            images[:, frame],
        )
        noise[frame], beyond, excerpts = np.sqrt(variance) / total, beyond + left_out, excerpts + excerpt
    require_samples(np.isfinite(noise).any())
    dirty, psf, *residual = images
    excerpt = thinned(np.concatenate(excerpts))
    return DirtyImages(dirty, psf, next(iter(residual), None), noise, int(beyond), excerpt)


def residual_images(observation: Observation, grid: ImageGrid, model: np.ndarray) -> np.ndarray:
    """Of Stokes I less a (frame, y, x) model, with natural weights: (frame, y, x) in Jy/beam."""

    def weigh(frame: int, block: Block, predicted: list[np.ndarray]) -> tuple[list[np.ndarray], tuple]:
        return [block.weight[0] * (block.vis[0] - predicted[0])], (block.weight[0].sum(dtype=float),)

    models = dict(enumerate(model[:, None].astype(np.float32)))
    sums = GriddingPass(grid, observation.frames, models, 1, weigh).over(observation.visibilities)
    return np.array([images[0] / total for images, total in map(sums.__getitem__, models)])


def thinned(values: np.ndarray, most: int = EXCERPT) -> np.ndarray:
    """At most `most` of the values, and always the same ones."""
    return values[np.random.default_rng(0).choice(len(values), min(most, len(values)), replace=False)]


def _excerpt(block: Block, predicted: list[np.ndarray], share: float) -> list[np.ndarray]:
    """About this `share` of the usable samples, as a list of one array or none."""
    rng, size = np.random.default_rng(block.uvw[0].view(np.uint32)), block.status.size
    chosen = rng.choice(size, rng.binomial(size, min(share, 1)), replace=False)
    row, channel = np.unravel_index(chosen[block.weight[0].take(chosen) > 0], block.status.shape)
    excerpt = np.zeros(len(row), EXCERPT_TYPE)
    excerpt["u"], excerpt["v"] = block.uvw[row, :2].T * block.frequency[channel] / SPEED_OF_LIGHT
    excerpt["data"] = block.vis[0, row, channel]
    excerpt["model"] = predicted[0][row, channel] if predicted else 0
    return [excerpt] if len(row) else []
