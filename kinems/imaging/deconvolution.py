"""Taking every frame and Stokes parameter through the loop, with a network as its solver."""

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np

from kinems.calibration.gain_sums import Cells
from kinems.calibration.reweighting import Reweighting
from kinems.calibration.self_calibration import GainFit
from kinems.data.noise import Noise, measured_noise
from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.imaging.boxes import first_box
from kinems.imaging.cycles import Cycles
from kinems.imaging.findings import Findings
from kinems.imaging.iterate import Iterate, Model
from kinems.imaging.loop import Loop, Report, Solution
from kinems.imaging.outside_sources import holding, sources_outside
from kinems.imaging.plane_evidence import evidence_of, is_empty
from kinems.imaging.remedies import SIGNIFICANT, Remedies
from kinems.imaging.residuals import PlaneData
from kinems.measurement.weighting import FLAT, NATURAL, require_samples
from kinems.options import MOST_TERMS, ImageOptions
from kinems.runtime.checkpoints import Arrays, fingerprint
from kinems.runtime.memory import ROOM_TO_GROW
from kinems.runtime.resources import Resources
from kinems.runtime.shelf import Shelf
from kinems.runtime.spreading import spread
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Basis, SkyModel
from kinems.sky.spectrum import Passband
from kinems.solvers.clean import Clean, repeats
from kinems.solvers.interface import Job, Reconstruction, Rotated, SkyFit, SolverMaker
from kinems.solvers.learned import SIZE_STEP, Learned
from kinems.units import FREQUENCY, SPEED_OF_LIGHT
from kinems.validation.held_out import held_out_baselines
from kinems.validation.verdict import Verdict

log = logging.getLogger(__name__)

Place = tuple[int, int]  # a frame and a Stokes parameter

ORDINARY_INDEX, STEEPEST_INDEX = -1.0, -3.0
VISIBLE = 3.0  # sigmas that a spectral term must reach in the brightest source
TERM_BYTES = 200  # for each pixel, of each spectral term after the first
ABSORPTION = 1.5  # times the positive peak; deeper than any sidelobe or bowl


@dataclass(frozen=True)
class Deconvolution:
    """An Imager."""

    method: Learned

    def choose_grid(self, observation: Observation) -> ImageGrid:
        return self.method.choose_grid(observation)

    def working_memory(self, observation: Observation, grid: ImageGrid) -> float:
        """Spectral terms that were not asked for take theirs later, from what is left for the data."""
        nterms = self.method.options.nterms
        more_terms = 0 if nterms == "auto" else int(nterms) - 1
        return self.method.working_memory(observation, grid) + TERM_BYTES * more_terms * grid.area

    def check(self, observation: Observation, grid: ImageGrid) -> None:
        options, most = self.method.options, observation.census.passband.most_terms
        if options.nterms != "auto" and int(options.nterms) > most:
            cause = f"--nterms {options.nterms} needs as many frequencies, and the data have {most}"
            raise InputError(cause, "Lower --nterms, or leave it out")
        if len(observation.frames) > 1 and (options.gains in ("fit", "selfcal") or options.solint):
            raise InputError(
                "A network solves gains only for a still image", "Add --frames all, or use --method kine"
            )

    def reconstruct(self, observation: Observation, grid: ImageGrid) -> Reconstruction:
        observation = replace(observation, visibilities=observation.visibilities.held())
        options, job = self.method.options, self.method.job
        noise = measured_noise(observation.visibilities)
        solver, needed = self.method.solver(), self.working_memory(observation, grid)
        return _Planes(observation, grid, options, job, noise, solver, ROOM_TO_GROW * needed).run()


@dataclass(frozen=True)
class _Planes:
    observation: Observation
    grid: ImageGrid
    options: ImageOptions
    job: Job
    noise: Noise
    make_solver: SolverMaker
    plane_bytes: float  # that one more frame or Stokes parameter takes, if it is fitted at the same time
    evidence: Arrays = field(default_factory=dict)  # of Stokes I, if this is a plane of a cube

    @property
    def passband(self) -> Passband:
        return self.observation.census.passband

    @property
    def padded(self) -> ImageGrid:
        return self.grid.with_shape(*(side + -side % SIZE_STEP for side in self.grid.shape))

    def run(self) -> Reconstruction:
        observation, grid, job = self.observation, self.grid, self.job
        frames = observation.frames
        mask = grid.padded(np.ones(grid.shape, bool) if job.mask is None else job.mask(grid), self.padded)
        start = None if job.start is None else job.start(grid, frames.middle)
        every = product(range(len(frames)), range(len(observation.visibilities.stokes)))
        places = [place for place in every if not PlaneData(observation, self.padded, *place).is_empty]
        fractions = dict.fromkeys(places, 0.0)

        def solved(piece: tuple[Place, Model], resources: Resources) -> Solution:
            place, first = piece
            own = replace(observation, visibilities=observation.visibilities.using(resources).held())

            def report(fraction: float, chi2: float) -> None:
                fractions[place] = fraction
                job.progress("Deconvolving", sum(fractions.values()) / len(places), chi2)

            data = PlaneData(own, self.padded, *place)
            solution = replace(self, observation=own)._solved(data, mask, first, report)
            fractions[place] = 1.0
            return solution

        def all_solved(firsts: dict[Place, Model]) -> dict[Place, Solution]:
            found = spread(
                solved, list(firsts.items()), observation.visibilities.resources, self.plane_bytes,
                lambda part: job.progress("Deconvolving", part, None),
            )  # fmt: skip
            return dict(zip(firsts, found, strict=True))

        firsts = {place: self._first_model(place[0], mask, start, None) for place in places if not place[1]}
        solutions = all_solved(firsts)
        while len(frames) > 1 and (outside := self._outside_video(solutions)):
            firsts = {place: model.with_grids(outside) for place, model in firsts.items()}
            solutions = all_solved(firsts)  # afresh, since these skies have taken up the sidelobes
        solutions |= all_solved({
            (frame, stokes): self._first_model(frame, mask, None, solutions.get((frame, 0)))
            for frame, stokes in places
            if stokes
        })  # fmt: skip
        solutions = dict(sorted(solutions.items()))
        require_samples(bool(solutions))
        return self._reconstruction(solutions)

    def _outside_video(self, solutions: dict[Place, Solution]) -> list[ImageGrid]:
        """Grids for more sources outside the field, if a frame has not reached the noise.

        All frames are searched together, since one alone may not tell a source from its sidelobes.
        """
        if all(one.partial or (one.validated.at_noise and one.final.at_noise) for one in solutions.values()):
            return []
        fits = (
            (
                PlaneData(self.observation, self.padded, *place),
                one.model.measurement,
                one.model.sky_models(self.passband, self.passband.middle),
            )
            for place, one in solutions.items()
        )
        return sources_outside(*fits)

    def _first_model(
        self, frame: int, mask: np.ndarray, start: SkyModel | None, total_intensity: Solution | None
    ) -> Model:
        """Stokes Q, U and V take what Stokes I found of the telescope, and of sources outside the field."""
        options = self.options
        terms = start.terms if start else 1 + (options.reffreq is not None)
        terms = min(terms, self.passband.most_terms) if options.nterms == "auto" else int(options.nterms)
        if total_intensity:
            known = total_intensity.model
            skies = tuple(SkyFit.empty(grid, terms) for grid in known.grids)
            return Model(known.grids, skies, known.gains, known.reweighting, signed=True)
        if start is None:
            return Model((self.padded,), (SkyFit.empty(self.padded, terms),))
        images = self.grid.padded(start.over(self.passband, terms)[:, frame, 0], self.padded) * mask
        return Model((self.padded,), (SkyFit(images.astype(np.float32)),))

    def _solved(self, data: PlaneData, mask: np.ndarray, model: Model, report: Report) -> Solution:
        options, visibilities, census = self.options, self.observation.visibilities, self.observation.census
        may_edit = not data.stokes and len(self.observation.frames) == 1
        insists = may_edit and (options.gains in ("fit", "selfcal") or bool(options.solint))
        cells = Cells.of(self.observation, options.quantity("solint")) if may_edit else None
        cycles = Cycles(data, self.make_solver, self.noise, mask, cells, fixed_interval=bool(options.solint))
        cycles.shelf = Shelf(self.job.scratch)
        uv_cell = SPEED_OF_LIGHT / self.passband.middle / data.grid.width
        held_out = held_out_baselines(visibilities.positions, census.stations, uv_cell)
        blank = replace(model, skies=tuple(SkyFit.empty(grid, model.terms) for grid in model.grids))

        empty = cycles.judged(blank, held_out)
        if is_faint := not insists and _is_only_noise(cycles.joined(empty)):
            empty = cycles.all_fitted(empty)  # there is nothing to predict
        elif empty.held_out.any() and repeats(cycles.hessian(empty).psf(FLAT), mask):
            empty = cycles.all_fitted(empty)  # so sparse a coverage cannot spare any baseline
        dirty = cycles.shelf.put(empty.images[0])
        cycles.peak = float(abs(dirty[FLAT]).max()) or 1.0
        needs_clean = not empty.held_out.any() and repeats(cycles.hessian(empty).psf(FLAT), mask)
        if needs_clean:
            _use_clean(cycles, empty, is_first=not data.stokes and options.start is None)

        signal_to_noise = abs(dirty[NATURAL]).max() / cycles.thermal_rms(empty)
        cycles.probed_terms = 0 if needs_clean else self._terms_seen(STEEPEST_INDEX, signal_to_noise)
        model = replace(
            model,
            reweighting=empty.model.reweighting,
            signed=model.signed or bool(-dirty[FLAT].min() > ABSORPTION * dirty[FLAT].max()),
            gains=GainFit.unity(cells) if cells and insists else model.gains,
            calibrates=insists,
            cautious=insists,
        )
        first = (
            cycles.judged(model, empty.held_out)
            if model.skies[0].images.any()
            else replace(empty, model=model)
        )
        if first.held_out.any() and not (options.passes or model.skies[0].images.any()):
            first = replace(first, model=replace(first.model, box=first_box(cycles, first)))
        remedies = Remedies(
            cycles,
            model,
            empty.verdict.fitted.chi2,
            # The third term sets the flux at the band's middle, and spectra are steep at a beam's edge.
            max(self._terms_seen(ORDINARY_INDEX, signal_to_noise), min(3, cycles.probed_terms)),
            most_terms=self._affordable_terms if options.nterms == "auto" else None,
            may_calibrate=options.gains != "none" and not options.is_cube,
            may_edit=may_edit,
        )
        # Gridding on several threads rounds differently each time, so the name takes a sum from the data.
        settings = (
            options.passes,
            options.nsigma,
            options.threshold,
            options.nterms,
            options.gains,
            options.solint,
            options.seed,
        )
        arrays = mask, model.skies[0].images, empty.residuals.tally.sums, empty.residuals.moment
        name = fingerprint((model.grids, data.frame, data.stokes, settings, self.make_solver), arrays)
        loop = Loop(
            cycles,
            remedies,
            options.passes,
            options.nsigma,
            report,
            self.job.checkpoints,
            name,
            options.threshold,
        )
        if options.is_cube and not data.stokes and not needs_clean:
            loop.on_validated = lambda best: self.evidence.update(evidence_of(cycles, best, self.grid))
        if options.is_cube and is_faint and options.start is None and is_empty(cycles, empty):
            return loop.without_fitting(empty)
        return loop.run(first, empty)

    @property
    def _affordable_terms(self) -> int:
        spare = self.observation.visibilities.resources.memory / 2
        return 1 + int(spare / (TERM_BYTES * self.padded.area))

    def _terms_seen(self, index: float, signal_to_noise: float) -> int:
        """How many terms of a power law would stand above the noise."""
        terms = self.passband.power_law(index, min(MOST_TERMS, self.passband.most_terms))
        return max(1, int(np.count_nonzero(abs(terms) * signal_to_noise > VISIBLE)))

    def _reconstruction(self, solutions: dict[tuple[int, int], Solution]) -> Reconstruction:
        observation, options, grid = self.observation, self.options, self.grid
        first, terms = next(iter(solutions.values())), max(one.model.terms for one in solutions.values())
        basis = Basis(observation.frames, reference_frequency=self._reference_frequency(terms))
        shape = terms, len(observation.frames), len(observation.visibilities.stokes)
        images = [np.zeros((*shape, *one.shape), np.float32) for one in first.model.grids]
        for (frame, stokes), solution in solutions.items():
            found = solution.model.sky_models(
                self.passband, basis.reference_frequency or self.passband.middle
            )
            for whole, part in zip(images, found, strict=False):
                whole[: part.terms, frame, stokes] = part.images[:, 0, 0]
        outside = tuple(map(partial(SkyModel, basis=basis), first.model.grids[1:], images[1:]))

        measurement = first.model.measurement
        if len(observation.frames) > 1:  # each frame has outliers of its own, and these are every frame's
            limits = [one.model.reweighting for one in solutions.values()]
            measurement = replace(measurement, reweighting=Reweighting.loosest(limits))
        is_still = len(observation.frames) == 1 and not options.is_cube
        may_widen = outside and is_still and not (options.size or options.height or options.mask)
        wider = holding(grid, first.model.grids[1:]) if may_widen else None
        model = SkyModel(grid, images[0][..., *grid.place_in(self.padded)], basis)
        plain = Reconstruction(
            grid,
            observation,
            model,
            outside=outside,
            measurement=measurement,
            noise_scale=first.final.thermal,
        )
        if not wider and self.job.rotate and (rotated := self.job.rotate(plain)):
            model, outside, solutions = rotated.model, rotated.outside, self._rejudged(solutions, rotated)
        findings = Findings(observation, options, solutions, outside)
        if not wider:
            findings.log()
        gains = first.model.gains
        return Reconstruction(
            grid,
            observation,
            model,
            fit=findings.figures(),
            gains=first.model.gain_table
            if gains and (not gains.is_unity or options.gains != "auto" or options.solint)
            else None,
            failure=findings.failure(),
            outside=outside,
            measurement=measurement,
            noise_scale=first.final.thermal,
            sample_noise=first.final.noise_scale,
            wider=wider,
            evidence=self.evidence,
        )

    def _rejudged(self, solutions: dict[Place, Solution], rotated: Rotated) -> dict[Place, Solution]:
        """With the verdicts on Q and U of a model that rotates."""
        solutions = dict(solutions)
        for stokes, scores in enumerate(zip(rotated.scores, rotated.empty, strict=True), 1):
            final, empty = (Verdict(score, score, self.noise) for score in scores)
            solutions[0, stokes] = replace(
                solutions[0, stokes], final=final, validated=final, empty=empty, forbidden={}
            )
        return solutions

    def _reference_frequency(self, terms: int) -> float | None:
        self.job.choices.record("nterms", terms)
        if terms == 1:
            return None
        text = self.options.reffreq or self.job.choices.record(
            "reffreq",
            FREQUENCY.format(self.passband.middle, 6),
            "the band's weighted middle" if not self.options.is_cube else None,
        )
        return FREQUENCY.parse(text, "--reffreq")


def _is_only_noise(empty: Iterate) -> bool:
    noise = empty.verdict.thermal / np.sqrt(empty.residuals.tally.weights(~empty.held_out)[NATURAL])
    return bool(empty.verdict.at_noise and abs(empty.images[0][NATURAL]).max() < SIGNIFICANT * noise)


def _use_clean(cycles: Cycles, empty: Iterate, is_first: bool) -> None:
    cycles.make_solver = Clean.of
    if is_first:
        tally, verdict = empty.residuals.tally, empty.verdict
        power = (tally.chi2.sum() - 2 * tally.samples.sum() * verdict.noise_scale**2) / tally.weight.sum()
        clean = Clean(cycles.hessian(empty).psfs, cycles.mask)
        clean.require_dominant_point(empty.images[0][NATURAL], cycles.thermal_rms(empty), power)
    log.warning("The PSF repeats within the field, so CLEAN takes the network's place")
