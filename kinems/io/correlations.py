"""From a chunk of correlations to Stokes parameters, weights and the reason for each loss."""

import numpy as np

from kinems.core.visibilities import Status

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
    needed = {hand for recipe in recipes for hand in recipe or ()}
    status = {h: _hand_status(data[..., h], weight[..., h], flag[..., h], row_status) for h in needed}
    shape = (len(recipes), *data.shape[:2])
    values, weights = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
    statuses = []
    with np.errstate(all="ignore"):
        for plane, recipe in enumerate(recipes):
            if recipe is None:
                continue
            worst = np.maximum.reduce([status[hand] for hand in recipe])
            good = worst == 0
            value = sum(np.complex64(factor) * data[..., hand] for hand, factor in recipe.items())
            parts = [np.float32(abs(factor) ** 2) / weight[..., hand] for hand, factor in recipe.items()]
            variance = len(parts) * np.maximum.reduce(parts) if smaller_weight else sum(parts)
            np.copyto(values[plane], value, where=good)
            np.copyto(weights[plane], 1 / variance, where=good)
            for hand in recipe:
                alone = (status[hand] == 0) & ~good
                if either_hand:
                    np.copyto(values[plane], data[..., hand], where=alone)
                    np.copyto(weights[plane], weight[..., hand], where=alone)
                    worst[alone] = Status.USED
                else:
                    worst[alone & (worst <= Status.BAD_WEIGHT.value)] = Status.ONE_HAND_FLAGGED
            statuses.append(worst)
    # Polarisation is only kept where total intensity is.
    weights[1:] *= weights[0] > 0
    values[1:] *= weights[0] > 0
    return values, weights, statuses[0]


def _hand_status(
    data: np.ndarray, weight: np.ndarray, flag: np.ndarray, row_status: np.ndarray
) -> np.ndarray:
    """Later causes take precedence, so that a NaN under a flag counts as flagged."""
    status = np.zeros(data.shape, np.uint8)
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
    return status
