"""Whether the data give the total flux, on an array so small that gains can absorb most of its amplitudes.

There χ² stays near 1 whether or not the model has a source's resolved emission, and no baseline can be held
out. The cost of unseen flux then decides the total, which shows when the fit is repeated at a lower cost.
"""

import numpy as np

from kinems.errors import Failure
from kinems.solvers.interface import Reconstruction
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.findings import is_mostly_unseen
from kinems.solvers.kine.plan.planning import Plan

MOST_ABSORBED = 0.5  # of the amplitudes; five stations reach it, and four pass it
LENIENT_HAZE = 1.0  # the sigmas at which the second fit admits flux that no baseline sees
AGREEMENT, NOISES = 0.1, 10.0  # two fluxes may differ by this share, or by this many times an image's noise


def absorbed_share(samples: Samples) -> float:
    """Gains over amplitudes in the fullest slot: N over N (N − 1) / 2 for N stations, and at most 1."""
    slot = np.unique(samples.slot, return_inverse=True)[1]
    present = np.zeros((slot.max() + 1, samples.stations.max() + 1), bool)
    present[slot[:, None], samples.stations] = True
    return 2 / max(int(present.sum(axis=1).max()) - 1, 2)


def is_flux_in_doubt(plan: Plan) -> bool:
    return plan.gains != "none" and plan.haze > 0 and absorbed_share(plan.prepared.samples) > MOST_ABSORBED


def undetermined_flux(samples: Samples, done: Reconstruction, lenient: Reconstruction) -> Failure | None:
    """`lenient` is the same fit as `done`, but with LENIENT_HAZE. The median frame is judged."""
    assert done.model is not None and lenient.model is not None
    flux, other = (one.images[0, :, 0].sum(axis=(1, 2)) for one in (done.model, lenient.model))
    noise = np.array([frame.image_noise for frame in samples.by_frame()])
    if np.median(abs(other - flux) / np.maximum(AGREEMENT * flux, NOISES * noise)) > 1:
        sign = f"two fits with different priors give {np.median(flux):.3g} and {np.median(other):.3g} Jy"
    elif is_mostly_unseen(done.fit):
        sign = f"no baseline sees over {done.fit['seen_share']:.0%} of the model"
    else:
        return None
    return Failure(
        f"The data do not give this resolved source's flux: gains can absorb {absorbed_share(samples):.0%}"
        f" of so few stations' amplitudes, and {sign}",
        "Give --flux, or add stations on shorter baselines",
    )
