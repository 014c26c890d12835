"""The ratio r of each station's two gains, which needs no model of the sky.

Without circular polarisation RR and LL see the same sky, and the same atmosphere. So on every baseline

    RR / LL = r_p · conj(r_q),

whatever the source's structure. Linear feeds give XX / YY the same form, to within Q/I.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.calibration.gain_sums import Cells, baseline_gains
from kinems.calibration.jones import Jones
from kinems.calibration.self_calibration import solved_phases
from kinems.data.block import Block
from kinems.data.correlations import Correlations
from kinems.data.feeds import Feeds

WEAKEST_SNR = 4.0  # of a product of the hands, below which its logarithm is far from Gaussian
NOISE_DOUBT = 0.2  # of the noise power that is taken from each hand's
PRECISION = 1e-4  # that no ratio is taken to beat
SIGNIFICANT = 6.0  # sigmas by which the stations must differ
ROUNDS = 12  # of estimating the variances
FEWEST_TO_SHOW_TURNING = 20  # products


@dataclass(frozen=True)
class HandSums:
    """Weighted sums over the samples that have both hands, each (interval, band, station, station)."""

    product: np.ndarray  # of RR · conj(LL)
    powers: np.ndarray  # of |RR|² and of |LL|², less their noise: (2, ...)
    noise: np.ndarray  # the noise power that was taken from the two, on average
    variance: float  # of the noise, over what the weights state
    has_lone_hands: bool  # some samples have only one

    @classmethod
    def of(cls, correlations: Correlations, cells: Cells, variance: float, circular: bool) -> "HandSums":
        """If `circular`, linear feeds are first converted."""

        def measure(block: Block) -> tuple[np.ndarray, np.ndarray]:
            hands, noise = _parallel_hands(block, circular and not correlations.feeds.is_circular)
            weight = 1 / noise.sum(axis=0)
            product = weight * hands[0] * hands[1].conj()
            powers = weight * (abs(hands) ** 2 - 2 * variance * noise.clip(max=1e30))
            place = cells.intervals.index(block.time), cells.bands.index(block.frequency.mean())
            keys = np.ravel_multi_index((*place, *block.stations.T), cells.shape)
            lone = ((block.weight[1] > 0) != (block.weight[4] > 0)).any(axis=1) & block.weight[0].any(axis=1)
            return _pooled(
                keys, np.array([product.real, product.imag, *powers, variance * (weight > 0), lone])
            )

        keys, sums = correlations.visibilities.reduce(
            measure, lambda a, b: _pooled(np.r_[a[0], b[0]], np.hstack([a[1], b[1]]))
        )
        dense = np.zeros((5, *cells.shape))
        dense.reshape(5, -1)[:, keys] = sums[:5]
        product, rest = dense[0] + 1j * dense[1], dense[2:] + dense[2:].mT
        return cls(product + product.mT.conj(), rest[:2], rest[2], variance, bool(sums[5].any()))

    def over(self, starts: np.ndarray) -> "HandSums":
        """Summed over the runs of intervals that begin at `starts`."""
        product, powers, noise = (
            np.add.reduceat(one, starts, axis=-4) for one in (self.product, self.powers, self.noise)
        )
        return replace(self, product=product, powers=powers, noise=noise)

    @cached_property
    def phase(self) -> tuple[np.ndarray, np.ndarray]:
        """arg(RR / LL) and its variance, which is infinite where the signal is too weak."""
        return np.angle(self.product), self._variance(abs(self.product), 0.0)

    @cached_property
    def amplitude(self) -> tuple[np.ndarray, np.ndarray]:
        """ln |RR / LL| and its variance."""
        first, second = self.powers.clip(min=1e-30)
        return np.log(first / second) / 2, self._variance(np.sqrt(first * second), NOISE_DOUBT)

    def _variance(self, signal: np.ndarray, doubt: float) -> np.ndarray:
        signal = signal.clip(min=1e-30)
        variance = (self.variance * (signal + self.noise / 2) + (doubt * self.noise) ** 2) / signal**2
        return np.where((variance < WEAKEST_SNR**-2) & (self.noise > 0), variance + PRECISION**2, np.inf)


def still_turning(sums: HandSums, cells: Cells, feeds: Feeds) -> bool:
    """Whether the feeds' rotation φ is still in the data. It turns RR against LL by −2(φ_p − φ_q)."""
    phase, variance = sums.phase
    angles = feeds.angles(cells.intervals.middle[:, None, None], np.arange(len(cells.stations)))
    phasors = np.exp(1j * phase) * np.isfinite(variance)
    count, starts = abs(phasors).sum() / 2, _epoch_starts(cells)
    as_recorded, derotated = (
        count - abs(np.add.reduceat(one, starts)).sum() / 2
        for one in (phasors, phasors * baseline_gains(np.exp(2j * angles)))
    )
    return bool(
        count >= FEWEST_TO_SHOW_TURNING and derotated < as_recorded / 2 and as_recorded > 1e-3 * count
    )


@dataclass(frozen=True)
class HandRatios:
    cells: Cells
    logs: np.ndarray  # ln r, (interval, band, station)
    seen: np.ndarray  # the same shape, true where the station's ratio was measured in that epoch
    differ: bool  # the stations' amplitudes do, by more than noise and the sky could make them

    @classmethod
    def solved(cls, sums: HandSums, cells: Cells, may_drift: bool) -> "HandRatios":
        """For each epoch, and then for each interval, wherever that differs significantly between stations.

        A phase common to all stations would turn every polarisation angle, so the median station keeps its
        phase. The amplitudes take up all of Stokes V's mean.
        """
        starts = _epoch_starts(cells)
        lengths, steady = np.diff([*starts, len(cells.intervals)]), sums.over(starts)
        seen = np.isfinite(steady.amplitude[1]).any(axis=-1)
        amplitude, differ = _station_terms(*steady.amplitude, sign=1, drifts=False)
        phase, turned = _station_terms(*steady.phase, sign=-1, drifts=False)
        phase = np.angle(np.exp(1j * (phase - _median(phase, seen)))) * seen * turned
        amplitude, phase, seen = (np.repeat(one, lengths, axis=0) for one in (amplitude, phase, seen))
        if may_drift:
            left = sums.amplitude[0] - _on_baselines(amplitude, 1)
            drift, drifts = _station_terms(left, sums.amplitude[1], sign=1, drifts=True)
            amplitude, differ = amplitude + drift * drifts, differ or drifts
            left = sums.phase[0] - _on_baselines(phase, -1)
            drift, drifts = _station_terms(left, sums.phase[1], sign=-1, drifts=True)
            phase = phase + drift * drifts
        return cls(cells, amplitude + 1j * phase, seen, differ)

    @property
    def recorded_fraction(self) -> float:
        """The V/I that the typical station's amplitudes would leave in the image."""
        return float(np.tanh(self.logs.real[self.seen].mean()))

    @property
    def scatter(self) -> complex:
        """The rms between stations of ln |r|, plus i times that of its phase."""
        apart = self.about_median().logs[self.seen]
        return complex(np.sqrt(np.mean(apart.real**2)), np.sqrt(np.mean(apart.imag**2)))

    def about_median(self) -> "HandRatios":
        """With the mean of Stokes V left as it was recorded."""
        amplitude = (self.logs.real - _median(self.logs.real, self.seen)) * self.seen * self.differ
        return replace(self, logs=amplitude + 1j * self.logs.imag)

    def leaving(self, fraction: float) -> "HandRatios":
        """With this V/I left in the data."""
        return replace(self, logs=self.logs - np.arctanh(fraction) * self.seen)

    @property
    def jones(self) -> Jones:
        """√r for the first hand, and 1/√r for the second."""
        gains = np.exp(self.logs[..., None] * [0.5, -0.5])
        return Jones(self.cells.intervals, self.cells.bands, self.cells.stations, gains)


def _parallel_hands(block: Block, convert: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's means over the channels that have both hands, and their variances: each (2, row)."""
    needed = slice(1, None) if convert else slice(1, None, 3)
    vis, weight = block.vis[needed], block.weight[needed]
    shared = weight.min(axis=0).astype(float)
    total = shared.sum(axis=1)
    share = shared / np.where(total > 0, total, 1)[:, None]
    mean = (share * vis).sum(axis=2)
    variance = np.where(total > 0, (share**2 / np.where(weight > 0, weight, 1)).sum(axis=2), np.inf)
    if convert:
        to_circular = np.array([[1, -1j, 1j, 1], [1, 1j, -1j, 1]]) / 2
        return to_circular @ mean, np.tile(variance.mean(axis=0), (2, 1))
    return mean, variance


def _pooled(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, place = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(place, one) for one in values])


def _epoch_starts(cells: Cells) -> np.ndarray:
    return np.flatnonzero(np.diff(cells.timeline.epochs().index(cells.intervals.middle), prepend=-1))


def _on_baselines(terms: np.ndarray, sign: int) -> np.ndarray:
    return terms[..., :, None] + sign * terms[..., None, :]


def _median(terms: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Over the stations that were `seen`."""
    return np.ma.median(np.ma.array(terms, mask=~seen), axis=-1, keepdims=True).filled(0)


def _station_terms(
    measured: np.ndarray, variance: np.ndarray, sign: int, drifts: bool
) -> tuple[np.ndarray, bool]:
    """The x of measured_pq = x_p + sign · x_q, and whether they differ significantly between stations.

    What does not close counts as noise, since the sky's polarisation makes it, and so could make the rest.
    `drifts` are drawn towards zero by as much as each station's scatter could be noise.
    """
    known, count = np.isfinite(variance), measured.shape[-1]
    if not known.any():
        return np.zeros(measured.shape[:-1]), False
    if sign < 0:  # the whole turns that make the phases close
        rough = solved_phases(known * np.exp(1j * measured), known * 1.0, np.full(count, 1e-6), 1e-4)
        expected = _on_baselines(np.angle(rough), -1)
        measured = expected + np.angle(np.exp(1j * (measured - expected)))
    prior, excess = np.ones(count), 0.0
    for _ in range(ROUNDS):
        weight = 1 / (variance + excess)
        normal = np.eye(count) * weight.sum(axis=-1, keepdims=True) + sign * weight
        covariance = np.linalg.inv(normal + np.diag(1 / prior))
        terms = (covariance @ (weight * measured).sum(axis=-1)[..., None])[..., 0]
        fitted = (1 - np.diagonal(covariance, axis1=-2, axis2=-1) / prior).sum(axis=(0, 1))  # freedom used
        if (freedom := known.sum() / 2 - fitted.sum()) >= 1:
            chi2 = (weight * (measured - _on_baselines(terms, sign)) ** 2).sum() / 2
            excess = max(0.0, excess + (chi2 - freedom) / (weight.sum() / 2) * known.sum() / 2 / freedom)
        if drifts:
            prior = ((terms**2).sum(axis=(0, 1)) / fitted.clip(min=1e-9)).clip(PRECISION**2, 10)
    total = weight.sum(axis=(-2, -1), keepdims=True)
    explained = _on_baselines(terms, sign)
    explained -= (weight * explained).sum(axis=(-2, -1), keepdims=True) / total.clip(min=1e-30)
    unknowns = max((known.any(axis=-1).sum(axis=-1) - 1).clip(min=0).sum(), 1)
    return terms, bool((weight * explained**2).sum() / 2 > unknowns + SIGNIFICANT * np.sqrt(2 * unknowns))
