"""Station gains against a sky model, from long intervals to short, phases and then amplitudes.

Each step corrects the gains so far. Its corrections are drawn towards none at all, by as much as their
scatter could be noise, and the step is kept only if it predicts the held-out baselines better.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from kinems.calibration.gain_sums import Cells, baseline_gains
from kinems.calibration.jones import Jones
from kinems.sky.spans import Spans
from kinems.validation.held_out import DECISIVE, PredictionTest

SHORTER = 3  # each interval than the last
MOST_ITERATIONS = 60
WORTH_SOLVING = 2.0  # sigmas by which corrections must scatter more than their noise
COHERENT = 0.5  # with a lower coherence, the true sky predicts the recorded data worse than no sky does
EXCEPTIONAL = 10.0  # times the typical station's error
DEAD = 0.2  # a station with a lower gain records next to nothing of the sky
ORDINARY = 2.0  # stations within this factor of the median amplitude set the flux scale


class Step(NamedTuple):
    kind: str  # "phase" or "amplitude"
    starts: tuple[int, ...]  # the first of the shortest intervals in each of its own
    by_band: bool


@dataclass(frozen=True)
class GainFit:
    cells: Cells
    gains: np.ndarray  # (interval, band, station)
    seen: np.ndarray  # the same shape, true where the station has data
    steps: tuple[Step, ...] = ()
    improvement: float = 0.0  # in the held-out χ², as PredictionTest counts it

    @classmethod
    def unity(cls, cells: Cells) -> "GainFit":
        return cls(cells, np.ones(cells.shape[:3], complex), np.ones(cells.shape[:3], bool))

    @property
    def jones(self) -> Jones:
        """A dead station's gain is near zero here, which takes the weight from its data."""
        return Jones(self.cells.intervals, self.cells.bands, self.cells.stations, self.gains[..., None])

    @property
    def solved(self) -> Jones:
        """For users, who divide by the gains: without those of absent or dead stations."""
        return replace(self.jones, gains=np.where(self.working, self.gains, np.nan)[..., None])

    @property
    def working(self) -> np.ndarray:
        return self.seen & (abs(self.gains) > DEAD)

    @property
    def is_unity(self) -> bool:
        return bool((self.gains == 1).all())

    def only_dead(self) -> "GainFit":
        """Gains of 0 where a station is dead, and of 1 elsewhere."""
        return GainFit(self.cells, np.where(self.seen & ~self.working, 0j, 1), self.seen)

    @property
    def scatter(self) -> float:
        """The rms of g − 1 over the working stations."""
        return float(np.sqrt(np.mean(abs(self.gains[self.working] - 1) ** 2)))

    @property
    def coherence(self) -> float:
        """The share of a point source's flux that these phase errors leave in its peak."""
        count = self.working.sum(axis=-1)
        phasors = (np.exp(1j * np.angle(self.gains)) * self.working).sum(axis=-1)
        return float((abs(phasors) ** 2 - count).sum() / max((count**2 - count).sum(), 1))

    def shortest(self, kind: str) -> float | None:
        """The typical length in seconds of the shortest intervals of phases or of amplitudes."""
        starts = max((step.starts for step in self.steps if step.kind == kind), key=len, default=None)
        if starts is None:
            return None
        intervals, first = self.cells.intervals, np.array(starts)
        lengths = intervals.end[np.r_[first[1:], 0] - 1] - intervals.start[first]
        return float(np.median(lengths)) + self.cells.timeline.integration


@dataclass(frozen=True)
class SelfCalibration:
    """The sums are those of `GainSums.dense`, and the other arrays are (station, station)."""

    current: GainFit  # with which the sums and χ² were taken
    product: np.ndarray  # X
    power: np.ndarray  # Y
    baselines: np.ndarray  # u + iv
    chi2: np.ndarray  # on each baseline, and on the weights' own scale
    samples: np.ndarray

    def search(self, fitted: np.ndarray, test: PredictionTest, intervals: list[Spans]) -> GainFit:
        """Try every step on the `fitted` baselines, and keep those that pass the `test`."""
        fit, bands = GainFit.unity(self.current.cells), {False, len(self.current.cells.bands) > 1}
        before, sums = self._chi2(fit.gains), self._sums(fit.gains)
        for kind, spans, by_band in product(("phase", "amplitude"), intervals, sorted(bands)):
            if kind == "amplitude" and spans is intervals[0] and not by_band:
                # The model's own flux may still be off, and gains must get no credit for mending that.
                fit = replace(fit, gains=self._rescaled(fit.gains, fitted))
                before, sums = self._chi2(fit.gains), self._sums(fit.gains)
            group = spans.index(fit.cells.intervals.middle)
            step = Step(kind, tuple(np.flatnonzero(np.diff(group, prepend=-1)).tolist()), by_band)
            gains, after = self._corrected(fit.gains, sums, step, fitted, before)
            if gains is not fit.gains and (gain := test.gain(before, after)) > 0:
                fit = replace(fit, gains=gains, steps=(*fit.steps, step), improvement=fit.improvement + gain)
                before, sums = after, self._sums(gains)
        return self._anchored(fit if fit.improvement > DECISIVE else GainFit.unity(fit.cells))

    def repeat(self, steps: tuple[Step, ...], fitted: np.ndarray) -> GainFit:
        """The steps that an earlier search kept."""
        gains, rescaled = GainFit.unity(self.current.cells).gains, False
        chi2 = self._chi2(gains)
        for step in steps:
            if step.kind == "amplitude" and not rescaled:
                gains, rescaled = self._rescaled(gains, fitted), True
                chi2 = self._chi2(gains)
            gains, chi2 = self._corrected(gains, self._sums(gains), step, fitted, chi2)
        return self._anchored(replace(self.current, gains=gains, steps=steps))

    def _chi2(self, gains: np.ndarray) -> np.ndarray:
        """On each baseline. The change is small beside X and Y, so it is formed before they are summed."""
        if np.array_equal(gains, self.current.gains):
            return self.chi2
        now = baseline_gains(self.current.gains)
        return self.chi2 + _rise(baseline_gains(gains) - now, self.product - now * self.power, self.power)

    def _rescaled(self, gains: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Times the one factor that fits best."""
        both = baseline_gains(gains) * fitted
        power = (abs(both) ** 2 * self.power).sum()
        return gains * np.sqrt(max((both.conj() * self.product).real.sum() / power, 0.01)) if power else gains

    def _sums(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """X and Y for a model that has these gains in it."""
        if (gains == 1).all():
            return self.product, self.power
        both = baseline_gains(gains)
        return both.conj() * self.product, abs(both) ** 2 * self.power

    def _corrected(
        self, gains: np.ndarray, sums: tuple[np.ndarray, np.ndarray], step: Step, fitted: np.ndarray,
        chi2: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """The `gains`, whose `sums` and `chi2` these are, and their χ² after the step.

        They are left as they are if the corrections would be only noise.
        """
        every_product, every_power = (_summed(one, step) for one in sums)
        product, power = every_product * fitted, every_power * fitted
        # What the gains have yet to explain is no noise, so the variance is that left by the best so far.
        variance = min(one[fitted].sum() for one in (chi2, self.chi2)) / (2 * self.samples[fitted].sum())
        stiffness = _stiffness(product, power, variance, step.kind)
        if stiffness is None:
            return gains, chi2
        solve = solved_phases if step.kind == "phase" else _amplitudes
        corrections = solve(product, power, stiffness, variance)
        rise = _rise(baseline_gains(corrections) - 1, every_product - every_power, every_power)
        return gains * np.repeat(corrections, np.diff([*step.starts, len(gains)]), axis=0), chi2 + rise

    def _anchored(self, fit: GainFit) -> GainFit:
        """With the flux scale and the position of the input, neither of which the gains can tell."""
        gains, seen = fit.gains, self.power.sum(axis=-1) > 0
        if not fit.steps:
            return replace(GainFit.unity(fit.cells), seen=seen)
        logs = np.log(np.maximum(abs(gains), 1e-30))
        ordinary = seen & (abs(logs - np.median(logs[seen])) < np.log(ORDINARY))
        counts = ordinary.sum(axis=(0, 2))
        by_band = (logs * ordinary).sum(axis=(0, 2)) / np.maximum(counts, 1)
        # A smooth spectrum is the sky's too. Only the windows' scatter about it is the telescope's.
        powers = np.vander(np.log(fit.cells.bands.middle / fit.cells.bands.middle[0]), 4)
        smooth = powers @ np.linalg.lstsq(powers * (counts > 0)[:, None], by_band, rcond=1e-9)[0]
        gains = gains * np.exp(-smooth)[:, None]
        if any(step.kind == "phase" for step in fit.steps):
            gains = gains * np.exp(-1j * _phase_gradient(gains, ordinary, self.power > 0, self.baselines))
        return replace(fit, gains=gains, seen=seen)


def ladder(cells: Cells) -> list[Spans]:
    """Solution intervals, from whole observations down to the cells' own."""
    timeline, rungs = cells.timeline, [cells.timeline.epochs()]
    length = float((rungs[0].end - rungs[0].start).max())
    while (length := length / SHORTER) > timeline.integration:
        if (
            2 * len(rungs[-1])
            <= len(spans := timeline.solution_intervals(length))
            <= len(cells.intervals) / 2
        ):
            rungs.append(spans)
    return rungs + [cells.intervals] * (len(cells.intervals) > len(rungs[-1]))


def _summed(values: np.ndarray, step: Step) -> np.ndarray:
    """Over each of the step's intervals, and over the bands unless it tells them apart."""
    if len(step.starts) < len(values):
        values = np.stack([part.sum(axis=0) for part in np.split(values, step.starts[1:])])
    return values if step.by_band or values.shape[1] == 1 else values.sum(axis=1, keepdims=True)


def _rise(change: np.ndarray, pull: np.ndarray, power: np.ndarray) -> np.ndarray:
    """In each baseline's χ², when its gain G changes: |change|² Y − 2 Re(conj(change) · (X − G Y))."""
    return (abs(change) ** 2 * power - 2 * (change.conj() * pull).real).sum(axis=(0, 1))


def _stiffness(product: np.ndarray, power: np.ndarray, variance: float, kind: str) -> np.ndarray | None:
    """The noise variance over the true variance of each station's corrections; None if they have none."""
    information = power.sum(axis=-1)
    pull = (product.imag if kind == "phase" else product.real - power).sum(axis=-1)
    seen = information > 0
    excess = (np.divide(pull**2, information, out=np.zeros_like(pull), where=seen) - variance * seen).sum(
        axis=(0, 1)
    )
    if not excess.sum() > WORTH_SOLVING * variance * np.sqrt(2 * seen.sum()):
        return None
    total = information.sum(axis=(0, 1))
    own = excess / np.where(total > 0, total, 1)
    # One station that is far worse than the rest says nothing about them.
    alike = own <= (EXCEPTIONAL**2) * max(np.median(abs(own[total > 0])), 0)
    scatter = np.maximum(own, max(excess[alike].sum() / total[alike].sum(), 1e-20))
    return max(variance, 1e-30) / scatter


def solved_phases(
    product: np.ndarray, power: np.ndarray, stiffness: np.ndarray, variance: float
) -> np.ndarray:
    """Iterates g_p = the phase of Σ_q X_pq g_q + stiffness."""
    gains, precision = np.ones(product.shape[:-1], complex), _precision(power, stiffness, variance)
    for _ in range(MOST_ITERATIONS):
        best = np.exp(1j * np.angle((product @ gains[..., None])[..., 0] + stiffness))
        change, gains = abs(best - gains), np.exp(1j * np.angle(0.75 * best + 0.25 * gains))
        if (change < precision).all():
            break
    # A phase common to all stations changes nothing.
    return gains * np.exp(-1j * np.angle((gains * power.any(axis=-1)).sum(axis=-1, keepdims=True)))


def _amplitudes(product: np.ndarray, power: np.ndarray, stiffness: np.ndarray, variance: float) -> np.ndarray:
    """Iterates a_p = (Σ_q Re X_pq a_q + stiffness) / (Σ_q Y_pq a_q² + stiffness)."""
    gains, real = np.ones((*product.shape[:-1], 1)), np.ascontiguousarray(product.real)
    precision, stiffness = _precision(power, stiffness, variance)[..., None], stiffness[:, None]
    for _ in range(MOST_ITERATIONS):
        best = ((real @ gains + stiffness) / (power @ gains**2 + stiffness)).clip(min=0)
        change, gains = abs(best - gains), (best + gains) / 2
        if (change < precision).all():
            break
    return gains[..., 0]


def _precision(power: np.ndarray, stiffness: np.ndarray, variance: float) -> np.ndarray:
    """A change too small to matter: far under the error of a station's mean over all intervals."""
    return 1e-7 + 0.03 * np.sqrt(variance / (power.sum(axis=(0, 1, 3)) + stiffness))


def _phase_gradient(
    gains: np.ndarray, counted: np.ndarray, linked: np.ndarray, baselines: np.ndarray
) -> np.ndarray:
    """The part of the phases that amounts to one shift of the whole sky, (interval, band, station)."""
    laplacian = np.eye(linked.shape[-1]) * (linked.sum(axis=-1, keepdims=True) + 1e-9) - linked
    both = baselines.sum(axis=-1)
    places = np.linalg.solve(laplacian, np.stack([both.real, both.imag], axis=-1))  # each station's u and v
    mean = (places * counted[..., None]).sum(axis=-2, keepdims=True)
    places -= mean / np.maximum(counted.sum(axis=-1), 1)[..., None, None]
    return places @ np.linalg.lstsq(places[counted], np.angle(gains[counted]))[0]
