"""Fine-tuning a network to the observation that it is about to image."""

import logging
from dataclasses import replace

from kinems.data.observation import Observation
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Job, Progress
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.training.coverages import measured_coverage
from kinems.solvers.learned.training.examples import TRUE, Simulator
from kinems.solvers.learned.training.steps import COHORTS, Regime
from kinems.solvers.learned.training.trainer import Budget, Trainer

log = logging.getLogger(__name__)

SIZE = 64


def fine_tuned(
    network: Network, observation: Observation, grid: ImageGrid, seconds: float, seed: int, progress: Progress
) -> Network:
    """`network` after `seconds` of training on this coverage, or as it was if that does not help."""
    coverage = measured_coverage(observation.visibilities.blocks(), replace(grid, size=SIZE))
    trainer = Trainer(
        Regime(network.name, False, COHORTS), Simulator(SIZE, coverage=coverage), "true",
        Budget(seconds=seconds), seed, Job(progress=progress), validations=0,
    )  # fmt: skip
    tuned, steps = trainer.train(network, tuning=True)
    before, after = (sum(trainer.validate(one, TRUE)) / 2 for one in (network, tuned))
    verdict = "" if after > before else ", so the earlier weights are kept"
    log.info(
        f"{steps:,} steps of fine-tuning changed the score on test skies by {after - before:+.2f} dB{verdict}"
    )
    return tuned if after > before else network
