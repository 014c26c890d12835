"""Major cycles: a few passes of the network on the PSF, then the exact residual from the wgridder."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from kinems.data.noise import Noise, robust_rms
from kinems.measurement.convolution import FLAT_FIELD, PsfConvolution
from kinems.measurement.snapshots import SPECKLE
from kinems.runtime.checkpoints import Checkpoints
from kinems.solvers.learned.gratings import Clean, repeats
from kinems.solvers.learned.islands import refitted
from kinems.solvers.learned.networks import CYCLE_PASSES, TRAINED_CYCLES, Network
from kinems.solvers.learned.plane import Fitted, Misfit, Plane
from kinems.solvers.learned.probe import require_clean_point
from kinems.solvers.learned.problem import FLAT, NATURAL, Estimate, Problem
from kinems.solvers.learned.verdict import Outcome, judged
from kinems.solvers.pytrees import fingerprint, numbered_leaves, restored_tree

log = logging.getLogger(__name__)

PEAK = 1e3  # the dirty image's, in the units that the network is given
DEEPEST = 3e5  # the most dynamic range that single precision and the gridder's accuracy allow
OVERFIT = 0.7  # a fit can take the residual this far below honest weights
DRIFT = 0.3  # of the residual; while the PSF mispredicts more, each pass has its own major cycle
AT_NOISE = 1.1  # times the thermal rms
STALLED = 0.93  # of the product of the two residuals' rms, after a pass
SETTLED = 5e-4, 0.02  # relative change in a pass, of the model and of its logarithm
ABSORPTION = 1.5  # times the positive peak; deeper than any sidelobe or bowl
MOST_PASSES = 48
CHECKPOINT_SECONDS = 60.0


class State(NamedTuple):
    """All that a checkpoint needs."""

    model: np.ndarray  # (y, x), Jy/pixel
    memory: np.ndarray  # the network's; empty once it has finished
    chi2: np.ndarray  # on the weights' own scale, before the first cycle and after each
    passes: int
    cycle_passes: int  # in the next cycle
    lowest: float  # product of the two residuals' rms


@dataclass(frozen=True)
class Cycles:
    network: Network
    noise: Noise
    passes: int | None  # the user's limit
    nsigma: float | None
    report: Callable[[float, float], None]  # fraction done, χ²
    checkpoints: Checkpoints | None

    def run(self, plane: Plane, mask: np.ndarray, start: np.ndarray | None) -> Outcome:
        """`mask` and the `start` in Jy/pixel are (y, x)."""
        psfs, stated, w_phase = plane.response()
        data = plane.misfit(blank := np.zeros(mask.shape, np.float32))
        signed = plane.stokes > 0 or _shows_absorption(data.images[FLAT])
        peak = float(abs(data.images[FLAT]).max()) or 1.0
        least = peak / DEEPEST / stated[FLAT]
        # The ceiling judges a model. A fit does better to lower its noise gradually, with the residual.
        scale_of, strict_scale_of = (partial(_noise_scale, limit, least) for limit in self.noise)
        start = blank if start is None else (start * mask).astype(np.float32)
        if repeats(psfs[FLAT], mask):
            scale = min(strict_scale_of(data), self.noise.ceiling or 1.0)
            clean = Clean(plane, psfs[FLAT], mask, scale, scale * stated[NATURAL], self.passes, self.nsigma)
            fitted = clean.run(start, data)
        else:
            problem = _problem(
                psfs, *(np.asarray(one, np.float32) for one in (stated, mask, signed, w_phase))
            )
            del psfs
            if self.network.name != "gunet" and not plane.stokes:
                require_clean_point(self.network, problem, insist=self.passes is not None)
            fitted = _Fit(self, plane, problem, np.float32(peak / PEAK), stated, scale_of).run(start, data)
        return judged(plane, data, fitted, mask, strict_scale_of(fitted.misfit), stated, signed)


@dataclass(frozen=True)
class _Fit:
    """The cycles of one plane."""

    cycles: Cycles
    plane: Plane
    problem: Problem
    unit: np.float32  # Jy, in which the network works
    stated: np.ndarray  # (2,), the Jy/beam that the weights imply
    scale_of: Callable[[Misfit], float]

    def run(self, start: np.ndarray, data: Misfit) -> Fitted:
        network, checkpoints = self.cycles.network, self.cycles.checkpoints
        name = self._fingerprint(start, data)
        first = CYCLE_PASSES[network.name] if float(self.problem.w_phase) < FLAT_FIELD else 1
        state = State(start, np.zeros((3, *start.shape), np.float32), np.empty(0), 0, first, np.inf)
        if saved := checkpoints and checkpoints.load(name):
            state = restored_tree(state, saved)
            log.info(f"Resuming after {state.passes} passes")
        misfit = self.plane.misfit(state.model) if state.model.any() else data
        state = state if saved else state._replace(chi2=np.array([misfit.chi2]))

        def save() -> float:
            if checkpoints:
                checkpoints.save(name, numbered_leaves(state))
            return time.monotonic()

        last_saved, most = time.monotonic(), self.cycles.passes or MOST_PASSES
        try:
            while state.memory.size and state.passes < most and not self._below_threshold(misfit):
                state, misfit = self._cycle(state, misfit, int(min(state.cycle_passes, most - state.passes)))
                if time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                    last_saved = save()
                fraction = min(state.passes / (CYCLE_PASSES[network.name] * TRAINED_CYCLES), 0.95)
                self.cycles.report(fraction, misfit.chi2 / self.scale_of(misfit) ** 2)
        finally:
            save()
        stopped = state.passes == self.cycles.passes or self._below_threshold(misfit)
        return Fitted(state.model, misfit, state.chi2.tolist(), int(state.passes), bool(stopped))

    def _below_threshold(self, misfit: Misfit) -> bool:
        if not self.cycles.nsigma:
            return False
        limit = self.cycles.nsigma * self.scale_of(misfit) * self.stated[NATURAL]
        return bool(abs(misfit.images[NATURAL] * np.asarray(self.problem.mask)).max() < limit)

    def _cycle(self, state: State, misfit: Misfit, count: int) -> tuple[State, Misfit]:
        network, unit, longest = self.cycles.network, self.unit, CYCLE_PASSES[self.cycles.network.name]
        problem = self.problem._replace(noise=(self.scale_of(misfit) * self.stated / unit).astype(np.float32))
        estimate = Estimate(state.model / unit, misfit.images / unit, state.memory)
        for _ in range(count):
            estimate = network.improve(estimate, problem)
        estimate = jax.device_get(estimate)
        misfit = self.plane.misfit(model := estimate.model * unit)
        noise, cycles = self.scale_of(misfit) * self.stated, (state.passes + count) / longest
        after, drift = _rms(misfit.images), _rms(misfit.images - unit * estimate.residual)
        converged = (after < AT_NOISE * noise).all() and (
            cycles >= TRAINED_CYCLES - 1 or _settled(estimate, problem)
        )
        stalled = cycles >= TRAINED_CYCLES and after.prod() > STALLED**count * state.lowest
        if converged:
            natural = PsfConvolution(np.asarray(problem.psf.spectrum)[NATURAL])
            model = refitted(model, misfit.images[NATURAL], natural, noise[NATURAL])
        return State(
            model,
            np.empty(0) if converged or stalled or not np.isfinite(misfit.chi2) else estimate.memory,
            np.append(state.chi2, misfit.chi2),
            state.passes + count,
            longest if (drift * longest / count < DRIFT * after).all() else 1,
            min(state.lowest, after.prod()),
        ), misfit

    def _fingerprint(self, start: np.ndarray, data: Misfit) -> str:
        plane, cycles = self.plane, self.cycles
        settings = plane.grid, plane.frame, plane.stokes, data.chi2, data.moment, cycles.passes, cycles.nsigma
        return fingerprint(settings, (start, self.problem.mask, self.stated, cycles.network.variables))


_problem = jax.jit(Problem.of)


def _shows_absorption(dirty: np.ndarray) -> bool:
    """Whether a negative source dominates, as it may once the continuum has been subtracted."""
    return -dirty.min() > ABSORPTION * dirty.max() and -dirty.min() > SPECKLE * robust_rms(dirty)


def _noise_scale(limit: float | None, least: float, misfit: Misfit) -> float:
    """The noise over what the weights state: the residual's, but between `least` and the `limit`."""
    measured = min(np.sqrt(misfit.chi2), limit or np.inf)
    return float(max(1.0 if OVERFIT < measured < 1 else measured, least))


def _settled(estimate: Estimate, problem: Problem) -> bool:
    """Whether the last pass changed neither bright nor faint emission."""
    after, faint = estimate.model, 10 * np.asarray(problem.fill)[FLAT] * problem.noise[FLAT]
    before = after - estimate.memory[0]
    pairs = (before, after), (np.arcsinh(before / faint), np.arcsinh(after / faint))
    return all(_rms(a - b) < most * _rms(b) for (a, b), most in zip(pairs, SETTLED, strict=True))


def _rms(images: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(images**2, axis=(-2, -1), dtype=float))
