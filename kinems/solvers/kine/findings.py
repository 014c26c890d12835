"""The verdict on a fit, in words for the log and in figures for the summary."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kinems.data.noise import Noise
from kinems.errors import Failure
from kinems.solvers.interface import Reconstruction
from kinems.solvers.kine.assessment import UNEXPLAINED_CHI2, advice, unexplained
from kinems.solvers.kine.judging import Prediction
from kinems.solvers.kine.plan.planning import Plan
from kinems.solvers.kine.stations import ODD
from kinems.validation.verdict import OVERFITTED, Verdict

log = logging.getLogger(__name__)

# Held-out over fitted χ². Each baseline of a small array sees what no other does, so right images reach 5.
FEW_HELD_OUT, SPARSELY_OVERFITTED = 20, 10.0
MOSTLY_SEEN, LEAST_SEEN = 0.5, 0.3  # of the flux; below them, a fit is doubted and fails
BEYOND_BUDGET = "errors or emission remain beyond the noise budget"
LEAKAGE_UNKNOWN = "to tell leakage from the sky"
EXTRAPOLATED = "so the total flux rests on the start image"


@dataclass(frozen=True)
class Findings:
    """Arrays are (sample,), and the models' Stokes I is in units of the flux."""

    plan: Plan
    noise: Noise
    held_out: np.ndarray
    trial: np.ndarray  # the model before it saw the held-out samples
    final: np.ndarray
    flux: np.ndarray  # (frame,), the final model's total

    def failure(self) -> Failure | None:
        """The noise budget counts as noise here."""
        if (seen := self._seen_share) is not None and seen < LEAST_SEEN:
            cause = f"No baseline sees over {seen:.0%} of the model, so the data do not give its flux"
            return Failure(cause, "Give --flux, or another --start")
        if not self._baselines:
            return None
        verdict, empty = self._trial_verdicts(self._budget)
        limit = SPARSELY_OVERFITTED if self._baselines < FEW_HELD_OUT else OVERFITTED
        failure = verdict.failure(empty, limit=limit)
        return failure and unexplained(self.plan, failure.cause)

    def figures(self) -> dict[str, Any]:
        verdict, empty = self._trial_verdicts(0.0)
        limit = self._limit()
        return {
            "validation": {"held_out_baselines": self._baselines} | verdict.describe(empty),
            "limited_by": limit,
            "seen_share": self._seen_share,
            "notes": list(self._notes(verdict, limit)),
        }

    @property
    def _budget(self) -> float:
        return self.plan.data_model.noise_budget[0]

    @cached_property
    def _baselines(self) -> int:
        return len(np.unique(self.plan.prepared.samples.stations[self.held_out], axis=0))

    def _trial_verdicts(self, budget: float) -> tuple[Verdict, Verdict]:
        """On the trial model, and on none."""
        prediction = Prediction.of(self.plan, self.trial, self.held_out, budget)
        return prediction.verdict(self.noise), prediction.without_model().verdict(self.noise)

    def _final_verdict(self, budget: float) -> Verdict:
        prediction = Prediction.of(self.plan, self.final, np.zeros_like(self.held_out), budget)
        return prediction.verdict(self.noise)

    def _limit(self) -> str | None:
        """Why the image is not at the thermal noise; None if it is."""
        if self._final_verdict(self._budget).fitted.chi2 > UNEXPLAINED_CHI2 * self.noise.smoothing**2:
            return f"{BEYOND_BUDGET}. {advice(self.plan)}"
        if (verdict := self._final_verdict(0.0)).at_noise:
            return None
        return f"small errors remain, and χ² is {verdict.fitted.chi2:.3g} without the noise budget"

    @cached_property
    def _seen_share(self) -> float | None:
        """The highest recorded amplitude over the model's flux, in the median frame; None if it is sure."""
        if not self.plan.free_flux or self.plan.gains == "none":
            return None
        seen = [frame.amplitude.max() for frame in self.plan.unit_samples().by_frame()]
        return float(np.median(seen / self.flux))

    def _notes(self, trial: Verdict, limit: str | None) -> Iterator[str]:
        if self._baselines:
            held, fitted = trial.held_out.chi2, trial.fitted.chi2
            yield f"χ² was {held:.3g} on {self._baselines} held-out baselines, {fitted:.3g} on the rest"
        else:
            yield "No baseline was held out, so nothing tests the image on data that it was not fitted to"
        if (seen := self._seen_share) is not None and seen < MOSTLY_SEEN:
            yield f"No baseline sees over {seen:.0%} of the model, {EXTRAPOLATED}. Give --flux if it is known"
        if limit:
            yield f"The image does not reach the thermal noise: {limit}"
        else:
            yield "The fit takes some noise out of the residual, so rms is at least thermal_rms"


def is_mostly_unseen(figures: dict[str, Any]) -> bool:
    return figures["seen_share"] is not None and figures["seen_share"] < MOSTLY_SEEN


def log_notes(done: Reconstruction, brief: bool) -> None:
    """A cube's planes are many, so they are `brief`, and speak only of trouble."""
    for note in done.fit["notes"]:
        is_trouble = (
            any(sign in note for sign in (LEAKAGE_UNKNOWN, BEYOND_BUDGET, EXTRAPOLATED, ODD))
            and not done.failure
        )
        log.log(logging.WARNING if is_trouble else logging.DEBUG if brief else logging.INFO, note)
