"""From a start, or from nothing, to as many components as the data call for."""

from dataclasses import dataclass, replace

import numpy as np

from kinems.gaussian_fit.candidates import with_one_more
from kinems.gaussian_fit.epoch import Epoch
from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.gains import USUAL_ERROR, Stations
from kinems.gaussian_fit.model import EAST, FLUX, NORTH, PARAMETERS, PLACE, VARIANCE, Model
from kinems.measurement.wgridder import WGridder
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import ImageGrid

SIGNIFICANT = 36.0  # the χ² that a component must gain, which noise seldom gives anywhere in a field
TRIES = 3  # candidates that must fail before the search ends
ROUGH, FINE = (12, 2.0), (100, 0.01)  # most steps, and tolerance
WIDE_BAND = 0.1  # of the frequency; across it each component has a spectral index
CLOSURE_WIDTH = 1.0  # a prior on ln |g| that says next to nothing
OVER_MISFIT = 14.0  # of that, what counts against the misfit, which is a single pattern and no random field
COHERENT = 0.05  # the most of the data's power that a fit without gains leaves, if phases hold the position
GAINS_MATTER = 2.0  # the factor by which they must lower χ², unless they bring it to the noise
SELF_CALIBRATED = 0.05  # the rms phase in radians, and fractional misfit, below which data look so
AT_NOISE = 1.6  # the largest inflation that noise alone explains
FREE = {"point": (1, 1, 1, 0, 0, 0), "round": (1, 1, 1, 1, 0, 0), "elliptical": (1, 1, 1, 1, 1, 1)}


@dataclass(frozen=True)
class Search:
    epoch: Epoch
    most: int  # components
    shape: str = "round"  # of new ones
    gains: str = "auto"  # or none, fit or closures
    gain_error: float | None = None  # of a station's steady amplitude; None to measure it
    over_misfit: float = OVER_MISFIT
    significant: float = SIGNIFICANT

    @property
    def free(self) -> np.ndarray:
        """A new component's free parameters."""
        is_wide = np.ptp(self.epoch.factors[-1]) > WIDE_BAND
        return np.array([*FREE[self.shape], is_wide], bool)

    def run(self, start: Model | None = None, keep: bool = False) -> Fit:
        """With `keep`, none of the start's components is dropped. The core comes first, then the nearest."""
        start = Model.empty() if start is None else start
        fit = None
        if self.gains in ("auto", "none"):
            fit = self._searched(Fit.of(self.epoch, start), keep)
        if fit is None or (self.gains == "auto" and self._may_need_gains(fit)):
            with_gains = self._anchored(self._searched(self._self_calibrated(start), keep), start, fit)
            if fit is None or _is_much_better(with_gains, fit):
                fit = with_gains
            elif not keep:  # its components may still be the better start
                other = self._searched(Fit.of(self.epoch, with_gains.model), keep=True)
                fit = other if other.cost < fit.cost - self._threshold(other.inflation) / 4 else fit
        return self._ordered(fit)

    def describing(self, image: np.ndarray, grid: ImageGrid) -> Model:
        """The components of a (y, x) image, as far as the data would show them, and with the data's flux."""
        vis = (
            WGridder.of_wavelengths(grid, self.epoch.uvw, 1).forward(image.astype(np.float32)).astype(complex)
        )
        weighted = abs(vis) / self.epoch.sigma**2
        vis *= weighted @ abs(self.epoch.vis) / (weighted @ abs(vis))
        exact = replace(self, epoch=replace(self.epoch, vis=vis))
        return exact._grown(Fit.of(exact.epoch, Model.empty()), least_inflation=1.0).model

    def _threshold(self, inflation: float) -> float:
        """The χ² that a component must be worth."""
        return max(self.significant * min(inflation, AT_NOISE), self.over_misfit * inflation)

    def _searched(self, fit: Fit, keep: bool) -> Fit:
        fit = self._grown(fit.improved(*FINE if keep else ROUGH), keep=keep)
        if fit.stations and self.gains != "closures":
            for _ in range(2):
                fit = self._grown(self._with_measured_priors(fit).improved(*ROUGH), keep=keep)
        return fit.improved(*FINE)

    def _grown(self, fit: Fit, least_inflation: float = 0.0, keep: bool = False) -> Fit:
        fit = fit if keep else self._pruned(fit)
        for _ in range(2 * self.most):
            if len(fit.model) >= self.most or fit.freedom < 2 * self.free.sum():
                break
            for model in with_one_more(fit, self.free)[:TRIES]:
                trial = fit.with_model(model).improved(*ROUGH)
                if fit.cost - trial.cost > self._threshold(max(trial.inflation, least_inflation)):
                    fit = trial if keep else self._pruned(trial)
                    break
            else:
                break
        return fit

    def _pruned(self, fit: Fit) -> Fit:
        """Without the components that the others can stand in for."""
        while len(fit.model) > 1:
            flux = fit.model.values[:, FLUX]
            sigmas = abs(flux) / (fit.errors[:, FLUX] + 1e-300)
            if sigmas.min() ** 2 > self.significant:
                break
            trial = fit.with_model(_merged(fit.model, int(sigmas.argmin()), self.epoch.fringe)).improved(
                *ROUGH
            )
            if trial.cost - fit.cost > 0.7 * self._threshold(fit.inflation):
                break
            fit = trial
        return fit

    def _self_calibrated(self, start: Model) -> Fit:
        """Without a start, against one component at the centre."""
        if not len(start):
            size = self.epoch.fringe / 4 * self.free[VARIANCE]
            point = Gaussians.points(np.quantile(abs(self.epoch.vis), [0.7]), np.zeros(1), np.zeros(1))
            start = Model.of(replace(point, major=np.array([size]), minor=np.array([size])), self.free)
        stations = Stations(self.epoch, self.gain_error or USUAL_ERROR)
        if self.gains == "closures":
            stations = Stations(self.epoch, CLOSURE_WIDTH, CLOSURE_WIDTH)
        return Fit.of(self.epoch, start, stations)

    def _with_measured_priors(self, fit: Fit) -> Fit:
        fit = fit.sparing_bad_scans()
        for _ in range(3):
            stations = fit.gain_curvature.measured_priors(fit.log_gains, 1.0, self.gain_error is None)
            fit = replace(fit, stations=stations).with_gains_solved()
        return fit

    def _may_need_gains(self, fit: Fit) -> bool:
        return max(fit.inflation, fit.reduced_chi2) > AT_NOISE and self.epoch.stations.max() >= 2

    def _anchored(self, fit: Fit, start: Model, plain: Fit | None) -> Fit:
        """Free phases lose the position, so the model is put where the data's own phases have it.

        If the `plain` fit, without gains, shows that they have none, the core goes where the start has its
        own, or to the centre.
        """
        if not fit.model.free[:, PLACE].all():
            return fit
        is_coherent = plain is not None and len(plain.model) > 0 and plain.unexplained < COHERENT
        start = plain.model if plain and is_coherent else start
        wanted = start.values[start.core(self.epoch.fringe), PLACE] if len(start) else 0.0
        model = fit.model.moved(wanted - fit.model.values[fit.model.core(self.epoch.fringe), PLACE])
        for _ in range(6 * is_coherent):
            sliding = replace(
                model, free=np.broadcast_to(np.isin(PARAMETERS, (EAST, NORTH)), model.free.shape)
            )
            curvature, pull = Fit.of(self.epoch, sliding).normal_equations()
            together = np.tile(np.eye(2), len(model))
            model = model.moved(np.linalg.lstsq(together @ curvature @ together.T, together @ pull)[0])
        return fit.moved(model.values[:, PLACE] - fit.model.values[:, PLACE])

    def _ordered(self, fit: Fit) -> Fit:
        if not len(fit.model):
            return fit
        places = fit.model.values[:, PLACE]
        distance = np.hypot(*(places - places[core := fit.model.core(self.epoch.fringe)]).T)
        distance[core] = -1
        order = distance.argsort()
        return replace(fit, model=fit.model[order], patterns=fit.patterns[order])


def _is_much_better(with_gains: Fit, without: Fit) -> bool:
    """Gains absorb some of any misfit, and noise too, so they must do much better than that."""
    if with_gains.inflation < AT_NOISE:
        return without.inflation > AT_NOISE * max(with_gains.inflation, 1.0)
    # Data that are already self-calibrated would only trade the core's size for the outer stations' gains.
    phases = np.average(np.angle(with_gains.gain) ** 2, weights=with_gains.gain_curvature.snr**2)
    is_calibrated = max(phases, without.unexplained) < SELF_CALIBRATED**2
    return not is_calibrated and without.reduced_chi2 > GAINS_MATTER * max(with_gains.reduced_chi2, 1.0)


def _merged(model: Model, one: int, fringe: float) -> Model:
    """Without component `one`. The nearest takes its flux, if the two overlap."""
    gone, rest = model.values[one], model[np.arange(len(model)) != one]
    distance = np.hypot(*(rest.values[:, PLACE] - gone[PLACE]).T) / np.maximum(rest.fwhm, fringe)
    if distance.min() < 1:
        heir = rest.values[distance.argmin()]
        share = abs(gone[FLUX]) / (abs(gone[FLUX]) + abs(heir[FLUX]))
        heir[PLACE.start : VARIANCE + 1] += share * (gone - heir)[PLACE.start : VARIANCE + 1]
        heir[FLUX] += gone[FLUX]
    return rest
