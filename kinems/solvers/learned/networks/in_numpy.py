"""The GU-Net's layers in NumPy. A small image is finished before JAX would have loaded and compiled."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kinems.runtime.resources import thread_count
from kinems.solvers.learned.networks.gunet import gunet_pass
from kinems.solvers.learned.networks.layers import Layer
from kinems.solvers.learned.problem import Estimate, Problem

BAND_VALUES = 2**18  # of a layer's inputs, which are multiplied at once and so stay in the cache
MOST_THREADS = 8


def improve(variables: dict[str, Any], estimate: Estimate, problem: Problem, threads: int | None) -> Estimate:
    """One pass, in single precision. As in JAX, values that are not finite spread without a warning."""
    estimate = Estimate(*(np.asarray(one, np.float32) for one in estimate))
    threads = min(thread_count(threads), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool, np.errstate(all="ignore"):
        return gunet_pass(NumpyLayers(variables["params"], pool, threads), estimate, problem)


@dataclass
class NumpyLayers:
    """`Layers` for one pass, with trained `weights` under Flax's names."""

    weights: dict[str, dict[str, np.ndarray]]
    pool: Executor
    threads: int = 1  # this one, and those of the pool
    xp: Any = np
    inner_type: Any = np.float32
    _made: Counter[str] = field(default_factory=Counter)

    def dense(self, width: int, start: float | None = None, dtype: Any = None) -> Layer:
        weights = self._next("Dense")

        def layer(features: np.ndarray) -> np.ndarray:
            if features.ndim == 1:
                return features @ weights["kernel"] + weights["bias"]
            return self._product(features, weights)

        return layer

    def convolution(
        self, width: int, side: int, stride: int = 1, bias: bool = True, start: float | None = None,
        dtype: Any = None,
    ) -> Layer:  # fmt: skip
        weights, edge = self._next("Conv"), (side - stride) // 2

        def layer(features: np.ndarray) -> np.ndarray:
            rows, columns, channels = features.shape
            padded = np.zeros((rows + 2 * edge, columns + 2 * edge, channels), np.float32)
            padded[edge:-edge, edge:-edge] = features
            windows = sliding_window_view(padded, (side, side, channels))
            return self._product(windows[::stride, ::stride], weights)

        return layer

    def sigmoid(self, values: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-values))

    def silu(self, values: np.ndarray) -> np.ndarray:
        half = values / 2
        result = np.tanh(half)
        result *= half
        result += half
        return result

    def constant(self, values: Any) -> Any:
        return values

    def tamed(self, values: np.ndarray) -> np.ndarray:
        return np.array(values, order="C", copy=None)

    def repeated(self, step: Callable[[Any], Any], start: Any, times: int) -> Any:
        for _ in range(times):
            start = step(start)
        return start

    def _next(self, kind: str) -> dict[str, np.ndarray]:
        self._made[kind] += 1
        weights = self.weights[f"{kind}_{self._made[kind] - 1}"]
        return {name: np.asarray(array) for name, array in weights.items()}  # training leaves JAX's arrays

    def _product(self, inputs: np.ndarray, weights: dict[str, np.ndarray]) -> np.ndarray:
        """Each pixel's `inputs`, (y, x, ...), times the kernel, plus any bias: (y, x, channel)."""
        kernel = weights["kernel"].reshape(-1, weights["kernel"].shape[-1])
        outputs = np.empty((*inputs.shape[:2], kernel.shape[1]), np.float32)
        height = max(1, BAND_VALUES // inputs[0].size)

        tops = iter(range(0, len(inputs), height))  # each thread takes the next band that is left

        @np.errstate(all="ignore")
        def multiply() -> None:
            for top in tops:
                band = outputs[top : top + height].reshape(-1, kernel.shape[1])
                np.matmul(inputs[top : top + height].reshape(-1, len(kernel)), kernel, out=band)
                if "bias" in weights:
                    band += weights["bias"]

        others = [self.pool.submit(multiply) for _ in range(min(self.threads, len(inputs) // height) - 1)]
        multiply()
        for other in others:
            other.result()
        return outputs
