"""The GU-Net's layers in NumPy. On a CPU they are as quick as JAX's, with nothing to load or compile."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import set_workers

from kinems.runtime.resources import thread_count
from kinems.solvers.learned.networks import winograd
from kinems.solvers.learned.networks.gunet import gunet_pass
from kinems.solvers.learned.networks.layers import Layer
from kinems.solvers.learned.problem import Estimate, Problem

BAND_VALUES = 2**17  # of a layer's inputs, which are multiplied at once and so stay in the cache
MOST_THREADS = 8

Weights = dict[str, dict[str, np.ndarray]]  # by layer


def prepared(variables: dict[str, Any]) -> Weights:
    """As NumPy arrays, and with Winograd's form of each 3 × 3 kernel."""
    layers = {
        name: {key: np.asarray(array) for key, array in layer.items()}
        for name, layer in variables["params"].items()
    }
    for layer in layers.values():
        if layer["kernel"].shape[:-2] == (3, 3):
            layer["winograd"] = winograd.transformed(layer["kernel"])
    return layers


def improve(weights: Weights, estimate: Estimate, problem: Problem, threads: int | None) -> Estimate:
    """One pass, in single precision."""
    estimate = Estimate(*(np.asarray(one, np.float32) for one in estimate))
    with numpy_layers(weights, threads) as layers:
        return gunet_pass(layers, estimate, problem)


@contextmanager
def numpy_layers(weights: Weights, threads: int | None) -> Iterator["NumpyLayers"]:
    """As in JAX, values that are not finite spread without a warning."""
    threads = min(thread_count(threads), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool, set_workers(threads), np.errstate(all="ignore"):
        yield NumpyLayers(weights, pool, threads)


@dataclass
class NumpyLayers:
    """`Layers` for one pass. The result does not depend on the number of threads."""

    weights: Weights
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
            return self._in_bands(_multiply, features, weights["kernel"], weights["bias"], features.shape[:2])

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
            rest = weights.get("bias"), (rows // stride, columns // stride)
            if "winograd" in weights and rows % winograd.TILE == columns % winograd.TILE == 0:
                return self._in_bands(winograd.convolve, winograd.tiles(padded), weights["winograd"], *rest)
            windows = sliding_window_view(padded, (side, side, channels))[::stride, ::stride]
            return self._in_bands(_multiply, windows, weights["kernel"], *rest)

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
        return np.array(values, order="C", copy=None)  # each output is then read quickly

    def repeated(self, step: Callable[[Any], Any], start: Any, times: int) -> Any:
        for _ in range(times):
            start = step(start)
        return start

    def _next(self, kind: str) -> dict[str, np.ndarray]:
        self._made[kind] += 1
        return self.weights[f"{kind}_{self._made[kind] - 1}"]

    def _in_bands(
        self, product: Callable[[np.ndarray, np.ndarray, np.ndarray], None], inputs: np.ndarray,
        kernel: np.ndarray, bias: np.ndarray | None, shape: tuple[int, ...],
    ) -> np.ndarray:  # fmt: skip
        """(y, x, channel) of this `shape`, which `product(inputs, kernel, outputs)` fills band by band."""
        outputs = np.empty((*shape, kernel.shape[-1]), np.float32)
        height, rows_each = max(1, BAND_VALUES // inputs[0].size), len(outputs) // len(inputs)
        tops = iter(range(0, len(inputs), height))  # each thread takes the next band that is left

        @np.errstate(all="ignore")
        def fill() -> None:
            for top in tops:
                band = outputs[rows_each * top : rows_each * (top + height)]
                product(inputs[top : top + height], kernel, band)
                if bias is not None:
                    band += bias

        others = [self.pool.submit(fill) for _ in range(min(self.threads, len(inputs) // height) - 1)]
        fill()
        for other in others:
            if not other.cancel():  # a thread that has yet to wake would find nothing left
                other.result()
        return outputs


def _multiply(inputs: np.ndarray, kernel: np.ndarray, outputs: np.ndarray) -> None:
    """Each pixel's `inputs`, (y, x, ...), times the kernel."""
    matrix = kernel.reshape(-1, kernel.shape[-1])
    np.matmul(inputs.reshape(-1, len(matrix)), matrix, out=outputs.reshape(-1, matrix.shape[1]))
