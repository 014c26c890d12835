"""Training one segment of a field."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from kinems.core.imager import Checkpoints
from kinems.core.trees import numbered_leaves, restored_tree
from kinems.imagers.kine.architecture import Architecture, Placement
from kinems.imagers.kine.field import Segment
from kinems.imagers.kine.gains import unit_gains
from kinems.imagers.kine.objective import Evidence, compare, loss
from kinems.imagers.kine.prior import Prior, dimming
from kinems.imagers.kine.recipes import BLOCK, Recipe, optimiser
from kinems.imagers.kine.sampling import Sampling

CHECKPOINT_SECONDS = 20.0
BATCH_FRAMES = 12  # a longer segment trains on this many at a time, spread over its length


class State(NamedTuple):
    variables: dict[str, Any]
    optimiser: Any
    log_gains: Any  # (frame, station, slot)
    chi2: Any  # (frame,), at each one's latest step


class Trained(NamedTuple):
    segment: Segment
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
    evidence: Evidence
    prior: Prior
    checkpoints: Checkpoints | None
    report: Callable[[int, float, bool], None] = lambda steps, chi2, finished: None
    stopped: Callable[[], bool] = lambda: False
    sharding: NamedSharding | None = None  # of the frames, over several devices

    def run(self, segment: Segment, seed: int) -> Trained:
        """Train `segment`, from the start image if it has no weights."""
        evidence, prior = jax.device_put((self.evidence, self.prior))
        return replace(self, evidence=evidence, prior=prior)._run(segment, seed)

    def _run(self, segment: Segment, seed: int) -> Trained:
        fresh = "params" not in segment.variables
        placement = segment.placement(segment.times)
        variables = segment.variables | (_initial(self.architecture, seed, placement) if fresh else {})
        gains = self.evidence.gains
        log_gains = np.zeros(len(segment.times), np.complex64) if gains is None else unit_gains(gains)
        state = State(
            variables,
            _new_optimiser(self.architecture, variables),
            log_gains,
            np.zeros(len(log_gains), np.float32),
        )
        history = np.empty(0, np.float32)
        if saved := self.checkpoints and self.checkpoints.load(self.name):
            state, placement, history = restored_tree((state, placement, history), saved)
        elif fresh:
            state = self._learn_start(state, placement)

        last_saved = time.monotonic()
        try:
            while np.isfinite(history[-1:]).all() and not self._finished(state, history):
                if self.stopped():
                    raise Interrupted
                if self.recipe.refines(len(history)):
                    placement = self._refined(state, placement)
                state, chi2 = self._block(state, placement, self.recipe.rates(len(history)), len(history))
                history = np.append(history, chi2)
                self.report(len(history), float(history[-1]), False)
                if time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                    self._save(state, placement, history)
                    last_saved = time.monotonic()
        finally:
            self._save(state, placement, history)
        self.report(len(history), float(history[-1]), True)
        flux = segment.flux
        if self.prior.free_flux.all():
            flux = flux * np.asarray(_frames(self.architecture, state.variables, placement)[1])
        segment = replace(
            segment, variables=jax.device_get(state.variables), sampling=placement.sampling, flux=flux
        )
        return Trained(segment, history, float(np.nan_to_num(np.max(state.chi2), nan=np.inf, posinf=np.inf)))

    def _finished(self, state: State, history: np.ndarray) -> bool:
        excess = np.max(np.asarray(self.evidence.excess(state.chi2)))
        return len(history) >= self.recipe.steps or (
            history.size > 0 and self.recipe.finished(history, excess)
        )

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
            self.evidence,
            self.prior,
            rates.astype(np.float32),
            batches,
            step < 0,
            protection,
        )
        state, chi2 = _train(self.architecture, self.sharding, state, *arguments)
        return state, np.asarray(chi2)

    def _learn_start(self, state: State, placement: Placement) -> State:
        for block, rates in enumerate(self.recipe.start_rates().reshape(-1, BLOCK)):
            if self.stopped():
                raise Interrupted
            state = self._block(state, placement, rates, -1 - block)[0]
        if self.architecture.published:
            return state
        return state._replace(optimiser=_new_optimiser(self.architecture, state.variables))

    def _refined(self, state: State, placement: Placement) -> Placement:
        if not placement.sampling.chosen:
            return placement
        shape = np.asarray(_frames(self.architecture, state.variables, placement)[0])
        brightness = (shape + 0.1 * np.exp(self.prior.log_start)).max(axis=0)
        return placement._replace(
            sampling=Sampling.adapted(brightness, tuple(map(len, placement.sampling.chosen)))
        )

    def _save(self, *parts: Any) -> None:
        if self.checkpoints is not None:
            self.checkpoints.save(self.name, numbered_leaves(parts))


@partial(jax.jit, static_argnums=0)
def _initial(architecture: Architecture, seed: int, placement: Placement) -> dict[str, Any]:
    return architecture.initial_variables(jax.random.key(seed), placement)


@partial(jax.jit, static_argnums=0)
def _new_optimiser(architecture: Architecture, variables: dict[str, Any]) -> Any:
    return optimiser(architecture).init(variables["params"])


@partial(jax.jit, static_argnums=0)
def _frames(
    architecture: Architecture, variables: dict[str, Any], placement: Placement
) -> tuple[Array, Array]:
    frames = architecture.frames(architecture.outputs(variables, placement)[0], placement, polarised=False)
    return jnp.exp(frames.log_shape), frames.flux


@partial(jax.jit, static_argnums=(0, 1))
def _train(
    architecture: Architecture,
    sharding: NamedSharding | None,
    state: State,
    placement: Placement,
    evidence: Evidence,
    prior: Prior,
    rates: Array,
    batches: Array | None,
    starting: Array,
    protection: Array,
) -> tuple[State, Array]:
    """One step for each rate, on its batch of frames or on all. Gives each step's χ²."""

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        rate, batch = inputs
        frames = slice(None) if batch is None else batch

        def take(leaf: Array) -> Array:
            return jax.lax.with_sharding_constraint(leaf[frames], sharding) if sharding else leaf[frames]

        gradient, statistics, log_gains, chi2 = _gradient(
            architecture,
            state.variables,
            frames,
            placement._replace(phase=take(placement.phase), steady=take(placement.steady)),
            *jax.tree.map(take, (evidence, prior, state.log_gains)),
            starting=starting,
            protection=protection,
        )
        updates, optimiser_state = optimiser(architecture).update(gradient, state.optimiser)
        params = jax.tree.map(lambda value, update: value - rate * update, state.variables["params"], updates)
        variables = state.variables | {"params": params, "statistics": statistics}
        log_gains, chi2 = state.log_gains.at[frames].set(log_gains), state.chi2.at[frames].set(chi2)
        return State(variables, optimiser_state, log_gains, chi2), chi2.mean()

    state, chi2 = jax.lax.scan(step, state, (rates, batches))
    if architecture.published:  # the statistics must be those of the final weights
        statistics = architecture.outputs(state.variables, placement, training=True)[1]
        state = state._replace(variables=state.variables | {"statistics": statistics})
    return state, chi2


def _gradient(
    architecture: Architecture,
    variables: dict[str, Any],
    frames: slice | Array,
    placement: Placement,
    evidence: Evidence,
    prior: Prior,
    log_gains: Array,
    *,
    starting: Array,
    protection: Array,
) -> tuple[Any, Any, Array, Array]:
    """The gradient, new batch statistics, new gains and each frame's χ².

    The start image and the data share this path, so that the network and optimiser are compiled once.
    """

    def network(params: dict[str, Any]) -> tuple[dict[str, Array], dict[str, Any]]:
        outputs, statistics = architecture.outputs(variables | {"params": params}, placement, training=True)
        return outputs | {"log_flux": prior.free_flux * outputs["log_flux"][frames]}, statistics

    def start_loss(outputs: dict[str, Array]) -> tuple[Array, tuple[Array, Array]]:
        y, x = placement.sampling.pixels.astype(int).clip(max=architecture.size - 1).T
        return _start_loss(architecture, outputs, prior.log_start[:, y, x]), (
            log_gains,
            jnp.zeros(len(log_gains)),
        )

    def data_loss(outputs: dict[str, Array]) -> tuple[Array, tuple[Array, Array]]:
        video = architecture.frames(outputs, placement, polarised=bool(evidence.polarised))
        fit, solved = compare(video.stokes(), evidence, log_gains)
        total = loss(video, fit, evidence, prior, architecture.published)
        return total + protection * dimming(video.log_shape, prior.log_start), (solved, fit.by_frame())

    outputs, backward, statistics = jax.vjp(network, variables["params"], has_aux=True)
    pull, (solved, chi2) = jax.lax.cond(
        starting, *(jax.grad(aim, has_aux=True) for aim in (start_loss, data_loss)), outputs
    )
    return backward(pull)[0], statistics, solved, chi2


def _start_loss(architecture: Architecture, outputs: dict[str, Array], target: Array) -> Array:
    """The paper's squared pixel error, or the error in log intensity, weighted so that faint knots count."""
    dynamic = architecture.log_intensity(outputs["dynamic"][..., 0])
    if architecture.published:
        return ((jnp.exp(dynamic) - jnp.exp(target)) ** 2).sum()
    target = target - target.max()
    error = (dynamic - target - 6) ** 2
    if architecture.static:
        error += (architecture.log_intensity(outputs["static"]) - target - 6) ** 2
    return jnp.log((jnp.exp(target / 2) * error).mean())
