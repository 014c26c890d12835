"""A baseline's four correlations, for the calibration that must tell the hands apart."""

from dataclasses import dataclass, replace

import numpy as np

from kinems.data.block import Block, Status
from kinems.data.combining import to_stokes
from kinems.data.feeds import Feeds
from kinems.data.stokes import recipe
from kinems.data.visibilities import Visibilities


@dataclass(frozen=True)
class Correlations:
    """Arrays of these have five planes: Stokes I, and then RR, RL, LR and LL, or XX, XY, YX and YY."""

    visibilities: Visibilities
    feeds: Feeds
    either_hand: bool  # as in `to_stokes`
    smaller_weight: bool
    were_turning: bool = False  # the feeds' rotation was in the recorded data

    @property
    def names(self) -> tuple[str, ...]:
        return self.visibilities.stokes[1:]

    def stokes(
        self, values: np.ndarray, weights: np.ndarray, parameters: tuple[str, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights (parameter, row, chan), from those of the correlations, (row, chan, 4)."""
        return to_stokes(
            values,
            weights,
            weights == 0,
            np.zeros(len(values), np.uint8),
            recipes=[recipe(name, self.names) for name in parameters],
            either_hand=self.either_hand,
            smaller_weight=self.smaller_weight,
        )[:2]

    def refilled(
        self, block: Block, values: np.ndarray, weights: np.ndarray, parameters: tuple[str, ...]
    ) -> Block:
        """The block with these `parameters`, formed from new correlations (row, chan, 4)."""
        vis, weight = self.stokes(values, weights, parameters)
        lost = (weight[0] == 0) & (block.status == Status.USED)
        status = np.where(lost, np.uint8(Status.FLAGGED), block.status)
        return replace(block, vis=vis, weight=weight, status=status)


def by_correlation(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The values and weights (row, chan, 4) in a block of `Correlations`."""
    return np.moveaxis(block.vis[1:], 0, -1), np.moveaxis(block.weight[1:], 0, -1)
