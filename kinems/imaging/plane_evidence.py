"""What the loop learns of one plane of a cube: whether it is empty, and what its neighbours need of it."""

import numpy as np

from kinems.analysis.line_profiles import PlaneBlur
from kinems.imaging.cycles import Cycles
from kinems.imaging.iterate import Iterate
from kinems.measurement.weighting import NATURAL
from kinems.runtime.checkpoints import Arrays
from kinems.sky.grid import ImageGrid, middle

SCALES = (0, 1, 2, 4, 8, 16, 32)  # σ in pixels of the emission that is looked for
CHANCE = 0.1  # that noise alone passes for emission in a plane


def is_empty(cycles: Cycles, blank: Iterate) -> bool:
    """Whether the dirty image, smoothed to any of the SCALES, stays within what noise alone reaches."""
    dirty = blank.images[0][NATURAL] / np.float32(cycles.thermal_rms(blank))
    blur = PlaneBlur.of_noise(cycles.hessian(blank).psf(NATURAL))
    peaks = (abs(blur.significance(dirty, width)).max() for width in SCALES)
    beams = (dirty.size / (4 + 4 * width**2) for width in SCALES)
    return all(
        peak**2 < 2 * np.log(max(count, 10) / CHANCE) for peak, count in zip(peaks, beams, strict=True)
    )


def evidence_of(cycles: Cycles, tested: Iterate, grid: ImageGrid) -> Arrays:
    """Of the iterate that was judged on held-out baselines; nothing unless it is one image at the noise.

    The images are on the `grid`, with natural weights. Residuals are in Jy/beam times their weight, which is
    1 / the variance.
    """
    if tested.model.terms > 1 or tested.model.grids[1:] or not tested.verdict.at_noise:
        return {}
    residuals, variance = tested.residuals, tested.verdict.thermal**2
    fitted, has_held_out = residuals.fitted[0][NATURAL], residuals.held_out is not None
    images = {
        "tested sky": tested.model.skies[0].images[0],
        "fitted residual": fitted / variance,
        "held-out residual": 0 * fitted
        if residuals.held_out is None
        else residuals.held_out[NATURAL] / variance,
        "natural psf": cycles.hessian(tested).psf(NATURAL),
        "mask": cycles.mask,
    }
    weights = [residuals.tally.weights(~tested.held_out)[NATURAL], 0.0]
    if has_held_out:
        weights[1] = residuals.tally.weights(tested.held_out)[NATURAL]
    cropped = {name: middle(image, grid.shape).astype(np.float32) for name, image in images.items()}
    return cropped | {"weights": (np.array(weights) / variance).astype(np.float32)}
