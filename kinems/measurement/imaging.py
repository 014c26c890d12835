"""Dirty images, PSFs and residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from kinems.data.block import row_sums
from kinems.data.observation import Observation
from kinems.measurement.equation import Comparison, Measurement
from kinems.measurement.excerpt import CellSums, Excerpt, Excerpter
from kinems.measurement.weighting import Weighting, densities, require_samples
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel

LARGE_SAMPLES, LARGE_ACCURACY = 2_000_000, 1e-4  # of each image's own rms; it saves a third of the gridding
EXCERPT_CELLS, EXCERPT_SAMPLES = 1500, 2e6  # what the report plots, and what its χ² is found from


@dataclass(frozen=True)
class DirtyImages:
    """(frame, stokes, y, x) in Jy/beam; NaN for a plane without data."""

    dirty: np.ndarray
    psf: np.ndarray
    residual: np.ndarray | None
    noise: np.ndarray  # (frame, stokes), the thermal rms that the natural weights imply
    beyond_nyquist: int  # usable samples left out because the pixels are too coarse for them
    excerpt: Excerpt
    residual_slope: np.ndarray | None = (
        None  # (frame, y, x), the Stokes I residual weighted by Passband's p_1
    )


def dirty_images(
    observation: Observation,
    grid: ImageGrid,
    weighting: Weighting,
    models: Sequence[SkyModel] = (),
    measurement: Measurement | None = None,
) -> DirtyImages:
    """With `models`, of the field and then of any sources outside it, also the residual image."""
    visibilities, frames = observation.visibilities, observation.frames
    counted = {} if weighting.scheme == "natural" else densities(observation, grid)
    tapers = {frame: weighting.taper(density) for frame, density in counted.items()}
    samples = min(observation.census.samples[0], sum(window.status.size for window in visibilities.windows))
    has_spectra = bool(models) and models[0].terms > 1
    slope = observation.census.passband.polynomials(2)[1] if has_spectra else None
    excerpter = Excerpter.of(observation, EXCERPT_CELLS, EXCERPT_SAMPLES)

    def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
        block = rows.block
        factors = weighting.factors(grid, block, tapers.get(frame))
        weights = rows.calibrated_weight * factors
        values = [*(factors * rows.calibrated(block.vis))] + ([] if visibilities.mosaic else [*weights])
        if models:
            values += list(residual := factors * rows.calibrated(rows.residual))
        if slope is not None:
            values.append(residual[0] * slope(np.log(block.frequency)).astype(np.float32))
        total, variance = (row_sums(one).sum(axis=1, dtype=float) for one in (weights, weights * factors))
        beyond = 0 if factors[0].all() else np.count_nonzero(block.weight[0][factors[0] == 0])
        return values, (total, variance, beyond, excerpter.measure(rows))

    def only_weights(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
        weights = rows.calibrated_weight * weighting.factors(grid, rows.block, tapers.get(frame))
        return list(weights), (weights.sum(axis=(1, 2), dtype=float),)

    stokes, kinds = len(visibilities.stokes), 3 if models else 2
    count = (kinds - bool(visibilities.mosaic)) * stokes + has_spectra
    grids, measurement = [grid, *(model.grid for model in models[1:])], measurement or Measurement()
    accuracy = LARGE_ACCURACY if samples > LARGE_SAMPLES else None
    sums = measurement.adjoint(
        observation,
        grids,
        models,
        count,
        weigh,
        totals=lambda own: np.resize(own[0], count),
        accuracy=accuracy,
        lean=not models,  # a fit has needed more memory than any gridding will
    )
    if visibilities.mosaic:  # its PSF goes through no beam, and so has a pass of its own
        for frame, (psf, total) in measurement.psfs(observation, grid, stokes, only_weights).items():
            gridded, *further = sums[frame]
            psf *= np.divide(further[-4], total, out=np.zeros_like(total), where=total > 0)[:, None, None]
            sums[frame] = np.concatenate([gridded[:stokes], psf, gridded[stokes:]]), *further
    images = np.empty((kinds, len(frames), stokes, *grid.shape), np.float32)
    noise, beyond, slopes = np.empty((len(frames), stokes)), 0, []
    excerpts: list[CellSums] = []
    for frame in range(len(frames)):
        gridded, *_, total, variance, left_out, excerpt = sums.pop(frame)
        total[total == 0] = np.nan
        np.divide(
            gridded[: kinds * stokes].reshape(kinds, stokes, *grid.shape),
            total.astype(np.float32)[:, None, None],
            images[:, frame],
        )
        slopes += [gridded[-1] / np.float32(total[0])] if has_spectra else []
        noise[frame], beyond, excerpts = np.sqrt(variance) / total, beyond + left_out, [*excerpts, excerpt]
    require_samples(np.isfinite(noise).any())
    dirty, psf, *residual = images
    excerpt = excerpter.finished(reduce(add, excerpts))
    return DirtyImages(
        dirty,
        psf,
        next(iter(residual), None),
        noise,
        int(beyond),
        excerpt,
        np.array(slopes) if slopes else None,
    )


def residual_images(observation: Observation, model: SkyModel) -> np.ndarray:
    """Of Stokes I less the model's, with natural weights: (frame, y, x) in Jy/beam."""

    def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
        return [rows.calibrated(rows.residual)[0]], (rows.weight.sum(dtype=float),)

    total_intensity = replace(model, images=model.images[:, :, :1])
    sums = Measurement().adjoint(observation, [model.grid], [total_intensity], 1, weigh, stokes=slice(1))
    return np.array([images[0] / total for _, (images, total) in sorted(sums.items())])
