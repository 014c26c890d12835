"""Each data product's χ², and the two failures that held-out baselines cannot show."""

from typing import Any

import numpy as np

from kinems.data.timeline import iso_date
from kinems.errors import Failure
from kinems.solvers.kine.data.data_products import PRODUCTS, measure, misfit
from kinems.solvers.kine.data.samples import Samples, runs
from kinems.solvers.kine.plan.planning import Plan
from kinems.solvers.kine.plan.spectral_terms import passband_of, terms_that_matter

# A model that lacks part of the sky is as bad on the fitted baselines as on the held-out ones.
FAILED_CHI2 = 10.0  # in any one frame, noise budget included
UNEXPLAINED_CHI2 = 2.0  # with the noise budget; above it, a better model should exist
EDGE, AT_EDGE = 3, 0.25  # pixels, and the share of the flux that may lie in them
FEWEST_TO_JUDGE = 200  # degrees of freedom; a snapshot's χ² is judged with this many of its neighbours'


def assess(
    plan: Plan, calibrated: Samples, predicted: np.ndarray, solved: int, stokes: tuple[str, ...]
) -> tuple[dict[str, Any], Failure | None]:
    """Figures for the summary, and the way in which the fit fails if it does.

    `calibrated` samples and `predicted` (sample, stokes) are in units of the plan's flux; `solved`
    counts the gain parameters.
    """
    model = plan.data_model
    raw = plan.unit_samples()

    def sums(budget: float | tuple[float, ...]) -> dict[str, np.ndarray]:
        """Summed χ² and degrees of freedom, (2, frame)."""
        wanted = {name: (name, raw, 0) for name in model.products}
        wanted |= {"vis": ("vis", calibrated, 0)} if "vis" in wanted or plan.gains != "none" else {}
        wanted |= {f"vis_{name}": ("vis", calibrated, index) for index, name in enumerate(stokes) if index}
        found = {}
        for label, (name, samples, index) in wanted.items():
            samples = samples.with_noise_budget(budget)
            found[label] = np.transpose([
                misfit(name, measure(name, samples[run], model.gain_error, index), predicted[run, index])
                for run in runs(samples.frame)
            ])  # fmt: skip
        if "vis" in found:
            found["vis"][1] *= max(0.1, 1 - solved / (PRODUCTS["vis"].degrees * len(raw)))
        return found

    def reduced(found: dict[str, np.ndarray]) -> dict[str, float]:
        return {name: float(chi2.sum() / max(freedom.sum(), 1)) for name, (chi2, freedom) in found.items()}

    budgeted, thermal = sums(model.noise_budget), sums(0.0)
    figures = {"chi2": reduced(budgeted), "chi2_thermal": reduced(thermal)}
    by_frame = {
        name: (chi2 / np.maximum(freedom, 1)).tolist()
        for name, (chi2, freedom) in (
            ("chi2_by_frame", np.sum(list(budgeted.values()), axis=0)),
            ("chi2_thermal_by_frame", np.sum(list(thermal.values()), axis=0)),
        )
    }
    return figures | by_frame, _failure(plan, budgeted)


def _failure(plan: Plan, sums: dict[str, np.ndarray]) -> Failure | None:
    for name, (chi2, freedom) in sums.items():
        typical = chi2.sum() / max(freedom.sum(), 1)
        borrowed = np.maximum(FEWEST_TO_JUDGE - freedom, 0)
        judged = (chi2 + borrowed * typical) / (freedom + borrowed)
        if not judged.max() <= FAILED_CHI2:
            worst = int(judged.argmax())
            where = f" in the frame at {iso_date(plan.prepared.frames.middle[worst])}" * (len(judged) > 1)
            return unexplained(plan, f"χ² of {name} is {judged[worst]:.3g}{where}")
    return None


def unexplained(plan: Plan, sign: str) -> Failure:
    return Failure(f"The fit does not explain the data: {sign}", advice(plan))


def advice(plan: Plan) -> str:
    """What may help a fit that leaves too much."""
    options = "--gains fit" if plan.gains == "none" else "more --steps"
    samples, terms = plan.prepared.samples, plan.data_model.spectrum.terms
    if terms_that_matter(passband_of(samples, samples.sigma[:, 0] ** -2.0)) > terms:
        options = f"--nterms {terms + 1} for the spectrum across this wide band, {options}"
    return f"Try a larger --size, {options}, or check the data and any --flux given"


def cut_off(model: np.ndarray, samples: Samples) -> Failure | None:
    """Whether a source runs off the grid, for Stokes I (frame, y, x) in Jy/pixel and samples in Jy."""
    for image, frame in zip(model, samples.by_frame(), strict=True):
        inner, noise = image[EDGE:-EDGE, EDGE:-EDGE], frame.image_noise
        if inner.max() < image.max() and image.sum() - inner.sum() > max(AT_EDGE * image.sum(), 10 * noise):
            return Failure(
                "The source lies on the edge of the field", "Use a larger --size, or --phase-center"
            )
    return None
