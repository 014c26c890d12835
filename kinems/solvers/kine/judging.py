"""The shared verdict on a field: the samples that it is tested on, and how well it predicts them."""

from dataclasses import dataclass, replace

import numpy as np

from kinems.data.noise import Noise
from kinems.data.observation import Observation
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.calibration import self_calibrate
from kinems.solvers.kine.data.gains import gain_problem, solved_variance
from kinems.solvers.kine.data.preparation import Prepared
from kinems.solvers.kine.data.samples import Samples, runs
from kinems.solvers.kine.plan.planning import Plan
from kinems.solvers.kine.training.objective import SHORT_SHARE
from kinems.units import SPEED_OF_LIGHT
from kinems.validation.held_out import FEWEST_STATIONS, held_out_baselines
from kinems.validation.tally import Tally
from kinems.validation.verdict import Score, Verdict

LEAST_LEFT = 0.1  # of a sample's variance, once gains have been fitted to it


def held_out_samples(observation: Observation, prepared: Prepared, grid: ImageGrid) -> np.ndarray:
    """True for the samples on held-out baselines, in the frames that have sites enough to spare them."""
    samples, twins = prepared.samples, prepared.within_sites.stations[:, 1]
    if prepared.rapid:  # a frame has so few samples that its flux would suffer
        return np.zeros(len(samples), bool)
    uv_cell = SPEED_OF_LIGHT / observation.census.passband.middle / grid.width
    baselines = held_out_baselines(observation.visibilities.positions, np.unique(samples.stations), uv_cell)
    shortest = samples.length <= np.quantile(samples.length, SHORT_SHARE)
    baselines[*samples.stations[shortest].T] = False  # nothing else gives the total flux
    held = baselines[*samples.stations.T]
    for run in runs(samples.frame):
        sites = np.setdiff1d(samples.stations[run], twins)
        held[run] &= len(sites) >= FEWEST_STATIONS and not held[run].all()
    return held


@dataclass(frozen=True)
class Prediction:
    """Stokes I beside a model's, in units of the flux."""

    samples: Samples  # calibrated; `sigma` is what a right model would leave of each
    model: np.ndarray  # (sample,)
    held_out: np.ndarray  # (sample,)
    grid: ImageGrid
    epoch: np.ndarray  # (frame,)

    @classmethod
    def of(cls, plan: Plan, model: np.ndarray, held_out: np.ndarray, budget: float) -> "Prediction":
        """Any gains are solved without the `held_out` samples. `budget` is as in --noise-budget.

        The gains' own noise, v = |V|² var(ln g₁g₂*), adds to the variance of a held-out sample. It was taken
        from the fitted ones, whose variance is σ² − v.
        """
        samples = plan.unit_samples().with_noise_budget(budget)
        if plan.gains == "none":
            return cls(samples, model, held_out, plan.grid, plan.prepared.epoch)
        fitted, error = samples.ignoring(held_out), plan.data_model.gain_error
        jones, _ = self_calibrate(fitted, model, error, plan.prepared.averaged.unit_gains)
        solved = np.concatenate([solved_variance(gain_problem(frame, error)) for frame in fitted.by_frame()])
        share = solved * samples.snr**2
        variance = np.where(held_out, 1 + share, np.maximum(1 - share, LEAST_LEFT))
        samples = replace(samples, sigma=samples.sigma * np.sqrt(variance)[:, None]).calibrated(jones)
        return cls(samples, model, held_out, plan.grid, plan.prepared.epoch)[np.isfinite(solved)]

    def __getitem__(self, chosen: np.ndarray | slice) -> "Prediction":
        return replace(
            self, samples=self.samples[chosen], model=self.model[chosen], held_out=self.held_out[chosen]
        )

    def verdict(self, noise: Noise) -> Verdict:
        fitted = self[~self.held_out]._score()
        held = self[self.held_out]._score() if self.held_out.any() else fitted
        return Verdict(fitted, held, noise, scaled=True)

    def without_model(self) -> "Prediction":
        return replace(self, model=np.zeros_like(self.model))

    def _score(self) -> Score:
        samples = self.samples
        residual, weight = samples.vis[:, 0] - self.model, samples.sigma[:, 0] ** -2.0
        tally = Tally.of_samples(
            samples.stations, samples.stations.max() + 1, weight, weight * abs(residual) ** 2
        )
        power = sum(  # each epoch has an image of its own, and their noises add in quadrature
            WGridder.of_wavelengths(self.grid, samples.uvw[run], 1)
            .adjoint((weight * residual)[run])
            .astype(float)
            ** 2
            for run in runs(self.epoch[samples.frame])
        )
        return Score.of(tally, tally.samples > 0, np.sqrt(power))
