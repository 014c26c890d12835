"""From a chunk of correlations to Stokes parameters, weights and the reason for each loss."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from kinems.data.block import Status, slabs

Recipe = dict[int, complex]


def to_stokes(
    data: np.ndarray,
    weight: np.ndarray,
    flag: np.ndarray,
    row_status: np.ndarray,
    *,
    recipes: list[Recipe | None],
    either_hand: bool,
    smaller_weight: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values and inverse variances (stokes, row, chan), and the first parameter's status (row, chan).

    `data` and `flag` are (row, chan, corr); `weight` may have one channel. With `either_hand`, a
    sample that has lost one parallel hand takes the other as its Stokes I. With `smaller_weight`,
    both hands count as having the smaller of their weights.
    """
    shape = (len(recipes), *data.shape[:2])
    values, weights = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
    status = np.empty(shape[1:], np.uint8)
    needed = {hand for recipe in recipes for hand in recipe or ()}
    with np.errstate(all="ignore"):
        for rows in slabs(*shape[1:]):
            hands = {
                h: _Hand.of(data[rows, :, h], weight[rows, :, h], flag[rows, :, h], row_status[rows])
                for h in needed
            }
            for plane, recipe in enumerate(recipes):
                if recipe is not None:
                    terms = [(hands[hand], factor) for hand, factor in recipe.items()]
                    alone = either_hand and not plane
                    own = _combine(terms, values[plane, rows], weights[plane, rows], alone, smaller_weight)
                    if not plane:
                        status[rows] = own
    # Polarisation is only kept where total intensity is.
    if len(recipes) > 1:
        weights[1:] *= status == Status.USED
        values[1:] *= status == Status.USED
    return values, weights, status


class _Hand(NamedTuple):
    data: np.ndarray
    weight: np.ndarray
    status: np.ndarray

    @classmethod
    def of(cls, data: np.ndarray, weight: np.ndarray, flag: np.ndarray, row_status: np.ndarray) -> "_Hand":
        """Later causes take precedence, so that a NaN under a flag counts as flagged."""
        data, status = np.ascontiguousarray(data), np.zeros(data.shape, np.uint8)
        for cause, where in (
            (Status.EXACT_ZERO, data == 0),
            (Status.NOT_FINITE, ~np.isfinite(data)),
            (Status.BAD_WEIGHT, ~((weight > 0) & np.isfinite(weight))),
            (Status.FLAGGED, flag),
        ):
            if where.any():
                np.copyto(status, np.uint8(cause), where=where)
        lost = row_status > 0
        status[lost] = row_status[lost, None]
        return cls(data, weight, status)


def _combine(
    terms: list[tuple[_Hand, complex]],
    values: np.ndarray,
    weights: np.ndarray,
    either_hand: bool,
    smaller_weight: bool,
) -> np.ndarray:
    """Fill `values` and `weights` with the sum of hands times factors, and give its status."""
    status = reduce(np.maximum, (hand.status for hand, _ in terms))
    parts = [np.float32(abs(factor) ** 2) / hand.weight for hand, factor in terms]
    values[:] = reduce(np.add, (np.complex64(factor) * hand.data for hand, factor in terms))
    weights[:] = 1 / (len(parts) * reduce(np.maximum, parts) if smaller_weight else reduce(np.add, parts))
    if not status.any():
        return status
    bad, status = status > 0, status.copy()
    np.copyto(values, 0, where=bad)
    np.copyto(weights, 0, where=bad)
    for hand, _ in terms:
        alone = (hand.status == 0) & bad
        if either_hand:
            np.copyto(values, hand.data, where=alone)
            np.copyto(weights, hand.weight, where=alone)
            status[alone] = Status.USED
        else:
            status[alone & (status <= Status.BAD_WEIGHT.value)] = Status.ONE_HAND_FLAGGED
    return status
