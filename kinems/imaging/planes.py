"""Dividing an observation into the frequency planes of a cube."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kinems.data.census import Census
from kinems.data.chunks import batched
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.data.visibilities import HELD_SHARE, TASKS_PER_SLOT, Visibilities
from kinems.errors import InputError
from kinems.options import MOST_PLANES
from kinems.units import FREQUENCY

log = logging.getLogger(__name__)

T = TypeVar("T")
Channels = np.ndarray  # (channel, 2): frequency and width in Hz


@dataclass(frozen=True)
class Planes:
    """Runs of the selected channels, flagged ones included. No plane is without a channel."""

    middle: float  # Hz
    bandwidth: float
    edges: tuple[tuple[float, float], ...]  # each plane's lowest and highest channel

    @classmethod
    def of(cls, observation: Observation, wanted: int) -> "Planes":
        """`wanted` planes or, for 0, one for each channel."""
        if len(observation.frames) > 1:
            cause = f"--channels needs a still image, and there are {len(observation.frames)} frames"
            raise InputError(cause, "Add --frames all, or make a video of each band with --spw")
        windows = [
            np.column_stack([window.frequency, window.channel_width])
            for window in observation.visibilities.windows
        ]
        channels = [channel for band in _overlapping(windows) for channel in _coarse_channels(band)]
        count, most = wanted or len(channels), min(len(channels), MOST_PLANES)
        if count > most:
            cause = f"--channels asks for {count:,} planes, and there is room for {most:,}"
            raise InputError(cause, "Ask for fewer planes")
        planes = [np.concatenate(plane)[:, 0] for plane in _shared_out(channels, count)]
        low, high = _extent(np.concatenate(windows))
        return cls((low + high) / 2, high - low, tuple((float(f.min()), float(f.max())) for f in planes))

    def groups(self, whole: Visibilities) -> list[list[int]]:
        """Runs of planes to read at once: as many as fit in memory and leave work for every worker."""
        sizes = np.zeros(len(self.edges))
        for window in whole.windows:
            plane = np.searchsorted([high for _, high in self.edges], window.frequency)
            np.add.at(sizes, plane, window.nbytes / window.sizes["chan"])
        most, cluster = 0.9 * HELD_SHARE * whole.resources.memory, whole.resources.cluster
        if cluster:
            most = min(most, sizes.sum() / cluster.slots / TASKS_PER_SLOT)
        return list(batched(range(len(sizes)), lambda plane: sizes[plane], most))

    def band(self, whole: Visibilities, group: list[int]) -> Visibilities:
        return whole.between(self.edges[group[0]][0], self.edges[group[-1]][1])

    def solve_each(
        self, band: Visibilities, group: list[int], solve: Callable[[Observation], T]
    ) -> list[T | InputError | None]:
        """What `solve` makes of each plane in the group, or its refusal. None for a plane without data."""
        band = band.held()
        outcomes: list[T | InputError | None] = []
        for number in group:
            visibilities = band.between(*self.edges[number])
            census = Census.of(visibilities)
            if not census.stokes_samples.all():
                outcomes.append(None)
                continue
            log.info(self._name(number))
            try:
                outcomes.append(solve(Observation(visibilities, census, Timeline(census.stamps).whole())))
            except InputError as error:
                outcomes.append(
                    InputError(error.cause, error.mend)
                )  # without the traceback's hold on the data
        return outcomes

    def blank_refused(self, outcomes: list[T | InputError | None]) -> list[T | None]:
        """Data that cannot be used cost only their own plane, which becomes None, unless no plane is left."""
        solved = [None if isinstance(one, InputError) else one for one in outcomes]
        if not any(solved):
            cause = "No plane has data for every Stokes parameter"
            refusals = (one for one in outcomes if isinstance(one, InputError))
            raise next(refusals, InputError(cause, "Use fewer --channels or --stokes"))
        for number, one in enumerate(outcomes):
            if one is None:
                log.warning(f"{self._name(number)}, has no usable data, and is NaN")
            elif isinstance(one, InputError):
                log.warning(f"{self._name(number)}, cannot be imaged, and is NaN. {one.cause}")
        return solved

    def _name(self, number: int) -> str:
        return f"Plane {number}, at {FREQUENCY.format(sum(self.edges[number]) / 2, 6)}"


def _extent(channels: Channels) -> tuple[float, float]:
    """The lowest and the highest edge, in Hz."""
    frequency, width = channels.T
    return float((frequency - width / 2).min()), float((frequency + width / 2).max())


def _overlapping(windows: list[Channels]) -> list[Channels]:
    """The windows by frequency, with those that share part of the spectrum joined."""
    bands: list[Channels] = []
    for window in sorted(windows, key=_extent):
        if bands and _share_spectrum(bands[-1], window):
            window = np.concatenate([bands.pop(), window])
        bands.append(window)
    return bands


def _share_spectrum(lower: Channels, upper: Channels) -> bool:
    """Whether a channel's centre lies within the other window."""
    return upper[:, 0].min() <= _extent(lower)[1] or lower[:, 0].max() >= _extent(upper)[0]


def _coarse_channels(band: Channels) -> list[Channels]:
    """The band's channels by frequency, gathered into steps as wide as the widest of them."""
    band = band[band[:, 0].argsort()]
    step = band[:, 1].max()
    labels = np.floor((band[:, 0] - _extent(band)[0]) / step) if step else band[:, 0]
    if (np.diff(band[:, 0]) > 0.99 * step).all():  # each is a step from the next, wherever the steps begin
        labels = band[:, 0]
    return np.split(band, np.flatnonzero(np.diff(labels)) + 1)


def _shared_out(channels: list[Channels], count: int) -> list[list[Channels]]:
    """`count` equal parts of the band.

    Parts that fall in a gap between windows are given to the others, and these are divided again.
    """
    if count == 1:
        return [channels]
    if count == len(channels):
        return [[channel] for channel in channels]
    low, high = _extent(np.concatenate(channels))
    middles = np.array([channel[:, 0].mean() for channel in channels])
    part = np.minimum((middles - low) // ((high - low) / count), count - 1)
    part[-1] = count - 1  # even if the last channel is wider than a part
    part[0] = 0
    starts = np.flatnonzero(np.diff(part, prepend=-1))
    sizes, shares = np.diff(starts, append=len(channels)), np.ones(len(starts), int)
    for _ in range(count - len(starts)):
        shares[np.argmax(sizes / shares)] += 1
    return [
        plane
        for start, size, share in zip(starts, sizes, shares, strict=True)
        for plane in _shared_out(channels[start : start + size], share)
    ]
