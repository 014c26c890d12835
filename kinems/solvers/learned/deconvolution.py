"""Taking every frame and Stokes parameter of an observation through a network."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from kinems.data.noise import measured_noise
from kinems.data.observation import Observation
from kinems.data.timeline import iso_date
from kinems.errors import Failure
from kinems.measurement.weighting import require_samples
from kinems.options import ImageOptions
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Basis, SkyModel
from kinems.solvers.interface import Job, Reconstruction
from kinems.solvers.learned.cycles import Cycles
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.plane import Plane
from kinems.solvers.learned.problem import SIZE_STEP
from kinems.solvers.learned.surroundings import Surroundings
from kinems.solvers.learned.verdict import Outcome

OUTSHONE = 1.5  # more than a repeat of the PSF could give


@dataclass(frozen=True)
class Deconvolver:
    options: ImageOptions
    job: Job
    network: Network

    def run(self, observation: Observation, grid: ImageGrid) -> Reconstruction:
        observation = replace(observation, visibilities=observation.visibilities.held())
        options, job = self.options, self.job
        frames, stokes = observation.frames, observation.visibilities.stokes
        padded = replace(grid, size=grid.size + -grid.size % SIZE_STEP)
        margin = grid.margin_in(padded)
        inside = slice(margin[0], margin[0] + grid.size)
        mask = np.pad(np.ones(grid.shape, bool) if job.mask is None else job.mask(grid), margin)
        starts = None if job.start is None else job.start(grid, frames.middle)
        planes = [
            Plane(observation, padded, frame, index)
            for frame, index in product(range(len(frames)), range(len(stokes)))
        ]
        require_samples(any(not plane.is_empty for plane in planes))
        network, outcomes, count = self._tuned(observation, grid), {}, len(planes)
        model = np.zeros((len(frames), len(stokes), *grid.shape), np.float32)

        def report(fraction: float, chi2: float) -> None:
            job.progress("Deconvolving", (count - len(planes) - 1 + fraction) / count, chi2)

        cycles = Cycles(
            network,
            measured_noise(observation.visibilities),
            options.passes,
            options.nsigma,
            report,
            job.checkpoints,
        )
        while planes:
            plane = planes.pop(0)  # frees its weights once it is done
            if not plane.is_empty:
                start = None if starts is None or plane.stokes else np.pad(starts[plane.frame], margin)
                outcome = outcomes[plane.frame, plane.stokes] = cycles.run(plane, mask, start)
                model[plane.frame, plane.stokes] = outcome.model[inside, inside]
        figures, failure = _figures(outcomes, stokes), _failure(outcomes, observation)
        done = Reconstruction(
            grid, observation, SkyModel(grid, model[None], Basis(frames)), fit=figures, failure=failure
        )
        if len(frames) > 1 or observation.census.is_vlbi:
            return done
        return self._with_surroundings(done, model[0, 0], outcomes[0, 0].sufficient)

    def _with_surroundings(self, done: Reconstruction, model: np.ndarray, sufficient: bool) -> Reconstruction:
        """Widen a field that the user left open. A snapshot's fit may have absorbed what lies outside."""
        observation, options, blank = done.observation, self.options, np.zeros_like(model)
        may_widen = not (options.size or options.mask or options.fine_tune) and options.channels == 1
        around = None
        if observation.census.is_snapshot or (may_widen and done.failure):
            around = Surroundings.of(observation, done.grid, blank)
        if around and around.contrast > OUTSHONE and not done.failure:
            cause = f"A source outside the field is {around.contrast:.2g} times as bright as any inside"
            done = replace(done, failure=Failure(cause, f"Use --size {around.grid.size}"))
        if may_widen and not (around or sufficient or done.failure):
            around = Surroundings.of(observation, done.grid, model)
        return replace(done, wider=around.grid) if around and may_widen else done

    def _tuned(self, observation: Observation, grid: ImageGrid) -> Network:
        if (seconds := self.options.quantity("fine_tune")) is None:
            return self.network
        from kinems.solvers.learned.training.tuning import fine_tuned  # Optax is slow to import

        return fine_tuned(self.network, observation, grid, seconds, self.options.seed, self.job.progress)


def _figures(outcomes: dict[tuple[int, int], Outcome], stokes: tuple[str, ...]) -> dict[str, object]:
    final: dict[str, list[float]] = {}
    for (_, index), outcome in outcomes.items():
        final.setdefault(f"vis_{stokes[index]}" if index else "vis", []).append(outcome.chi2[-1])
    chi2, first = (
        {name: float(np.mean(values)) for name, values in final.items()},
        next(iter(outcomes.values())),
    )
    return {
        "chi2": chi2,
        "chi2_thermal": chi2,
        "chi2_by_frame": final["vis"],
        "chi2_history": first.chi2,
        "noise_scale": first.noise_scale,
        "passes": max(outcome.passes for outcome in outcomes.values()),
        "major_cycles": max(len(outcome.chi2) - 1 for outcome in outcomes.values()),
    }


def _failure(outcomes: dict[tuple[int, int], Outcome], observation: Observation) -> Failure | None:
    for (frame, index), outcome in outcomes.items():
        if outcome.failure:
            when = f" at {iso_date(observation.frames.middle[frame])}" * (len(observation.frames) > 1)
            return Failure(
                f"The network does not explain Stokes {observation.visibilities.stokes[index]}{when}:"
                f" {outcome.failure}",
                "Try a larger --size or --mask, or check the calibration",
            )
    return None
