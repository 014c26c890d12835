"""Dividing an observation into the frequency planes of a cube."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Planes:
    """Equal parts of the selected band, flagged channels included."""

    middle: float  # Hz
    bandwidth: float
    edges: tuple[tuple[float, float], ...]  # each part's lowest and highest channel, or else its middle

    @classmethod
    def of(cls, observation: Observation, wanted: int) -> "Planes":
        """`wanted` parts or, for 0, parts as wide as the widest channel."""
        if len(observation.frames) > 1:
            cause = f"--channels needs a still image, and there are {len(observation.frames)} frames"
            raise InputError(cause, "Add --frames all, or make a video of each band with --spw")
        windows = observation.visibilities.windows
        frequency = np.concatenate([window.frequency for window in windows])
        width = np.concatenate([window.channel_width for window in windows])
        low, high = (frequency - width / 2).min(), (frequency + width / 2).max()
        most = max(1, round((high - low) / width.max())) if width.any() else len(np.unique(frequency))
        count = wanted or most
        if count > min(most, MOST_PLANES):
            cause = f"--channels asks for {count:,} planes, and there is room for {min(most, MOST_PLANES):,}"
            raise InputError(cause, "Ask for fewer planes")
        step = (high - low) / count or 1.0
        part = np.minimum((frequency - low) // step, count - 1)
        members = (frequency[part == n] if n in part else [low + (n + 0.5) * step] for n in range(count))
        return cls(
            float(low + high) / 2, float(high - low), tuple((float(min(f)), float(max(f))) for f in members)
        )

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

    def divide(self, band: Visibilities, group: list[int]) -> Iterator[Observation | None]:
        """Each plane's observation; None for one without usable data."""
        band = band.held()
        for number in group:
            low, high = self.edges[number]
            visibilities = band.between(low, high)
            census = Census.of(visibilities) if visibilities.windows else None
            if census is None or not census.stokes_samples.all():
                log.warning(f"Plane {number}, at {FREQUENCY.format(low, 6)}, has no usable data, and is NaN")
                yield None
            else:
                log.info(f"Plane {number}, at {FREQUENCY.format((low + high) / 2, 6)}")
                yield Observation(visibilities, census, Timeline(census.stamps).whole())
