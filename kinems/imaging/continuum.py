"""`--continuum`: imaging the line-free channels, and taking that sky out of a cube's data."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.census import Census
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.errors import Failure, InputError
from kinems.imaging.line_free import found_ranges, line_free_spans
from kinems.imaging.solving import Solved, Solver, Stopwatch
from kinems.imaging.spectral_axis import SpectralAxis
from kinems.measurement.continuum import Subtraction, has_line_free, line_free_only
from kinems.options.choices import Choices
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans
from kinems.solvers.kine.data.shared_phases import phases_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Continuum:
    solved: Solved
    observation: Observation  # of the line-free channels, without their visibilities
    subtraction: Subtraction

    @classmethod
    def of(cls, observation: Observation, solver: Solver, grid: ImageGrid, watch: Stopwatch) -> "Continuum":
        """Imaged by the cube's method on the cube's grid. `--mask` and `--start` describe only the line."""
        with watch.stage("planning"):
            line_free = _line_free(observation, solver, grid)
            part = _line_free_part(observation, line_free)
        log.info(f"The continuum, from {part.census.samples[0]:,} line-free samples")
        still: dict[str, Any] = {
            "channels": 1,
            "first_channel": None,
            "width": None,
            "continuum": "none",
            "start": None,
            "draws": 0,
        }
        options = replace(
            solver.options, **still, method=solver.method, size=grid.shape[1], height=grid.shape[0]
        )
        job = replace(solver.job, choices=Choices(for_one_plane=True), mask=None)
        own = replace(solver, options=options, start=None, job=job)
        solved = own.solve_image(own.imager(part), part, grid, watch)

        done, subtraction = solved.reconstruction, Subtraction(line_free, threads=options.threads)
        # kine's model need not lie where the data have the source, and its fields are too small to need one.
        if done.model and solver.method != "kine":
            subtraction = replace(subtraction, models=(done.model, *done.outside), gains=done.gains)
        elif not all(has_line_free(window, line_free) for window in observation.visibilities.windows):
            log.warning("Windows without a line-free channel are left out: their continuum is unknown")
        emptied = part.with_data(replace(part.visibilities, windows=()), part.frames)
        return cls(solved, emptied, subtraction)

    @property
    def gains(self) -> Jones | None:
        """Those that were taken out of the line's data."""
        return self.subtraction.gains

    @property
    def failure(self) -> Failure | None:
        failure = self.solved.reconstruction.failure
        return failure and failure._replace(cause=f"In the continuum: {failure.cause}")

    def line_solver(self, solver: Solver, middle: float) -> Solver:
        """The options on spectra were for the continuum, and its gains are not solved again on each plane.

        `middle` is that of the cube, in Hz.
        """
        options = replace(solver.options, nterms="auto", reffreq=None)
        if self.gains:
            return replace(solver, options=replace(options, gains="none", solint=None))
        return replace(solver, options=options, job=replace(solver.job, phases=self._phases(middle)))

    def _phases(self, frequency: float) -> Jones | None:
        """kine's, nearest to this frequency in Hz. They give the line the continuum's origin."""
        if self.failure or not (gains := self.solved.reconstruction.gains):
            return None
        return phases_of(gains, gains.bands.index(np.array([frequency])))

    def taken_from(self, observation: Observation) -> Observation:
        return observation.with_data(self.subtraction.of(observation.visibilities), observation.frames)


def _line_free(observation: Observation, solver: Solver, grid: ImageGrid) -> Spans:
    text = solver.options.continuum
    if text.strip().casefold() == "auto":
        why = "a dirty cube shows no line in these ranges"
        text = solver.job.choices.record("continuum", found_ranges(observation, grid), why)
    return line_free_spans(text, SpectralAxis.of(observation.visibilities))


def _line_free_part(observation: Observation, line_free: Spans) -> Observation:
    visibilities = line_free_only(observation.visibilities, line_free)
    census = Census.of(visibilities) if visibilities.windows else None
    if not (census and census.stokes_samples.all()):
        middle, width = observation.census.band
        band = SpectralAxis.of(observation.visibilities).describe(middle - width / 2, middle + width / 2)
        raise InputError(f"--continuum holds no usable channel; the data run from {band}", "Check its ranges")
    return Observation(visibilities, census, Timeline(census.stamps).whole())
