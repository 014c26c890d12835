"""Fitting a whole video: its segments and seeds, side by side on every core."""

import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from threading import Event

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kinems.core.errors import FitError
from kinems.core.imager import Job
from kinems.imagers.kine.alignment import recentred
from kinems.imagers.kine.architecture import Architecture
from kinems.imagers.kine.field import FittedField, Segment
from kinems.imagers.kine.fitting import SegmentFit
from kinems.imagers.kine.objective import DataModel
from kinems.imagers.kine.planning import Plan
from kinems.imagers.kine.preparation import in_units_of
from kinems.imagers.kine.prior import Prior
from kinems.imagers.kine.recipes import Recipe
from kinems.imagers.kine.samples import Samples
from kinems.imagers.kine.sampling import Sampling
from kinems.operators.differentiable import GriddedOperator, Operator
from kinems.options import ImageOptions

SEGMENT_EPOCHS = 7  # one small network follows about this many
SEGMENT_SNAPSHOTS = 128
PAPER_POINTS = 300_000  # pixels × frames whose activations fit in a few GB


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

    @property
    def runs(self) -> list[slice]:
        count = len(self.plan.flux)
        if self.architecture.static:
            return [slice(0, count)]
        if self.architecture.published:
            return segment_frames(count, max(3, PAPER_POINTS // self.architecture.size**2))
        return segment_frames(count, SEGMENT_SNAPSHOTS if self.plan.prepared.rapid else SEGMENT_EPOCHS)

    @property
    def start(self) -> np.ndarray:
        inside = self.plan.start[:, *self.plan.window.pixels]
        return inside / inside.sum(axis=(1, 2), keepdims=True)

    def untrained(self) -> FittedField:
        segments = []
        plan, size, start = self.plan, self.architecture.size, self.start
        samplings = [Sampling.dense(size)] * len(self.runs)
        if not self.architecture.published:
            brightness = [start[run].max(axis=0) for run in self.runs]
            counts = Sampling.counts_for(brightness, len(plan.flux))
            samplings = [Sampling.adapted(image, counts) for image in brightness] if counts else samplings
        for run, sampling in zip(self.runs, samplings, strict=True):
            core = np.array(np.unravel_index(start[run].mean(axis=0).argmax(), (size, size)), np.float32)
            segments.append(Segment({}, sampling, core, plan.prepared.frames.middle[run], plan.flux[run]))
        return FittedField(self.architecture, plan.window, [segments] * self.options.ensemble)

    def train(
        self, stage: str, field: FittedField, samples: Samples, data_model: DataModel
    ) -> tuple[FittedField, np.ndarray]:
        """Fit every segment of `field` to `samples`, which are in Jy. Also gives the mean χ² at each step."""
        tasks = [(member, index) for member in range(len(field.members)) for index in range(len(self.runs))]
        steps, chi2 = dict.fromkeys(tasks, 0.0), dict.fromkeys(tasks, np.nan)
        stop, fingerprint = Event(), self._fingerprint(samples, data_model)
        grid, window = self.plan.grid, self.plan.window
        centred = recentred(
            in_units_of(samples, self.plan.flux), np.tile(window.centre(grid), (len(self.plan.flux), 1))
        )
        # Padding to the longest frame of the whole video lets every segment share one compiled loop.
        evidence = data_model.evidence(
            centred.by_frame(), replace(grid, size=window.size), self.options.threads
        )
        prior, sharding = self._prior(), _frame_sharding(evidence.operator, len(self.plan.flux))

        def report(task: tuple[int, int], done: int, value: float, over: bool = False) -> None:
            steps[task], chi2[task] = 1.0 if over else done / self.recipe.expected_steps(done), value
            self.job.progress(
                stage, sum(steps.values()) / len(tasks), float(np.nanmean([*chi2.values(), value]))
            )

        def fit(task: tuple[int, int]) -> tuple[Segment, np.ndarray]:
            member, index = task
            run = self.runs[index]
            inputs = jax.device_put(jax.tree.map(lambda leaf: leaf[run], (evidence, prior)))
            name = f"{fingerprint}-{member}-{index}"
            fitter = SegmentFit(
                name,
                self.architecture,
                self.recipe,
                *inputs,
                partial(report, task),
                self.job.checkpoints,
                stop,
                sharding,
            )  # type: ignore[call-arg]
            segment = replace(field.members[member][index], flux=self.plan.flux[run])
            segment, history = fitter.run(segment, (self.options.seed + member) % 2**31)
            if not np.isfinite(history[-1]):
                raise FitError("The fit diverged. Try another --seed, or check the data for wild amplitudes.")
            report(task, len(history), float(history[-1]), over=True)
            return segment, history

        self.job.progress(stage, 0, None)
        # Devices must meet in the same order, so sharded segments take turns.
        with ThreadPoolExecutor(1 if sharding else evidence.operator.workers(self.options.threads)) as pool:
            try:
                segments, histories = zip(*pool.map(fit, tasks), strict=True)
            finally:
                stop.set()
        count, longest = len(self.runs), max(map(len, histories))
        members = [list(segments[start : start + count]) for start in range(0, len(tasks), count)]
        history = np.mean([np.pad(one, (0, longest - len(one)), mode="edge") for one in histories], axis=0)
        return replace(field, members=members), history

    def _prior(self) -> Prior:
        plan, epoch = self.plan, self.plan.prepared.epoch
        each = np.ones(len(epoch), np.float32)
        share = (1 / np.bincount(epoch)[epoch]).astype(np.float32)
        pin = np.tile(np.subtract(plan.pin or (0, 0), plan.window.corner, dtype=np.int32), (len(epoch), 1))
        return Prior(
            np.log(self.start).astype(np.float32), plan.entropy * share, plan.steadiness * share,
            plan.smoothness * share, float(plan.grid.cell * plan.prepared.samples.length.max()) ** 2 * each,
 plan.free_flux * each,
            (plan.pin is not None) * each, pin,
        )  # fmt: skip

    def _fingerprint(self, samples: Samples, data_model: DataModel) -> str:
        """Names a fit's checkpoints, so that only the very same fit resumes from them."""
        plan = self.plan
        settings = (
            version("kinems"),
            self.architecture,
            self.recipe,
            data_model,
            plan.grid,
            plan.window,
        )
        digest = hashlib.sha256(repr((settings, self.options.seed)).encode())
        for array in (*vars(samples).values(), *self._prior(), plan.flux):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:16]
