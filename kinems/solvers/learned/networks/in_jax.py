"""The networks in JAX, for training, for the paper's networks and for accelerators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from kinems.solvers.learned import SIZE_STEP
from kinems.solvers.learned.networks import data_steps, is_series
from kinems.solvers.learned.networks import modules as nn
from kinems.solvers.learned.networks.gunet import gunet_pass
from kinems.solvers.learned.networks.layers import Layer
from kinems.solvers.learned.networks.published import PaperNetwork
from kinems.solvers.learned.problem import Estimate, Problem

STRONGEST_PULL = 1.5


@dataclass
class JaxLayers:
    """`Layers`, within a module's run."""

    inner_type: Any
    xp: Any = jnp

    def dense(self, width: int, start: float | None = None, dtype: Any = None) -> Layer:
        return nn.Dense(width, dtype=dtype, kernel_init=_initialiser(start))

    def convolution(
        self, width: int, side: int, stride: int = 1, bias: bool = True, start: float | None = None,
        dtype: Any = None,
    ) -> Layer:  # fmt: skip
        return nn.Conv(
            width, (side, side), (stride, stride), use_bias=bias, dtype=dtype, kernel_init=_initialiser(start)
        )

    def sigmoid(self, values: Array) -> Array:
        return nn.sigmoid(values)

    def silu(self, values: Array) -> Array:
        return nn.silu(values)

    def constant(self, values: Any) -> Any:
        return jax.lax.stop_gradient(values)

    def tamed(self, values: Array) -> Array:
        return _tamed(values)

    def repeated(self, step: Callable[[Any], Any], start: Any, times: int) -> Any:
        return jax.lax.scan(lambda carried, _: (step(carried), None), start, length=times)[0]


def _initialiser(variance: float | None) -> Any:
    if variance is None:
        return nn.USUAL_START
    return nn.initializers.variance_scaling(variance, "fan_in", "normal")


@jax.custom_gradient
def _tamed(outputs: Array) -> Any:
    def limited(pull: Array) -> Array:
        return jnp.nan_to_num(pull / jnp.maximum(jnp.linalg.norm(pull) / STRONGEST_PULL, 1))

    return outputs, limited


@dataclass(frozen=True)
class GUNet(nn.Module):
    dtype: Any = jnp.float32  # of the U-Net's inner layers

    def __call__(self, estimate: Estimate, problem: Problem) -> Estimate:
        return gunet_pass(JaxLayers(self.dtype), estimate, problem)


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def module(name: str, series: bool, training: bool = False) -> nn.Module:
    if name == "gunet":
        halved = training and has_accelerator()
        return GUNet(dtype=jnp.bfloat16 if halved else jnp.float32)
    return PaperNetwork(JaxLayers(jnp.float32), name == "gunet-paper", series, training)


@partial(jax.jit, static_argnums=(0, 1))
def initial(name: str, series: bool, seed: int) -> dict[str, Any]:
    image = jnp.ones((SIZE_STEP,) * 2)
    problem = Problem.of(jnp.ones((2, 2 * SIZE_STEP, 2 * SIZE_STEP)), jnp.ones(2), image, *jnp.zeros(2))
    key = jax.random.key(seed, impl="rbg")  # the default generator takes seconds to compile for every layer
    return dict(module(name, series).init(key, Estimate.of(image, jnp.stack([image] * 2)), problem))


@partial(jax.jit, static_argnums=0)
def improve(name: str, variables: dict[str, Any], estimate: Estimate, problem: Problem) -> Any:
    return module(name, is_series(variables)).apply(variables, estimate, problem)


steadied = jax.jit(partial(data_steps.steadied, JaxLayers(jnp.float32)))
