"""Major cycles: a few passes of the network on the PSF, then the exact residual from the wgridder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from kinems.imagers.learned.gratings import dominant_points, repeats
from kinems.imagers.learned.islands import refitted
from kinems.imagers.learned.networks import CYCLE_PASSES, TRAINED_CYCLES, Network
from kinems.imagers.learned.plane import Misfit, Plane
from kinems.imagers.learned.problem import FLAT, NATURAL, Estimate, Problem
from kinems.imagers.learned.verdict import failure
from kinems.operators.convolution import PsfConvolution

log = logging.getLogger(__name__)

PEAK = 1e3  # the dirty image's, in the units that the network is given
DEEPEST = 3e5  # the most dynamic range that single precision and the gridder's accuracy allow
OVERFIT = 0.7  # a fit can take the residual this far below honest weights
FLAT_FIELD = 0.03  # radians of w phase, below which the PSF is taken as exact
DRIFT = 0.3  # of the residual; while the PSF mispredicts more, each pass has its own major cycle
AT_NOISE = 1.1  # times the thermal rms
STALLED = 0.93  # of the product of the two residuals' rms, after a pass
SETTLED = 5e-4, 0.02  # relative change in a pass, of the model and of its logarithm
MOST_PASSES = 48


@dataclass(frozen=True)
class Outcome:
    model: np.ndarray  # (y, x), Jy/pixel
    noise_scale: float  # the noise over what the weights state
    chi2: list[float]  # reduced, before the first cycle and after each
    passes: int
    failure: str | None


@dataclass(frozen=True)
class Cycles:
    network: Network
    noise_scale: float | None  # from neighbouring samples, to which the sky can only have added
    passes: int | None  # the user's limit
    nsigma: float | None
    report: Callable[[float, float], None]  # fraction done, χ²

    def run(self, plane: Plane, mask: np.ndarray, start: np.ndarray | None) -> Outcome:
        """`mask` and the `start` in Jy/pixel are (y, x)."""
        (psfs, stated, w_phase), signed = plane.response(), plane.stokes > 0
        problem = _problem(psfs, *(np.asarray(one, np.float32) for one in (stated, mask, signed, w_phase)))
        model: np.ndarray = np.zeros(mask.shape, np.float32)
        data = misfit = plane.misfit(model)
        if start is None and repeats(psfs[FLAT]):
            log.warning("The PSF repeats within the field, so a source may appear at the wrong repeat")
            start = dominant_points(plane, data, mask)
        del psfs
        if start is not None:
            misfit = plane.misfit(model := (start * mask).astype(np.float32))
        unit = np.float32(abs(data.images[FLAT]).max() / PEAK or 1)
        estimate = Estimate.of(model / unit, misfit.images / unit)
        least_scale = PEAK * unit / DEEPEST / stated[FLAT]

        longest, most = CYCLE_PASSES[self.network.name], self.passes or MOST_PASSES
        history, done, length = [misfit.chi2], 0, longest if w_phase < FLAT_FIELD else 1
        scale, lowest = self._noise_scale(misfit, least_scale), np.inf
        while not (stopped := self._below_threshold(misfit, mask, scale * stated)) and done < most:
            problem = problem._replace(noise=np.float32(scale * stated / unit))
            for _ in range(count := min(length, most - done)):
                estimate = self.network.improve(estimate, problem)
            misfit = plane.misfit(model := np.asarray(estimate.model) * unit)
            after, drift = _rms(misfit.images), _rms(misfit.images - unit * np.asarray(estimate.residual))
            estimate = estimate._replace(residual=misfit.images / unit)
            done, length = done + count, longest if (drift * longest / count < DRIFT * after).all() else 1
            scale = self._noise_scale(misfit, least_scale)
            history.append(misfit.chi2)
            self.report(min(done / (longest * TRAINED_CYCLES), 0.95), misfit.chi2 / scale**2)
            at_noise, stalled = (
                (after < AT_NOISE * scale * stated).all(),
                after.prod() > STALLED**count * lowest,
            )
            lowest, cycles = min(lowest, after.prod()), done / longest
            if at_noise and (cycles >= TRAINED_CYCLES - 1 or _settled(estimate, problem)):
                natural = PsfConvolution(np.asarray(problem.psf.spectrum)[NATURAL])
                model = refitted(model, misfit.images[NATURAL], natural, scale * stated[NATURAL])
                break
            if (stalled and cycles >= TRAINED_CYCLES) or not np.isfinite(misfit.chi2):
                break

        partial = stopped or done == self.passes
        fault = failure(data, misfit, model, mask, scale, scale * stated[FLAT], partial, signed)
        return Outcome(model, scale, [chi2 / scale**2 for chi2 in history], done, fault)

    def _noise_scale(self, misfit: Misfit, least: float) -> float:
        """Neighbouring samples and the residual each give an upper limit."""
        measured = min(np.sqrt(misfit.chi2), self.noise_scale or np.inf)
        return float(max(1.0 if OVERFIT < measured < 1 else measured, least))

    def _below_threshold(self, misfit: Misfit, mask: np.ndarray, noise: np.ndarray) -> bool:
        return bool(self.nsigma and abs(misfit.images[NATURAL] * mask).max() < self.nsigma * noise[NATURAL])


_problem = jax.jit(Problem.of)


def _settled(estimate: Estimate, problem: Problem) -> bool:
    """Whether the last pass changed neither bright nor faint emission."""
    after, faint = np.asarray(estimate.model), 10 * np.asarray(problem.fill)[FLAT] * problem.noise[FLAT]
    before = after - np.asarray(estimate.memory)[0]
    pairs = (before, after), (np.arcsinh(before / faint), np.arcsinh(after / faint))
    return all(_rms(a - b) < most * _rms(b) for (a, b), most in zip(pairs, SETTLED, strict=True))


def _rms(images: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(images**2, axis=(-2, -1), dtype=float))
