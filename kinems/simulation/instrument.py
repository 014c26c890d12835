"""What the telescope does to a sky's visibilities: station gains and thermal noise."""

from dataclasses import replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.block import Block
from kinems.data.census import Census
from kinems.data.timeline import Timeline
from kinems.sky.spans import Spans


def drawn_gains(
    rng: np.random.Generator, census: Census, stations: tuple[str, ...], amplitude: float, phase: float
) -> Jones:
    """Gains shared by both hands and all channels. Amplitudes hold for an epoch, phases for a scan.

    `amplitude` is the scatter of ln |g|, and `phase` that of its angle in radians.
    """
    timeline, frequencies = Timeline(census.stamps), census.channels[:, 0]
    scans, epochs = timeline.scans(), timeline.epochs()
    log_amplitude = rng.normal(0, amplitude, (len(epochs), len(stations)))[epochs.index(scans.middle)]
    gains = np.exp(log_amplitude + 1j * rng.normal(0, phase, (len(scans), len(stations))))
    return Jones(scans, Spans(frequencies[:1], frequencies[-1:]), stations, gains[:, None, :, None])


def observe(block: Block, sky: np.ndarray, gains: Jones, rng: np.random.Generator | None) -> Block:
    """`block` with the `sky` (IQUV, row, chan), and the noise that its weights state unless `rng` is None."""
    vis = sky * gains.of(block)
    weight = np.broadcast_to(block.weight[0], vis.shape)
    if rng is not None:
        sigma = np.divide(1, np.sqrt(weight), out=np.zeros(vis.shape), where=weight > 0)
        vis += sigma * (rng.normal(size=vis.shape) + 1j * rng.normal(size=vis.shape))
    return replace(block, vis=vis.astype(np.complex64), weight=weight)
