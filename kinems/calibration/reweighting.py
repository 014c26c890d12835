"""Less weight for what fits far worse than the rest: interference, noisy antennas and bad baselines."""

from dataclasses import dataclass

import numpy as np

from kinems.data.block import Block


@dataclass(frozen=True)
class Reweighting:
    """Both arrays are (station, station), and symmetric."""

    factors: np.ndarray  # on each baseline's weights
    limits: np.ndarray  # of weight × |residual|²; beyond it, a sample's weight falls as 1 / |residual|²

    def weights(self, block: Block, misfit: np.ndarray) -> np.ndarray:
        """For the block's samples, (stokes, row, chan), given their weight × |residual|²."""
        limit = self.limits[*block.stations.T][:, None]
        return block.weight * self.factors[*block.stations.T][:, None] * (limit / np.maximum(misfit, limit))
