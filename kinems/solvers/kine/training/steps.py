"""The compiled training steps of a field."""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding

from kinems.solvers.kine.model.architecture import Architecture, Placement
from kinems.solvers.kine.model.compiling import Program
from kinems.solvers.kine.training.objective import FitData, compare, loss
from kinems.solvers.kine.training.optimisers import AdamaxState, SoapState
from kinems.solvers.kine.training.prior import Prior, straying
from kinems.solvers.kine.training.recipes import optimiser

UNEVEN_COST = 30.0  # in units of the logarithm of the start's error


class State(NamedTuple):
    variables: dict[str, Any]
    optimiser: Any
    log_gains: Any  # (frame, station, slot)
    chi2: Any  # (frame,), at each one's latest step


def _train(
    architecture: Architecture,
    sharding: NamedSharding | None,
    state: State,
    placement: Placement,
    data: FitData,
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
            placement._replace(
                phase=take(placement.phase), steady=take(placement.steady), spectrum=take(placement.spectrum)
            ),
            *jax.tree.map(take, (data, prior, state.log_gains)),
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


@partial(Program, static=1)
def train_together(architecture: Architecture, calls: list[tuple]) -> list[tuple[State, Array]]:
    """`_train` for several segments as one batch. Each call holds the arguments from `state` on."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *calls)
    results = jax.vmap(partial(_train, architecture, None))(*stacked)
    return [jax.tree.map(itemgetter(index), results) for index in range(len(calls))]


train_still, train_video = Program(_train, 2), Program(_train, 2, long_running=True)
for _returned in (State, SoapState, AdamaxState):
    jax.export.register_namedtuple_serialization(_returned, serialized_name=f"kinems.{_returned.__name__}")


@partial(Program, static=1)
def residual_range(
    architecture: Architecture, state: State, placement: Placement, data: FitData, prior: Prior
) -> tuple[Array, Array]:
    """The lowest and the highest value of each frame's residual image in Stokes I, in arbitrary units."""
    outputs = _outputs(architecture, state.variables, slice(None), placement, prior)[0]
    images = architecture.frames(outputs, placement, polarised=bool(data.polarised)).at(data.nodes)
    slope = jax.grad(lambda images: compare(images, data, state.log_gains)[0].by_frame().sum())(images)
    residual = -slope[:, :, 0].sum(axis=1)
    return residual.min(axis=(1, 2)), residual.max(axis=(1, 2))


def _outputs(
    architecture: Architecture,
    variables: dict[str, Any],
    frames: slice | Array,
    placement: Placement,
    prior: Prior,
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The outputs for these `frames`, with their flux and spectrum where free; and the batch statistics."""
    outputs, statistics = architecture.outputs(variables, placement, training=True)
    if "spectrum" in variables["params"]:
        outputs["spectrum"] = prior.free_spectrum * variables["params"]["spectrum"][frames]
    return outputs | {"log_flux": prior.free_flux * outputs["log_flux"][frames]}, statistics


def _gradient(
    architecture: Architecture,
    variables: dict[str, Any],
    frames: slice | Array,
    placement: Placement,
    data: FitData,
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
        return _outputs(architecture, variables | {"params": params}, frames, placement, prior)

    def start_loss(outputs: dict[str, Array]) -> tuple[Array, tuple[Array, Array]]:
        y, x = placement.sampling.pixels.astype(int).clip(max=architecture.size - 1).T
        return _start_loss(architecture, outputs, prior.log_start[:, y, x]), (
            log_gains,
            jnp.zeros(len(log_gains)),
        )

    def data_loss(outputs: dict[str, Array]) -> tuple[Array, tuple[Array, Array]]:
        video = architecture.frames(outputs, placement, polarised=bool(data.polarised))
        fit, solved = compare(video.at(data.nodes), data, log_gains)
        total = loss(video, fit, data, prior, architecture.published)
        total += straying(outputs["log_flux"], outputs.get("spectrum", jnp.zeros((1, 0))), fit.by_frame())
        return total + protection * prior.dimming(video.log_shape), (solved, fit.by_frame())

    outputs, backward, statistics = jax.vjp(network, variables["params"], has_aux=True)
    pull, (solved, chi2) = jax.lax.cond(
        starting, *(jax.grad(aim, has_aux=True) for aim in (start_loss, data_loss)), outputs
    )
    return backward(pull)[0], statistics, solved, chi2


def _start_loss(architecture: Architecture, outputs: dict[str, Array], target: Array) -> Array:
    """The paper's squared pixel error, or the error in log intensity, weighted so that faint knots count."""
    dynamic = architecture.log_intensity(outputs["dynamic"][..., 0])
    uneven = (
        (outputs["spectral"] ** 2).mean() if "spectral" in outputs else 0.0
    )  # all start with one spectrum
    if architecture.published:
        return ((jnp.exp(dynamic) - jnp.exp(target)) ** 2).sum() + uneven
    target = target - target.max()
    error = (dynamic - target - 6) ** 2
    if architecture.static:
        error += (architecture.log_intensity(outputs["static"]) - target - 6) ** 2
    return jnp.log((jnp.exp(target / 2) * error).mean()) + UNEVEN_COST * uneven
