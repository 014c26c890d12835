"""The networks by name, and their weights as they are stored."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kinems.core.errors import InputError
from kinems.core.imager import Arrays
from kinems.imagers.learned.gunet import GUNet
from kinems.imagers.learned.paper_networks import PaperNetwork
from kinems.imagers.learned.problem import SIZE_STEP, Estimate, Problem

CYCLE_PASSES = {"gunet": 3, "gunet-paper": 1, "unet": 1}  # between exact residuals
TRAINED_CYCLES = 4


def module(name: str, training: bool = False) -> nn.Module:
    if name == "gunet":
        halved = training and jax.default_backend() != "cpu"
        return GUNet(dtype=jnp.bfloat16 if halved else jnp.float32)
    return PaperNetwork(gradients=name == "gunet-paper", training=training)


@dataclass(frozen=True)
class Network:
    name: str
    variables: dict[str, Any]

    @classmethod
    def untrained(cls, name: str, seed: int) -> "Network":
        return cls(name, _initial(name, seed))

    @classmethod
    def restored(cls, name: str, arrays: Arrays) -> "Network":
        if name not in CYCLE_PASSES:
            raise InputError(f"The weights are for a network named {name!r}", "Upgrade kinems")
        wanted = flatten_dict(_initial.eval_shape(name, 0), sep="/")
        shapes = [{key: leaf.shape for key, leaf in tree.items()} for tree in (wanted, arrays)]
        if shapes[0] != shapes[1]:
            raise InputError(f"The weights do not match the layers of {name}", "Copy or train them again")
        return cls(name, unflatten_dict({key: np.float32(leaf) for key, leaf in arrays.items()}, sep="/"))

    def stored(self) -> Arrays:
        return {key: np.asarray(leaf) for key, leaf in flatten_dict(self.variables, sep="/").items()}

    def improve(self, estimate: Estimate, problem: Problem) -> Estimate:
        """One pass."""
        return _improve(self.name, self.variables, estimate, problem)


@partial(jax.jit, static_argnums=0)
def _initial(name: str, seed: int) -> dict[str, Any]:
    image = jnp.ones((SIZE_STEP,) * 2)
    problem = Problem.of(jnp.ones((2, 2 * SIZE_STEP, 2 * SIZE_STEP)), jnp.ones(2), image, *jnp.zeros(2))
    key = jax.random.key(seed, impl="rbg")  # the default generator takes seconds to compile for every layer
    return dict(module(name).init(key, Estimate.of(image, jnp.stack([image] * 2)), problem))


@partial(jax.jit, static_argnums=0)
def _improve(name: str, variables: dict[str, Any], estimate: Estimate, problem: Problem) -> Any:
    return module(name).apply(variables, estimate, problem)
