"""Station gains against a model, with V = g₁ g₂* M.

In ln V the gains are linear and the noise is σ/|V|, so the normal matrices depend on the data
alone. They are inverted once, and a solve then costs less than one step of the fit. Noise biases a weak
sample's logarithm upwards, so weak samples are compared as complex numbers, by the same matrices.
"""

from typing import Any, NamedTuple

import numpy as np

from kinems.solvers.kine.data.data_products import FLOOR
from kinems.solvers.kine.data.samples import Samples

Array = Any  # NumPy's or, inside a fit, JAX's

STRONG_SNR = 20.0  # above it, noise raises ln |V| by under 0.5%
BRIGHTEST_MODEL = 2.0  # over a weak sample; beyond it, a step by the data's matrices would overshoot
TAILS = 9.0  # of ln |g|'s prior, which is Gaussian out to about the root of this many sigmas


class GainProblem(NamedTuple):
    """One frame's Stokes I. Stations and slots are renumbered from 0, in order."""

    log_vis: Any  # (sample,)
    precision: Any  # (sample,), the squared SNR
    ends: Any  # (3, sample): each sample's two stations and its slot
    sample: Any  # (station, station, slot), the sample on each baseline
    weight: Any  # (station, station, slot), its squared SNR, negated where the baseline is reversed
    amplitude_inverse: Any  # (station, station, slot)
    phase_inverse: Any
    prior: Any  # 1/σ² of ln |g| about its station's steady value
    steady: Any  # (station, slot), each ln |g|'s weight in that value; 0 where a station is absent
    freedom: Any  # the degrees of freedom left once the gains are solved


def gain_problem(samples: Samples, amplitude_error: float, steady_share: float = 0.0) -> GainProblem:
    """Phases are free; ln |g| has a prior about 0 of width `amplitude_error`, with tails for bad scans.

    `steady_share` of that variance is common to all of a station's slots.
    """
    first, second = np.unique(samples.stations, return_inverse=True)[1].T
    slot = np.unique(samples.slot, return_inverse=True)[1]
    count = second.max() + 1
    sample, weight = np.zeros((slot.max() + 1, count, count), int), np.zeros((slot.max() + 1, count, count))
    sample[slot, first, second] = sample[slot, second, first] = np.arange(len(samples))
    weight[slot, first, second], weight[slot, second, first] = samples.snr**2, -(samples.snr**2)
    degree = np.eye(count) * abs(weight).sum(axis=-1, keepdims=True)
    prior = np.array(max(amplitude_error, 1e-7) ** -2 / (1 - steady_share))
    present = weight.any(axis=-1).T
    steady = steady_share * present / (steady_share * present.sum(axis=1, keepdims=True) + 1 - steady_share)
    amplitude = np.linalg.inv(degree + abs(weight) + prior * np.eye(count))
    phase = np.linalg.pinv(degree - abs(weight), rtol=1e-11, hermitian=True)
    matrices = (np.moveaxis(matrix, 0, -1) for matrix in (sample, weight, amplitude, phase))
    freedom = np.array(2 * np.count_nonzero(samples.snr) - (phase * (degree - abs(weight))).sum())
    ends = np.array([first, second, slot])
    return GainProblem(
        np.log(samples.vis[:, 0] + FLOOR), samples.snr**2, ends, *matrices, prior, steady, freedom
    )  # type: ignore[call-arg]


def unit_gains(problem: GainProblem) -> np.ndarray:
    """ln g = 0, (..., station, slot)."""
    return np.zeros(problem.weight.shape[:-3] + problem.weight.shape[-2:], np.complex64)


def on_baselines(problem: GainProblem, log_gains: Array) -> Array:
    """ln(g₁ g₂*) for each sample."""
    first, second, slot = problem.ends
    return log_gains[first, slot] + log_gains[second, slot].conj()


def solved_variance(problem: GainProblem) -> np.ndarray:
    """The variance that noise gives each sample's solved ln(g₁ g₂*): the mean of its two parts'.

    It is infinite where a station has no weight in the slot, and so no gain.
    """
    first, second, slot = problem.ends
    amplitude, phase = (
        inverse[first, first, slot] + inverse[second, second, slot] + 2 * sign * inverse[first, second, slot]
        for inverse, sign in ((problem.amplitude_inverse, 1), (problem.phase_inverse, -1))
    )
    has_gain = problem.weight.any(axis=1)
    return np.where(has_gain[first, slot] & has_gain[second, slot], (amplitude + phase) / 2, np.inf)


def log_misfit(problem: GainProblem, model: Array) -> Array:
    """ln(V / M) for each sample."""
    xp = model.__array_namespace__()
    return (
        problem.log_vis - 0.5 * xp.log(model.real**2 + model.imag**2 + FLOOR) - 1j * xp.angle(model + FLOOR)
    )


def solve_gains(problem: GainProblem, misfit: Array, log_gains: Array, steps: int) -> Array:
    """Improve ln g, given ln(V / M)."""
    xp = misfit.__array_namespace__()
    for _ in range(steps):
        solved = on_baselines(problem, log_gains)
        left = misfit - solved
        power, ratio, shortfall = _amplitudes(problem, left)
        wanted = solved.real + ratio * (shortfall - 2 * power * xp.sin(left.imag / 2) ** 2)
        amplitude_pull = (abs(problem.weight) * wanted[problem.sample]).sum(axis=1)
        amplitude_pull += problem.prior * sum(_excused(problem, log_gains))
        phase_pull = (problem.weight * (ratio * xp.sin(left.imag))[problem.sample]).sum(axis=1)
        amplitude = (problem.amplitude_inverse * amplitude_pull).sum(axis=1)
        log_gains = amplitude + 1j * (log_gains.imag + (problem.phase_inverse * phase_pull).sum(axis=1))
    return log_gains


def gain_misfit(problem: GainProblem, misfit: Array, log_gains: Array) -> tuple[Array, Array]:
    """The summed χ² of the visibilities, and its degrees of freedom."""
    left = misfit - on_baselines(problem, log_gains)
    _, ratio, shortfall = _amplitudes(problem, left)
    chi2 = problem.precision @ (shortfall**2 + 4 * ratio * left.__array_namespace__().sin(left.imag / 2) ** 2)
    return chi2, problem.freedom


def prior_misfit(problem: GainProblem, log_gains: Array) -> Array:
    """The χ² of the amplitudes against their prior."""
    steady, wild = _excused(problem, log_gains)
    tame = log_gains.real - wild
    return problem.prior * (tame * (tame - steady)).sum()


def _amplitudes(problem: GainProblem, left: Array) -> tuple[Array, Array, Array]:
    """λ, r = |g₁g₂* M / V|^λ and (1 − r) / λ, given ln(V / g₁g₂* M).

    With λ = 1, χ² is exactly |V − g₁g₂* M|² / σ². As λ falls to 0 for strong samples it becomes that of
    ln V, which converges from farther away. Past BRIGHTEST_MODEL, the misfit grows as the logarithm.
    """
    xp = left.__array_namespace__()
    power = 1 / (1 + problem.precision / STRONG_SNR**2)
    exponent = xp.minimum(-power * left.real, np.log(BRIGHTEST_MODEL).item())
    ratio = xp.exp(exponent)
    return power, ratio, (ratio * (exponent + power * left.real) - xp.expm1(exponent)) / power


def _excused(problem: GainProblem, log_gains: Array) -> tuple[Array, Array]:
    """The parts of ln |g| that the prior does not pull on: its station's steady value, and a bad scan's.

    A distance d from the steady value is pulled on as d / (1 + d² / (TAILS σ²)), as in Student's law.
    """
    steady = wild = 0 * log_gains.real
    for _ in range(3):
        steady = (problem.steady > 0) * (problem.steady * (log_gains.real - wild)).sum(axis=1, keepdims=True)
        distance = log_gains.real - steady
        wild = distance - distance / (1 + problem.prior * distance**2 / TAILS)
    return steady, wild
