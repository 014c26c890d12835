"""Least squares for given components, by Levenberg and Marquardt, with the gains projected out."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kinems.gaussian_fit.epoch import Epoch
from kinems.gaussian_fit.gains import GainCurvature, Stations
from kinems.gaussian_fit.model import EAST, FLUX, INDEX, NORTH, PARAMETERS, PLUS, VARIANCE, Model

GAIN_STEPS = 2  # after each step of the components
FEW_DEGREES = 20  # of freedom, too few to show that the noise is less than stated


@dataclass(frozen=True)
class Fit:
    """A model and its gains, against one epoch."""

    epoch: Epoch
    model: Model
    patterns: np.ndarray  # the model's
    stations: Stations | None = None  # None if the data are taken as calibrated
    log_gains: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (slot, station)

    @classmethod
    def of(cls, epoch: Epoch, model: Model, stations: Stations | None = None) -> "Fit":
        """With gains solved from nothing, if there are `stations`."""
        fit = cls(epoch, model, model.patterns(epoch))
        if stations is None:
            return fit
        fit = replace(fit, stations=stations, log_gains=stations.first_phases(fit.sky))
        return fit.with_gains_solved().with_gains_solved().sparing_bad_scans()

    def sparing_bad_scans(self) -> "Fit":
        """The prior would hide a faint source's, so they are sought in gains that are all free to drift."""
        assert self.stations
        free = replace(self, stations=replace(self.stations, bad_scans=True)).with_gains_solved()
        stations = self.stations.sparing_bad_scans(free.log_gains)
        log_gains = np.where(stations.bad_scans, free.log_gains, self.log_gains)
        return replace(self, stations=stations, log_gains=log_gains).with_gains_solved()

    def with_model(self, model: Model) -> "Fit":
        return replace(self, model=model, patterns=model.patterns(self.epoch)).with_gains_solved()

    def moved(self, offset: np.ndarray) -> "Fit":
        """By radians east and north, with the gains' phases solved anew to make up for it."""
        moved = Fit.of(self.epoch, self.model.moved(offset), self.stations)
        log_gains = self.log_gains.real + 1j * moved.log_gains.imag
        return replace(moved, stations=self.stations, log_gains=log_gains).with_gains_solved()

    def with_gains_solved(self) -> "Fit":
        if self.stations is None:
            return self
        fit, curvature = self, self.gain_curvature
        for _ in range(GAIN_STEPS):
            amplitude, phase = curvature.solved(fit._gain_pulls(curvature))[..., 0]
            fit = replace(fit, log_gains=fit.log_gains + amplitude.clip(-0.5, 0.5) + 1j * phase.clip(-1, 1))
        return fit

    @cached_property
    def sky(self) -> np.ndarray:
        """The model's visibilities in Jy."""
        return self.model.values[:, FLUX] @ self.patterns

    @cached_property
    def gain(self) -> np.ndarray:
        """g₁ g₂* for each sample."""
        return self.stations.on_baselines(self.log_gains) if self.stations else np.ones(len(self.epoch))

    @cached_property
    def residual(self) -> np.ndarray:
        """In sigmas, with the gains' phases taken out."""
        size = abs(self.gain)
        return (self.epoch.vis * self.gain.conj() / size - size * self.sky) / self.epoch.sigma

    @cached_property
    def chi2(self) -> float:
        return float(np.vdot(self.residual, self.residual).real)

    @cached_property
    def cost(self) -> float:
        """χ² and the gains' prior."""
        if self.stations is None:
            return self.chi2
        return self.chi2 + float((self.log_gains.real * self.stations.prior_pull(self.log_gains)).sum())

    @cached_property
    def freedom(self) -> float:
        gains = sum(self.gain_curvature.counts) if self.stations else 0
        return max(2 * len(self.epoch) - self.model.free.sum() - gains, 1.0)

    @property
    def reduced_chi2(self) -> float:
        return self.chi2 / self.freedom

    @property
    def unexplained(self) -> float:
        """The share of the data's power that is neither model nor noise."""
        return (self.chi2 - self.freedom) / float((abs(self.epoch.vis / self.epoch.sigma) ** 2).sum())

    @cached_property
    def inflation(self) -> float:
        """The factor by which the misfit raises every variance above what the stated noise gives.

        What a model lacks is alike in neighbouring samples, and so does more harm than χ² shows.
        """
        power, terms = self.epoch.coherent_power(self.residual)
        parameters = self.model.free.sum()
        left = terms * min(1, (self.freedom + parameters) / (2 * len(self.epoch))) - parameters
        floor = 1.0 if self.freedom < FEW_DEGREES else min(1.0, 1.25 * self.reduced_chi2)
        return max(power / left if left >= FEW_DEGREES else 0, self.reduced_chi2, floor, 1e-12)

    @cached_property
    def gain_curvature(self) -> GainCurvature:
        assert self.stations
        return GainCurvature(self.stations, abs(self.gain * self.sky) / self.epoch.sigma)

    @cached_property
    def _turn(self) -> np.ndarray:
        """Takes the model's phase out of a sample."""
        return (self.sky.conj() + 1e-30) / abs(self.sky + 1e-30)

    def _gain_pulls(self, curvature: GainCurvature) -> np.ndarray:
        pulls = curvature.pulls((self.residual * self._turn)[None])
        pulls[0, ..., 0] -= curvature.stations.prior_pull(self.log_gains)
        return pulls

    def normal_equations(self, extra: Model | None = None) -> tuple[np.ndarray, np.ndarray]:
        """JᵀJ and Jᵀr for the free parameters, then for those of an `extra` model that is not yet added."""
        model, patterns = self.model, self.patterns
        if extra is not None:
            model, patterns = model + extra, np.vstack([patterns, extra.patterns(self.epoch)])
        turn = self._turn if self.stations else 1.0
        slopes = model.slopes(self.epoch, patterns * (abs(self.gain) / self.epoch.sigma * turn))
        flat = slopes.view(float)
        curvature, pull = flat @ flat.T, flat @ (self.residual * turn).astype(complex).view(float)
        if self.stations:
            pulls = self.gain_curvature.pulls(slopes)
            answers = self.gain_curvature.solved(pulls).reshape(-1, len(slopes)).T
            curvature -= answers @ pulls.reshape(-1, len(slopes))
            pull -= answers @ self._gain_pulls(self.gain_curvature).ravel()
        return curvature, pull

    def admits(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What the data say of adding any one of the components (other, parameter), if all else moves too.

        Gives the pull on its flux and the curvature, each (other,), and what each Jy of it takes from the
        free parameters, (parameter, other).
        """
        trial = Model(others, np.broadcast_to(np.equal(PARAMETERS, FLUX), others.shape))
        (curvature, pull), old = self.normal_equations(trial), self.model.free.sum()
        room = inverse(curvature[:old, :old] + np.diag(self.inflation * self.ridge)) @ curvature[:old, old:]
        own = np.diag(curvature)[old:]
        left = np.maximum(own - (curvature[:old, old:] * room).sum(axis=0), 1e-9 * abs(own) + 1e-300)
        return pull[old:] - pull[:old] @ room, left, room

    @cached_property
    def _equations(self) -> tuple[np.ndarray, np.ndarray]:
        return self.normal_equations()

    @cached_property
    def ridge(self) -> np.ndarray:
        """For each free parameter, 1/range², which keeps finite what the data leave free.

        With free phases, the core's place is held instead.
        """
        model, epoch = self.model, self.epoch
        ranges = np.ones(model.values.shape)
        ranges[:, FLUX] = abs(epoch.vis).max()
        ranges[:, [EAST, NORTH]] = epoch.radius
        ranges[:, VARIANCE] = epoch.radius**2
        ranges[:, PLUS:INDEX], ranges[:, INDEX] = 1.0, 10.0
        if self.stations and model.free[:, EAST].all():
            ranges[model.core(epoch.fringe), [EAST, NORTH]] = 1e-7 * epoch.fringe
        return ranges[model.free] ** -2.0

    @cached_property
    def covariance(self) -> np.ndarray:
        """(component, parameter, component, parameter), with the gains' freedom and the misfit in it."""
        size = self.model.values.size
        full, free = np.zeros((size, size)), np.flatnonzero(self.model.free)
        if len(free):
            full[np.ix_(free, free)] = inverse(self._equations[0] / self.inflation + np.diag(self.ridge))
        return full.reshape((len(self.model), len(PARAMETERS)) * 2)

    @property
    def errors(self) -> np.ndarray:
        """(component, parameter)."""
        return np.sqrt(np.einsum("ijij->ij", self.covariance).clip(min=0))

    def improved(self, steps: int, tolerance: float) -> "Fit":
        """After at most so many steps; fewer, once one gains less than `tolerance` in the inflated χ²."""
        fit, damping = self, 1e-4
        for _ in range(steps if self.model.free.any() else 0):
            enough = tolerance * fit.inflation
            while True:
                step, expected = fit._step(damping)
                if expected < enough / 4 or damping > 1e4:
                    return fit
                trial = fit.with_model(fit.model.stepped(step))
                if trial.cost < fit.cost:
                    break
                damping = max(10 * damping, 1e-5)
            gained, fit = fit.cost - trial.cost, trial
            if gained < enough and damping <= 1e-4:
                break
            damping *= 0.1 if gained > 0.5 * expected else 1
        return fit

    def _step(self, damping: float) -> tuple[np.ndarray, float]:
        """And by how much it should lower χ². A size that would turn negative stops at zero."""
        (curvature, pull), model = self._equations, self.model
        damped = curvature + np.diag(damping * np.diag(curvature) + self.inflation * self.ridge)
        values, is_size = model.values[model.free], np.nonzero(model.free)[1] == VARIANCE
        step, is_held = np.zeros(len(pull)), is_size & (values == 0) & (pull < 0)
        while True:
            step[is_held], moving = -values[is_held], ~is_held
            rest = pull[moving] - damped[np.ix_(moving, is_held)] @ step[is_held]
            step[moving] = inverse(damped[np.ix_(moving, moving)]) @ rest
            if not (is_over := is_size & moving & (values + step < 0)).any():
                break
            is_held |= is_over
        expected = step @ (2 * pull - curvature @ step)
        return step, float(expected if expected > 0 else np.inf if step.any() else 0)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a symmetric matrix whose rows have very different units."""
    scale = np.outer(*[abs(np.diag(matrix)) ** -0.5] * 2)
    return np.linalg.inv(matrix * scale + 1e-12 * np.eye(len(matrix))) * scale
