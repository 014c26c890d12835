"""Naming the stations whose amplitudes are far from the model's."""

from collections.abc import Iterator

import numpy as np

from kinems.data.timeline import iso_date
from kinems.solvers.kine.data.samples import Samples

FAR = 1.5  # the factor by which an amplitude must be off
CERTAIN = 5.0  # sigmas
ODD = "of the model's amplitude"


def odd_stations(
    samples: Samples, model: np.ndarray, gains: np.ndarray, names: tuple[str, ...]
) -> Iterator[str]:
    """A sentence on each station that is the worst of some slot, and far off there.

    `samples` are as recorded, and `model` and the `gains` g₁g₂* are (sample,). Only the gains' phases are
    used. A station's level in a slot is Σ w Re(V M*) / Σ w |M|² over its baselines.
    """
    turned = model * np.exp(1j * np.angle(gains))
    weight, slot = samples.sigma[:, 0] ** -2.0, np.unique(samples.slot, return_inverse=True)[1]
    seen, expected = np.zeros((2, slot.max() + 1, len(names)))
    for end in samples.stations.T:
        np.add.at(seen, (slot, end), weight * (samples.vis[:, 0] * turned.conj()).real)
        np.add.at(expected, (slot, end), weight * abs(model) ** 2)
    level = np.divide(seen, expected, out=np.ones_like(seen), where=expected > 0)
    is_odd = ((level < 1 / FAR) | (level > FAR)) & (abs(level - 1) * np.sqrt(expected) > CERTAIN)
    distance = is_odd * abs(np.log(level.clip(min=1e-3)))
    is_odd &= distance == distance.max(axis=1, keepdims=True)  # it drags its partners with it
    times = samples.time[np.unique(slot, return_index=True)[1]]
    for station in np.flatnonzero(is_odd.any(axis=0)):
        odd = is_odd[:, station]
        count, total = (len(np.unique(times[one])) for one in (odd, expected[:, station] > 0))
        yield (
            f"{names[station]} records {max(np.median(level[odd, station]), 0):.0%} {ODD}"
            f" in {count} of {total} intervals, the first at {iso_date(times[odd][0])[:19]}"
        )
