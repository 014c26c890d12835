"""The networks by name, and their weights as they are stored."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kinems.errors import InputError
from kinems.runtime.checkpoints import Arrays
from kinems.solvers.learned import SIZE_STEP
from kinems.solvers.learned.networks.gunet import GUNet
from kinems.solvers.learned.networks.published import PaperNetwork
from kinems.solvers.learned.problem import Estimate, Problem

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
        return cls(name, unflatten_dict({key: np.float32(leaf) for key, leaf in arrays.items()}, sep="/"))

    def checked(self) -> "Network":
        """Itself, if the weights are those of its layers. This takes a moment, so it is for users' files."""
        if self.name not in CYCLE_PASSES:
            raise InputError(f"The weights are for a network named {self.name!r}", "Upgrade kinems")
        wanted, found = (
            jax.tree.map(np.shape, one) for one in (_initial.eval_shape(self.name, 0), self.variables)
        )
        if wanted != found or not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.variables)):
            raise InputError(f"The weights do not fit the layers of {self.name}", "Copy or train them again")
        return self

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
