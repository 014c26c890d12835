"""Training one segment of a field."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.core.imager import Checkpoints
from kinems.imagers.kine.architecture import Architecture, Placement
from kinems.imagers.kine.field import Segment
from kinems.imagers.kine.gains import unit_gains
from kinems.imagers.kine.objective import Evidence, Prior, compare, loss
from kinems.imagers.kine.recipes import BLOCK, Recipe, optimiser
from kinems.imagers.kine.sampling import Sampling

CHECKPOINT_SECONDS = 20.0


class State(NamedTuple):
    variables: dict[str, Any]
    optimiser: Any
    log_gains: Any  # (frame, station, slot)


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
    report: Callable[[int, float], None]  # steps done, χ²
    checkpoints: Checkpoints | None
    stop: Event

    def run(self, segment: Segment, seed: int) -> tuple[Segment, np.ndarray]:
        """Train `segment`, from the start image if it has no weights. Also gives each step's χ²."""
        fresh = not segment.variables
        placement = segment.placement(segment.times)
        variables = _initial(self.architecture, seed, placement) if fresh else segment.variables
        gains = self.evidence.gains
        log_gains = np.zeros(len(segment.times), np.complex64) if gains is None else unit_gains(gains)
        state = State(variables, _new_optimiser(self.architecture, variables), log_gains)
        history, excess = np.empty(0, np.float32), np.inf
        if saved := self.checkpoints and self.checkpoints.load(self.name):
            structure = jax.tree.structure((state, placement, history, excess))
            state, placement, history, excess = jax.tree.unflatten(structure, [saved[str(i)] for i in range(len(saved))])
        elif fresh:
            state = self._learn_start(state, placement)

        last_saved = time.monotonic()
        while len(history) < self.recipe.steps and not (history.size and self.recipe.finished(history, excess)):
            if self.recipe.refines(len(history)):
                placement = self._refined(state, placement)
            state, chi2 = self._block(state, placement, self.recipe.rates(len(history)), starting=False)
            history, excess = np.append(history, chi2.mean(axis=1)), (chi2[-1] / self.evidence.thermal).max()
            self.report(len(history), float(history[-1]))
            if not np.isfinite(history[-1]):
                break
            if self.stop.is_set() or time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                self._save(state, placement, history, excess)
                last_saved = time.monotonic()
            if self.stop.is_set():
                raise Interrupted
        self._save(state, placement, history, excess)
        flux = segment.flux
        if self.prior.free_flux:
            flux = flux * np.asarray(_frames(self.architecture, state.variables, placement)[1])
        return replace(segment, variables=jax.device_get(state.variables), sampling=placement.sampling, flux=flux), history

    def _block(self, state: State, placement: Placement, rates: np.ndarray, starting: bool) -> tuple[State, np.ndarray]:
        arguments = placement, self.evidence, self.prior, rates.astype(np.float32), starting
        state, chi2 = _train(self.architecture, state, *arguments)
        return state, np.asarray(chi2)

    def _learn_start(self, state: State, placement: Placement) -> State:
        for rates in self.recipe.start_rates().reshape(-1, BLOCK):
            if self.stop.is_set():
                raise Interrupted
            state = self._block(state, placement, rates, starting=True)[0]
        if self.architecture.published:
            return state
        return state._replace(optimiser=_new_optimiser(self.architecture, state.variables))

    def _refined(self, state: State, placement: Placement) -> Placement:
        if not placement.sampling.chosen:
            return placement
        shape = np.asarray(_frames(self.architecture, state.variables, placement)[0])
        brightness = (shape + 0.1 * np.exp(self.prior.log_start)).max(axis=0)
        return placement._replace(sampling=Sampling.adapted(brightness, tuple(map(len, placement.sampling.chosen))))

    def _save(self, *parts: Any) -> None:
        if self.checkpoints is not None:
            self.checkpoints.save(self.name, {str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(parts))})


@partial(jax.jit, static_argnums=0)
def _initial(architecture: Architecture, seed: int, placement: Placement) -> dict[str, Any]:
    return architecture.initial_variables(jax.random.key(seed), placement)


@partial(jax.jit, static_argnums=0)
def _new_optimiser(architecture: Architecture, variables: dict[str, Any]) -> Any:
    return optimiser(architecture).init(variables["params"])


@partial(jax.jit, static_argnums=0)
def _frames(architecture: Architecture, variables: dict[str, Any], placement: Placement) -> tuple[Array, Array]:
    frames = architecture.frames(architecture.outputs(variables, placement)[0], placement, polarised=False)
    return jnp.exp(frames.log_shape), frames.flux


@partial(jax.jit, static_argnums=0)
def _train(
    architecture: Architecture,
    state: State,
    placement: Placement,
    evidence: Evidence,
    prior: Prior,
    rates: Array,
    starting: Array,
) -> tuple[State, Array]:
    """One step for each rate, on the start image or on the data. Gives χ² (step, frame).

    Both aims share one loop so that the network and the optimiser are compiled once.
    """
    y, x = placement.sampling.pixels.astype(int).clip(max=architecture.size - 1).T
    target = prior.log_start[:, y, x]

    def start_loss(outputs: dict[str, Array], log_gains: Array) -> tuple[Array, tuple[Array, Array]]:
        return _start_loss(architecture, outputs, target), (log_gains, jnp.zeros(len(target)))

    def data_loss(outputs: dict[str, Array], log_gains: Array) -> tuple[Array, tuple[Array, Array]]:
        outputs = outputs | {"log_flux": prior.free_flux * outputs["log_flux"]}
        frames = architecture.frames(outputs, placement, polarised=bool(evidence.polarised))
        fit, log_gains = compare(frames.stokes(), evidence, log_gains)
        return loss(frames, fit, evidence, prior, architecture.published), (log_gains, fit.by_frame())

    def step(state: State, rate: Array) -> tuple[State, Array]:
        def network(params: dict[str, Any]) -> tuple[dict[str, Array], dict[str, Any]]:
            return architecture.outputs(state.variables | {"params": params}, placement, training=True)

        outputs, backward, statistics = jax.vjp(network, state.variables["params"], has_aux=True)
        aims = (jax.grad(aim, has_aux=True) for aim in (start_loss, data_loss))
        pull, (log_gains, chi2) = jax.lax.cond(starting, *aims, outputs, state.log_gains)
        updates, optimiser_state = optimiser(architecture).update(backward(pull)[0], state.optimiser)
        params = jax.tree.map(lambda value, update: value - rate * update, state.variables["params"], updates)
        return State({"params": params, "statistics": statistics}, optimiser_state, log_gains), chi2

    state, chi2 = jax.lax.scan(step, state, rates)
    if architecture.published:  # the statistics must be those of the final weights
        statistics = architecture.outputs(state.variables, placement, training=True)[1]
        state = state._replace(variables=state.variables | {"statistics": statistics})
    return state, chi2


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
