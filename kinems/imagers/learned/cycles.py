"""Major cycles: a few passes of the network on the PSF, then the exact residual from the wgridder."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from kinems.core.noise import MEDIAN_ABS_NORMAL
from kinems.imagers.learned.networks import CYCLE_PASSES, TRAINED_CYCLES, Network
from kinems.imagers.learned.plane import Misfit, Plane
from kinems.imagers.learned.problem import FLAT, NATURAL, Estimate, Problem

DEEPEST = 3e5  # the most dynamic range that single precision and the gridder's accuracy allow
OVERFIT = 0.7  # a fit can take the residual this far below honest weights
FIRST_CYCLE, LONGEST_CYCLE = 2, 4  # passes
MOST_PASSES = 48
STALLED = 0.98  # a cycle that leaves more of the residual's rms is the last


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
        psfs, stated_noise, w_phase = plane.response()
        model = np.zeros(mask.shape, np.float32)
        data = misfit = plane.misfit(model)
        unit = float(abs(data.images[FLAT]).max()) / 1e3 or 1.0
        if start is not None:
            misfit = plane.misfit(model := np.float32(start * mask))
        problem = _problem(
            psfs,
            np.float32(stated_noise),
            np.float32(mask),
            np.float32(plane.stokes > 0),
            np.float32(w_phase),
        )
        del psfs
        estimate = Estimate(model / unit, misfit.images / unit, np.zeros((3, *mask.shape), np.float32))

        def noise_scale(misfit: Misfit) -> float:
            measured = min(np.sqrt(misfit.chi2), self.noise_scale or np.inf)
            return float(
                max(1.0 if OVERFIT < measured < 1 else measured, 1e3 * unit / DEEPEST / stated_noise[FLAT])
            )

        history, done, length = [misfit.chi2], 0, CYCLE_PASSES[self.network.name]
        most = self.passes or MOST_PASSES
        while done < most:
            scale = noise_scale(misfit)
            if (
                self.nsigma
                and abs(misfit.images[NATURAL] * mask).max() < self.nsigma * scale * stated_noise[NATURAL]
            ):
                break
            problem = problem._replace(noise=np.float32(scale * stated_noise / unit))
            for _ in range(count := min(length, most - done)):
                estimate = self.network.improve(estimate, problem)
            done += count
            model, before = np.asarray(estimate.model) * np.float32(unit), misfit
            misfit = plane.misfit(model)
            drift = _rms(misfit.images - unit * np.asarray(estimate.residual)) / _rms(misfit.images)
            estimate = estimate._replace(residual=misfit.images / unit)
            history.append(misfit.chi2)
            length = 1 if drift.max() > 0.5 else 3
            self.report(min(done / (length * TRAINED_CYCLES), 0.95), misfit.chi2 / noise_scale(misfit) ** 2)
            import os

            if os.environ.get("DBG"):
                print(
                    done,
                    "scale %.3g" % scale,
                    "rms",
                    _rms(misfit.images) / scale / stated_noise,
                    "peak",
                    abs(misfit.images).max(axis=(1, 2)) / scale / stated_noise,
                    "drift",
                    drift,
                    "flux",
                    model.sum(),
                    model.min() / model.max(),
                    flush=True,
                )
            if (
                done >= (length * TRAINED_CYCLES)
                and (_rms(misfit.images) > STALLED * _rms(before.images)).all()
            ):
                break

        scale = noise_scale(misfit)
        cut_short = done == self.passes or self.nsigma is not None
        failure = None if cut_short else _failure(data, misfit, mask, scale, scale * stated_noise[FLAT])
        return Outcome(model, scale, [chi2 / scale**2 for chi2 in history], done, failure)


_problem = jax.jit(Problem.of)


def _rms(images: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(images**2, axis=(-2, -1), dtype=float))


def _failure(data: Misfit, left: Misfit, mask: np.ndarray, scale: float, noise: float) -> str | None:
    """Calibration errors leave a residual above the thermal noise, but an even and a small one."""
    if not np.isfinite(left.chi2):
        return "the model is not finite"
    residual = left.images[FLAT]
    peak, dirty_peak = abs(residual * mask).max(), abs(data.images[FLAT]).max()
    floor = max(noise, np.median(abs(residual)) / MEDIAN_ABS_NORMAL)
    if peak > 10 * floor and peak > 0.05 * dirty_peak:
        return f"the residual peaks at {peak / floor:.0f} times its noise and {peak / dirty_peak:.0%} of the dirty image"
    signal, unexplained = data.chi2 / scale**2 - 1, left.chi2 / scale**2 - 1
    if unexplained > max(1, 0.7 * signal):
        return f"χ² is {1 + unexplained:.3g}, and was {1 + signal:.3g} with no model"
    return None
