"""What the telescope does to a sky's visibilities: station gains, leakage and thermal noise."""

from dataclasses import replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.calibration.leakage import Leakage
from kinems.data.block import Block
from kinems.data.census import Census
from kinems.data.feeds import Feeds
from kinems.data.stokes import stokes_factors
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


def drawn_leakage(rng: np.random.Generator, census: Census, feeds: Feeds, size: float) -> Leakage:
    """A term for each station and hand, whose modulus has this rms, and which never changes."""
    terms = rng.normal(0, size / np.sqrt(2), (1, 1, len(feeds.positions), 2, 2)) @ [1, 1j]
    times, frequencies = census.stamps[:, 0], census.channels[:, 0]
    epoch, band = (Spans(one.min(keepdims=True), one.max(keepdims=True)) for one in (times, frequencies))
    return Leakage(epoch, band, terms, np.zeros(terms.shape), feeds)


def observe(block: Block, sky: np.ndarray, gains: Jones, rng: np.random.Generator | None) -> Block:
    """`block` with the `sky` (IQUV, row, chan), and the noise that its weights state unless `rng` is None."""
    vis = (_leaked(block, sky, gains.leakage) if gains.leakage else sky) * gains.of(block)
    weight = np.broadcast_to(block.weight[0], vis.shape)
    if rng is not None:
        sigma = np.divide(1, np.sqrt(weight), out=np.zeros(vis.shape), where=weight > 0)
        vis += sigma * (rng.normal(size=vis.shape) + 1j * rng.normal(size=vis.shape))
    return replace(block, vis=vis.astype(np.complex64), weight=weight)


def _leaked(block: Block, sky: np.ndarray, leakage: Leakage) -> np.ndarray:
    """L_p · M · L_qᴴ as (IQUV, row, chan), where L is the leakage once the feeds' rotation is taken out."""
    hands = leakage.feeds.hands
    from_stokes = np.array([stokes_factors(first + second) for first in hands for second in hands])
    correlations = (np.moveaxis(sky, 0, -1) @ from_stokes.T).reshape(*sky.shape[1:], 2, 2)
    first, second = (
        leakage.at(block.time[:, None], block.frequency[:1], block.stations[:, end, None]) for end in (0, 1)
    )
    mixed = (first @ correlations @ second.conj().mT).reshape(*sky.shape[1:], 4)
    return np.moveaxis(mixed @ np.linalg.inv(from_stokes).T, -1, 0)
