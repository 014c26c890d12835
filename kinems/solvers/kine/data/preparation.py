"""From an observation to the samples that kine fits: noise, averaging, baselines and flux."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.correlations import Correlations
from kinems.data.noise import Noise, measured_noise
from kinems.data.observation import Observation
from kinems.data.sub_bands import widest_average
from kinems.data.timeline import Timeline, iso_date
from kinems.errors import InputError
from kinems.options import NAMED_AVERAGES, ImageOptions
from kinems.sky.spans import Spans
from kinems.solvers.interface import Job
from kinems.solvers.kine.data.averaging import Averaged, Averager, smearing_limits
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.data.shared_phases import carried_to
from kinems.units import BASELINE, DURATION

log = logging.getLogger(__name__)

SITE_GAP = 20  # baselines within a site are at least this much shorter than any other
FEWEST_SAMPLES = 3  # in a frame


@dataclass(frozen=True)
class Prepared:
    samples: Samples  # in Jy, with thermal errors; frames numbered from 0
    frames: Spans  # those that have enough samples
    epoch: np.ndarray  # (frame,), equal for the frames that divide one epoch
    within_sites: Samples  # those left out that join one site's dishes, and so see the whole flux
    averaged: Averaged  # how they were averaged
    narrowed: bool = False  # to bands narrower than --smearing allows, since the phases drift across them

    @property
    def rapid(self) -> bool:
        """Whether the frames follow variation within an epoch."""
        return len(np.unique(self.epoch)) < len(self.epoch)

    def without(self, spectrum: Callable[[np.ndarray], np.ndarray]) -> "Prepared":
        """With the samples divided by a function of their frequency."""
        samples, within_sites = (
            one.divided(spectrum(one.frequency)) for one in (self.samples, self.within_sites)
        )
        return replace(self, samples=samples, within_sites=within_sites)

    def by_epoch(self) -> list[Samples]:
        return replace(self.samples, frame=self.epoch[self.samples.frame]).by_frame()


@dataclass(frozen=True)
class Preparer:
    observation: Observation
    options: ImageOptions
    job: Job

    @cached_property
    def noise(self) -> Noise:
        return measured_noise(self.observation.visibilities)

    @cached_property
    def noise_scale(self) -> float:
        scale = self.noise.scale
        if scale is None:
            log.info("The noise cannot be measured from neighbouring samples, so the weights are trusted")
        else:
            log.info(f"The measured noise is {scale:.3g} times what the weights state")
        return scale or 1.0

    @property
    def phases(self) -> Jones | None:
        """Those that a cube's planes share, if this is one of them."""
        return carried_to(self.job.phases, self.observation.census)

    @cached_property
    def leaky_correlations(self) -> Correlations | None:
        """Those from which leakage is to be solved, if it is."""
        wanted = "Q" in self.observation.visibilities.stokes and self.options.leakage != "none"
        return self.observation.correlations() if wanted and not self.options.is_cube else None

    @property
    def terms(self) -> int | None:
        """Of the spectrum, if the user gave them."""
        return None if self.options.nterms == "auto" else int(self.options.nterms)

    def prepare(self, width: float) -> Prepared:
        """The samples for a field `width` radians across."""
        observation, options = self.observation, self.options
        seconds, fraction = smearing_limits(width / 2 * observation.census.uv_max, options.smearing)
        if self.terms and self.terms > 1:  # each term needs bands of its own
            middle, bandwidth = observation.census.band
            fraction = min(fraction, bandwidth / middle / (2 * self.terms))
        fraction = widest_average(observation.visibilities, observation.census.channels[:, 0], fraction)
        averager = Averager(
            observation.visibilities, observation.census, observation.frames, self.noise_scale, self.phases
        )
        solint = options.quantity("solint") or np.inf  # each average has gains of its own
        if options.average == "auto" and options.solint:
            averaged = averager.average(min(max(seconds, 1e-3), solint), fraction)
        elif options.average == "auto":
            averaged = averager.coherent(max(seconds, 1e-3), fraction)
        else:
            seconds = options.quantity("average") or NAMED_AVERAGES[options.average]
            averaged = averager.average(min(seconds, solint), fraction)
        samples = averaged.samples
        between_sites = samples.length >= self._shortest_between_sites(samples, width)
        long_enough = between_sites
        if options.min_baseline != "auto":
            long_enough = samples.length >= (options.quantity("min_baseline") or 0.0)
        counts = np.bincount(samples.frame[long_enough], minlength=len(observation.frames))
        kept = counts >= FEWEST_SAMPLES
        if not kept.any():
            cause = f"No frame has {FEWEST_SAMPLES} samples left after averaging and the baseline cut"
            raise InputError(cause, "Lower --min-baseline, make --frames longer, or use --method dirty")
        frames = Spans(observation.frames.start[kept], observation.frames.end[kept])
        renumbered = replace(samples, frame=(np.cumsum(kept) - 1)[samples.frame])
        epochs = Timeline(observation.census.stamps).epochs().index(frames.middle)
        fitted = renumbered[kept[samples.frame] & long_enough]
        within_sites = renumbered[kept[samples.frame] & ~long_enough & ~between_sites]
        epoch = np.unique(epochs, return_inverse=True)[1]
        return Prepared(fitted, frames, epoch, within_sites, averaged, averaged.fraction < fraction)

    def explain(self, prepared: Prepared) -> None:
        choices, options = self.job.choices, self.options
        if options.average == "auto":
            band, count = f"{prepared.averaged.fraction:.2%} in frequency", len(prepared.samples)
            why = f"within scans and over {band}, as smearing and coherence allow; {count:,} samples"
            if prepared.narrowed or not (duration := self._as_option(prepared.averaged.seconds)):
                log.info(f"The data are averaged for {DURATION.format(prepared.averaged.seconds, 2)}, {why}")
            else:
                choices.record("average", duration, why)
        if solint := options.quantity("solint"):
            wanted = Timeline(self.observation.census.stamps).solution_intervals(solint)
            if (count := len(prepared.averaged.unit_gains.intervals)) > len(wanted):
                log.warning(
                    f"kine solves gains for each of its {count} averages, which are shorter than --solint:"
                    " they end with each scan and frame, and where --smearing or --average says"
                )
        if options.min_baseline == "auto" and len(prepared.within_sites):
            cut = BASELINE.format(
                np.sqrt(prepared.within_sites.length.max() * prepared.samples.length.min()), 2
            )
            choices.record("min_baseline", cut, "baselines within a site also see emission outside the field")
        elif options.min_baseline == "auto":
            choices.record("min_baseline", "none")
        for time in np.setdiff1d(self.observation.frames.middle, prepared.frames.middle):
            log.warning(f"The frame at {iso_date(time)} has under {FEWEST_SAMPLES} samples, and is left out")

    def _as_option(self, seconds: float) -> str | None:
        """The roundest `--average` that gives the same intervals."""
        timeline, frames = Timeline(self.observation.census.stamps), self.observation.frames
        starts = timeline.intervals(seconds, frames).start
        for text in (DURATION.format(seconds, digits) for digits in range(2, 7)):
            if np.array_equal(timeline.intervals(DURATION.parse(text, "--average"), frames).start, starts):
                return text
        return None

    def _shortest_between_sites(self, samples: Samples, width: float) -> float:
        """In wavelengths; 0 unless a few far shorter baselines leave a field of this `width` unresolved."""
        lengths = np.sort(samples.length)
        unresolving = lengths[:-1] * width < 0.1
        gaps = np.flatnonzero(unresolving & (lengths[1:] > SITE_GAP * lengths[:-1]))
        gaps = gaps[gaps < len(lengths) / 2]
        return float(lengths[gaps[-1] + 1]) if gaps.size and self.observation.census.is_vlbi else 0.0


def short_baseline_flux(samples: Samples) -> float:
    """A high amplitude among the shortest baselines, or the noise if they show nothing."""
    short = samples[samples.length <= np.quantile(samples.length, 0.05)]
    signal = np.sqrt(np.maximum(short.amplitude**2 - 2 * short.sigma[:, 0] ** 2, 0))
    return float(max(np.quantile(signal, 0.7), samples.image_noise))


def in_units_of(samples: Samples, flux: np.ndarray | float) -> Samples:
    """Divided by one flux, or by one for each frame."""
    return samples.divided(np.asarray(flux)[samples.frame] if np.ndim(flux) else np.full(len(samples), flux))
