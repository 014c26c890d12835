"""What the residuals add up to on each baseline."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kinems.data.block import Block, row_sums

RINGS = 50  # of the uv plane, each half an octave wide, from 1 m


def rings_of(block: Block) -> np.ndarray:
    """The ring in which each row lies."""
    squares = block.uvw[:, 0] ** 2 + block.uvw[:, 1] ** 2
    return np.log2(np.fmax(squares, 1)).clip(max=RINGS - 1).astype(np.intp)


@dataclass(frozen=True)
class Tally:
    """Each quantity is (station, station), and symmetric, unless it is said to be of the rings."""

    sums: np.ndarray  # (quantity, station, station), in the order that rows list their stations
    rings: np.ndarray = field(default_factory=lambda: np.zeros((2, RINGS)))  # samples, and Σ ln misfit

    @classmethod
    def of(
        cls,
        block: Block,
        stations: int,
        weight: np.ndarray,
        misfit: np.ndarray,
        calibrated_weight: np.ndarray,
        flat: np.ndarray,
        outliers: np.ndarray,
    ) -> "Tally":
        """The arrays are (row, chan). `misfit` is |residual|² times the recorded weight, and not `weight`.

        `flat` is the factor from natural weights to flat ones.
        """
        used = weight > 0
        share = np.divide(weight, block.weight[0], out=np.zeros_like(weight), where=used)
        flat_weight = calibrated_weight * flat
        logs = np.log(misfit, out=np.zeros_like(misfit), where=used & (misfit > 0))
        values = (
            used,
            share * misfit,
            logs,
            used & outliers,
            calibrated_weight,
            flat_weight,
            flat_weight * flat,
        )
        by_row, ring = list(map(row_sums, values)), rings_of(block)
        rings = np.array([np.bincount(ring, by_row[quantity], RINGS) for quantity in (0, 2)])
        return replace(cls._summed(block.stations, stations, by_row), rings=rings)

    @classmethod
    def of_samples(cls, pairs: np.ndarray, stations: int, weight: np.ndarray, misfit: np.ndarray) -> "Tally":
        """For calibrated samples between `pairs` (sample, 2) of stations, all used and naturally weighted."""
        logs = np.log(misfit, out=np.zeros_like(misfit), where=misfit > 0)
        ones = np.ones_like(weight)
        return cls._summed(pairs, stations, [ones, misfit, logs, 0 * ones, weight, weight, weight])

    @classmethod
    def _summed(cls, pairs: np.ndarray, stations: int, values: list[np.ndarray]) -> "Tally":
        baseline = pairs[:, 0].astype(np.intp) * stations + pairs[:, 1]
        sums = [np.bincount(baseline, one, stations**2) for one in values]
        return cls(np.reshape(sums, (-1, stations, stations)))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.sums + other.sums, self.rings + other.rings)

    @cached_property
    def _symmetric(self) -> np.ndarray:
        return self.sums + self.sums.mT

    @property
    def samples(self) -> np.ndarray:
        return self._symmetric[0]

    @property
    def chi2(self) -> np.ndarray:
        """Σ w |residual|², which is twice the samples for thermal noise."""
        return self._symmetric[1]

    @property
    def variance(self) -> np.ndarray:
        """Of the residuals over what the recorded weights state, despite a few outliers; NaN without data."""
        return _variance(self.samples, self._symmetric[2])

    @property
    def ring_variance(self) -> np.ndarray:
        """The same for each ring, (ring,)."""
        return _variance(*self.rings)

    @property
    def outliers(self) -> np.ndarray:
        return self._symmetric[3]

    @property
    def weight(self) -> np.ndarray:
        """The sum of the natural weights, after calibration."""
        return self._symmetric[4]

    def reduced_chi2(self, baselines: np.ndarray) -> float:
        return float(self.chi2[baselines].sum() / (2 * self.samples[baselines].sum()))

    def weights(self, baselines: np.ndarray) -> np.ndarray:
        """The sums of their natural and of their flat weights, (2,)."""
        return self.sums[4:6, baselines].sum(axis=1)

    def image_noise(self, baselines: np.ndarray) -> float:
        """The rms that their weights imply for the image of their flat-weighted sum."""
        return float(np.sqrt(self.sums[6, baselines].sum()))


def _variance(samples: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """For Gaussian noise, the geometric mean of |residual|² is its mean over exp(Euler's constant)."""
    return np.exp(logs / np.where(samples > 0, samples, np.nan) + np.euler_gamma) / 2
