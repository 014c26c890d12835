"""Averaging in time and frequency, as far as smearing and the data's own coherence allow."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kinems.calibration.jones import Jones
from kinems.data.block import Block
from kinems.data.census import Census
from kinems.data.timeline import Timeline
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.sky.spans import Spans
from kinems.solvers.kine.data.samples import Samples

EARTH_RATE = 7.2921e-5  # rad/s
MOST_SAMPLES = 2_000_000
COHERENCE_LOSS = 0.03
SHORTEST_INTERVAL = 1.0  # seconds


def smearing_limits(fringes: float, loss: float) -> tuple[float, float]:
    """The seconds and the fractional bandwidth that each cost a source at most `loss` of its amplitude.

    `fringes` is its distance from the centre times the longest baseline. A phase that sweeps
    through φ loses φ²/24.
    """
    fraction = np.sqrt(24 * loss) / (2 * np.pi * fringes)
    return float(fraction / EARTH_RATE), float(fraction)


@dataclass(frozen=True)
class Averaged:
    samples: Samples
    seconds: float  # the longest interval allowed
    fraction: float  # the widest band allowed, over its frequency
    unit_gains: Jones  # 1 for each station in each interval and band where it has data
    loss: float  # of amplitude, as measured on strong samples


@dataclass(frozen=True)
class Averager:
    visibilities: Visibilities
    census: Census
    frames: Spans
    noise_scale: float
    phases: Jones | None = None  # to take out first

    def coherent(self, seconds: float, fraction: float) -> Averaged:
        """Averaged within these limits, or less where drifting phases would eat the amplitudes."""
        averaged = self.average(seconds, fraction)
        while averaged.loss > COHERENCE_LOSS:
            narrower = (
                averaged.fraction / 4
                if len(np.unique(self._bands(averaged.fraction))) < len(self.census.channels)
                else None
            )
            if narrower and self.average(averaged.seconds, 0).loss < averaged.loss - COHERENCE_LOSS / 2:
                averaged = self.average(averaged.seconds, narrower)
            elif averaged.seconds > SHORTEST_INTERVAL:
                spans = Timeline(self.census.stamps).intervals(averaged.seconds, self.frames)
                longest = max((spans.end - spans.start).max() / 2, SHORTEST_INTERVAL)
                averaged = self.average(longest, averaged.fraction)
            else:
                break
        return averaged

    def average(self, seconds: float, fraction: float) -> Averaged:
        """Weighted means over intervals of at most `seconds` and bands of at most `fraction`."""
        intervals = Timeline(self.census.stamps).intervals(seconds, self.frames)
        channels, bands = self.census.channels[:, 0], self._bands(fraction)
        stations = len(self.visibilities.stations)
        shape = len(intervals), bands.max() + 1, stations, stations

        def sum_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
            block = self.phases.correct(block) if self.phases else block
            band = bands[np.searchsorted(channels, block.frequency).clip(max=len(channels) - 1)]
            return _sum_by_key(*_band_sums(block, intervals, band, shape))

        def merge(a: tuple, b: tuple) -> tuple[np.ndarray, np.ndarray]:
            return _sum_by_key(np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]]))

        keys, sums = self.visibilities.reduce(sum_block, merge)
        interval, band, first, second = np.unravel_index(keys, shape)
        count, power = sums[:, 0], sums[:, 1] / self.noise_scale**2
        weight, real, imaginary = np.split(sums[:, 5:], 3, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            vis, sigma = np.nan_to_num((real + 1j * imaginary) / weight), self.noise_scale / np.sqrt(weight)
        time = intervals.middle[interval]
        samples = Samples(
            vis=vis, sigma=sigma, uvw=sums[:, 2:5] / weight[:, :1], stations=np.column_stack([first, second]),
            slot=np.unique(interval * shape[1] + band, return_inverse=True)[1], frame=self.frames.index(time),
            time=time, frequency=(np.bincount(bands, channels) / np.bincount(bands))[band],
        )  # fmt: skip
        edges = Spans.cut(channels, np.diff(bands) > 0)
        gains = np.full((*shape[:3], 1), np.nan, complex)
        gains[interval[:, None], band[:, None], samples.stations] = 1
        unit_gains = Jones(intervals, edges, self.visibilities.stations, gains)
        return Averaged(samples, seconds, fraction, unit_gains, _coherence_loss(samples.snr**2, power, count))

    def _bands(self, fraction: float) -> np.ndarray:
        """The band of each of the census's channels."""
        bands, band, low = [], -1, -np.inf
        for frequency, width in self.census.channels:
            if frequency + width / 2 - low > fraction * frequency:
                band, low = band + 1, frequency - width / 2
            bands.append(band)
        return np.array(bands)


def _band_sums(
    block: Block, intervals: Spans, band: np.ndarray, shape: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """For each row and band, its key and its sums.

    The sums are the count, w|V|² and w·uvw of Stokes I, then w, w·Re V and w·Im V of each parameter.
    """
    starts = np.flatnonzero(np.r_[True, np.diff(band) > 0])

    def over_band(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, axis=-1, dtype=float)

    sign = np.where(block.stations[:, :1] > block.stations[:, 1:], -1.0, 1.0)  # reversed baselines
    weight, vis = block.weight, block.vis
    sums = np.stack([
        over_band(weight[0] > 0), over_band(weight[0] * abs(vis[0]) ** 2),
        *(sign * over_band(weight[0] * block.wavelengths(axis)) for axis in range(3)),
        *over_band(weight), *over_band(weight * vis.real), *(sign * over_band(weight * vis.imag)),
    ], axis=-1)  # fmt: skip
    first, second = np.sort(block.stations).T[..., None]
    keys = np.ravel_multi_index((intervals.index(block.time)[:, None], band[starts], first, second), shape)
    used = (sums[..., 0] > 0) & (first != second)
    return keys[used], sums[used]


def _sum_by_key(keys: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, place = np.unique(keys, return_inverse=True)
    if len(distinct) > MOST_SAMPLES:
        cause = f"More than {MOST_SAMPLES:,} samples remain after averaging, which is kine's limit"
        raise InputError(cause, "Image a smaller field, average longer with --average, or use --method dirty")
    pooling = sparse.csr_array(
        (np.ones(len(keys)), (place, np.arange(len(keys)))), (len(distinct), len(keys))
    )
    return distinct, pooling @ sums


def _coherence_loss(coherent: np.ndarray, incoherent: np.ndarray, count: np.ndarray) -> float:
    """The mean amplitude lost by strong samples, from their squared SNR with and without phases."""
    signal = incoherent - 2 * count
    strong = signal > 9 * count
    return float(1 - np.sqrt((coherent[strong] - 2).clip(0) / signal[strong]).mean()) if strong.any() else 0.0
