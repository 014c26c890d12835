"""Training one segment of a field."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from kinems.measurement.differentiable import GriddedOperator
from kinems.runtime.checkpoints import Checkpoints
from kinems.solvers.kine.data.gains import unit_gains
from kinems.solvers.kine.model.architecture import Architecture, Placement
from kinems.solvers.kine.model.compiling import Program
from kinems.solvers.kine.model.field import Segment
from kinems.solvers.kine.model.sampling import Sampling
from kinems.solvers.kine.training.lockstep import Lockstep
from kinems.solvers.kine.training.objective import FitData
from kinems.solvers.kine.training.prior import Prior
from kinems.solvers.kine.training.recipes import BLOCK, Recipe, optimiser
from kinems.solvers.kine.training.steps import State, residual_range, train_still, train_video
from kinems.solvers.pytrees import numbered_leaves, restored_tree

CHECKPOINT_SECONDS = 20.0
LOPSIDED = 1.25  # the frames' mean residual peak over deepest trough, above which emission is missing
BATCH_FRAMES = 12  # a longer segment trains on this many at a time, spread over its length


class Trained(NamedTuple):
    segment: Segment
    trial: Segment  # as it was before it saw the held-out baselines
    history: np.ndarray  # each step's χ²
    worst: float  # the highest final χ² of a frame


class Interrupted(Exception):
    """A fit was told to stop, and has saved its checkpoint."""


@dataclass(frozen=True)
class SegmentFit:
    """The fit of one seed to one run of frames."""

    name: str  # of its checkpoint
    architecture: Architecture
    recipe: Recipe
    data: FitData
    trial_data: FitData  # the same, with no weight on the held-out baselines
    prior: Prior
    checkpoints: Checkpoints | None
    report: Callable[[int, float, bool], None] = lambda steps, chi2, finished: None
    stopped: Callable[[], bool] = lambda: False
    sharding: NamedSharding | None = None  # of the frames, over several devices
    lockstep: Lockstep | None = None  # with the other segments, on a GPU

    def run(self, segment: Segment, seed: int) -> Trained:
        """Train `segment`, from the start image if it has no weights."""
        data, trial_data, prior = jax.device_put((self.data, self.trial_data, self.prior))
        with self.lockstep.joined() if self.lockstep else nullcontext():
            return replace(self, data=data, trial_data=trial_data, prior=prior)._run(segment, seed)

    def _run(self, segment: Segment, seed: int) -> Trained:
        fresh = "params" not in segment.variables
        placement = segment.placement(segment.times)
        variables = segment.variables | (
            self.architecture.initial_variables(seed, len(segment.times)) if fresh else {}
        )
        gains = self.data.gains
        log_gains = np.zeros(len(segment.times), np.complex64) if gains is None else unit_gains(gains)
        state = State(
            variables,
            optimiser(self.architecture).initial(variables["params"]),
            log_gains,
            np.zeros(len(log_gains), np.float32),
        )
        history, aside = np.empty(0, np.float32), (variables, placement)
        if saved := self.checkpoints and self.checkpoints.load(self.name):
            state, placement, history, aside = restored_tree((state, placement, history, aside), saved)
        elif fresh:
            state = self._learn_start(state, placement)

        last_saved = time.monotonic()
        try:
            while np.isfinite(history[-1:]).all() and not self._finished(state, placement, history):
                if self.stopped():
                    raise Interrupted
                if self.recipe.refines(len(history)):
                    placement = self._refined(segment, state, placement)
                state, chi2 = self._block(state, placement, self.recipe.rates(len(history)), len(history))
                history = np.append(history, chi2)
                if self.recipe.sets_aside(history):
                    aside = state.variables, placement
                self.report(len(history), float(history[-1]), False)
                if time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                    self._save(state, placement, history, aside)
                    last_saved = time.monotonic()
        finally:
            self._save(state, placement, history, aside)
        self.report(len(history), float(history[-1]), True)
        worst = float(np.nan_to_num(np.asarray(state.chi2).max(), nan=np.inf, posinf=np.inf))
        final = aside if self.architecture.published else (state.variables, placement)
        return Trained(self._segment(segment, *final), self._segment(segment, *aside), history, worst)

    def _segment(self, segment: Segment, variables: dict[str, Any], placement: Placement) -> Segment:
        """With these weights, and with the flux and spectrum that they give."""
        variables = jax.device_get(variables)
        segment, params = (
            replace(segment, variables=variables, sampling=placement.sampling),
            variables["params"],
        )
        if np.asarray(self.prior.free_flux).all():
            published = self.architecture.published
            factor = (
                segment.published_flux(self.architecture) if published else np.exp(params["log_flux"][:, 0])
            )
            segment = replace(segment, flux=segment.flux * factor)
        if "spectrum" in params:
            spectrum = segment.spectrum + np.asarray(self.prior.free_spectrum) * params["spectrum"]
            params["spectrum"] = np.zeros_like(params["spectrum"])
            segment = replace(segment, spectrum=spectrum)
        return segment

    def _finished(self, state: State, placement: Placement, history: np.ndarray) -> bool:
        excess = np.max(np.asarray(state.chi2) / np.asarray(self.data.thermal))
        if len(history) >= self.recipe.steps or (history.size > 0 and self.recipe.finished(history, excess)):
            return True
        return self.recipe.has_levelled(history) and not self._lacks_emission(state, placement)

    def _lacks_emission(self, state: State, placement: Placement) -> bool:
        """A lost knot leaves a positive peak in the residual. Errors in the data leave both signs alike."""
        lowest, highest = jax.device_get(
            self._runnable(residual_range)(self.architecture, state, placement, self.data, self.prior)
        )
        return bool(np.mean(highest / abs(lowest)) > LOPSIDED)

    def _runnable(self, program: Program) -> Callable[..., Any]:
        """A kept trace cannot hold the wgridder's callback, and would fix the number of devices."""
        can_keep = self.sharding is None and not isinstance(self.data.operator, GriddedOperator)
        return program if can_keep else program.traced_anew

    def _block(
        self, state: State, placement: Placement, rates: np.ndarray, step: int
    ) -> tuple[State, np.ndarray]:
        """Steps towards the start image have negative numbers."""
        count, batches = len(placement.phase), None
        if count > BATCH_FRAMES and not self.architecture.published:
            edges = np.linspace(0, count, BATCH_FRAMES + 1).astype(int)
            batches = np.random.default_rng(abs(step)).integers(
                edges[:-1], edges[1:], (BLOCK, BATCH_FRAMES), np.int32
            )
        protection = np.float32(self.recipe.protection(step))
        arguments = (
            placement,
            self.trial_data if step < self.recipe.trial_steps else self.data,
            self.prior,
            rates.astype(np.float32),
            batches,
            step < 0,
            protection,
        )
        if self.sharding:  # each other layout over the devices would be compiled anew
            state = jax.device_put(state, NamedSharding(self.sharding.mesh, PartitionSpec()))
        alone = self._runnable(train_video if count > 1 else train_still)
        train = self.lockstep or partial(alone, self.architecture, self.sharding)
        state, chi2 = train(state, *arguments)
        return state, np.asarray(chi2)

    def _learn_start(self, state: State, placement: Placement) -> State:
        for block, rates in enumerate(self.recipe.start_rates().reshape(-1, BLOCK)):
            if self.stopped():
                raise Interrupted
            state = self._block(state, placement, rates, -1 - block)[0]
        if self.architecture.published:
            return state
        return state._replace(optimiser=optimiser(self.architecture).initial(state.variables["params"]))

    def _refined(self, segment: Segment, state: State, placement: Placement) -> Placement:
        if not placement.sampling.chosen:
            return placement
        segment = self._segment(segment, state.variables, placement)
        shape = np.array([segment.at(self.architecture, time)[0][0] for time in segment.times])
        brightness = (shape + 0.1 * np.exp(np.asarray(self.prior.log_start))).max(axis=0)
        return placement._replace(
            sampling=Sampling.adapted(brightness, tuple(map(len, placement.sampling.chosen)))
        )

    def _save(self, *parts: Any) -> None:
        if self.checkpoints is not None:
            self.checkpoints.save(self.name, numbered_leaves(parts))
