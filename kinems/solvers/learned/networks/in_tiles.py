"""A pass of the GU-Net over a large image, in little memory, and with the same result as over the whole.

The U-Net runs in three stages, each over overlapping tiles that threads share out. A tile's margin holds all
that its layers see beyond its middle, and is thrown away, so there are no seams.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from kinems.runtime.threads import for_each
from kinems.solvers.learned.networks.gunet import WIDTHS, Proposal, UNet, fitted, inputs, proposed, survey
from kinems.solvers.learned.networks.in_numpy import NumpyLayers, Weights, numpy_layers
from kinems.solvers.learned.problem import Estimate, Problem

Stage = Callable[..., Sequence[np.ndarray]]  # of a UNet, and a tile of each array that it is given


class Tiling(NamedTuple):
    """In the image's pixels, and multiples of 16."""

    side: int  # the most that a tile keeps
    margin: int


FINE, COARSE = Tiling(256, 16), Tiling(1024, 64)  # for the U-Net's two finest levels, and for the others


def improve(weights: Weights, estimate: Estimate, problem: Problem, threads: int | None) -> Estimate:
    with numpy_layers(weights, threads) as layers:
        network = UNet(layers)
        level, figures = survey(layers, estimate, problem)
        context = network.context(figures)
        proposal = _proposal(layers, context, level, estimate, problem)
        return fitted(layers, estimate, problem, proposal, network.share(context))


def _proposal(
    layers: NumpyLayers, context: np.ndarray, level: np.ndarray, estimate: Estimate, problem: Problem
) -> Proposal:
    def tile_of(model: np.ndarray, mask: np.ndarray, *planes: np.ndarray) -> tuple[Estimate, Problem]:
        return Estimate(model, np.stack(planes[:2]), np.stack(planes[2:])), problem._replace(mask=mask)

    def descend(network: UNet, *images: np.ndarray) -> Sequence[np.ndarray]:
        return network.descend(inputs(layers, *tile_of(*images), level), context)

    def coarse(network: UNet, quarter: np.ndarray) -> Sequence[np.ndarray]:
        return [network.coarse(quarter, context)]

    def ascend(network: UNet, *given: np.ndarray) -> Proposal:
        features, tile = given[:3], tile_of(*given[3:])
        outputs = network.ascend(inputs(layers, *tile, level), *features, context=context)
        return proposed(layers, *tile, outputs)

    shape = rows, columns = estimate.model.shape
    half, quarter, eighth = (
        np.empty((rows >> n + 1, columns >> n + 1, width), np.float32) for n, width in enumerate(WIDTHS[:3])
    )
    proposal = Proposal(*(np.empty(shape, np.float32) for _ in Proposal._fields))
    images = [estimate.model, problem.mask, *estimate.residual, *estimate.memory]
    _over_tiles(descend, images, [half, quarter], shape, FINE, layers)
    _over_tiles(coarse, [quarter], [eighth], shape, COARSE, layers)
    _over_tiles(ascend, [half, quarter, eighth, *images], proposal, shape, FINE, layers)
    return proposal


def _over_tiles(
    stage: Stage,
    given: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
    shape: tuple[int, ...],
    tiling: Tiling,
    layers: NumpyLayers,
) -> None:
    """Fills in the `results`. Each array is (y, x, ...), and covers the image's `shape` at its own scale."""
    tiles = list(product(_spans(shape[0], tiling), _spans(shape[1], tiling)))
    network = UNet(NumpyLayers(layers.weights, layers.pool, max(1, layers.threads // len(tiles))))

    def scaled(array: np.ndarray, runs: Sequence[slice]) -> tuple[slice, ...]:
        factor = shape[0] // len(array)
        return tuple(slice(run.start // factor, run.stop // factor) for run in runs)

    @np.errstate(all="ignore")
    def work(tile: tuple[_Span, _Span]) -> None:
        whole, kept, kept_within = zip(*tile, strict=True)
        found = stage(network, *(array[scaled(array, whole)] for array in given))
        for result, own in zip(results, found, strict=True):
            result[scaled(result, kept)] = own[scaled(result, kept_within)]

    for_each(work, tiles, layers.threads)


class _Span(NamedTuple):
    """A tile's pixels along one axis."""

    whole: slice
    kept: slice
    kept_within: slice  # the same, from the tile's start


def _spans(length: int, tiling: Tiling) -> list[_Span]:
    """Of about equal size. The outer ones end with the image, and so pad it as the whole network would."""
    count, margin = -(-length // tiling.side), tiling.margin
    borders = [*(margin * round(number * length / count / margin) for number in range(count)), length]
    spans = []
    for first, last in pairwise(borders):
        whole = slice(max(0, first - margin), min(length, last + margin))
        spans.append(_Span(whole, slice(first, last), slice(first - whole.start, last - whole.start)))
    return spans
