"""Choosing a clean box, so that a compact source in a wide field is deconvolved quickly.

A box is kept only while the residual shows no emission outside it.
"""

from dataclasses import replace

import numpy as np
import scipy.fft

from kinems.data.noise import robust_rms
from kinems.imaging.cycles import Cycles
from kinems.imaging.iterate import Iterate
from kinems.imaging.outside_sources import SIDELOBES
from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.sky.box import Box
from kinems.validation.verdict import AT_NOISE

FEWEST_PIXELS = 512**2  # on a smaller image, trying a box costs more than it is likely to save
SIGNIFICANT = 6.0  # times the residual's own rms
UNEXPLAINED = 0.1  # the share of the dirty image's rms that a box's sky may leave outside the box
WIDEST = 64  # pixels, of the squares in which broad emission is sought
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
    psf = PsfConvolution(cycles.hessian(now).spectra[NATURAL])
    sigmas = _significance(residual[NATURAL] + psf.normal(sky * ~inside), least_rms, psf.spectrum)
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


def _significance(image: np.ndarray, least_rms: float, spectrum: np.ndarray) -> np.ndarray:
    """Of each pixel: the most sigmas that it reaches, alone or as the mean of a square of 2, 4, 8 or more.

    The noise has the image's own rms, and is correlated as the PSF with this `spectrum` is.
    """
    stride = 1 + len(image) // 512
    rms = max(robust_rms(image[::stride, ::stride]), least_rms) or np.inf
    frequencies = np.fft.fftfreq(len(spectrum)), np.fft.rfftfreq(2 * image.shape[1])

    def variance(side: int) -> float:
        up, across = ((np.sinc(side * one) / np.sinc(one)).astype(np.float32) ** 2 for one in frequencies)
        across[1:-1] *= 2  # the spectrum holds half of the plane
        return abs(float(up @ spectrum @ across))

    means = [image]  # over squares whose side doubles
    while not (len(last := means[-1]) % 2 or last.shape[1] % 2 or 2 ** len(means) > WIDEST):
        pairs = last[::2] + last[1::2]
        means.append((pairs[:, ::2] + pairs[:, 1::2]) / 4)
    of_pixel = variance(1)
    levels = [abs(one) / np.float32(rms * np.sqrt(variance(2**n) / of_pixel)) for n, one in enumerate(means)]
    sigmas = levels.pop()
    for finer in reversed(levels):
        sigmas = np.maximum(finer, sigmas.repeat(2, axis=0).repeat(2, axis=1))
    return sigmas
