"""Independent sets of closure phases and closure amplitudes."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from scipy.linalg import qr

from kinems.solvers.kine.data.samples import Samples, runs


@dataclass(frozen=True)
class ClosureKind:
    """A closure among stations 0, 1, 2…: the sum of each baseline's phase or log amplitude times its sign."""

    stations: int
    orderings: tuple[tuple[tuple[int, int], ...], ...]
    signs: tuple[int, ...]


TRIANGLE = ClosureKind(3, (((0, 1), (1, 2), (0, 2)),), (1, 1, -1))
QUADRANGLE = ClosureKind(
    4,
    (((0, 1), (2, 3), (0, 2), (1, 3)), ((0, 1), (2, 3), (0, 3), (1, 2)), ((0, 2), (1, 3), (0, 3), (1, 2))),
    (1, 1, -1, -1),
)


def independent_closures(samples: Samples, kind: ClosureKind, usable: np.ndarray) -> np.ndarray:
    """The samples in each closure, (closure, baseline): in every slot, a full and independent set.

    Pivoted QR picks them, most precise first, from those that the `usable` baselines allow.
    """
    chosen = [np.empty((0, len(kind.signs)), int)]
    variance = np.where(usable, samples.snr, 1) ** -2.0
    for slot in runs(samples.slot):
        members = slot.start + np.flatnonzero(usable[slot])
        present, ends = np.unique(samples.stations[members], return_inverse=True)
        if len(present) < kind.stations:
            continue
        baseline = np.full((len(present),) * 2, -1)
        baseline[*ends.T] = np.arange(len(members))
        candidates = baseline[*_candidates(kind, len(present))]
        candidates = candidates[(candidates >= 0).all(axis=1)]
        if len(members) == len(present) * (len(present) - 1) // 2 and len(present) > 10:
            # With no baseline missing, the closures through any one station span all the rest.
            best = np.bincount(ends.ravel(), np.repeat(1 / variance[members], 2)).argmax()
            candidates = candidates[(ends == best).any(axis=1)[candidates].any(axis=1)]
        if len(candidates):
            chosen.append(members[_independent(candidates, kind, variance[members])])
    return np.concatenate(chosen)


@cache
def _candidates(kind: ClosureKind, stations: int) -> np.ndarray:
    """The two stations of every baseline of every closure: (2, closure, baseline)."""
    groups = np.array(list(combinations(range(stations), kind.stations)))
    return np.moveaxis(groups[:, np.array(kind.orderings)].reshape(-1, len(kind.signs), 2), -1, 0)


def _independent(candidates: np.ndarray, kind: ClosureKind, variance: np.ndarray) -> np.ndarray:
    design = np.zeros((len(variance), len(candidates)), order="F")
    precision = variance[candidates].sum(axis=1) ** -0.5
    design[candidates, np.arange(len(candidates))[:, None]] = precision[:, None] * kind.signs
    triangular, order = qr(design, mode="r", pivoting=True, overwrite_a=True, check_finite=False)
    pivots = abs(np.diagonal(triangular))
    return candidates[order[: np.count_nonzero(pivots > 1e-9 * pivots[0])]]
