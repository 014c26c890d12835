"""What plots need of the visibilities, gathered in one pass and in bounded memory.

A *cell* is one baseline in one interval and one band. Its samples are averaged, beside the model's.
Of a large set only a random share of the cells is kept, and those among a few *featured* stations, whose
baselines and triangles can then be followed in time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from kinems.data.block import Block
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.measurement.equation import Comparison
from kinems.sky.spans import Spans
from kinems.units import SPEED_OF_LIGHT

LONGEST_AVERAGE, WIDEST_BAND = 300.0, 0.05  # seconds, and a fraction of the frequency
FEATURED_STATIONS, FEATURED_VLBI_STATIONS, FEATURED_INTERVALS = 6, 10, 300
MOST_PERIODS = 60  # of the table of χ², in which neighbouring scans are joined if there are more
CELL = np.dtype([
    ("time", float),  # the middle of its interval, UTC seconds since MJD 0
    ("stations", np.int32, 2),  # ascending
    ("featured", bool),
    ("u", np.float32), ("v", np.float32),  # wavelengths
    ("data", np.complex64), ("model", np.complex64),  # Jy, calibrated
    ("weight", np.float32),  # 1/Jy², of each of the real and imaginary parts
])  # fmt: skip
_SUMS = ("weight", "u", "v", "data", "model", "model_amplitude", "power", "samples")


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the values, and always the same ones."""
    return values[np.random.default_rng(0).choice(len(values), min(most, len(values)), replace=False)]


@dataclass(frozen=True)
class Excerpt:
    """Of the first Stokes parameter."""

    cells: np.ndarray  # of CELL
    stations: tuple[str, ...]
    seconds: float  # the longest average
    fraction: float  # the widest band, over its frequency
    periods: Spans  # scans, or runs of them
    chi2: np.ndarray | None  # (period, station), reduced; NaN without data, and None without a model

    def thinned(self, most: int) -> "Excerpt":
        return replace(self, cells=thinned(self.cells, most))

    def with_noise(self, scale: float) -> "Excerpt":
        """If the true noise is `scale` times what the weights state."""
        cells = self.cells.copy()
        cells["weight"] /= scale**2
        return replace(self, cells=cells, chi2=None if self.chi2 is None else self.chi2 / scale**2)

    @cached_property
    def baselines(self) -> dict[tuple[int, int], np.ndarray]:
        """The cells of each featured baseline in the order of time, from the shortest to the longest."""
        cells = np.sort(self.cells[self.cells["featured"]], order="time")
        pairs, place = np.unique(cells["stations"], axis=0, return_inverse=True)
        found = [((first, second), cells[place == n]) for n, (first, second) in enumerate(pairs.tolist())]
        return dict(sorted(found, key=lambda item: np.hypot(item[1]["u"], item[1]["v"]).mean()))

    def closure_phases(self) -> dict[tuple[int, int, int], dict[str, np.ndarray]]:
        """arg(V_ab · V_bc · conj(V_ac)) of the data and the model, its error, and its times. In radians."""
        found = {}
        for a, b, c in combinations(sorted({end for pair in self.baselines for end in pair}), 3):
            sides = [self.baselines.get(pair, self.cells[:0]) for pair in ((a, b), (b, c), (a, c))]
            times = np.intersect1d(np.intersect1d(sides[0]["time"], sides[1]["time"]), sides[2]["time"])
            if len(times):
                ab, bc, ac = sides = [side[side["time"].searchsorted(times)] for side in sides]
                phases = {one: np.angle(ab[one] * bc[one] * ac[one].conj()) for one in ("data", "model")}
                snr = np.array([abs(side["data"]) * np.sqrt(side["weight"]) for side in sides], float)
                found[a, b, c] = phases | {
                    "time": times,
                    "error": np.sqrt((snr.clip(1e-3) ** -2).sum(axis=0)),
                }
        return found


@dataclass(frozen=True)
class CellSums:
    """Of some rows. They add up."""

    parts: list[tuple[np.ndarray, np.ndarray]]  # cells' keys (n,), and their weighted _SUMS (n, sum)
    misfit: np.ndarray  # (2, period, station): Σ w·|V − G·M|², and the number of samples

    def __add__(self, other: "CellSums") -> "CellSums":
        both = CellSums(self.parts + other.parts, self.misfit + other.misfit)
        return replace(both, parts=[both.pooled()]) if len(both.parts) > 100 else both

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """With one row for each cell."""
        keys, sums = (np.concatenate(column) for column in zip(*self.parts, strict=True))
        order = keys.argsort(kind="stable")
        distinct, starts = np.unique(keys[order], return_index=True)
        return distinct, np.add.reduceat(sums[order], starts) if len(starts) else sums

    def coherence(self, noise_scale: float) -> float:
        """The share of the amplitude that averaging keeps; 1 if the signal is too faint to tell."""
        sums = dict(zip(_SUMS, self.pooled()[1].T, strict=True))
        noise = 2 * noise_scale**2 * sums["samples"].real.sum()
        signal = sums["power"].real.sum() - noise
        kept = (abs(sums["data"]) ** 2 / sums["weight"].real - 2 * noise_scale**2).sum()
        return float(np.sqrt(max(kept, 0) / signal)) if signal > noise else 1.0


@dataclass(frozen=True)
class Excerpter:
    """Decides what the cells are, and which are kept."""

    stations: tuple[str, ...]
    intervals: Spans
    bands: Spans
    fraction: float
    periods: Spans
    share: float  # of the cells
    featured: np.ndarray  # (station,), bool
    featured_band: int
    stride: int  # so many rows share one in the table of χ²

    @classmethod
    def of(
        cls,
        observation: Observation,
        most_cells: int,
        most_samples: float = np.inf,
        seconds: float | None = None,
        fraction: float = WIDEST_BAND,
    ) -> "Excerpter":
        """χ² is found from about `most_samples`. By default a short observation has 20 intervals."""
        census, visibilities = observation.census, observation.visibilities
        timeline, channels = Timeline(census.stamps), census.channels[:, 0]
        scans = timeline.scans()
        intervals = timeline.intervals(
            seconds or float(np.clip(np.ptp(timeline.times) / 20, 1e-3, LONGEST_AVERAGE))
        )
        bands = Spans.cut(channels, np.diff(np.log(channels / channels[0]) // fraction) > 0)
        new_period = np.diff(np.arange(len(scans)) * min(MOST_PERIODS, len(scans)) // len(scans)) > 0
        count = len(census.stations)
        cells = min(len(intervals) * len(bands) * count * (count - 1) / 2, census.samples[0])
        # Stations from the array's middle to its edge give baselines of all lengths.
        places = visibilities.positions[census.stations]
        outwards = census.stations[np.linalg.norm(places - np.median(places, axis=0), axis=1).argsort()]
        wanted = FEATURED_VLBI_STATIONS if census.is_vlbi else FEATURED_STATIONS
        featured = np.zeros(len(visibilities.stations), bool)
        featured[outwards[np.linspace(0, count - 1, wanted).round().astype(int)]] = True
        return cls(
            visibilities.stations,
            intervals,
            bands,
            fraction,
            periods=Spans(scans.start[np.r_[True, new_period]], scans.end[np.r_[new_period, True]]),
            share=min(1.0, most_cells / max(cells, 1)),
            featured=featured,
            featured_band=int(np.bincount(bands.index(channels), census.channel_weights).argmax()),
            stride=1 + int(census.samples[0] / most_samples),
        )

    @property
    def _shape(self) -> tuple[int, int, int, int]:
        return len(self.intervals), len(self.bands), len(self.stations), len(self.stations)

    def measure(self, rows: Comparison) -> CellSums:
        block = rows.block
        interval, (first, second) = self.intervals.index(block.time), np.sort(block.stations).T
        key = np.ravel_multi_index((interval, 0, first, second), self._shape)
        kept = np.flatnonzero((_scrambled(key) < self.share) | self._is_featured(interval, first, second))
        band = self.bands.index(block.frequency)
        starts = np.flatnonzero(np.diff(band, prepend=-1))
        sums = _band_sums(_some(rows, kept), starts)
        keys, used = key[kept, None] + band[starts] * len(self.stations) ** 2, sums[..., 0].real > 0
        return CellSums([(keys[used], sums[used])], self._misfit(rows))

    def finished(self, total: CellSums) -> Excerpt:
        keys, columns = total.pooled()
        interval, band, first, second = np.unravel_index(keys, self._shape)
        means = dict(zip(_SUMS, columns.T / columns[:, 0].real, strict=True))
        cells, phase = np.zeros(len(keys), CELL), np.exp(1j * np.angle(means["model"]))
        cells["time"], cells["stations"] = self.intervals.middle[interval], np.column_stack([first, second])
        cells["featured"] = self._is_featured(interval, first, second) & (band == self.featured_band)
        cells["u"], cells["v"], cells["weight"] = means["u"].real, means["v"].real, columns[:, 0].real
        cells["data"], cells["model"] = means["data"] * phase, means["model_amplitude"] * phase
        misfit, samples = total.misfit
        chi2 = misfit / np.where(samples > 0, 2 * samples, np.nan) if samples.any() else None
        longest = float((self.intervals.end - self.intervals.start).max())
        return Excerpt(cells, self.stations, longest, self.fraction, self.periods, chi2)

    def _is_featured(self, interval: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        step = -(-len(self.intervals) // FEATURED_INTERVALS)
        return self.featured[first] & self.featured[second] & (interval % step == 0)

    def _misfit(self, rows: Comparison) -> np.ndarray:
        sums = np.zeros((2, len(self.periods), len(self.stations)))
        if rows.sky is not None:
            if self.stride > 1:  # at random, since rows come in the order of their baselines
                labels = rows.block.uvw[:, 0].astype(float).view(np.int64)
                rows = _some(rows, np.flatnonzero(_scrambled(labels) * self.stride < 1))
            usable = rows.calibrated_weight[0] > 0
            places = self.periods.index(rows.block.time)[:, None], rows.block.stations
            for total, values in zip(sums, (rows.misfit[0] * usable, usable), strict=True):
                np.add.at(total, places, values.sum(axis=1, dtype=float)[:, None])
        return sums


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """A value from 0 to 1 for each integer, as if at random, but the same in every block."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) / 2.0**64


def _some(rows: Comparison, chosen: np.ndarray) -> Comparison:
    """The first Stokes parameter of the `chosen` rows."""
    block = rows.block
    sky, gain = (
        None if one is None else np.broadcast_to(one, block.vis.shape)[:1, chosen]
        for one in (rows.sky, rows.gain)
    )
    first: Block = replace(block, vis=block.vis[:1], weight=block.weight[:1])
    return replace(rows, block=first.rows(chosen), sky=sky, gain=gain)


def _band_sums(rows: Comparison, starts: np.ndarray) -> np.ndarray:
    """The _SUMS of each row over the bands that begin at these channels, (row, band, sum).

    The model's phase is taken out of the data first, so that a source off the centre does not average away.
    """
    block, weight = rows.block, rows.calibrated_weight[0]
    data = rows.calibrated(block.vis)[0]
    model = np.zeros_like(data) if rows.sky is None else rows.sky[0]
    amplitude = abs(model)
    data = data * np.divide(model.conj(), amplitude, out=np.ones_like(model), where=amplitude > 0)
    per_metre = weight * (block.frequency / SPEED_OF_LIGHT).astype(np.float32)
    power = rows.weight[0] * abs(block.vis[0]) ** 2
    terms = weight, per_metre, per_metre, data, weight * model, weight * amplitude, power, weight > 0
    sums = np.stack([np.add.reduceat(term, starts, axis=1, dtype=complex) for term in terms], axis=-1)
    sums[..., 1:3] *= block.uvw[:, None, :2]
    reversed_rows = block.stations[:, 0] > block.stations[:, 1]
    sums[reversed_rows] = sums[reversed_rows].conj()
    sums[reversed_rows, :, 1:3] *= -1
    return sums
