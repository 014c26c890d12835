"""Less weight for what fits far worse than the rest: interference, noisy antennas and bad baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinems.data.block import Block
from kinems.validation.tally import Tally

OUTLIER = 15.0  # times the mean |residual|²; Gaussian noise passes it once in three million samples
NOISY = 3.0  # times the typical variance of a baseline's residuals


@dataclass(frozen=True)
class Reweighting:
    """Both arrays are (station, station), and symmetric."""

    factors: np.ndarray  # on each baseline's weights
    limits: np.ndarray  # of weight × |residual|²; beyond it, a sample's weight falls as 1 / |residual|²

    @classmethod
    def of(cls, tally: Tally, baselines: bool = False) -> "Reweighting":
        """From the residuals of a recent model.

        A sample is an outlier only beside others of its own baseline, so sky that the model lacks is none.
        With `baselines`, those that fit far worse than the rest get the weight that their residuals imply.
        """
        typical = max(np.nanmedian(tally.variance), np.finfo(np.float32).tiny)
        excess = np.fmax(tally.variance / typical, 1)
        noisy = baselines & (excess > NOISY * _chance(tally))
        return cls(
            np.where(noisy, 1 / excess, 1).astype(np.float32),
            (2 * OUTLIER * typical * excess).astype(np.float32),
        )

    @classmethod
    def loosest(cls, several: Sequence["Reweighting | None"]) -> "Reweighting | None":
        """One that down-weights only what all of them do."""
        known = [one for one in several if one]
        if len(known) < len(several):
            return None
        return cls(
            np.max([one.factors for one in known], axis=0), np.max([one.limits for one in known], axis=0)
        )

    def outliers(self, block: Block, misfit: np.ndarray) -> np.ndarray:
        """Among the block's samples, (stokes, row, chan), given their weight × |residual|²."""
        return misfit > self.limits[*block.stations.T][:, None]

    def weights(self, block: Block, misfit: np.ndarray) -> np.ndarray:
        """For the block's samples, given the same."""
        limit = self.limits[*block.stations.T][:, None]
        return block.weight * self.factors[*block.stations.T][:, None] * (limit / np.maximum(misfit, limit))

    def without_limits(self) -> "Reweighting":
        return Reweighting(self.factors, np.full_like(self.limits, np.finfo(np.float32).max))


def hides_outliers(tally: Tally, used: Reweighting | None) -> bool:
    """Whether a few samples rule some baseline's χ², and limits from this tally would catch more of them."""
    ruled = tally.chi2 > 2 * tally.samples * tally.variance * NOISY * _chance(tally)
    return bool(ruled.any() and (used is None or np.median(Reweighting.of(tally).limits / used.limits) < 0.5))


def _chance(tally: Tally) -> np.ndarray:
    """The factor by which a baseline's variance may be off, for its number of samples."""
    return np.exp(3 / np.sqrt(np.maximum(tally.samples, 1)))
