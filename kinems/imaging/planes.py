"""Dividing an observation into the frequency planes of a cube."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
import xarray as xr

from kinems.data.census import Census
from kinems.data.chunks import batched
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.data.tuning import channel_limits
from kinems.data.visibilities import HELD_SHARE, Visibilities
from kinems.errors import InputError
from kinems.imaging.spectral_axis import ChannelGrid, SpectralAxis
from kinems.measurement.regridding import band_of, plane_of, widest_average
from kinems.options import MOST_PLANES, ImageOptions
from kinems.runtime.resources import Resources
from kinems.runtime.spreading import TASKS_PER_SLOT, side_by_side
from kinems.sky.grid import ImageGrid
from kinems.units import FREQUENCY

log = logging.getLogger(__name__)

T = TypeVar("T")
Channels = np.ndarray  # (channel, 2): frequency and width in Hz
Range = tuple[float, float]  # Hz, the lower first


@dataclass(frozen=True)
class Planes:
    """In the cube's order, which may be that of falling frequency. All frequencies are in its frame."""

    borders: tuple[Range, ...]  # between which each plane is the spectrum's mean
    edges: tuple[Range, ...]  # the middles of its lowest and highest channel; its borders if it cuts channels
    widest_average: float  # Δν/ν

    @classmethod
    def of(cls, observation: Observation, options: ImageOptions, grid: ImageGrid) -> "Planes":
        if len(observation.frames) > 1:
            cause = f"A cube needs a still image, and there are {len(observation.frames)} frames"
            raise InputError(cause, "Add --frames all, or make a video of each band with --spw")
        visibilities = observation.visibilities
        windows = list(map(channels_of, visibilities.windows))
        axis = SpectralAxis.of(visibilities)
        if wanted := ChannelGrid.of(options):
            borders = edges = _between(wanted.borders(axis, *_extent(np.concatenate(windows))))
        else:
            borders, edges = divided(windows, options.channels)
        extent = axis.describe(np.min(borders), np.max(borders))
        log.info(f"The cube's {len(borders):,} planes cover {extent} in {visibilities.source.spectral_frame}")
        return cls(borders, edges, widest_average(observation.census.uv_max, grid))

    @property
    def middle(self) -> float:
        return float(np.min(self.borders) + np.max(self.borders)) / 2

    @property
    def bandwidth(self) -> float:
        return float(np.ptp(self.borders))

    def groups(self, whole: Visibilities, most_planes: float = np.inf) -> list[list[int]]:
        """Runs of planes to read at once: as many as fit in memory and leave work for every worker."""
        sizes = np.zeros(len(self.borders))
        for window in whole.windows:
            frequency = window.frequency.to_numpy()
            channels = np.diff(frequency.searchsorted(self.borders), axis=1)[:, 0]
            sizes += channels * window.nbytes / len(frequency)
        most, cluster = 0.9 * HELD_SHARE * whole.resources.memory, whole.resources.cluster
        if cluster:
            most = min(most, sizes.sum() / cluster.slots / TASKS_PER_SLOT)
        return list(batched(range(len(sizes)), lambda plane: max(sizes[plane], most / most_planes), most))

    def band(self, whole: Visibilities, group: list[int]) -> Visibilities:
        borders = [self.borders[number] for number in group]
        return band_of(whole, np.min(borders), np.max(borders))

    def frequency(self, number: int) -> float:
        """The middle of that plane's own channels, in Hz."""
        return float(np.mean(self.edges[number]))

    def solve_each(
        self,
        band: Visibilities,
        group: list[int],
        solve: Callable[[Observation, int], T],
        plane_bytes: float,
        level: int = logging.INFO,
    ) -> Iterator[T | InputError | None]:
        """What `solve` makes of each plane's data and number, or its refusal. None if it has no data.

        Planes are solved side by side, as far as there is memory for the `plane_bytes` of each.
        """

        def outcome(number: int, share: Resources) -> T | InputError | None:
            visibilities = plane_of(held.using(share), *self.borders[number], self.widest_average).held()
            census = Census.of(visibilities) if visibilities.windows else None
            if not (census and census.stokes_samples.all()):
                return None
            log.log(level, self._name(number))
            try:
                return solve(Observation(visibilities, census, Timeline(census.stamps).whole()), number)
            except InputError as error:
                return InputError(error.cause, error.mend)  # without the traceback's hold on the data

        held = band.held()
        return side_by_side(outcome, group, held.resources, plane_bytes)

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
        return f"Plane {number}, at {FREQUENCY.format(sum(self.edges[number]) / 2, 9)}"


def channels_of(window: xr.Dataset) -> Channels:
    lower, upper = channel_limits(window)
    return np.column_stack([window.frequency, upper - lower])


def divided(windows: list[Channels], wanted: int) -> tuple[tuple[Range, ...], tuple[Range, ...]]:
    """The borders and the edges of `wanted` planes or, for 0, of one for each channel. Gaps get no planes."""
    channels = np.concatenate([common_channels(band) for band in overlapping(windows)])
    count, most = wanted or len(channels), min(len(channels), MOST_PLANES)
    if count > most:
        cause = f"--channels asks for {count:,} planes, and there is room for {most:,}"
        raise InputError(cause, "Ask for fewer planes, or give their --width")
    frequency, width = channels.T
    if len(channels) % count and np.allclose(np.diff(frequency), width[0], rtol=1e-3, atol=0):
        equal_parts = _between(np.linspace(*_extent(channels), count + 1))
        return equal_parts, equal_parts
    planes = _shared_out(channels, count)
    return tuple(map(_extent, planes)), tuple((float(one[0, 0]), float(one[-1, 0])) for one in planes)


def _between(borders: np.ndarray) -> tuple[Range, ...]:
    return tuple((min(pair), max(pair)) for pair in pairwise(borders.tolist()))


def _extent(channels: Channels) -> Range:
    """The lowest and the highest edge, in Hz."""
    frequency, width = channels.T
    return float((frequency - width / 2).min()), float((frequency + width / 2).max())


def overlapping(windows: list[Channels]) -> list[list[Channels]]:
    """Bands by frequency: each holds windows that share part of the spectrum, in their given order."""
    bands: list[list[int]] = []
    for number in sorted(range(len(windows)), key=lambda number: _extent(windows[number])):
        if not (bands and _share_spectrum(np.concatenate([windows[n] for n in bands[-1]]), windows[number])):
            bands.append([])
        bands[-1].append(number)
    return [[windows[number] for number in sorted(band)] for band in bands]


def _share_spectrum(lower: Channels, upper: Channels) -> bool:
    """Whether a channel's centre lies within the other window."""
    return upper[:, 0].min() <= _extent(lower)[1] or lower[:, 0].max() >= _extent(upper)[0]


def common_channels(band: list[Channels]) -> Channels:
    """Those of the first of the coarsest windows, continued at either end as far as the others reach."""
    widths = np.array([window[:, 1].max() for window in band])
    own = band[np.argmax(widths > 0.99 * widths.max())]
    (low, high), (own_low, own_high) = _extent(np.concatenate(band)), _extent(own)
    step = np.median(np.diff(own[:, 0])) if len(own) > 1 else own[0, 1]
    below, above = (int(reach / step + 0.49) for reach in (own_low - low, high - own_high))
    steps = np.array([step, 0.0])
    lower, upper = np.outer(np.arange(-below, 0), steps), np.outer(np.arange(1, above + 1), steps)
    return np.concatenate([own[0] + lower, own, own[-1] + upper])


def _shared_out(channels: Channels, count: int) -> list[Channels]:
    """`count` equal parts of the band.

    Parts that fall in a gap between windows are given to the others, and these are divided again.
    """
    if count == 1:
        return [channels]
    if count == len(channels):
        return list(channels[:, None])
    low, high = _extent(channels)
    part = np.minimum((channels[:, 0] - low) // ((high - low) / count), count - 1)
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
