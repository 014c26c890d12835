"""The loop that deconvolves one frame and Stokes parameter.

1. Hold out a fifth of the baselines, and run major cycles on the rest.
2. While the held-out baselines are predicted worse than the noise allows, try the remedies.
3. Take the iterate that predicted best, and finish it on all the data.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from kinems.imaging.cycles import Cycles
from kinems.imaging.iterate import Iterate, Model
from kinems.imaging.remedies import Remedies
from kinems.measurement.weighting import NATURAL
from kinems.runtime.checkpoints import Checkpoints
from kinems.solvers.interface import SkyFit
from kinems.validation.tally import Tally
from kinems.validation.verdict import Verdict

log = logging.getLogger(__name__)

Report = Callable[[float, float], None]  # fraction done, χ²

FEWEST_CYCLES = 3  # networks are trained to need as many, unless the sky stops changing
MOST_FINAL_CYCLES = 4
PROGRESS = 0.9  # a cycle must take the residual image to this share of what it was
MOST_CYCLES = 30
CHECKPOINT_SECONDS = 60.0


@dataclass(frozen=True)
class Solution:
    model: Model
    tally: Tally
    final: Verdict  # on all the data
    held_out: int  # the number of baselines
    validated: Verdict  # of the best iterate, while baselines were held out
    empty: Verdict  # of no model at all
    history: list[float]  # χ² on the weights' own scale, before the first cycle and after each
    passes: int
    partial: bool  # the user's limit stopped it
    forbidden: dict[str, str]  # as in Remedies
    at_precision: bool = False  # the residual is as low as arithmetic allows


@dataclass
class Loop:
    cycles: Cycles
    remedies: Remedies
    most_passes: int | None  # the user's limits
    nsigma: float | None
    report: Report
    checkpoints: Checkpoints | None
    name: str  # of the checkpoint
    threshold: float | None = None  # the user's limit in Jy/beam
    history: list[float] = field(default_factory=list)
    on_validated: Callable[[Iterate], None] = lambda best: None
    _saved: float = field(default_factory=time.monotonic)

    def run(self, first: Iterate, empty: Iterate) -> Solution:
        """From the `first` model, whose sky may be the `empty` one."""
        now, is_best = self._resumed(first)
        best = now if is_best else self._validated(now)
        self.on_validated(best)
        final = self._finished(best)
        polish = final.verdict.at_noise and self.cycles.passes and not self._is_stopped(final)
        model = self.cycles.polished(final) if polish else final.model
        was_tested = best.held_out.any() and best is not first
        return Solution(
            model=replace(model, skies=tuple(SkyFit(sky.images) for sky in model.skies)),
            tally=final.residuals.tally,
            final=final.verdict,
            held_out=int(np.count_nonzero(best.test.samples)) if was_tested else 0,
            validated=(best if was_tested else final).verdict,
            empty=(empty if was_tested else self.cycles.joined(empty)).verdict,
            history=self.history,
            passes=self.cycles.passes,
            partial=self._is_stopped(final),
            forbidden=self.remedies.forbidden,
            at_precision=final.verdict.fitted.image_rms < self.cycles.precision(final),
        )

    def without_fitting(self, empty: Iterate) -> Solution:
        """For data that hold only noise."""
        self.on_validated(empty)
        verdict, tally = empty.verdict, empty.residuals.tally
        return Solution(empty.model, tally, verdict, 0, verdict, verdict, [verdict.fitted.chi2], 0, False, {})

    def _validated(self, now: Iterate) -> Iterate:
        """The iterate that best predicts the held-out baselines."""
        best = first = now
        try:
            while len(self.history) <= MOST_CYCLES and not self._is_stopped(now, reserve=1):
                before, now = now, self._cycle(now, validating=True)
                # A box is widened for emission, which may be too broad for the held-out baselines to see.
                if best is first or now.model.box != best.model.box or now.predicts_better(best):
                    best = now
                stalled = self._has_stalled(before, now)
                if remedy := self.remedies.next(now, stalled):
                    now = self.cycles.judged(remedy, now.held_out)
                elif stalled or not np.isfinite(now.verdict.held_out.chi2):
                    break
        except BaseException:
            self._save(now.model)
            raise
        best = self._fewest_terms(best) if self.remedies.most_terms else best
        self._save(best.model, is_best=True)
        return best

    def _has_stalled(self, before: Iterate, now: Iterate) -> bool:
        model = now.model
        if not now.held_out.any():
            return self._has_settled(now, before) and (now.verdict.at_noise or not _progresses(before, now))
        if model.cycles < FEWEST_CYCLES - 1:  # gains and spectra take a cycle to follow the sky
            return now.verdict.at_noise and not model.calibrates and model.terms == 1
        return now.verdict.at_noise or not _progresses(before, now)

    def _has_settled(self, now: Iterate, before: Iterate) -> bool:
        if now.model.cycles >= FEWEST_CYCLES:
            return True
        if now.model.cycles == FEWEST_CYCLES - 1 and now.verdict.at_noise and self.cycles.is_at_rest(now):
            return True
        change = abs(now.images[0][NATURAL] - before.images[0][NATURAL]).max()
        return bool(change < self.cycles.thermal_rms(now))

    def _fewest_terms(self, best: Iterate) -> Iterate:
        """Without the terms beyond a spectrum's curvature, if prediction is as good."""
        while best.model.terms > max(3, self.remedies.start.terms):
            simpler = self.cycles.judged(best.model.with_terms(best.model.terms - 1), best.held_out)
            if best.test.gain(simpler.chi2, best.chi2) > 0:
                break
            best = simpler
        return best

    def _finished(self, best: Iterate) -> Iterate:
        """With the held-out baselines fitted too."""
        if not best.held_out.any() and not self.most_passes:
            return best
        self.cycles.probed_terms = 0
        now = joined = self.cycles.all_fitted(best)
        for _ in range(MOST_FINAL_CYCLES):
            if self._is_stopped(now):
                break
            before, now = now, self._cycle(now, validating=False)
            if not self._has_settled(now, before):
                continue
            if now.verdict.at_noise or (before is not joined and not _progresses(before, now)):
                break
        return now

    def _cycle(self, now: Iterate, validating: bool) -> Iterate:
        passes = self.cycles.solvers(now)[0].cycle_passes
        now = self.cycles.improved(
            now, min(passes, (self.most_passes or 2**30) - self.cycles.passes), validating
        )
        verdict = now.verdict
        self.history.append(verdict.fitted.chi2)
        log.debug(
            f"Cycle {len(self.history) - 1}: {now.model};"
            f" fitted {verdict.fitted}; held out {verdict.held_out}"
        )
        self.report(1 - 0.6 ** (len(self.history) - 1), verdict.fitted.chi2 / verdict.noise_scale**2)
        if validating and time.monotonic() - self._saved > CHECKPOINT_SECONDS:
            self._save(now.model)
        return now

    def _is_stopped(self, now: Iterate, reserve: int = 0) -> bool:
        """By the user's limits, if `reserve` cycles are kept for the end."""
        kept = reserve * self.cycles.solvers(now)[0].cycle_passes if self.most_passes else 0
        if self.most_passes and self.cycles.passes + kept >= self.most_passes:
            return True
        if not (self.nsigma or self.threshold) or now.verdict.is_overfitted:
            return False
        limit = max((self.nsigma or 0) * self.cycles.thermal_rms(now), self.threshold or 0)
        return bool(abs(now.images[0][NATURAL] * self.cycles.mask).max() < limit)

    def _save(self, model: Model, is_best: bool = False) -> None:
        if self.checkpoints:
            progress = {
                "history": self.history,
                "is_best": is_best,
                "passes": self.cycles.passes,
                "psf_holds": self.cycles.psf_holds,
            }
            self.checkpoints.save(
                self.name, model.stored() | {name: np.array(one) for name, one in progress.items()}
            )
        self._saved = time.monotonic()

    def _resumed(self, first: Iterate) -> tuple[Iterate, bool]:
        """The checkpoint's iterate if there is one, and whether it was the best."""
        self.history = [first.verdict.fitted.chi2]
        if not (saved := self.checkpoints and self.checkpoints.load(self.name)):
            return first, False
        self.history, self.cycles.passes = saved["history"].tolist(), int(saved["passes"])
        self.cycles.psf_holds = bool(saved["psf_holds"])
        log.info(f"Resuming after {self.cycles.passes} passes")
        model = Model.restored(saved, first.model, self.cycles.cells)
        return self.cycles.judged(model, first.held_out), bool(saved["is_best"])


def _progresses(before: Iterate, after: Iterate) -> bool:
    """A few baselines that no model predicts can hold up the held-out image while the rest improve."""
    old, new = before.verdict, after.verdict
    if new.held_out.image_rms < PROGRESS * old.held_out.image_rms:
        return True
    return (
        not new.is_overfitted
        and new.fitted.image_rms < PROGRESS * old.fitted.image_rms
        and after.test.improves(before.chi2, after.chi2)
    )
