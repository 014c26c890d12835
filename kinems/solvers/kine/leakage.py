"""Solving the feeds' leakage against a fitted Stokes I, and taking it out of the samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.calibration.jones import Jones, product_of
from kinems.calibration.leakage import Leakage, cost_of_leakage
from kinems.calibration.leakage_fit import LeakageFit, Seen
from kinems.data.block import Block
from kinems.data.correlations import Correlations
from kinems.data.feeds import Feeds
from kinems.data.stokes import stokes_factors
from kinems.data.timeline import Timeline
from kinems.data.visibilities import mapped
from kinems.sky.faraday import LINEAR
from kinems.sky.model import SkyModel
from kinems.sky.spans import Spans
from kinems.solvers.kine.data.averaging import Averager
from kinems.solvers.kine.data.patches import patch_visibilities, patches_of
from kinems.solvers.kine.data.samples import Samples, runs
from kinems.solvers.kine.findings import LEAKAGE_UNKNOWN
from kinems.solvers.kine.plan.first_look import FirstLook
from kinems.solvers.kine.plan.planning import Plan

OTHER_RECEIVER = 0.1  # a gap of this share of the frequency parts two sets of terms
MOST_SAMPLES = 10_000  # of an epoch and band, from which the terms are solved
FAR = 1e3  # fringes


@dataclass(frozen=True)
class Unleaked:
    plan: Plan  # with corrected samples
    jones: Jones | None  # what was taken out of them
    notes: list[str]


@dataclass(frozen=True)
class LeakageStep:
    look: FirstLook
    correlations: Correlations
    plan: Plan
    model: SkyModel  # only its Stokes I is used
    gain: np.ndarray  # (sample,), the g₁g₂* that takes it to the plan's samples
    intensity: np.ndarray  # (sample,), its visibilities in Jy
    turning: np.ndarray | None = None  # (sample, stokes), what Faraday rotation adds to the sky's, in Jy

    def run(self) -> Unleaked:
        samples, feeds, stations = self.plan.prepared.samples, self.correlations.feeds, self._stations
        groups = {
            (epoch, band): self._seen(own)
            for epoch, band in np.unique(self._group(samples), axis=0).tolist()
            if self._has_cross_hands[own := self._members(samples, epoch, band)].any()
        }
        if not groups:
            return Unleaked(self.plan, None, [])
        fit = LeakageFit(feeds, self.correlations.were_turning)
        thinned = [
            self._with_sites(_thinned(self._steady(seen, *place)), *place) for place, seen in groups.items()
        ]
        found, solutions = fit.solve(thinned)
        fit, shape = replace(fit, feeds=found), (len(self._epochs), len(self._bands), len(stations))
        values, errors = (
            np.full((*shape, solutions[0].values.shape[1]), np.nan, complex),
            np.zeros((*shape, 2)),
        )
        corrected = {place: seen.vis for place, seen in groups.items()}
        for (place, seen), solution in zip(groups.items(), solutions, strict=True):
            present = np.unique(seen.stations[seen.weight[:, 1:3].any(axis=1)])
            if solution.measured or solution.detected or self.look.options.leakage == "fit":
                values[*place, present], errors[place] = solution.values[present], solution.errors[:, :2]
                corrected[place] = fit.corrected(seen, solution.values)
                # A hand that a station lacks has no term.
                values[*place, :, :2][~_hands_seen(seen, len(stations))] = np.nan
        leakage = Leakage(self._epochs, self._bands, values[..., :2], errors, found)
        notes = self._notes(leakage, feeds, np.array([not one.measured for one in solutions]))
        if np.isnan(values).all():
            return Unleaked(self.plan, None, notes)
        gains = np.exp(np.nan_to_num(values[..., 2:]) * [0.5, -0.5]) if values.shape[-1] > 2 else None
        jones = Jones(
            self._epochs,
            self._bands,
            stations,
            np.ones((*shape, 1), complex) if gains is None else gains,
            leakage,
        )
        mend_hands = self.look.job.mend_hands
        ratios, more_notes = mend_hands(jones) if mend_hands else (None, [])
        vis = samples.vis.copy()
        for place, seen in groups.items():
            own = self._members(samples, *place)
            after = self._equalised(corrected[place], samples[own], ratios) if ratios else corrected[place]
            vis[own] += self._change(seen, after) * self.gain[own, None]
        prepared = replace(self.plan.prepared, samples=replace(samples, vis=vis))
        return Unleaked(replace(self.plan, prepared=prepared), product_of(jones, ratios), notes + more_notes)

    @property
    def _stations(self) -> tuple[str, ...]:
        return self.look.observation.visibilities.stations

    @cached_property
    def _epochs(self) -> Spans:
        return Timeline(self.look.observation.census.stamps).epochs()

    @cached_property
    def _bands(self) -> Spans:
        channels = self.look.observation.census.channels[:, 0]
        return Spans.cut(channels, np.diff(channels) > OTHER_RECEIVER * channels[1:])

    def _group(self, samples: Samples) -> np.ndarray:
        return np.column_stack([self._epochs.index(samples.time), self._bands.index(samples.frequency)])

    def _members(self, samples: Samples, epoch: int, band: int) -> np.ndarray:
        return np.flatnonzero((self._group(samples) == (epoch, band)).all(axis=1))

    @cached_property
    def _averaged(self) -> Samples:
        """The correlations, averaged as the Stokes parameters were."""
        recorded, observation = self.correlations.visibilities, self.look.observation
        windows = tuple(
            mapped(one, _cross_hands_in_order, one.frequency.to_numpy(), one.channel_width.to_numpy())
            for one in recorded.windows
        )
        averager = Averager(
            replace(recorded, windows=windows), observation.census, observation.frames, self.look.noise_scale
        )
        return averager.average(
            self.plan.prepared.averaged.seconds, self.plan.prepared.averaged.fraction
        ).samples

    def _correlations_of(self, samples: Samples) -> Samples:
        """Those of these Stokes samples, with whatever shift and scale they have been given."""
        like = self.plan.prepared.averaged.unit_gains

        def keys(one: Samples) -> np.ndarray:
            place = like.intervals.index(one.time), like.bands.index(one.frequency), *one.stations.T
            return np.ravel_multi_index(place, (*like.gains.shape[:3], len(self._stations)))

        found = self._averaged[keys(self._averaged).searchsorted(keys(samples))]
        return found.divided(found.vis[:, 0] / samples.vis[:, 0])

    @cached_property
    def _calibrated(self) -> Samples:
        return self._correlations_of(self.plan.prepared.samples).divided(self.gain)

    @cached_property
    def _has_cross_hands(self) -> np.ndarray:
        return np.isfinite(self._calibrated.sigma[:, 2:4]).any(axis=1)

    def _seen(self, chosen: np.ndarray) -> Seen:
        own, samples, grid = self._calibrated[chosen], self.plan.prepared.samples[chosen], self.model.grid
        images = self.model.at(float(samples.frequency.mean()))[:, 0]
        patches, centres = patches_of(images[np.unique(samples.frame)].mean(axis=0), grid)
        parts = [
            patch_visibilities(patches, images[samples.frame[run][0]], grid, samples.uvw[run])
            for run in runs(samples.frame)
        ]
        distances = np.linalg.norm(centres - centres[:, None], axis=-1) * samples.length.max()
        return Seen(
            own.vis[:, 1:], own.sigma[:, 1:] ** -2.0, own.time, own.stations, self.intensity[chosen],
            np.concatenate(parts), distances,
        )  # fmt: skip

    def _steady(self, seen: Seen, epoch: int, band: int) -> Seen:
        """Without any Faraday rotation, since the patches' polarisation is the same across a band."""
        if self.turning is None:
            return seen
        turning = self.turning[self._members(self.plan.prepared.samples, epoch, band), LINEAR]
        factors = np.array([stokes_factors(name)[LINEAR] for name in self.correlations.names])
        return replace(seen, vis=seen.vis - turning @ factors.T)

    def _with_sites(self, seen: Seen, epoch: int, band: int) -> Seen:
        """Baselines within a site see one point, with its own polarisation, and so measure leakage best."""
        within = self.plan.prepared.within_sites
        own = self._correlations_of(within[self._members(within, epoch, band)])
        patches = np.pad(seen.patches, [(0, len(own)), (0, 1)])
        patches[len(seen.time) :, -1] = own.vis[:, 0]
        distances = np.pad(seen.distances, (0, 1), constant_values=FAR)
        distances[-1, -1] = 0
        old = seen.vis, seen.weight, seen.time, seen.stations, seen.intensity
        new = own.vis[:, 1:], own.sigma[:, 1:] ** -2.0, own.time, own.stations, own.vis[:, 0]
        return Seen(*map(np.concatenate, zip(old, new, strict=True)), patches, distances)  # type: ignore[call-arg]

    def _equalised(self, correlations: np.ndarray, samples: Samples, ratios: Jones) -> np.ndarray:
        """These samples' `correlations`, (sample, 4), without the `ratios` of the hands' gains."""
        equalised = correlations.copy()
        for chosen, _, frequency in samples.bands():
            own, band = correlations[chosen, None], samples[chosen]
            equalised[chosen] = ratios.correct_correlations(
                own, np.ones(own.shape), self.correlations.names, band.time, frequency, band.stations
            )[0][:, 0]
        return equalised

    def _change(self, seen: Seen, corrected: np.ndarray) -> np.ndarray:
        """What the `corrected` correlations add to the Stokes parameters, (sample, stokes)."""
        before, after = (
            self.correlations.stokes(
                one[:, None], seen.weight[:, None], self.look.observation.visibilities.stokes
            )[0]
            for one in (seen.vis, corrected)
        )
        return (after - before)[..., 0].T

    def _notes(self, leakage: Leakage, stated: Feeds, poor: np.ndarray) -> list[str]:
        notes, solved = [], np.isfinite(leakage.terms)
        if solved.any():
            size, error = np.median(abs(leakage.terms[solved])), np.median(leakage.errors[solved])
            notes.append(f"Leakage is taken out: the median term is {size:.2%} ± {error:.2%}")
        for name, old, new in zip(self._stations, stated.mounts, leakage.feeds.mounts, strict=True):
            if old != new:
                notes.append(f"The leakage of {name} shows that its mount is {new}, not {old}")
        if poor.any():
            where = f" in {poor.sum()} of {len(poor)} epochs and bands" * (len(poor) > 1)
            cause = f"The feeds turn too little, or the source is too faint, {LEAKAGE_UNKNOWN}{where}"
            notes.append(f"{cause}. {cost_of_leakage(len(self.look.observation.census.stations))}")
        return notes


def _hands_seen(seen: Seen, stations: int) -> np.ndarray:
    """(station, hand), true for those in some cross-hand sample."""
    found = np.zeros((stations, 2), bool)
    for correlation, hands in (1, [0, 1]), (2, [1, 0]):
        found[seen.stations[seen.weight[:, correlation] > 0], hands] = True
    return found


def _thinned(seen: Seen) -> Seen:
    chosen = np.random.default_rng(0).permutation(len(seen.time))[:MOST_SAMPLES]
    by_sample = {name: array[chosen] for name, array in vars(seen).items() if name != "distances"}
    return replace(seen, **by_sample)


def _cross_hands_in_order(block: Block) -> Block:
    """Averaging conjugates a reversed baseline, whose RL then stands for LR."""
    is_reversed = block.stations[:, :1] > block.stations[:, 1:]
    vis, weight = (np.where(is_reversed, one[[0, 1, 3, 2, 4]], one) for one in (block.vis, block.weight))
    return replace(block, vis=vis, weight=weight)
