"""What solved gains cannot tell: the flux scale and the position.

Both are held at the mean over the stations, and so are as uncertain as a mean of their errors.
"""

import numpy as np

from kinems.calibration.jones import Jones
from kinems.calibration.self_calibration import COHERENT
from kinems.data.block import Block
from kinems.data.observation import Observation
from kinems.measurement.streaming import add_sums
from kinems.units import SPEED_OF_LIGHT


def amplitude_scatter(gains: Jones) -> float:
    """The rms over the stations of each one's mean ln |g|."""
    means = np.ma.log(np.ma.masked_invalid(abs(gains.gains))).mean(axis=(0, 1, 3))
    return float(means.std())


def scale_error(scatter: float, stations: int) -> float:
    """The relative error of the flux scale, if the stations' ln |g| err independently with this rms."""
    return float(2 * scatter / np.sqrt(stations))


def position_errors(gains: Jones, observation: Observation) -> np.ndarray:
    """The shift that each station's phases give the sky, (station, 2) in radians east and north.

    They are zero if the recorded phases mean nothing, since positions are then only relative.
    """

    def measure(block: Block) -> dict[int, tuple]:
        frequency = block.frequency[len(block.frequency) // 2]
        factor = gains.at(block.time, np.array(frequency), block.stations)
        used = (factor != 0) & block.weight[0].any(axis=1)
        phase, baselines = (
            np.angle(factor[used]),
            block.uvw[used, :2] * (2 * np.pi * frequency / SPEED_OF_LIGHT),
        )
        pulls = np.zeros((len(gains.stations), 2))
        np.add.at(pulls, block.stations[used], (baselines * phase[:, None])[:, None])
        return {0: (pulls, baselines.T @ baselines, np.sum(np.cos(phase) - COHERENT))}

    pulls, normal, coherence = observation.visibilities.reduce(measure, add_sums)[0]
    # A gradient that all stations share is the sky's own place, and no error.
    present = pulls.any(axis=1, keepdims=True)
    pulls = present * (pulls - pulls.sum(axis=0) / max(present.sum(), 1))
    return pulls @ np.linalg.pinv(normal) * (coherence > 0)
