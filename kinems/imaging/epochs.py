"""An observation's epochs, averaged for model fitting."""

import logging
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from kinems.data.census import Census
from kinems.data.noise import measured_noise
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline, iso_date
from kinems.gaussian_fit.epoch import Epoch
from kinems.options import ImageOptions, SelectionOptions
from kinems.solvers.kine.data.averaging import Averager, smearing_limits
from kinems.solvers.kine.data.preparation import FEWEST_SAMPLES
from kinems.solvers.kine.data.samples import Samples

log = logging.getLogger(__name__)

SMEARING = 0.05  # of the amplitude, on the longest baseline at the edge of the field
PRECISION = 1e-4  # of the largest amplitude; no sample is trusted further


def reading_options(given: dict[str, Any]) -> ImageOptions:
    """Those of a command's options that say which data to read, and how to divide them."""
    names = (*(spec.name for spec in fields(SelectionOptions)), "data_column", "frames", "phase_center")
    return ImageOptions(**{name: given[name] for name in names if name in given}, primary_beam="none")


def averaged_epochs(
    observation: Observation, radius: float, solint: float | None = None, shortest: float = 0.0
) -> Iterator[Epoch]:
    """Each frame, for components within `radius` radians, on baselines of `shortest` wavelengths or more.

    Gains hold for `solint` seconds, or else for one average. Files made in different years state their
    weights differently, so the noise is measured for each set of windows.
    """
    whole, frames = observation.visibilities, observation.frames
    members = [set(frames.index(window["time"].to_numpy()).tolist()) for window in whole.windows]
    averaged: dict[tuple[bool, ...], Samples] = {}
    intervals = Timeline(observation.census.stamps).solution_intervals(solint) if solint else None
    for frame, time in enumerate(frames.middle.tolist()):
        if (used := tuple(frame in own for own in members)) not in averaged:
            part = replace(whole, windows=tuple(w for w, use in zip(whole.windows, used, strict=True) if use))
            census = observation.census if all(used) else Census.of(part)
            seconds, fraction = smearing_limits(radius * census.uv_max, SMEARING)
            averager = Averager(part, census, frames, measured_noise(part).scale or 1.0)
            averaged = {used: averager.coherent(min(seconds, solint or np.inf), fraction).samples}
        samples = averaged[used]
        samples = samples[(samples.frame == frame) & (samples.length > shortest)]
        if len(samples) < FEWEST_SAMPLES:
            log.warning(f"The epoch at {iso_date(time)} has under {FEWEST_SAMPLES} samples, and is left out")
            continue
        slot = samples.slot
        if intervals:
            band = np.unique(samples.frequency, return_inverse=True)[1]
            slot = intervals.index(samples.time) * (band.max() + 1) + band
        stations, slot = (np.unique(labels, return_inverse=True)[1] for labels in (samples.stations, slot))
        sigma = np.hypot(samples.sigma[:, 0], PRECISION * samples.amplitude.max())
        yield Epoch(samples.vis[:, 0], sigma, samples.uvw, stations, slot, samples.frequency, time, radius)
