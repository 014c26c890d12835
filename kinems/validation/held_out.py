"""Baselines that are kept out of a fit, and the one test of whether a change predicts them better.

Whole baselines are held out, because neighbouring samples of one baseline are nearly copies of each other.
"""

from dataclasses import dataclass

import numpy as np

EVERY = 5  # one baseline in this many is held out
SHORTEST = 0.05  # the share of the lengths that alone measure extended flux, and so are always fitted
FEWEST_STATIONS = 7  # with fewer, a fit cannot spare any baseline
DECISIVE = 9.0  # a fall in χ² that chance gives about once in a thousand tries


def held_out_baselines(positions: np.ndarray, present: np.ndarray, alike: float) -> np.ndarray:
    """True for the pairs to hold out, (station, station) and symmetric.

    `positions` are (station, 3) in metres, and `present` indexes those with data. Baselines that agree to
    `alike` metres measure the same thing, so they go together. All but the shortest give their share.
    """
    held = np.zeros((len(positions),) * 2, bool)
    if len(present) < FEWEST_STATIONS:
        return held
    first, second = (present[end] for end in np.triu_indices(len(present), 1))
    vectors = positions[first] - positions[second]
    typical = np.median(np.linalg.norm(vectors, axis=1))
    if typical > 0:
        vectors = np.round(vectors / min(alike, 0.02 * typical))
        vectors *= np.sign(vectors @ [1, np.e, np.pi])[:, None]  # a baseline and its reverse are one
        lengths = np.linalg.norm(vectors, axis=1)
        group = np.unique(np.column_stack([lengths, vectors + 0.0]), axis=0, return_inverse=True)[1]
    else:  # the file records no positions
        group = np.random.default_rng(0).permutation(len(first))
    held[first, second] = held[second, first] = (group % EVERY == EVERY // 2) & (
        group >= int(SHORTEST * group.max())
    )
    return held


@dataclass(frozen=True)
class PredictionTest:
    """Compares two models by their χ² on each held-out baseline."""

    samples: np.ndarray  # (station, station), the number on each baseline that counts; 0 on the others
    coherence: float = 1.0  # the variance of what errors add up to in an image, over that of random ones

    def gain(self, before: np.ndarray, after: np.ndarray) -> float:
        """The fall in χ², with each baseline's noise taken from its own residual: Σ 2n · ln(before / after).

        So a few baselines that no model predicts cannot decide the matter.
        """
        counted = (self.samples > 0) & (before > 0) & (after > 0)
        return float(2 * self.samples[counted] @ np.log(before[counted] / after[counted])) / self.coherence

    def improves(self, before: np.ndarray, after: np.ndarray) -> bool:
        return self.gain(before, after) > DECISIVE
