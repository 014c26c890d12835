"""What the telescope does to a sky's visibilities: station gains and thermal noise."""

from dataclasses import dataclass, replace

import numpy as np

from kinems.data.block import Block
from kinems.data.timeline import Spans, Timeline


@dataclass(frozen=True)
class StationGains:
    """The same for both hands. Amplitudes hold for an epoch, phases for a scan."""

    scans: Spans
    values: np.ndarray  # (scan, station)

    @classmethod
    def drawn(
        cls, rng: np.random.Generator, timeline: Timeline, stations: int, amplitude: float, phase: float
    ) -> "StationGains":
        """`amplitude` is the scatter of ln |g|, and `phase` that of its angle in radians."""
        scans, epochs = timeline.scans(), timeline.epochs()
        log_amplitude = rng.normal(0, amplitude, (len(epochs), stations))[epochs.index(scans.middle)]
        return cls(scans, np.exp(log_amplitude + 1j * rng.normal(0, phase, (len(scans), stations))))

    def on_rows(self, block: Block) -> np.ndarray:
        first, second = self.values[self.scans.index(block.time), block.stations.T]
        return first * second.conj()


def observe(block: Block, sky: np.ndarray, gains: StationGains, rng: np.random.Generator | None) -> Block:
    """`block` with the `sky` (IQUV, row, chan), and the noise that its weights state unless `rng` is None."""
    vis = sky * gains.on_rows(block)[:, None]
    weight = np.broadcast_to(block.weight[0], vis.shape)
    if rng is not None:
        sigma = np.divide(1, np.sqrt(weight), out=np.zeros(vis.shape), where=weight > 0)
        vis += sigma * (rng.normal(size=vis.shape) + 1j * rng.normal(size=vis.shape))
    return replace(block, vis=vis.astype(np.complex64), weight=weight)
