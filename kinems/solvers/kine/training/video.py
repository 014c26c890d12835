"""Fitting a whole video: its segments, side by side on every core."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from threading import Event
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kinems.errors import FitError
from kinems.measurement.differentiable import GriddedOperator, Operator
from kinems.options import ImageOptions
from kinems.runtime.checkpoints import Arrays
from kinems.solvers.interface import Job
from kinems.solvers.kine.data.preparation import in_units_of
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.model.architecture import Architecture
from kinems.solvers.kine.model.field import FittedField, Segment
from kinems.solvers.kine.model.sampling import Sampling
from kinems.solvers.kine.plan.alignment import recentred
from kinems.solvers.kine.plan.planning import Plan
from kinems.solvers.kine.training.fitting import SegmentFit, Trained
from kinems.solvers.kine.training.jet_prior import knot_weights
from kinems.solvers.kine.training.lockstep import Lockstep
from kinems.solvers.kine.training.objective import DataModel
from kinems.solvers.kine.training.prior import Prior
from kinems.solvers.kine.training.recipes import Recipe
from kinems.solvers.kine.training.steps import train_together
from kinems.solvers.pytrees import tree_fingerprint

if TYPE_CHECKING:
    from kinems.runtime.cluster import Cluster

SEGMENT_EPOCHS = 9  # one small network follows about this many
SEGMENT_SNAPSHOTS = 128
STUCK = 3.0  # a segment whose χ² ends this far above the others' is fitted again, from other weights
OVERSAMPLED = 8  # pixels a fringe, at which every third one shows all of a still that has no core
MASKED = -80.0  # nats
PAPER_POINTS = 300_000  # pixels × frames whose activations fit in a few GB
MOST_IN_LOCKSTEP = 32  # segments


def segment_frames(count: int, longest: int) -> list[slice]:
    """Equally long runs of frames, each sharing at least one with the next."""
    runs = max(1, math.ceil((count - 1) / (longest - 1)))
    length = math.ceil((count - 1) / runs) + 1
    return [
        slice(start, start + length)
        for start in np.linspace(0, count - length, runs).round().astype(int).tolist()
    ]


def _frame_sharding(operator: Operator, frames: int) -> NamedSharding | None:
    """Frames over the devices, if there are several. The wgridder runs on the host, so it gains nothing."""
    devices = jax.local_devices()[:frames]
    if len(devices) == 1 or isinstance(operator, GriddedOperator):
        return None
    return NamedSharding(Mesh(np.array(devices), "frame"), PartitionSpec("frame"))


@dataclass(frozen=True)
class VideoFit:
    plan: Plan
    architecture: Architecture
    recipe: Recipe
    options: ImageOptions
    job: Job
    cluster: "Cluster | None"

    @property
    def runs(self) -> list[slice]:
        count = len(self.plan.flux)
        if self.architecture.static:
            return [slice(0, count)]
        if self.architecture.published:
            return segment_frames(count, max(3, PAPER_POINTS // self.architecture.size**2))
        return segment_frames(count, SEGMENT_SNAPSHOTS if self.plan.prepared.rapid else SEGMENT_EPOCHS)

    @cached_property
    def masking(self) -> Arrays:
        """The part of a field's variables that darkens it outside the user's mask."""
        if self.job.mask is None:
            return {}
        mask = self.job.mask(self.plan.grid)[self.plan.window.pixels]
        return {"log_mask": np.where(mask, 0, MASKED).astype(np.float32)}

    @cached_property
    def start(self) -> np.ndarray:
        inside = self.plan.start[:, *self.plan.window.pixels] * np.exp(
            self.masking.get("log_mask", 0), dtype=float
        )
        return inside / inside.sum(axis=(1, 2), keepdims=True)

    def untrained(self) -> FittedField:
        segments = []
        plan, size, start = self.plan, self.architecture.size, self.start
        samplings = [Sampling.dense(size)] * len(self.runs)
        if not self.architecture.published:
            brightness = [start[run].max(axis=0) for run in self.runs]
            fine = plan.grid.cell * plan.prepared.samples.length.max() < 1 / OVERSAMPLED
            smooth = fine and len(plan.flux) == 1 and not plan.core and not plan.components
            counts = Sampling.counts_for(brightness, len(plan.flux), smooth)
            samplings = [Sampling.adapted(image, counts) for image in brightness] if counts else samplings
        spectrum = np.zeros((len(plan.flux), self.architecture.terms - 1))
        spectrum[:, :1] = plan.data_model.spectrum.index
        for run, sampling in zip(self.runs, samplings, strict=True):
            core = np.array(np.unravel_index(start[run].mean(axis=0).argmax(), (size, size)), np.float32)
            segments.append(
                Segment(
                    self.masking,
                    sampling,
                    core,
                    plan.prepared.frames.middle[run],
                    plan.flux[run],
                    spectrum[run],
                )
            )
        return FittedField(self.architecture, plan.window, [segments])

    def train(
        self, stage: str, field: FittedField, samples: Samples, data_model: DataModel, held_out: np.ndarray
    ) -> tuple[FittedField, FittedField, np.ndarray]:
        """Fit every segment of `field` to `samples`, which are in Jy.

        Gives the field, the same as it was before it saw the samples that are true in `held_out`, and the
        mean χ² at each step.
        """
        tasks, (untrained,) = list(range(len(self.runs))), field.members
        steps, chi2 = dict.fromkeys(tasks, 0.0), dict.fromkeys(tasks, np.nan)
        stop, prior = Event(), self._prior()
        grid, window = self.plan.grid, self.plan.window
        settings = self.architecture, self.recipe, data_model, grid, window, self.options.seed
        stem = tree_fingerprint(settings, (vars(samples), prior, self.plan.flux, held_out))
        centred = recentred(
            in_units_of(samples, self.plan.flux), np.tile(window.centre(grid), (len(self.plan.flux), 1))
        )
        # Padding to the longest frame of the whole video lets every segment share one compiled loop.
        versions = [centred, centred.ignoring(held_out)] if held_out.any() else [centred]
        prepared = data_model.fit_data(versions, replace(grid, size=window.size), self.options.threads)
        data, trial_data = prepared[0], prepared[-1]
        batch = self._batch_size(data.operator)
        lockstep = Lockstep(partial(train_together, self.architecture), batch) if batch else None
        sharding = None if batch else _frame_sharding(data.operator, len(self.plan.flux))

        def report(task: int, done: int, value: float, over: bool) -> None:
            steps[task], chi2[task] = 1.0 if over else done / self.recipe.expected_steps(done), value
            self.job.progress(
                stage, sum(steps.values()) / len(tasks), float(np.nanmean([*chi2.values(), value]))
            )

        def work(task: int, attempt: int) -> Callable[[], Trained]:
            run = self.runs[task]
            own_data, own_trial, own_prior = jax.tree.map(lambda leaf: leaf[run], (data, trial_data, prior))
            name = f"{stem}-{task}-{attempt}"
            fitter = SegmentFit(
                name, self.architecture, self.recipe, own_data, own_trial, own_prior, self.job.checkpoints
            )
            if self.cluster is None:
                fitter = replace(fitter, report=partial(report, task), stopped=stop.is_set)
                fitter = replace(fitter, sharding=sharding, lockstep=lockstep)
            segment = replace(untrained[task], flux=self.plan.flux[run])
            return partial(fitter.run, segment, (self.options.seed + 1000 * attempt) % 2**31)

        def fit(tasks: list[int], attempt: int) -> dict[int, Trained]:
            works = [work(task, attempt) for task in tasks]
            if self.cluster and works:
                done = self.cluster.map(call, works, lambda part: self.job.progress(stage, part, None))
                return dict(zip(tasks, done, strict=True))
            return dict(zip(tasks, pool.map(call, works), strict=True))

        self.job.progress(stage, 0, None)
        # Devices must meet in the same order, so sharded segments take turns.
        workers = batch or (1 if sharding else data.operator.workers(self.options.threads))
        with ThreadPoolExecutor(workers) as pool:
            try:
                fits = fit(tasks, 0)
                typical = np.median([one.worst for one in fits.values()])
                fresh = "params" not in untrained[0].variables  # else a refit would repeat the fit
                stuck = [task for task, one in fits.items() if fresh and one.worst > STUCK * max(typical, 1)]
                for task, again in fit(stuck, 1).items():
                    fits[task] = min(fits[task], again, key=lambda one: one.worst)
            finally:
                stop.set()
        segments, trials, histories, worst = zip(*fits.values(), strict=True)
        if not np.isfinite(worst).all():
            raise FitError("The fit diverged. Try another --seed, or check the data for wild amplitudes.")
        longest = max(map(len, histories))
        history = np.mean([np.pad(one, (0, longest - len(one)), mode="edge") for one in histories], axis=0)

        def joined(parts: tuple[Segment, ...]) -> FittedField:
            return replace(field, members=[list(parts)]).spanning(self.plan.band)

        return joined(segments), joined(trials if held_out.any() else segments), history

    def _batch_size(self, operator: Operator) -> int:
        """How many segments train in `Lockstep`, if any. The paper's network fills a GPU by itself."""
        on_host = jax.default_backend() == "cpu" or isinstance(operator, GriddedOperator)
        if on_host or self.architecture.published or len(self.runs) == 1:
            return 0
        return min(len(self.runs), MOST_IN_LOCKSTEP)

    def _prior(self) -> Prior:
        plan, epoch = self.plan, self.plan.prepared.epoch
        each = np.ones(len(epoch), np.float32)
        share = (1 / np.bincount(epoch)[epoch]).astype(np.float32)
        pin = np.tile(np.subtract(plan.pin or (0, 0), plan.window.corner, dtype=np.int32), (len(epoch), 1))
        frames = plan.unit_samples().with_noise_budget(plan.data_model.noise_budget[0]).by_frame()
        return Prior(
            log_start=np.log(self.start).astype(np.float32),
            entropy=plan.entropy * share,
            steadiness=plan.steadiness * share if plan.steadiness else None,
            smoothness=plan.smoothness * share if plan.smoothness else None,
            haze=plan.haze * each,
            threshold=plan.threshold / min(len(epoch), SEGMENT_EPOCHS) ** 0.5 * each,  # frames share evidence
            noise=np.array([frame.image_noise for frame in frames], np.float32),
            pixel_area=float(plan.grid.cell * plan.prepared.samples.length.max()) ** 2 * each,
            free_flux=plan.free_flux * each,
            free_spectrum=plan.free_spectrum.astype(np.float32),
            spectral_pull=share,
            pinned=(plan.pin is not None) * each,
            pin=pin,
            knots=knot_weights(self.start) if self.architecture.flowing else None,
        )
