"""From a plan to a reconstruction: fitting, self-calibration, polarisation, and fitting again."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.observation import Observation
from kinems.measurement.imaging import residual_images
from kinems.runtime.checkpoints import Arrays
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Basis, SkyModel
from kinems.sky.spectrum import shows_rotation
from kinems.solvers.interface import Reconstruction
from kinems.solvers.kine.assessment import UNEXPLAINED_CHI2, assess, cut_off
from kinems.solvers.kine.calibration import (
    flux_in_gains,
    predict,
    rotation_adds,
    self_calibrate,
    spectrum_in_gains,
)
from kinems.solvers.kine.core_shift import core_shift
from kinems.solvers.kine.data.data_products import phasor
from kinems.solvers.kine.data.preparation import in_units_of
from kinems.solvers.kine.data.samples import Samples, runs
from kinems.solvers.kine.data.shared_phases import phases_of
from kinems.solvers.kine.findings import Findings, is_mostly_unseen, log_notes
from kinems.solvers.kine.flux_doubt import LENIENT_HAZE, needs_second_fit, uncertain_flux, undetermined_flux
from kinems.solvers.kine.judging import held_out_samples
from kinems.solvers.kine.leakage import LeakageStep, Unleaked
from kinems.solvers.kine.model.field import FittedField
from kinems.solvers.kine.model.window import Window
from kinems.solvers.kine.plan.alignment import recentred
from kinems.solvers.kine.plan.coarse_images import gains_help
from kinems.solvers.kine.plan.first_look import FirstLook
from kinems.solvers.kine.plan.planning import Plan, Planner
from kinems.solvers.kine.stations import odd_stations
from kinems.solvers.kine.training.position import displacement
from kinems.solvers.kine.training.recipes import BLOCK, recipe_for
from kinems.solvers.kine.training.video import VideoFit
from kinems.units import MAS

log = logging.getLogger(__name__)

IN_PLACE = 0.1  # pixels
UNCHANGED = 0.2  # the χ² a sample by which moving a field may change its amplitudes
MOST_SCALINGS, SCALED = 8, 0.003  # the flux is rescaled until it changes by less than this share
AS_GOOD, LESS_FLUX = 1.3, 0.75  # of a Gaussian start's χ² and flux, under which another start replaces it


@dataclass(frozen=True)
class Reconstructor:
    look: FirstLook

    def run(self, grid: ImageGrid) -> Reconstruction:
        planner = Planner(self.look)
        plan = planner.plan(grid)
        reconstruction = self._fit(plan)
        if plan.provisional and self._needs_gains(plan, reconstruction):
            plan = planner.plan(grid, "a first fit without them left errors that they explain")
            reconstruction = self._fit(plan)
        if plan.steadiness and not self.look.options.start and is_mostly_unseen(reconstruction.fit):
            plan, reconstruction = self._without_pedestal(planner, plan, reconstruction)
        moves = self._moves(plan, reconstruction) if plan.adrift else None
        if moves is not None and abs(moves).max() > IN_PLACE * grid.cell:
            log.info("The recorded phases give the source's position; fitting it again there")
            assert reconstruction.model is not None
            plan = plan.anchored(moves, reconstruction.model.images[0, :, 0])
            reconstruction = self._fit(plan)
        if plan.window.size < grid.size and plan.window.misses_emission(self._residuals(reconstruction)):
            log.info("There is emission beyond the part of the field that was fitted; fitting all of it")
            plan = replace(plan, window=Window(grid.size))
            reconstruction = self._fit(plan)
        if not reconstruction.failure and needs_second_fit(plan):
            log.info("Gains can absorb most of the amplitudes; fitting again to test the total flux")
            lenient = self._fit(replace(plan, haze=LENIENT_HAZE))
            failure = undetermined_flux(plan.prepared.samples, reconstruction, lenient)
            reconstruction = replace(reconstruction, failure=failure)
        log_notes(reconstruction, brief=self.look.options.is_cube)
        return reconstruction

    def _without_pedestal(
        self, planner: Planner, plan: Plan, done: Reconstruction
    ) -> tuple[Plan, Reconstruction]:
        """A Gaussian start can grow flux that no baseline sees. The coarse images may do without it."""
        log.info("No baseline sees half of the model's flux; fitting again from a quick sparse image")
        choices = self.look.job.choices
        recorded = dict(choices.values), dict(choices.reasons)
        other_plan = planner.plan(plan.grid, "so few stations cannot show that they are calibrated", True)
        other = self._fit(other_plan)
        chi2, other_chi2 = (np.mean(one.fit["chi2_by_frame"]) for one in (done, other))
        assert done.model is not None and other.model is not None
        has_less = other.model.images[0, :, 0].sum() < LESS_FLUX * done.model.images[0, :, 0].sum()
        if has_less and not other.failure and other_chi2 < AS_GOOD * max(chi2, 1):
            choices.values["start"] = None
            choices.reasons.pop("start", None)
            return other_plan, other
        choices.values.update(recorded[0])
        choices.reasons.update(recorded[1])
        return plan, done

    def station_phases(self, grid: ImageGrid) -> Jones | None:
        """The phases that a fit finds; None if it fails, or if the recorded phases give the position."""
        plan = Planner(self.look).plan(grid)
        if not plan.adrift:
            return None
        done = self._fit(plan)
        if done.failure or done.gains is None or self._moves(plan, done) is not None:
            return None
        return phases_of(done.gains)

    def _in_place(
        self, plan: Plan, field: FittedField, trial: FittedField
    ) -> tuple[FittedField, FittedField]:
        """A still and its trial, moved to where the recorded phases put them, which saves a second fit.

        They stay if the phases give no position, or if the move takes emission across the field's edge.
        """
        samples = plan.unit_samples().with_noise_budget(self.look.options.noise_budget)
        before = self._predict(plan, _rendered(field, plan)[0])[:, 0]
        if (move := displacement(plan.prepared.samples, before, plan.grid)) is None:
            return field, trial
        pixels = move[::-1] * [1, -1] / plan.grid.cell
        moved = field.moved(pixels)
        after = self._predict(plan, _rendered(moved, plan)[0])[:, 0]
        if np.mean(((abs(after) - abs(before)) / samples.sigma[:, 0]) ** 2) > UNCHANGED:
            return field, trial
        log.info("The recorded phases give the source's position, and the image is moved there")
        return moved, trial.moved(pixels)

    def _moves(self, plan: Plan, done: Reconstruction) -> np.ndarray | None:
        """What takes each frame to where the recorded phases put it, (frame, 2); None if they do not."""
        assert done.model is not None
        samples, epoch = plan.prepared.samples, plan.prepared.epoch
        predicted = self._predict(plan, done.model)[:, 0]
        found = [displacement(samples[run], predicted[run], plan.grid) for run in runs(epoch[samples.frame])]
        return None if any(move is None for move in found) else np.array(found)[epoch]

    def _residuals(self, done: Reconstruction) -> np.ndarray:
        assert done.model is not None
        return residual_images(done.observation, done.model)

    def _needs_gains(self, plan: Plan, reconstruction: Reconstruction) -> bool:
        assert reconstruction.model is not None
        suspect = self.look.observation.census.is_vlbi or reconstruction.failure
        if not suspect or max(reconstruction.fit["chi2_by_frame"]) < UNEXPLAINED_CHI2:
            return False
        samples = plan.unit_samples().with_noise_budget(self.look.options.noise_budget)
        predicted = self._predict(plan, reconstruction.model)[:, 0]
        jones, solved = self_calibrate(samples, predicted, 0.1, plan.prepared.averaged.unit_gains)
        residuals = (samples.vis[:, 0] - gain * predicted for gain in (1, samples.gain(jones)))
        before, after = (np.sum(abs(residual / samples.sigma[:, 0]) ** 2) for residual in residuals)
        return gains_help(before, after, solved / len(samples))

    def _fit(self, plan: Plan) -> Reconstruction:
        observation, options, job = self.look.observation, self.look.options, self.look.job
        stokes, grid = observation.visibilities.stokes, plan.grid
        prepared, times = plan.prepared, plan.prepared.frames.middle
        jet = plan.core and not prepared.rapid and not options.static
        recipe = recipe_for(options.recipe, options.steps, options.tolerance, len(times) > 1, jet)
        job.choices.values.update(steps=recipe.steps, tolerance=recipe.tolerance)
        architecture = recipe.architecture(
            plan.window.size, "".join(stokes[1:]), core=plan.core, rapid=prepared.rapid, static=options.static
        )
        architecture = replace(architecture, terms=plan.data_model.spectrum.terms)
        video = VideoFit(plan, architecture, recipe, options, job, observation.visibilities.resources.cluster)

        polarised = len(stokes) > 1
        correlations = self.look.leaky_correlations
        at_once = polarised and plan.gains == "none" and correlations is None
        held_out = held_out_samples(observation, prepared, grid) & (recipe.trial_steps > 0)
        data_model = replace(plan.data_model, polarised=at_once)
        fitted = prepared.samples
        if plan.components:  # a field would use any freedom in the gains to stray from the simpler sky
            fitted, data_model = fitted.divided(plan.components.gain), replace(data_model, fit_gains=False)
        if plan.guide is not None:
            fitted, data_model = self._phased_on(plan, plan.guide), replace(data_model, anchored=True)
        field, trial, history = video.train("Fitting", video.untrained(), fitted, data_model, held_out)
        if plan.adrift and len(times) == 1 and not architecture.published and job.mask is None:
            field, trial = self._in_place(plan, field, trial)
        model, cubes = _rendered(field, plan)
        predicted = self._predict(plan, model)
        jones, solved = self._calibrate(plan, prepared.samples, predicted)
        rescales = plan.free_flux and not prepared.rapid
        if plan.gains != "none" and (model.terms > 1 or rescales):
            if model.terms > 1:
                absorbed = spectrum_in_gains(jones, prepared.frames, plan.data_model.spectrum)
                field = field.tilted(times, absorbed).spanning(plan.band)
            if rescales:
                field = field.scaled(times, self._flux_scale(plan, predicted, jones))
            model, cubes = _rendered(field, plan)
            predicted = self._predict(plan, model)
            jones, solved = self._calibrate(plan, prepared.samples, predicted)
        shift = core_shift(model, prepared.samples) if plan.adrift and plan.gains == "fit" else None
        if shift and not shift.is_registered:  # self-calibration lays the bands' cores on each other
            moved = shift.registered(
                prepared.samples.calibrated(jones), data_model.spectrum.reference_frequency
            )
            fixed = replace(data_model, products=("vis",), fit_gains=False)
            field, _, more = video.train(
                "Registering the bands", field, moved, fixed, np.zeros_like(held_out)
            )
            (model, cubes), history = _rendered(field, plan), np.append(history, more)
            predicted = self._predict(plan, model)
            jones, solved = self._calibrate(plan, prepared.samples, predicted)
        unleaked = Unleaked(plan, None, [])
        if correlations:
            gain, intensity = prepared.samples.gain(jones), predict(prepared.samples, model)[:, 0]
            leakage_step = LeakageStep(self.look, correlations, plan, model, gain, intensity)
            unleaked = leakage_step.run()
            plan, prepared = unleaked.plan, unleaked.plan.prepared
            jones, solved = self._calibrate(plan, prepared.samples, predicted)
        calibrated = prepared.samples.calibrated(jones)
        complex_data = replace(
            plan.data_model, products=("vis",), fit_gains=False, anchored=False, polarised=True
        )
        nothing, fitted_data = np.zeros_like(held_out), self._as_observation(plan, calibrated, model)
        if polarised and not at_once:
            field, _, more = video.train("Fitting polarisation", field, calibrated, complex_data, nothing)
            (model, cubes), history = _rendered(field, plan), np.append(history, more)
            predicted = self._predict(plan, model)
        if polarised and (rotating := self._rotating(fitted_data, model)):
            turning = rotation_adds(calibrated, rotating)
            if correlations:
                unleaked = replace(leakage_step, turning=turning).run()
                plan, prepared = unleaked.plan, unleaked.plan.prepared
                calibrated = prepared.samples.calibrated(jones)
                fitted_data = self._as_observation(plan, calibrated, model)
            # The field has no rotation, and its struggle with Q and U also bends its Stokes I.
            steady = replace(calibrated, vis=calibrated.vis - turning)
            field, _, more = video.train("Fitting without the rotation", field, steady, complex_data, nothing)
            (model, cubes), history = _rendered(field, plan), np.append(history, more)
            model = self._rotating(fitted_data, model) or rotating
            predicted = self._predict(plan, model)

        tried = self._predict(plan, _rendered(trial, plan)[0]) if held_out.any() else predicted
        total = model.images[0, :, 0].sum(axis=(1, 2)) / plan.flux
        findings = Findings(plan, self.look.noise, held_out, tried[:, 0], predicted[:, 0], total)
        figures, failure = assess(plan, in_units_of(calibrated, plan.flux), predicted, solved, stokes)
        failure = failure or findings.failure() or cut_off(model.images[0, :, 0], calibrated)
        failure = failure or uncertain_flux(plan)
        figures |= findings.figures() | {
            "samples": len(calibrated),
            "noise_scale": self.look.noise_scale,
            "noise_measured": self.look.noise.scale is not None,
            "steps": len(history),
            "chi2_history": history.reshape(-1, BLOCK).mean(axis=1).tolist(),
            "alignment_mas": (plan.offsets / MAS).tolist(),
        }
        if plan.components and not self.look.options.draws:  # which give their own
            figures["flux_error"] = plan.components.flux_error
        figures["notes"] += unleaked.notes
        names = observation.visibilities.stations
        odd = odd_stations(plan.unit_samples(), predicted[:, 0], prepared.samples.gain(jones), names)
        figures["notes"] += [] if failure else list(odd)
        if observation.census.is_vlbi and not failure and (shift := core_shift(model, prepared.samples)):
            figures |= {"core_shift": shift.figures(), "notes": [*figures["notes"], str(shift)]}
        if plan.offsets.any():  # the table is for the data as they are on disk
            jones, _ = self._calibrate(plan, recentred(prepared.samples, -plan.offsets), predicted)
        gains = None if plan.gains == "none" else jones
        if shared := self.look.phases:
            gains = shared * jones
        return Reconstruction(
            grid,
            fitted_data,
            model,
            cubes,
            figures,
            gains,
            field.stored(),
            failure,
            noise_scale=self.look.noise.smoothing,  # the samples' weights already hold the measured scale
            hands=unleaked.jones,
        )

    def _as_observation(self, plan: Plan, calibrated: Samples, model: SkyModel) -> Observation:
        observation, recorded = self.look.observation, self.look.observation.visibilities
        needs_bands = model.terms > 1 or (len(recorded.stokes) > 1 and shows_rotation(calibrated.frequency))
        visibilities = (calibrated if needs_bands else calibrated.at_one_frequency()).as_visibilities(
            replace(recorded, source=replace(recorded.source, centre=plan.grid.centre))
        )
        return observation.with_data(visibilities, plan.prepared.frames)

    def _rotating(self, calibrated: Observation, model: SkyModel) -> SkyModel | None:
        """The model with Faraday rotation, if the data show any."""
        done = Reconstruction(model.grid, calibrated, model, noise_scale=self.look.noise.smoothing)
        rotated = self.look.job.rotate(done) if self.look.job.rotate else None
        return rotated.model if rotated else None

    def _phased_on(self, plan: Plan, images: np.ndarray) -> Samples:
        """With the stations' phases that these images (frame, y, x) give, which then tell where they lie."""
        samples = plan.prepared.samples
        model = SkyModel(plan.grid, images[None, :, None], Basis(plan.prepared.frames))
        jones, _ = self._calibrate(plan, samples, predict(samples, model))
        return samples.divided(phasor(samples.gain(jones)))

    def _flux_scale(self, plan: Plan, predicted: np.ndarray, jones: Jones) -> np.ndarray:
        """The factor on each frame that leaves no flux in the gains, (frame,).

        The prior holds a faint source's gains near 1, so each solution shows only a part of that factor.
        """
        samples, frames = plan.prepared.samples, plan.prepared.frames
        scale = step = flux_in_gains(jones, frames)
        for _ in range(MOST_SCALINGS):
            if abs(step - 1).max() < SCALED:
                break
            jones, _ = self._calibrate(plan, samples, predicted * scale[samples.frame, None])
            step = flux_in_gains(jones, frames)
            scale = scale * step
        return scale

    def _predict(self, plan: Plan, model: SkyModel) -> np.ndarray:
        """(sample, stokes), in units of the flux."""
        return predict(plan.prepared.samples, model) / plan.flux[plan.prepared.samples.frame, None]

    def _calibrate(self, plan: Plan, samples: Samples, predicted: np.ndarray) -> tuple[Jones, int]:
        """The gains of `samples` against a prediction in units of the flux, and how many were fitted."""
        unit_gains = plan.prepared.averaged.unit_gains
        if plan.gains == "none":
            return unit_gains, 0
        unit = in_units_of(samples, plan.flux).with_noise_budget(self.look.options.noise_budget)
        return self_calibrate(unit, predicted[:, 0], plan.data_model.gain_error, unit_gains)


def _rendered(field: FittedField, plan: Plan) -> tuple[SkyModel, Arrays]:
    """The field at the fitted frames, and the other cubes that it gives."""
    frames, spectrum = plan.prepared.frames, plan.data_model.spectrum
    images, cubes = field.render(frames.middle, plan.grid, plan.grid)
    return SkyModel(plan.grid, images, Basis(frames, reference_frequency=spectrum.reference_frequency)), cubes
