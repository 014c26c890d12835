"""Naming the stations whose amplitudes are far from the model's."""

from collections.abc import Iterator

import numpy as np

from kinems.data.timeline import iso_date
from kinems.solvers.kine.data.samples import Samples

FAR = 1.5  # the factor by which an amplitude must be off
CERTAIN = 5.0  # sigmas
ODD = "of the model's amplitude"


def station_levels(samples: Samples, model: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each station's level (slot, station); whether it is the slot's worst and far off; each sample's slot.

    A level is Σ w Re(V M*) / Σ w |M|² over the station's baselines, for the `model` (sample,). It is NaN if
    there are none.
    """
    weight, slot = samples.sigma[:, 0] ** -2.0, np.unique(samples.slot, return_inverse=True)[1]
    seen, expected = np.zeros((2, slot.max() + 1, samples.stations.max() + 1))
    for end in samples.stations.T:
        np.add.at(seen, (slot, end), weight * (samples.vis[:, 0] * model.conj()).real)
        np.add.at(expected, (slot, end), weight * abs(model) ** 2)
    level = np.divide(seen, expected, out=np.full_like(seen, np.nan), where=expected > 0)
    is_odd = ((level < 1 / FAR) | (level > FAR)) & (abs(level - 1) * np.sqrt(expected) > CERTAIN)
    distance = np.where(is_odd, abs(np.log(level.clip(min=1e-3))), 0)
    return level, is_odd & (distance == distance.max(axis=1, keepdims=True)), slot  # it drags its partners


def odd_stations(
    samples: Samples, model: np.ndarray, gains: np.ndarray, names: tuple[str, ...]
) -> Iterator[str]:
    """A sentence on each station that is the worst of some slot, and far off there.

    `samples` are as recorded, and `model` and the `gains` g₁g₂* are (sample,). Only the gains' phases are
    used.
    """
    level, is_odd, slot = station_levels(samples, model * np.exp(1j * np.angle(gains)))
    times = samples.time[np.unique(slot, return_index=True)[1]]
    for station in np.flatnonzero(is_odd.any(axis=0)):
        odd = is_odd[:, station]
        count, total = (len(np.unique(times[one])) for one in (odd, np.isfinite(level[:, station])))
        yield (
            f"{names[station]} records {max(np.median(level[odd, station]), 0):.0%} {ODD}"
            f" in {count} of {total} intervals, the first at {iso_date(times[odd][0])[:19]}"
        )
