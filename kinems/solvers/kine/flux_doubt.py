"""Whether the data give the total flux, on an array so small that gains can absorb most of its amplitudes.

There χ² stays near 1 whether or not the model has a source's resolved emission, and no baseline can be held
out. If a few Gaussians explain the data, the error of their flux shows that. Otherwise the cost of unseen
flux decides the total, which shows when the fit is repeated at a lower cost.
"""

import numpy as np

from kinems.errors import Failure
from kinems.solvers.interface import Reconstruction
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.findings import is_mostly_unseen
from kinems.solvers.kine.plan.planning import Plan

LENIENT_HAZE = 1.0  # the sigmas at which the second fit admits flux that no baseline sees
AGREEMENT, NOISES = 0.1, 10.0  # two fluxes may differ by this share, or by this many times an image's noise
KNOWN, COMPONENT_NOISES = 0.06, 2.4  # the error may be this share and these sigmas a component, in quadrature


def uncertain_flux(plan: Plan) -> Failure | None:
    """For a plan whose components give the flux."""
    samples, found = plan.prepared.samples, plan.components
    if found is None or not samples.has_few_stations:
        return None
    noise = COMPONENT_NOISES * samples.image_noise * len(found.fit.model)
    if found.flux_error < np.hypot(KNOWN * found.flux, noise):
        return None
    return _failure(f"it is {found.flux:.3g} ± {found.flux_error:.2g} Jy, since they could miss a knot")


def needs_second_fit(plan: Plan) -> bool:
    is_fitted = plan.gains != "none" and plan.free_flux and plan.haze > 0
    return is_fitted and plan.prepared.samples.has_few_stations


def undetermined_flux(samples: Samples, done: Reconstruction, lenient: Reconstruction) -> Failure | None:
    """`lenient` is the same fit as `done`, but with LENIENT_HAZE. The median frame is judged."""
    assert done.model is not None and lenient.model is not None
    flux, other = (one.images[0, :, 0].sum(axis=(1, 2)) for one in (done.model, lenient.model))
    noise = np.array([frame.image_noise for frame in samples.by_frame()])
    if np.median(abs(other - flux) / np.maximum(AGREEMENT * flux, NOISES * noise)) > 1:
        return _failure(f"two priors give {np.median(flux):.3g} and {np.median(other):.3g} Jy")
    if is_mostly_unseen(done.fit):
        return _failure(f"no baseline sees over {done.fit['seen_share']:.0%} of the model")
    return None


def _failure(sign: str) -> Failure:
    return Failure(
        f"So few stations do not give this resolved source's flux: {sign}",
        "Give --flux, or add stations on shorter baselines",
    )
