"""Choosing a clean box, so that a compact source in a wide field is deconvolved quickly.

A box is kept only while the residual shows no emission outside it.
"""

from dataclasses import replace

import numpy as np
import scipy.fft

from kinems.data.noise import robust_rms
from kinems.imaging.cycles import Cycles
from kinems.imaging.iterate import Iterate
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.sky.box import Box
from kinems.validation.verdict import AT_NOISE

FEWEST_PIXELS = 512**2  # on a smaller image, trying a box costs more than it is likely to save
SIGNIFICANT = 6.0  # times the residual's own rms
SIDELOBES = 0.5  # of the highest peak; fainter ones may be its own
UNEXPLAINED = 0.1  # the share of the dirty image's rms that a box's sky may leave outside the box
FEWEST_CELLS = 256  # of a smoothed residual, from which its rms is measured
TRIAL_CYCLES = 2


def first_box(cycles: Cycles, first: Iterate) -> Box | None:
    """Ever larger boxes are tried with the PSF alone, from one about the dirty image's peak."""
    if cycles.mask.size < FEWEST_PIXELS:
        return None
    dirty = first.images[0][: first.model.terms + 1]
    height = abs(dirty[FLAT]) * cycles.mask
    box = Box.around(height >= SIDELOBES * height.max())
    noise = cycles.thermal_noise(first)
    psf_error = min(1, first.model.grids[0].w_phase(cycles.hessian(first).typical_w))  # as it leaves w out
    while box:
        trial = replace(first, model=replace(first.model, box=box))
        solver, sky, residual = cycles.solvers(trial)[0], first.model.skies[0], dirty
        outside = ~box.interior(height.shape)
        for _ in range(TRIAL_CYCLES):
            sky, residual = solver.step(sky, residual, noise, solver.cycle_passes)
            if outside.flat[abs(residual[FLAT]).argmax()]:  # more passes would not change that peak
                break
        left, sidelobes = (one[NATURAL][outside].std() for one in (residual, dirty - residual))
        if (wider := grown(box, cycles, first, sky.images[0], residual, psf_error * sidelobes)) == box:
            return box if left < max(AT_NOISE * noise[NATURAL], UNEXPLAINED * sidelobes) else None
        box = wider
    return None


def grown(
    box: Box, cycles: Cycles, now: Iterate, sky: np.ndarray, residual: np.ndarray, least_rms: float = 0.0
) -> Box | None:
    """The `box`, widened to hold any peak beyond it, sharp or broad; None stands for the whole image.

    The `sky` (y, x) on the box's rim counts too, since emission that is cut off piles up there.
    The `residual` is uncertain by at least `least_rms`, in Jy/beam.
    """
    inside = box.interior(sky.shape)
    natural, flat = residual[:2] + cycles.hessian(now).convolution.normal(sky * ~inside)
    sigmas = np.maximum(_significance(natural, least_rms), _significance(flat, least_rms))
    sigmas *= cycles.mask & ~inside
    if sigmas.max() < SIGNIFICANT:
        return box
    return Box.around(inside | (sigmas >= max(SIGNIFICANT, SIDELOBES * sigmas.max())))


def has_sky_outside(box: Box, now: Iterate) -> bool:
    """Whether the fitted and the held-out baselines see the same pattern outside the box.

    That finds emission with no peak, such as a crowd of faint sources. Each spatial frequency gives one
    product of the two residuals. For errors and noise these have random signs.
    """
    assert now.residuals.held_out is not None
    outside = ~box.interior(now.residuals.held_out.shape[1:])
    fitted, held_out = (
        scipy.fft.rfft2(one[FLAT] * outside) for one in (now.residuals.fitted[0], now.residuals.held_out)
    )
    products = (fitted * held_out.conj().astype(complex)).real
    return bool(products.sum() > SIGNIFICANT * np.linalg.norm(products))


def _significance(image: np.ndarray, least_rms: float) -> np.ndarray:
    """Of each pixel: the most sigmas that it reaches, alone or in a square of 2, 4, 8 and so on."""
    rows, columns = image.shape
    stride = 1 + rows // 512
    sigmas = abs(image) / np.float32(max(robust_rms(image[::stride, ::stride]), least_rms) or np.inf)
    if rows % 2 or columns % 2 or image.size < 4 * FEWEST_CELLS:
        return sigmas
    pairs = image[::2] + image[1::2]
    coarse = _significance((pairs[:, ::2] + pairs[:, 1::2]) / 4, least_rms)
    return np.maximum(sigmas, coarse.repeat(2, axis=0).repeat(2, axis=1))
