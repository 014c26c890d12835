"""A major cycle: a solver improves the sky, the gains are solved, and the exact residual is judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kinems.calibration.gain_sums import Cells
from kinems.calibration.reweighting import Reweighting, hides_outliers
from kinems.calibration.self_calibration import GainFit, ladder
from kinems.data.noise import Noise
from kinems.imaging.iterate import Iterate, Model, self_calibration
from kinems.imaging.outside_sources import uncovered
from kinems.imaging.residuals import PlaneData, Residuals
from kinems.measurement.hessian import Hessian
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.runtime.shelf import Shelf
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel
from kinems.sky.spans import Spans
from kinems.sky.spectrum import Passband
from kinems.solvers.boxed import BoxedSolver
from kinems.solvers.interface import SkyFit, Solver, SolverMaker
from kinems.validation.verdict import Score, Verdict

DEEPEST = 3e5  # the most dynamic range that single precision and the gridder's accuracy allow
ABSORBED = 0.7  # a fit can take the residual this far below the noise
CAUTION = 0.3  # of the held-out residual: the noise that a cautious solver is given
DESCENT = 0.7  # and it falls at least this fast, until prediction stops improving
DRIFT = 0.3  # of the residual; while the PSF mispredicts more, each pass has its own exact residual
STALE = 0.03  # the share of the weights that may change before the PSF is made again


@dataclass
class Cycles:
    """For one frame and Stokes parameter. It keeps the PSFs and the solvers while they still apply."""

    data: PlaneData
    make_solver: SolverMaker
    noise: Noise
    mask: np.ndarray  # (y, x), true where emission may lie
    cells: Cells | None  # None if gains are not to be solved
    fixed_interval: bool = False  # the user chose the cells' length
    probed_terms: int = 1  # up to this many, the residual of one more spectral term is imaged
    peak: float = 1.0  # of the dirty image, in Jy/beam
    passes: int = 0
    psf_holds: bool = True  # it predicted the last residual well enough
    shelf: Shelf = field(default_factory=Shelf)  # for the images of iterates, of which the loop keeps several
    _drift: np.ndarray | None = None  # its last error over the change that it predicted, by weighting
    _hessian: Hessian | None = None
    _hessian_weights: np.ndarray = field(default_factory=lambda: np.zeros(1))
    _solvers: tuple[object, Sequence[Solver]] = None, ()

    @property
    def passband(self) -> Passband:
        return self.data.observation.census.passband

    def sky_models(self, model: Model) -> list[SkyModel]:
        return model.sky_models(self.passband, self.passband.middle)

    def judged(self, model: Model, held_out: np.ndarray) -> Iterate:
        """The model with its exact residuals."""
        terms = model.terms + (
            model.terms < self.probed_terms and any(sky.images.any() for sky in model.skies)
        )
        residuals = self.residuals(model, held_out, terms)
        if hides_outliers(residuals.tally, model.reweighting):
            fresh = Reweighting.of(residuals.tally)
            model = replace(model, reweighting=replace(fresh, factors=(model.reweighting or fresh).factors))
            residuals = self.residuals(model, held_out, terms)
        return self._scored(model, held_out, residuals)

    def all_fitted(self, now: Iterate) -> Iterate:
        """The same model with no baseline held out."""
        model, nothing = now.model, np.zeros_like(now.held_out)
        if model.reweighting and (model.reweighting.factors[now.held_out] < 1).any():
            factors = np.where(now.held_out, np.float32(1), model.reweighting.factors)  # they may be sound
            return self.judged(
                replace(model, reweighting=replace(model.reweighting, factors=factors)), nothing
            )
        if model.grids[1:] or model.terms > 1:
            return self.judged(model, nothing)
        return self.joined(now)

    def joined(self, now: Iterate) -> Iterate:
        """As `all_fitted`, but with no pass through the data, and so for term 0 on the first grid alone."""
        return self._scored(now.model, np.zeros_like(now.held_out), now.residuals.joined())

    def _scored(self, model: Model, held_out: np.ndarray, residuals: Residuals) -> Iterate:
        parts = (residuals.tally.weights(one).all() for one in (held_out, ~held_out))
        if residuals.held_out is not None and not all(parts):  # the data lack one kind of baseline
            return self.judged(model, np.zeros_like(held_out))
        fitted = held = Score.of(residuals.tally, ~held_out, residuals.fitted[0][FLAT])
        if residuals.held_out is not None:
            held = Score.of(residuals.tally, held_out, residuals.held_out[FLAT])
        put, tested = self.shelf.put, residuals.held_out
        residuals = replace(
            residuals,
            fitted=list(map(put, residuals.fitted)),
            held_out=None if tested is None else put(tested),
        )
        return Iterate(model, held_out, residuals, Verdict(fitted, held, self.noise))

    def residuals(self, model: Model, held_out: np.ndarray, terms: int, judging: bool = True) -> Residuals:
        """Unless `judging`, only what a solver needs."""
        models = self.sky_models(model) if any(sky.images.any() for sky in model.skies) else []
        cells = self.cells if judging else None
        self.shelf.release()
        return self.data.residuals(model.measurement, model.grids, models, held_out, terms, cells, judging)

    def improved(self, now: Iterate, passes: int, validating: bool) -> Iterate:
        """After one cycle of this many passes. Once `validating` ends, what it settled is kept."""
        solvers, depth, model = self.solvers(now), self._depth(now, validating), now.model
        noise, images, left = depth * self.hessian(now).noise, self._shelved(now.images), passes
        is_exact = solvers[0].psf_is_exact and not self.data.observation.visibilities.mosaic
        exact, since = images[0], 0  # the last exact residual, and the passes after it
        while True:
            has_sky = self.passes and model.skies[0].images.any()
            count = left if (self.psf_holds if has_sky else is_exact) else 1
            model, images = self._stepped(model, solvers, images, noise, count)
            left, since, self.passes = left - count, since + count, self.passes + count
            if not left:
                break
            if has_sky and not model.grids[1:] and self._would_hold(exact, images[0], passes):
                self.psf_holds = True
                continue
            predicted = images[0]
            images, chi2 = self._exact_images(model, now.held_out)
            # The noise may be known only from the residual, and then falls with it.
            depth = self._depth(now, validating, chi2)
            noise = depth * self.hessian(now).noise
            self._check_psf(exact, predicted, images[0], passes / since)
            exact, since = images[0], 0

        after = self.judged(
            replace(
                model,
                gains=model.gains if model.hands else self._gains(model, now, validating),
                hands=self.hand_gains(model, now, validating) if model.hands else (),
                reweighting=Reweighting.of(now.residuals.tally, model.weighs_baselines),
                depth=depth,
                cycles=model.cycles + 1,
            ),
            now.held_out,
        )
        if not model.calibrates:  # new gains change the residual too
            self._check_psf(exact, images[0], after.images[0], passes / since)
        return after

    def _stepped(
        self,
        model: Model,
        solvers: Sequence[Solver],
        images: list[np.ndarray],
        noise: np.ndarray,
        passes: int,
    ) -> tuple[Model, list[np.ndarray]]:
        """After these passes on each grid, and the residual images that the PSF predicts."""
        skies, predicted = [], []
        for solver, sky, own in zip(solvers, model.skies, images, strict=True):
            self.shelf.release()
            sky, own = solver.step(sky, own[: model.terms + 1], noise, passes)
            memory = None if sky.memory is None else self.shelf.put(sky.memory)
            skies.append(SkyFit(self.shelf.put(sky.images), memory, sky.ratios))
            predicted.append(own)
        return replace(model, skies=tuple(skies)), self._shelved(predicted)

    def _exact_images(self, model: Model, held_out: np.ndarray) -> tuple[list[np.ndarray], float]:
        """The fitted baselines' residuals in Jy/beam, and their reduced χ²."""
        residuals = self.residuals(model, held_out, model.terms, judging=False)
        return self._shelved(residuals.in_janskys(held_out)), residuals.tally.reduced_chi2(~held_out)

    def _shelved(self, images: list[np.ndarray]) -> list[np.ndarray]:
        return list(map(self.shelf.put, images))

    def _check_psf(self, before: np.ndarray, predicted: np.ndarray, exact: np.ndarray, growth: float) -> None:
        """`growth` is that of the PSF's error over a whole cycle."""
        error, change = _rms(exact[:2] - predicted[:2]), _rms(predicted[:2] - before[:2])
        self.psf_holds = bool((growth * error < DRIFT * _rms(exact[:2])).all())
        self._drift = error / change if change.all() else None

    def _would_hold(self, before: np.ndarray, predicted: np.ndarray, growth: float) -> bool:
        """The PSF's error is a steady share of each change, so after a small one it needs no checking."""
        if self._drift is None:
            return False
        error = self._drift * _rms(predicted[:2] - before[:2])
        return bool((growth * error < DRIFT * _rms(predicted[:2])).all())

    def is_at_rest(self, now: Iterate) -> bool:
        """Whether the last pass left the sky all but unchanged. Gains and spectra take longer to follow."""
        model, rms = now.model, self.thermal_rms(now)
        parts = zip(self.solvers(now), model.skies, strict=True)
        return (
            model.terms == 1
            and not model.calibrates
            and all(solver.is_at_rest(sky, rms) for solver, sky in parts)
        )

    def polished(self, now: Iterate) -> Model:
        noise = now.model.depth * self.hessian(now).noise
        parts = zip(self.solvers(now), now.model.skies, now.images, strict=True)
        return replace(
            now.model, skies=tuple(solver.polished(sky, images, noise) for solver, sky, images in parts)
        )

    def searched_gains(self, model: Model, residuals: Residuals, now: Iterate) -> GainFit | None:
        """The gains that best predict the held-out baselines of `now`."""
        if self.cells is None or not (solver := self_calibration(model, residuals, self.cells)):
            return None
        return solver.search(~now.held_out, now.test, self._intervals)

    def hessian(self, now: Iterate) -> Hessian:
        """Of the fitted baselines. Baselines that have only joined them are added to the last one."""
        model, weights, old = now.model, now.residuals.tally.weight * ~now.held_out, self._hessian_weights
        joined = (weights > 0) & (old == 0)
        stale = abs(weights - old)[~joined].sum() > STALE * weights.sum()
        if self._hessian is None or self._hessian.terms < model.terms or stale:
            self._hessian, self._solvers = None, (None, ())
            self.shelf.release()
            self._hessian = self.data.hessian(model.measurement, ~now.held_out, model.terms)
            self._hessian_weights = weights
        elif joined.any():
            self._solvers = None, ()
            self.shelf.release()
            more = self.data.hessian(model.measurement, joined, model.terms)
            self._hessian, self._hessian_weights = (
                self._hessian.truncated(model.terms) + more,
                old + weights * joined,
            )
        self._hessian = self._hessian.truncated(model.terms)
        return self._hessian

    def solvers(self, now: Iterate) -> Sequence[Solver]:
        """One for each grid."""
        model, hessian = now.model, self.hessian(now)
        if self._solvers[0] != (key := (model.grids, model.box, model.terms, model.signed)):
            threads = self.data.observation.visibilities.resources.threads

            def solver(grid: ImageGrid, mask: np.ndarray) -> Solver:
                cropped = hessian.cropped(grid.shape)
                return self.make_solver(cropped, grid, mask, self.peak, model.signed, threads)

            if box := model.box:
                within = solver(model.grids[0].part(*box.pixels), self.mask[box.pixels])
                of_field: Solver = BoxedSolver(within, box, hessian, threads)
            else:
                of_field = solver(model.grids[0], self.mask)
            outside = (
                solver(grid, uncovered(grid, model.grids[:n])) for n, grid in enumerate(model.grids) if n
            )
            self._solvers = key, [of_field, *outside]
        return self._solvers[1]

    def thermal_noise(self, now: Iterate) -> np.ndarray:
        """The rms of the residual under each weighting, (2,), in Jy/beam."""
        return self._floor(now) * self.hessian(now).noise

    def thermal_rms(self, now: Iterate) -> float:
        """Under natural weights."""
        return float(self.thermal_noise(now)[NATURAL])

    @cached_property
    def _intervals(self) -> list[Spans]:
        assert self.cells
        return [self.cells.intervals] if self.fixed_interval else ladder(self.cells)

    def _gains(self, model: Model, before: Iterate, validating: bool) -> GainFit | None:
        """Solved afresh against the new sky, so that no error of an earlier sky stays in them."""
        if model.gains is None or not model.calibrates:
            return model.gains
        assert self.cells
        residuals = self.residuals(model, before.held_out, 0)
        if validating:
            return self.searched_gains(model, residuals, before) or model.gains
        solver = self_calibration(model, residuals, self.cells)
        return solver.repeat(model.gains.steps, ~before.held_out) if solver else model.gains

    def hand_gains(self, model: Model, before: Iterate, validating: bool = True) -> tuple[GainFit, ...]:
        """Each hand's own, against the Stokes I sky; none if the data have no hands to tell apart."""
        found = []
        for number, data in enumerate(self._hands):
            own = replace(model, gains=model.hands[number] if model.hands else model.gains, hands=())
            found.append(replace(self, data=data)._gains(own, before, validating))
        return tuple(filter(None, found))

    @cached_property
    def _hands(self) -> list[PlaneData]:
        observation = self.data.observation
        resources = observation.visibilities.resources
        third = replace(resources, memory=resources.memory / 3)
        hands = (replace(one, resources=third).held() for one in observation.hands())
        return [replace(self.data, observation=replace(observation, visibilities=one)) for one in hands]

    def _floor(self, now: Iterate, chi2: float | None = None) -> float:
        """The noise for the solver over what the weights state: the measured one, or else the residual's."""
        found = min(np.sqrt(now.verdict.fitted.chi2 if chi2 is None else chi2), self.noise.scale or np.inf)
        scale = (1.0 if ABSORBED < found < 1 else found) * self.noise.smoothing
        return float(max(scale, self.precision(now)))

    def precision(self, now: Iterate) -> float:
        """The least noise that arithmetic allows, over what the weights state."""
        return float(self.peak / DEEPEST / self.hessian(now).noise[FLAT])

    def _depth(self, now: Iterate, validating: bool, chi2: float | None = None) -> float:
        model = now.model
        if not model.cautious:
            return self._floor(now, chi2)
        lower = min(DESCENT * model.depth, CAUTION * now.verdict.held_out.image_rms)
        return max(
            self._floor(now, chi2),
            model.errors,
            lower if validating or np.isinf(model.depth) else model.depth,
        )


def _rms(images: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(images**2, axis=(-2, -1), dtype=float))
