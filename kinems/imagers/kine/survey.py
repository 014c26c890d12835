"""A quick, coarse image of each epoch, which tells where the emission is and whether the gains are sound.

It is a sparse non-negative fit under a falling threshold, with self-calibration between rounds:
what an astronomer does with CLEAN.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.ndimage import binary_dilation

from kinems.core.grid import ImageGrid
from kinems.imagers.kine.gains import (
    GainProblem,
    gain_problem,
    log_misfit,
    on_baselines,
    solve_gains,
    unit_gains,
)
from kinems.imagers.kine.padding import stacked
from kinems.imagers.kine.samples import Samples
from kinems.operators.differentiable import Operator, fastest_operator

ROUNDS = 16
ITERATIONS = 40  # in each round
TRIAL_ROUNDS = 8
COHERENT = 0.6  # of held-out scans with an image made from the others
CALIBRATED = 1.3  # the factor by which gains may lower the reduced χ² of calibrated data
ROUGH_CHI2 = 5.0  # the most that a sketch of calibrated data leaves
SURVEY_BUDGET = 0.02
SURVEY_GAIN_ERROR = 0.05


@dataclass(frozen=True)
class Sketch:
    image: np.ndarray  # (y, x), in the samples' units per pixel
    coherent: bool  # the phases mean something without gains
    calibrated: bool  # and gains explain no more than noise would
    gain_scatter: float  # rms of ln |g|
    gain_drift: float  # the same about each station's mean


class _Problem(NamedTuple):
    operator: Operator
    vis: Any
    sigma: Any
    weight: Any
    gains: GainProblem


def survey(groups: list[Samples], grid: ImageGrid, trust: bool, threads: int | None) -> list[Sketch]:
    """A sketch of each group of samples. With `trust`, the data are taken as calibrated."""
    groups = [group.with_noise_budget(SURVEY_BUDGET) for group in groups]
    uvw = stacked([group.uvw for group in groups], single=False)
    parts = stacked(
        [
            (one.vis[:, 0], one.sigma[:, 0], _weights(one, grid), gain_problem(one, SURVEY_GAIN_ERROR))
            for one in groups
        ]
    )
    problems = _Problem(fastest_operator(grid, uvw, threads), *parts)

    def sketch(index: int) -> Sketch:
        problem = jax.tree.map(lambda leaf: jnp.asarray(leaf[index]), problems)
        return _sketch(problem, _held_out(groups[index], uvw.shape[1]), grid.size, trust)

    with ThreadPoolExecutor(problems.operator.workers(threads)) as pool:
        return list(pool.map(sketch, range(len(groups))))


def _weights(samples: Samples, grid: ImageGrid) -> np.ndarray:
    """Between natural and uniform, on which the fit converges fastest."""
    u, v = (samples.uvw[:, :2] * grid.width / 2).T
    cell = np.unique(np.floor(abs(u)) + 1j * np.floor(v * np.sign(u)), return_inverse=True)[1]
    weight = samples.sigma[:, 0] ** -2.0
    density = np.bincount(cell, weight)
    weight = weight / (1 + density[cell] / np.median(density))
    return weight / weight.sum()


def _held_out(samples: Samples, length: int) -> np.ndarray:
    """Every fourth stretch between pauses, so that no held-out sample shares a scan with a fitted one."""
    times, place = np.unique(samples.time, return_inverse=True)
    steps = np.diff(times)
    pause = min(600.0, 2 * np.median(steps)) if steps.size else 0.0
    stretch = np.r_[0, np.cumsum(steps > pause)]
    if stretch[-1] < 3:
        stretch = np.arange(len(times)) * 12 // len(times)
    return np.pad(stretch[place] % 4 == 1, (0, length - len(samples)))


def _sketch(problem: _Problem, held_out: np.ndarray, size: int, trust: bool) -> Sketch:
    vis, weight = np.asarray(problem.vis), np.asarray(problem.weight)
    amplitude = float(weight @ abs(vis))
    blank = np.zeros((size, size), np.float32)
    no_gains = unit_gains(problem.gains)
    step = np.float32(_step_size(problem, blank))

    def fit(problem: _Problem, image: Any, rounds: range, gains: bool) -> tuple[np.ndarray, np.ndarray]:
        log_gains = no_gains
        for turn in rounds:
            if gains:
                log_gains = np.asarray(_self_calibrate(problem, image, log_gains))
                log_gains = log_gains if turn >= TRIAL_ROUNDS else 1j * log_gains.imag
            threshold = np.full_like(blank, 0.5 * 0.75**turn * amplitude)
            if turn >= ROUNDS - 2:  # the threshold biases fluxes, so it is lifted where there is emission
                threshold[binary_dilation(np.asarray(image) > 0)] = 0
            image, model = _round(problem, image, log_gains, threshold, step)
        return np.asarray(image), np.asarray(model)

    def solved(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_gains = np.asarray(_self_calibrate(problem, image, no_gains))
        return log_gains, np.exp(on_baselines(jax.device_get(problem.gains), log_gains))  # type: ignore[arg-type]

    image, model = fit(
        problem._replace(weight=weight * (trust | ~held_out)), blank, range(TRIAL_ROUNDS), False
    )
    test = weight * (held_out if held_out.any() else 1)
    coherent = trust or (test @ (vis * model.conj()).real > COHERENT * (test @ abs(vis * model)))
    if coherent:
        image, model = fit(problem, image, range(TRIAL_ROUNDS, ROUNDS), False)
        log_gains, gain = solved(image)
        before, after, noise = (
            weight @ abs(x) ** 2 for x in (vis - model, vis - gain * model, problem.sigma)
        )
        spent = np.count_nonzero(log_gains) / np.count_nonzero(weight)
        if trust or (before < 2 * noise * ROUGH_CHI2 and not gains_help(before, after, spent)):
            return Sketch(image, True, True, *_scatters(log_gains))
        image = fit(problem, image, range(TRIAL_ROUNDS, ROUNDS), True)[0]
    else:
        point = blank.copy()
        point[size // 2, size // 2] = amplitude
        image = fit(problem, point, range(ROUNDS), True)[0]
    return Sketch(image, bool(coherent), False, *_scatters(solved(image)[0]))


def gains_help(before: float, after: float, spent: float) -> bool:
    """Whether χ² fell by more than the share of the degrees of freedom `spent` on gains explains."""
    return before * max(1 - spent, 0.3) > CALIBRATED * after


def _scatters(log_gains: np.ndarray) -> tuple[float, float]:
    solved = [station.real[station != 0] for station in log_gains if station.any()]
    total, drift = sum(one @ one for one in solved), sum(one.var() * len(one) for one in solved)
    count = sum(map(len, solved))
    return float(np.sqrt(total / max(1, count))), float(np.sqrt(drift / max(1, count - len(solved))))


@jax.jit
def _step_size(problem: _Problem, blank: Array) -> Array:
    """Just under the inverse of the normal operator's largest eigenvalue."""

    def power(_: int, image: Array) -> Array:
        return problem.operator.normal(image, problem.weight) / jnp.linalg.norm(image)

    return 0.85 / jnp.linalg.norm(
        jax.lax.fori_loop(0, 15, power, (blank + 0.1).at[len(blank) // 2, len(blank) // 2].set(1))
    )


@jax.jit
def _self_calibrate(problem: _Problem, image: Array, log_gains: Array) -> Array:
    return solve_gains(
        problem.gains, log_misfit(problem.gains, problem.operator.forward(image)), log_gains, 10
    )


@jax.jit
def _round(
    problem: _Problem, image: Array, log_gains: Array, ceiling: Array, step: Array
) -> tuple[Array, Array]:
    """An image and its visibilities, by FISTA thresholded at 3.5 times the residual's rms or `ceiling`."""
    operator, data = problem.operator, problem.vis * jnp.exp(-on_baselines(problem.gains, log_gains))

    def iterate(count: int, carried: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        image, ahead, threshold = carried
        residual = operator.adjoint(problem.weight * (data - operator.forward(ahead)))
        threshold = jnp.where(count == 0, jnp.minimum(3.5 * residual.std(), ceiling), threshold)
        better = jnp.maximum(ahead + step * (residual - threshold), 0)
        return better, better + count / (count + 3) * (better - image), threshold

    image = jax.lax.fori_loop(0, ITERATIONS, iterate, (image, image, ceiling))[0]
    return image, operator.forward(image)
