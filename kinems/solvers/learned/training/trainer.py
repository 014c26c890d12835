"""The training loop: strategies, the learning rate, validation and checkpoints."""

import logging
import time
from dataclasses import dataclass, replace

import jax
import numpy as np

from kinems.errors import FitError
from kinems.solvers.interface import Job
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.training.examples import DISTRIBUTION, SINGLE, TRUE, Simulator
from kinems.solvers.learned.training.steps import Regime, State, cohort, evaluate, first_state, train_step
from kinems.solvers.pytrees import numbered_leaves, restored_tree, tree_fingerprint

log = logging.getLogger(__name__)

COVERAGES = {"true": TRUE, "single": SINGLE, "distribution": DISTRIBUTION}
TRANSFER_SHARE = 1 / 11  # the paper's 100 epochs after 1,000
PATIENCE = 50  # steps in a row without a finite gradient
RATE, PAPER_RATE = 2e-3, 1e-3
TUNING = 0.015  # of the rate for each image in a batch, for weights that are already trained
WARM_UP_STEPS = 100
CHECKPOINT_SECONDS = 30.0
VALIDATION_SEED, VALIDATION_EXAMPLES, VALIDATIONS = 2**31 - 1, 32, 5


@dataclass(frozen=True)
class Budget:
    """Training ends with whichever runs out first."""

    steps: int | None = None
    seconds: float | None = None

    def spent(self, steps: int, seconds: float) -> float:
        return max(steps / (self.steps or np.inf), seconds / (self.seconds or np.inf))


@dataclass(frozen=True)
class Trainer:
    regime: Regime
    simulator: Simulator
    strategy: str
    budget: Budget
    seed: int
    job: Job

    def train(self, network: Network, tuning: bool = False) -> tuple[Network, int]:
        """The trained network, and the steps taken. With `tuning`, the learning rate is lower."""
        state, name = first_state(self.regime, network.variables), self._fingerprint(network)
        state, step, seconds = self._resumed(name, state)
        started, saved = time.monotonic() - seconds, time.monotonic()
        recent: list[jax.Array] = []
        older, validated = None, int(VALIDATIONS * self.budget.spent(step, seconds))
        try:
            while (spent := self.budget.spent(step, time.monotonic() - started)) < 1:
                which, rate = self._schedule(spent, step, tuning)
                fresh = cohort(self.regime, self.simulator, self.seed, step, which)
                older = [fresh] * (self.regime.cohorts - 1) if older is None else older
                state, older, sound = train_step(self.regime, state, older, fresh, np.float32(rate))
                step, recent = step + 1, [*recent[-PATIENCE:], sound]
                # Waiting for the newest steps would leave an accelerator idle.
                if not any(reversed(recent[:-2])) and len(recent) > PATIENCE:
                    raise FitError("Training diverged. Try another --seed or a larger --batch.")
                self.job.progress("Training", spent, None)
                if int(VALIDATIONS * spent) > validated:
                    validated += 1
                    snr, log_snr = self.validate(replace(network, variables=state.variables), DISTRIBUTION)
                    log.info(f"Step {step:,}: SNR {snr:.1f} dB, log-SNR {log_snr:.1f} dB on unseen coverages")
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    saved = time.monotonic()
                    self._save(name, state, step, saved - started)
        finally:
            self._save(name, state, step, time.monotonic() - started)
        return replace(network, variables=jax.device_get(state.variables)), step

    def validate(self, network: Network, which: int) -> tuple[float, float]:
        """Mean SNR and log-SNR in dB, on skies and noise that training never draws."""
        found = []
        for number in range(-(-VALIDATION_EXAMPLES * self.regime.cohorts // self.regime.batch)):
            examples = cohort(self.regime, self.simulator, VALIDATION_SEED, 2**31 - 1 - number, which)
            has_sky = (np.asarray(examples.problem.signed) == 0) & np.asarray(examples.truth).any(axis=(1, 2))
            found += list(np.asarray(evaluate(self.regime, network.variables, examples))[has_sky])
        snr, log_snr = np.mean(found, axis=0).tolist()
        return snr, log_snr

    def _schedule(self, spent: float, step: int, tuning: bool) -> tuple[int, float]:
        """Which coverage to train on, and the learning rate."""
        base, _, transfer = self.strategy.partition("-")
        which, end = COVERAGES[base], 1 - TRANSFER_SHARE * bool(transfer)
        if spent < end:
            spent /= end
        else:
            which, spent, tuning = TRUE, (spent - end) / TRANSFER_SHARE, True
        if self.regime.paper:
            return which, PAPER_RATE
        peak = RATE * (min(0.3, TUNING * self.regime.batch) if tuning else 1)
        return which, peak * min(1, (step + 1) / WARM_UP_STEPS, (1 - spent) / 0.8)

    def _fingerprint(self, network: Network) -> str:
        """Names the checkpoint, so that only the very same training resumes from it."""
        tree = self.simulator, network.variables
        return tree_fingerprint(
            (self.regime, self.strategy, self.budget, self.seed, jax.tree.structure(tree)), tree
        )

    def _resumed(self, name: str, state: State) -> tuple[State, int, float]:
        saved = self.job.checkpoints and self.job.checkpoints.load(name)
        if not saved:
            return state, 0, 0.0
        state, step, seconds = restored_tree((state, 0, 0.0), saved)
        log.info(f"Resuming at step {int(step):,}")
        return state, int(step), float(seconds)

    def _save(self, name: str, *parts: object) -> None:
        if self.job.checkpoints is not None:
            self.job.checkpoints.save(name, numbered_leaves(parts))
