"""Less weight for what fits far worse than the rest: interference, noisy antennas and bad baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from kinems.data.block import Block
from kinems.validation.tally import Tally, rings_of

OUTLIER = 15.0  # times the mean |residual|²; Gaussian noise passes it once in three million samples
NOISY = 3.0  # times the typical variance of a baseline's residuals


@dataclass(frozen=True)
class Reweighting:
    """The first two arrays are (station, station), and symmetric."""

    factors: np.ndarray  # on each baseline's weights
    limits: np.ndarray  # of weight × |residual|²; beyond it, a sample's weight falls as 1 / |residual|²
    ring_limits: np.ndarray  # (ring,); a sample must pass that of its ring in the uv plane too

    @classmethod
    def of(cls, tally: Tally, baselines: bool = False) -> "Reweighting":
        """From the residuals of a recent model.

        A sample is an outlier only beside the others of its own baseline, and beside those of about its
        length, so sky that the model lacks is none.
        With `baselines`, those that fit far worse than the rest get the weight that their residuals imply.
        """
        typical = max(np.nanmedian(tally.variance), np.finfo(np.float32).tiny)
        excess = np.fmax(tally.variance / typical, 1)
        noisy = baselines & (excess > NOISY * _chance(tally))
        return cls(
            np.where(noisy, 1 / excess, 1).astype(np.float32),
            (2 * OUTLIER * typical * excess).astype(np.float32),
            (2 * OUTLIER * np.nan_to_num(tally.ring_variance)).astype(np.float32),
        )

    @classmethod
    def loosest(cls, several: Sequence["Reweighting | None"]) -> "Reweighting | None":
        """One that down-weights only what all of them do."""
        known = [one for one in several if one]
        if len(known) < len(several):
            return None
        return cls(*(np.max([getattr(one, part.name) for one in known], axis=0) for part in fields(cls)))

    def outliers(self, block: Block, misfit: np.ndarray) -> np.ndarray:
        """Among the block's samples, (stokes, row, chan), given their weight × |residual|²."""
        return misfit > self._limit(block)

    def weights(self, block: Block, misfit: np.ndarray) -> np.ndarray:
        """For the block's samples, given the same."""
        limit = self._limit(block)
        return block.weight * self.factors[*block.stations.T][:, None] * (limit / np.maximum(misfit, limit))

    def without_limits(self) -> "Reweighting":
        return replace(self, limits=np.full_like(self.limits, np.finfo(np.float32).max))

    def _limit(self, block: Block) -> np.ndarray:
        return np.maximum(self.limits[*block.stations.T], self.ring_limits[rings_of(block)])[:, None]


def hides_outliers(tally: Tally, used: Reweighting | None) -> bool:
    """Whether a few samples rule some baseline's χ², and limits from this tally would catch more of them."""
    ruled = tally.chi2 > 2 * tally.samples * tally.variance * NOISY * _chance(tally)
    return bool(ruled.any() and (used is None or np.median(Reweighting.of(tally).limits / used.limits) < 0.5))


def _chance(tally: Tally) -> np.ndarray:
    """The factor by which a baseline's variance may be off, for its number of samples."""
    return np.exp(3 / np.sqrt(np.maximum(tally.samples, 1)))
