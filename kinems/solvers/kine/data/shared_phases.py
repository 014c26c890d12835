"""One set of station phases for all planes of a cube.

Self-calibration loses a source's position, so planes that each solved their own phases would lose their
offsets from each other. The atmosphere is the same for neighbouring channels, though. As in the imaging of
masers, the phases of the brightest plane are therefore taken out of all the others first.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.block import Block
from kinems.data.census import Census
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.measurement.regridding import band_of
from kinems.sky.spans import Spans

SAME_BAND = 0.1  # of the frequency; another receiver has other phases


def brightest_plane(observation: Observation, edges: Sequence[tuple[float, float]]) -> Observation:
    """The one whose amplitudes have most power. `edges` are each plane's borders in Hz, ascending."""
    planes = Spans(*np.transpose(edges))

    within = band_of(observation.visibilities, planes.start[0], planes.end[-1])

    def power(block: Block) -> np.ndarray:
        squared_snr = (block.weight[0] * abs(block.vis[0]) ** 2).sum(axis=0, dtype=float)
        return np.bincount(planes.index(block.frequency), squared_snr, len(planes))

    powers = within.reduce(power, lambda a, b: a + b)
    visibilities = band_of(observation.visibilities, *edges[int(powers.argmax())])
    census = Census.of(visibilities)
    return Observation(visibilities, census, Timeline(census.stamps).whole())


def phases_of(jones: Jones, band: np.ndarray | None = None) -> Jones:
    """Unit gains from that `band`, (1,), or from the one with most solutions; 1 where it has none."""
    if band is None:
        band = np.isfinite(jones.gains).sum(axis=(0, 2, 3)).argmax(keepdims=True)
    phases = np.exp(1j * np.nan_to_num(np.angle(jones.gains[:, band])))
    return replace(jones, bands=Spans(jones.bands.start[band], jones.bands.end[band]), gains=phases)


def carried_to(phases: Jones | None, census: Census) -> Jones | None:
    """The phases for the channels of one plane; None if those lie in another band."""
    if phases is None or abs(census.band[0] / phases.bands.middle[0] - 1) > SAME_BAND:
        return None
    frequencies = census.channels[:, 0]
    return replace(phases, bands=Spans(frequencies[:1], frequencies[-1:]))
