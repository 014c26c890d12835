"""The networks by name, and their weights as they are stored. JAX is imported only if they need it."""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from kinems.errors import InputError
from kinems.runtime.checkpoints import Arrays, fingerprint, flattened, named_leaves, nested
from kinems.solvers.learned.networks import in_numpy, in_tiles
from kinems.solvers.learned.problem import Estimate, Problem

NAMES = "gunet", "gunet-paper", "unet"
CYCLE_PASSES = 3  # between exact residuals
TRAINED_CYCLES = 4
MOST_UNTILED_PIXELS = 2**17
FEWEST_GPU_PIXELS = 2**19  # on fewer, a GPU's quicker passes would not repay loading JAX and compiling


@dataclass(frozen=True)
class Network:
    name: str
    variables: dict[str, Any]

    @classmethod
    def untrained(cls, name: str, seed: int, series: bool = True) -> "Network":
        from kinems.solvers.learned.networks import in_jax

        return cls(name, in_jax.initial(name, series, seed))

    @classmethod
    def restored(cls, name: str, arrays: Arrays) -> "Network":
        return cls(name, nested({key: np.float32(leaf) for key, leaf in arrays.items()}))

    def checked(self) -> "Network":
        """Itself, if the weights are those of its layers. This takes a moment, so it is for users' files."""
        from kinems.solvers.learned.networks import in_jax

        if self.name not in NAMES:
            raise InputError(f"The weights are for a network named {self.name!r}", "Upgrade kinems")
        layers = in_jax.initial.eval_shape(self.name, is_series(self.variables), 0)
        wanted, found = flattened(layers), self.stored()
        fits = {key: one.shape for key, one in wanted.items()} == {
            key: one.shape for key, one in found.items()
        }
        if not fits or not all(np.isfinite(leaf).all() for leaf in found.values()):
            raise InputError(f"The weights do not fit the layers of {self.name}", "Copy or train them again")
        return self

    def stored(self) -> Arrays:
        return named_leaves(self.variables)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.name, (leaf for _, leaf in sorted(self.stored().items())))

    def needs_jax(self, pixels: int) -> bool:
        """The GU-Net does only to reach a GPU, whose driver JAX finds in the package `jax_plugins`."""
        return self.name != "gunet" or (pixels > FEWEST_GPU_PIXELS and find_spec("jax_plugins") is not None)

    def improve(self, estimate: Estimate, problem: Problem, threads: int | None = None) -> Estimate:
        """One pass. JAX's own `threads` are set by `configure_jax`."""
        if self.needs_jax(estimate.model.size):
            from kinems.solvers.learned.networks import in_jax

            if self.name != "gunet" or in_jax.has_accelerator():
                return in_jax.improve(self.name, self.variables, estimate, problem)
        way = in_tiles if estimate.model.size > MOST_UNTILED_PIXELS else in_numpy
        return way.improve(self._numpy_weights, estimate, problem, threads)

    @cached_property
    def _numpy_weights(self) -> in_numpy.Weights:
        return in_numpy.prepared(self.variables)

    def deconvolve(self, estimate: Estimate, problem: Problem, threads: int | None = None) -> Estimate:
        """One pass of many. Weights that were trained as the paper's were make the first alone."""
        after = self.improve(estimate, problem, threads)
        if self.name == "gunet" or is_series(self.variables) or not estimate.model.any():
            return after
        from kinems.solvers.learned.networks import in_jax

        return in_jax.steadied(estimate, after, problem)


def is_series(variables: dict[str, Any]) -> bool:
    """Whether these are weights of one of the paper's networks that were trained as a series of passes."""
    first_kernel = flattened(variables).get("params/Conv_0/kernel", ())
    return np.shape(first_kernel)[2:3] == (2,)  # it takes the residual and the model
