"""How a band is cut into sub-bands, so that Faraday rotation cancels little of Q and U within each.

No image is needed to tell. Summed over a channel's samples, (Q + iU) · conj(I) loses each source's fringe,
and leaves the sum of the sources' polarised spectra, each weighted by its Stokes I.
"""

from dataclasses import dataclass, replace
from operator import add

import numpy as np

from kinems.data.block import Block, slabs
from kinems.data.visibilities import Visibilities
from kinems.sky.faraday import LINEAR, wavelength_squared
from kinems.sky.spectrum import shows_rotation

SIGNIFICANT = 25.0  # in χ²
TOLERABLE = 0.02  # the share of the polarised power that may cancel within the sub-bands
MOST_TRIALS = 2000
ALWAYS = -np.inf, np.inf


@dataclass(frozen=True)
class SubBands:
    frequency: np.ndarray  # (chan,), ascending, Hz
    ranges: list[tuple[float, float]]  # each one's lowest and highest channel, Hz
    screen: float = 0.0  # rad/m², a rotation measure that is first taken out of every channel

    @classmethod
    def of(cls, visibilities: Visibilities, frequency: np.ndarray, fewest: int, most: int) -> "SubBands":
        """For Stokes I, Q and U in these ascending channels: more than the `fewest` if the data need it."""
        if len(ranges := frequency_ranges(frequency, fewest)) == len(frequency):
            return cls(frequency, ranges)
        spectrum = PolarisedSpectrum.of(visibilities, frequency)
        screen, count = spectrum.screen(ranges), fewest
        # Fainter sources, and leakage, may well have no rotation, so the search must also reach zero.
        while 2 * count <= most and (spectrum.cancels(ranges, screen) or abs(screen) > _reach(ranges)):
            ranges = frequency_ranges(frequency, count := 2 * count)
        return cls(frequency, ranges, screen)


def frequency_ranges(frequency: np.ndarray, most: int) -> list[tuple[float, float]]:
    """Up to `most` runs of these ascending frequencies, each within an equal share of the range of λ²."""
    ranges: list[tuple[float, float]] = []
    widest = (frequency[0] ** -2 - frequency[-1] ** -2) / most
    for one in frequency.tolist():
        if ranges and ranges[-1][0] ** -2 - one**-2 <= widest:
            ranges[-1] = ranges[-1][0], one
        else:
            ranges.append((one, one))
    return ranges


def cancels_in_band(
    visibilities: Visibilities, frequency: np.ndarray, time: tuple[float, float] = ALWAYS
) -> bool:
    """Whether the mean over all these channels loses some of Q and U, between two times in UTC seconds."""
    return PolarisedSpectrum.of(visibilities, frequency, time).cancels([(frequency[0], frequency[-1])], 0.0)


def widest_average(visibilities: Visibilities, frequency: np.ndarray, fraction: float) -> float:
    """The bandwidth over the frequency, up to `fraction`, within which little of Q and U cancels."""
    if "U" not in visibilities.stokes or not shows_rotation(frequency):
        return fraction
    spectrum, span = PolarisedSpectrum.of(visibilities, frequency), np.log(frequency[-1] / frequency[0])
    count = fewest = int(np.ceil(span / fraction))
    while spectrum.cancels(frequency_ranges(frequency, count), 0.0):
        count *= 2
    return fraction if count == fewest else float(span / count)


def in_range(visibilities: Visibilities, low: float, high: float) -> Visibilities:
    """The channels from `low` to `high` Hz."""
    windows = []
    for window in visibilities.windows:
        frequency = window.variables["frequency"].values
        first, end = frequency.searchsorted(low), frequency.searchsorted(high, side="right")
        if first < end:
            windows.append(window.isel(chan=slice(first, end)))
    return replace(visibilities, windows=tuple(windows))


@dataclass(frozen=True)
class PolarisedSpectrum:
    frequency: np.ndarray  # (chan,), ascending, Hz
    sums: np.ndarray  # Σ w · (Q + iU) · conj(I), with the real part taken of each of Q and U's products
    variance: np.ndarray  # Σ w · |I|², which is also what a fully polarised sky would give
    noise: float  # the true variance over that, from the products' imaginary parts

    @classmethod
    def of(
        cls, visibilities: Visibilities, frequency: np.ndarray, time: tuple[float, float] = ALWAYS
    ) -> "PolarisedSpectrum":
        def measure(block: Block) -> np.ndarray:
            sums = np.zeros((3, len(block.frequency)), complex)
            for rows in slabs(*block.status.shape):
                vis, weight = block.vis[: LINEAR.stop, rows], block.weight[LINEAR, rows].min(axis=0)
                weight = weight * ((time[0] <= block.time[rows]) & (block.time[rows] <= time[1]))[:, None]
                sums += (vis * (weight * vis[0].conj())).sum(axis=1)
            place = frequency.searchsorted(block.frequency).clip(max=len(frequency) - 1)
            return np.array([np.bincount(place, one, len(frequency)) for one in (*sums.real, *sums.imag[1:])])

        sums = visibilities.reduce(measure, add)
        variance, q, u, *imaginary = sums[:, used := sums[0] > 0]
        changes = np.diff(imaginary / variance) ** 2 / (1 / variance[1:] + 1 / variance[:-1])
        return cls(frequency[used], q + 1j * u, variance, float(changes.sum() / max(changes.size, 1)))

    def screen(self, ranges: list[tuple[float, float]]) -> float:
        """The rotation measure under which least cancels within these `ranges`; 0 unless that gains much."""
        if not self.cancels(ranges, 0.0):
            return 0.0
        squared = wavelength_squared(self.frequency)
        step = np.pi / 16 / max(np.ptp(wavelength_squared(np.array(one))) for one in ranges)
        steps = int(min(np.pi / 2 / np.median(-np.diff(squared)) / step, MOST_TRIALS / 2))
        trials = step * np.arange(-steps, steps + 1)
        kept = np.array([self._kept(ranges, trial) for trial in trials])
        gain = kept.max() - kept[steps]
        is_clear = gain > max(2 * SIGNIFICANT * self.noise, TOLERABLE * kept.max())
        return float(trials[kept.argmax()]) if is_clear else 0.0

    def cancels(self, ranges: list[tuple[float, float]], screen: float) -> bool:
        """Whether averaging over each of the `ranges` loses polarised power, once the `screen` is out."""
        if len(self.frequency) < 2:
            return False
        power = (abs(self.sums) ** 2 / self.variance).sum()
        freedom = 2 * (len(self.frequency) - len(np.unique(self._members(ranges))))
        lost = power - self._kept(ranges, screen) - freedom * self.noise
        chance = self.noise * (SIGNIFICANT / 2 + np.sqrt(2 * freedom * SIGNIFICANT))
        return bool(lost > max(chance, TOLERABLE * power))

    def _members(self, ranges: list[tuple[float, float]]) -> np.ndarray:
        return np.searchsorted([high for _, high in ranges], self.frequency)

    def _kept(self, ranges: list[tuple[float, float]], screen: float) -> float:
        """The χ² that a constant in each of the `ranges` explains."""
        starts = np.flatnonzero(np.diff(self._members(ranges), prepend=-1))
        sums = np.add.reduceat(self.sums * np.exp(-2j * screen * wavelength_squared(self.frequency)), starts)
        return float((abs(sums) ** 2 / np.add.reduceat(self.variance, starts)).sum())


def _reach(ranges: list[tuple[float, float]]) -> float:
    """The rotation measure that turns the angle by 90° across the widest of the `ranges`."""
    widest = max(np.ptp(wavelength_squared(np.array(one))) for one in ranges)
    return np.pi / 2 / widest if widest else np.inf
