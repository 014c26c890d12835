"""A quick, coarse image of each epoch, which tells where the emission is and whether the gains are sound.

It is a sparse non-negative fit under a falling threshold, with self-calibration between rounds: what an
astronomer does with CLEAN. A wide band gets spectral terms, so that a spectrum is not taken for gain errors.
It needs no JAX, so that `kinems info` is quick.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import binary_dilation

from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.gains import gain_problem, log_misfit, on_baselines, solve_gains, unit_gains
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.plan.sparse_fit import SparseFit
from kinems.solvers.kine.plan.spectral_terms import (
    detected,
    passband_of,
    terms_shown,
    terms_that_matter,
    total_index,
)

ROUNDS = 16
TRIAL_ROUNDS = 8
COHERENT = 0.6  # of held-out scans with an image made from the others
CALIBRATED = 1.3  # the factor by which gains may lower the reduced χ² of calibrated data
ROUGH_CHI2 = 5.0  # the most that a coarse image of calibrated data leaves
COARSE_BUDGET = 0.02
COARSE_GAIN_ERROR = 0.05
BAD_SCAN = 0.3  # the least departure of ln |g| from its station's median that counts as one


@dataclass(frozen=True)
class CoarseImage:
    image: np.ndarray  # (y, x), the mean over the band, in the samples' units per pixel
    coherent: bool  # the phases mean something without gains
    calibrated: bool  # and gains explain no more than noise would
    gain_scatter: float  # rms of ln |g|
    gain_drift: float  # the same about each station's mean
    terms: int  # of the spectrum, as many as the data show
    index: float | None  # the whole source's spectral index, if more than one term was fitted


def coarse_images(
    groups: list[Samples], grid: ImageGrid, trust: bool, terms: int | None, threads: int | None
) -> list[CoarseImage]:
    """A coarse image of each group of samples. With `trust`, the data are taken as calibrated.

    It has this many spectral `terms` or, for None, as many as could matter.
    """
    with ThreadPoolExecutor(thread_count(threads)) as pool:
        return list(pool.map(partial(_coarse_image, grid, trust, terms), groups))


def _weights(samples: Samples, grid: ImageGrid) -> np.ndarray:
    """Between natural and uniform, on which the fit converges fastest."""
    u, v = (samples.uvw[:, :2] * grid.width / 2).T
    cell = np.unique(np.floor(abs(u)) + 1j * np.floor(v * np.sign(u)), return_inverse=True)[1]
    weight = samples.sigma[:, 0] ** -2.0
    density = np.bincount(cell, weight)
    weight = weight / (1 + density[cell] / np.median(density))
    return weight / weight.sum()


def _held_out(samples: Samples) -> np.ndarray:
    """Every fourth stretch between pauses, so that no held-out sample shares a scan with a fitted one."""
    times, place = np.unique(samples.time, return_inverse=True)
    steps = np.diff(times)
    pause = min(600.0, 2 * np.median(steps)) if steps.size else 0.0
    stretch = np.r_[0, np.cumsum(steps > pause)]
    if stretch[-1] < 3:
        stretch = np.arange(len(times)) * 12 // len(times)
    return stretch[place] % 4 == 1


def _coarse_image(grid: ImageGrid, trust: bool, terms: int | None, thermal: Samples) -> CoarseImage:
    samples = thermal.with_noise_budget(COARSE_BUDGET)
    vis, weight, held_out = samples.vis[:, 0], _weights(samples, grid), _held_out(samples)
    problem, amplitude = gain_problem(samples, COARSE_GAIN_ERROR), float(weight @ abs(vis))
    passband = passband_of(samples, weight)
    terms = min(terms or terms_that_matter(passband), passband.most_terms)
    whole = SparseFit(grid, samples.uvw, weight, passband.at(samples.frequency, terms).astype(np.float32))
    blank, no_gains = np.zeros((terms, *grid.shape), np.float32), unit_gains(problem)
    step = 0.85 / whole.largest_eigenvalue()

    def solved(model: np.ndarray, log_gains: np.ndarray) -> np.ndarray:
        return solve_gains(problem, log_misfit(problem, model), log_gains, 10)

    def fit(
        fitter: SparseFit, image: np.ndarray, rounds: range, gains: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        log_gains, model = no_gains, whole.forward(image)
        for turn in rounds:
            if gains:
                log_gains = solved(model, log_gains)
                log_gains = log_gains if turn >= TRIAL_ROUNDS else 1j * log_gains.imag
            ceiling = np.full_like(blank[0], 0.5 * 0.75**turn * amplitude)
            if turn >= ROUNDS - 2:  # the threshold biases fluxes, so it is lifted where there is emission
                ceiling[binary_dilation(image[0] > 0)] = 0
            image = fitter.improved(
                image, vis * np.exp(-on_baselines(problem, log_gains)) - model, ceiling, step
            )
            model = whole.forward(image)
        return image, model

    def finished(image: np.ndarray, coherent: bool, calibrated: bool, log_gains: np.ndarray) -> CoarseImage:
        bright = detected(image, thermal.image_noise)
        spectrum = terms_shown(whole, bright, samples.sigma[:, 0]), total_index(bright, passband)
        return CoarseImage(image[0], coherent, calibrated, *_scatters(log_gains), *spectrum)

    trial = whole if trust else replace(whole, weight=weight * ~held_out)
    image, model = fit(trial, blank, range(TRIAL_ROUNDS), False)
    test = weight * (held_out if held_out.any() else 1)
    coherent = trust or (test @ (vis * model.conj()).real > COHERENT * (test @ abs(vis * model)))
    if coherent:
        image, model = fit(whole, image, range(TRIAL_ROUNDS, ROUNDS), False)
        log_gains = solved(model, no_gains)
        calibrated = np.exp(on_baselines(problem, log_gains)) * model
        before, after, noise = (
            weight @ abs(x) ** 2 for x in (vis - model, vis - calibrated, samples.sigma[:, 0])
        )
        spent = np.count_nonzero(log_gains) / len(samples)
        if trust or (before < 2 * noise * ROUGH_CHI2 and not gains_help(before, after, spent)):
            return finished(image, True, True, log_gains)
        image, model = fit(whole, image, range(TRIAL_ROUNDS, ROUNDS), True)
    else:
        point = blank.copy()
        point[0, grid.size // 2, grid.size // 2] = amplitude
        image, model = fit(whole, point, range(ROUNDS), True)
    return finished(image, bool(coherent), False, solved(model, no_gains))


def gains_help(before: float, after: float, spent: float) -> bool:
    """Whether χ² fell by more than the share of the degrees of freedom `spent` on gains explains."""
    return before * max(1 - spent, 0.3) > CALIBRATED * after


def _scatters(log_gains: np.ndarray) -> tuple[float, float]:
    """The rms of ln |g|, and the same about each station's mean. Bad scans are left out of both."""
    solved = [station.real[station != 0] for station in log_gains if station.any()]
    drifts = [abs(one - np.median(one)) for one in solved]
    limit = max(BAD_SCAN, 5 * np.median(np.concatenate([*drifts, [0]])))
    solved = [one[drift <= max(limit, drift.min())] for one, drift in zip(solved, drifts, strict=True)]
    total, drift = sum(one @ one for one in solved), sum(one.var() * len(one) for one in solved)
    count = sum(map(len, solved))
    return float(np.sqrt(total / max(1, count))), float(np.sqrt(drift / max(1, count - len(solved))))
