"""The compiled parts of training.

A batch holds four cohorts of examples, each further along than the last. A step takes every one through
a major cycle, and replaces the oldest cohort. So the network learns every pass, while gradients cross
only a few.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax.contrib import MuonDimensionNumbers, muon

from kinems.solvers.learned.networks import CYCLE_PASSES, TRAINED_CYCLES, is_series
from kinems.solvers.learned.networks.in_jax import module
from kinems.solvers.learned.networks.layers import BATCH
from kinems.solvers.learned.training.examples import Example, Simulator
from kinems.solvers.learned.training.objective import loss, scores, squared_error

COHORTS = TRAINED_CYCLES


@dataclass(frozen=True)
class Regime:
    network: str
    paper: bool
    batch: int

    @property
    def cohorts(self) -> int:
        return 1 if self.paper else COHORTS

    @property
    def passes(self) -> int:
        """In one step."""
        return 1 if self.paper else CYCLE_PASSES

    def optimiser(self) -> optax.GradientTransformation:
        """At a learning rate of 1."""
        if self.paper:
            return optax.adam(1.0)
        hidden = muon(1.0, weight_decay=0.02, consistent_rms=0.2, muon_weight_dimension_numbers=_matrices)
        return optax.chain(optax.clip_by_global_norm(1.0), hidden)


def _matrices(params: Any) -> Any:
    """Muon takes each convolution as a matrix. Adam takes the rest, which are small."""
    return jax.tree.map(lambda leaf: MuonDimensionNumbers((0, 1, 2), 3) if leaf.ndim == 4 else None, params)


class State(NamedTuple):
    variables: dict[str, Any]
    optimiser: Any


@partial(jax.jit, static_argnums=0)
def first_state(regime: Regime, variables: dict[str, Any]) -> State:
    return State(variables, regime.optimiser().init(variables["params"]))


@partial(jax.jit, static_argnums=0)
def cohort(regime: Regime, simulator: Simulator, seed: int, number: int, which: Array) -> Example:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), number), regime.batch // regime.cohorts)
    return jax.vmap(simulator.example, (0, None))(keys, which)


@partial(jax.jit, static_argnums=0)
def train_step(
    regime: Regime, state: State, older: list[Example], fresh: Example, rate: Array
) -> tuple[State, list[Example], Array]:
    """Gives the new state, the cohorts that stay, and whether the gradient was finite."""
    batch = jax.vmap(Example.exact)(jax.tree.map(lambda *parts: jnp.concatenate(parts), fresh, *older))

    def objective(params: Any) -> tuple[Array, tuple[Example, Any]]:
        passed, losses = batch, []
        statistics = {name: tree for name, tree in state.variables.items() if name != "params"}
        for _ in range(regime.passes):  # in a compiled loop, a CPU differentiates convolutions slowly
            passed, statistics = _passed(regime, {"params": params} | statistics, passed, training=True)
            losses.append(jax.vmap(squared_error if regime.paper else loss)(passed).sum())
        emphasis = jnp.arange(1.0, regime.passes + 1) ** 2
        return jnp.average(jnp.stack(losses), weights=emphasis), (passed, statistics)

    params = state.variables["params"]
    gradient, (batch, statistics) = jax.grad(objective, has_aux=True)(params)
    updates, optimiser = regime.optimiser().update(gradient, state.optimiser, params)
    params = jax.tree.map(lambda old, update: old + rate * update, params, updates)
    sound = jnp.isfinite(optax.tree.norm(gradient))
    state = jax.tree.map(partial(jnp.where, sound), State({"params": params} | statistics, optimiser), state)
    cohorts = jax.tree.map(lambda leaf: leaf.reshape(regime.cohorts, -1, *leaf.shape[1:]), batch)
    return state, [jax.tree.map(lambda leaf, i=i: leaf[i], cohorts) for i in range(len(older))], sound


@partial(jax.jit, static_argnums=0)
def evaluate(regime: Regime, variables: dict[str, Any], examples: Example) -> Array:
    """SNR and log-SNR, (example, 2), after as many passes as an example is given in training."""

    def cycle(_: int, batch: Example) -> Example:
        batch = jax.vmap(Example.exact)(batch)
        return jax.lax.fori_loop(
            0, regime.passes, lambda _, batch: _passed(regime, variables, batch)[0], batch
        )

    examples = jax.lax.fori_loop(0, regime.cohorts, cycle, examples)
    return jax.vmap(scores)(examples.truth, examples.estimate.model)


def _passed(
    regime: Regime, variables: dict[str, Any], batch: Example, training: bool = False
) -> tuple[Example, Any]:
    network = module(regime.network, is_series(variables), training)
    apply = partial(network.apply, variables, mutable=["batch_stats"])
    estimate, statistics = jax.vmap(apply, out_axes=(0, None), axis_name=BATCH)(batch.estimate, batch.problem)
    return batch._replace(estimate=estimate), statistics
