"""A pass of the GU-Net over a large image, in little memory, and with the same result as over the whole.

The U-Net runs in three stages, each over overlapping tiles. A tile's margin holds all that its layers see
beyond its middle, and is thrown away, so there are no seams. Tiles have one shape, so JAX compiles nothing
for a new size of image. What needs the whole image, its survey and the fit to the data, is done in NumPy.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.runtime.resources import thread_count
from kinems.runtime.threads import for_each
from kinems.solvers.learned.networks import modules as nn
from kinems.solvers.learned.networks.gunet import WIDTHS, Proposal, UNet, fitted, inputs, proposed, survey
from kinems.solvers.learned.networks.in_jax import JaxLayers
from kinems.solvers.learned.networks.in_numpy import Weights, numpy_layers
from kinems.solvers.learned.problem import Estimate, Problem

MOST_TILES = 8  # at once; JAX shares further cores out within each


class Tiling(NamedTuple):
    """In the image's pixels, and multiples of 16."""

    side: int
    margin: int


FINE, COARSE = Tiling(288, 16), Tiling(1088, 64)  # for the U-Net's two finest levels, and for the others


def improve(weights: Weights, estimate: Estimate, problem: Problem, threads: int | None) -> Estimate:
    with numpy_layers(weights, threads) as layers:
        network = UNet(layers)
        level, figures = survey(layers, estimate, problem)
        context = network.context(figures)
        tiles = min(thread_count(threads), MOST_TILES)
        proposal = _proposal(jax.device_put(({"params": weights}, context)), level, estimate, problem, tiles)
        return fitted(layers, estimate, problem, proposal, network.share(context))


def _proposal(shared: Any, level: np.ndarray, estimate: Estimate, problem: Problem, threads: int) -> Proposal:
    shape = rows, columns = estimate.model.shape
    half, quarter, eighth = (
        np.empty((rows >> n + 1, columns >> n + 1, width), np.float32) for n, width in enumerate(WIDTHS[:3])
    )
    proposal = Proposal(*(np.empty(shape, np.float32) for _ in Proposal._fields))
    images = [estimate.model, *estimate.residual, *estimate.memory, problem.mask]
    known = *shared, level, problem._replace(psf=None, mask=None)  # type: ignore[arg-type]
    _over_tiles(partial(_descend, *known), images, [half, quarter], shape, FINE, threads)
    _over_tiles(partial(_coarse, *shared), [quarter], [eighth], shape, COARSE, threads)
    _over_tiles(partial(_ascend, *known), [half, quarter, eighth, *images], proposal, shape, FINE, threads)
    return proposal


def _over_tiles(
    stage: Callable[..., Sequence[Array]],
    given: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
    shape: tuple[int, ...],
    tiling: Tiling,
    threads: int,
) -> None:
    """Fills in the `results`. Each array is (y, x, ...), and covers the image's `shape` at its own scale."""

    def scaled(array: np.ndarray, runs: Sequence[slice]) -> tuple[slice, ...]:
        factor = shape[0] // len(array)
        return tuple(slice(run.start // factor, run.stop // factor) for run in runs)

    def work(tile: tuple[_Span, _Span]) -> None:
        whole, kept, kept_within = zip(*tile, strict=True)
        # JAX keeps its last arguments for a while, and views would keep the whole arrays with them.
        found = stage(*(array[scaled(array, whole)].copy() for array in given))
        for result, own in zip(results, found, strict=True):
            result[scaled(result, kept)] = np.asarray(own)[scaled(result, kept_within)]

    first, *others = product(_spans(shape[0], tiling), _spans(shape[1], tiling))
    work(first)  # alone, since it compiles
    for_each(work, others, threads)


class _Span(NamedTuple):
    """A tile's pixels along one axis."""

    whole: slice
    kept: slice
    kept_within: slice  # the same, from the tile's start


def _spans(length: int, tiling: Tiling) -> list[_Span]:
    """The outer tiles end where the image does, so they pad its edges as the whole network would."""
    side, margin = min(tiling.side, length), tiling.margin
    starts = [*range(0, length - side, tiling.side - 2 * margin), length - side]
    borders = [0, *(start + margin for start in starts[1:]), length]
    return [
        _Span(slice(start, start + side), slice(first, last), slice(first - start, last - start))
        for start, (first, last) in zip(starts, pairwise(borders), strict=True)
    ]


class _Stage(nn.Module):
    def __call__(self, run: Callable[[UNet], Any]) -> Any:
        return run(UNet(JaxLayers(jnp.float32)))


def _tile(problem: Problem, images: Sequence[Array]) -> tuple[Estimate, Problem]:
    model, *planes, mask = images
    return Estimate(model, jnp.stack(planes[:2]), jnp.stack(planes[2:])), problem._replace(mask=mask)


@jax.jit
def _descend(variables: Any, context: Array, level: Array, problem: Problem, *images: Array) -> Any:
    def run(network: UNet) -> Any:
        return network.descend(inputs(network.nn, *_tile(problem, images), level), context)

    return _Stage().apply(variables, run)


@jax.jit
def _coarse(variables: Any, context: Array, quarter: Array) -> Any:
    return _Stage().apply(variables, lambda network: [network.coarse(quarter, context)])


@jax.jit
def _ascend(variables: Any, context: Array, level: Array, problem: Problem, *given: Array) -> Any:
    features, tile = given[:3], _tile(problem, given[3:])

    def run(network: UNet) -> Proposal:
        outputs = network.ascend(inputs(network.nn, *tile, level), *features, context=context)
        return proposed(network.nn, *tile, outputs)

    return _Stage().apply(variables, run)
