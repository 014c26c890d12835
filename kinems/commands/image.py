"""`kinems image`: read, reconstruct, restore, write."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from kinems.analysis.moments import moment_maps
from kinems.calibration.jones import product_of
from kinems.commands.predict import fill_sets, targets
from kinems.data.observation import Observation
from kinems.errors import FitError, InputError
from kinems.imaging import products
from kinems.imaging.calibrated import copy_paths, solved_bands, write_calibrated
from kinems.imaging.continuum import Continuum
from kinems.imaging.hands import check_leakage, hands_without_leakage, with_equal_hands
from kinems.imaging.inputs import Inputs, observe, open_inputs
from kinems.imaging.line_free import parse_ranges
from kinems.imaging.planes import Planes
from kinems.imaging.products import Result
from kinems.imaging.solving import Solved, Solver, Stopwatch
from kinems.imaging.spectral_axis import ChannelGrid
from kinems.imaging.start_images import Start
from kinems.imaging.summary import first_failure, summarise
from kinems.imaging.whole_sky import with_parts
from kinems.imaging.writing import gain_solutions, gain_table, source_table, write_caltables, write_results
from kinems.io.checkpoints import CheckpointFolder
from kinems.io.output import Output, output_path, product_path
from kinems.io.recording import Recording
from kinems.io.report import write_report
from kinems.io.tables import write_summary, write_table
from kinems.options import ImageOptions
from kinems.options.fields import flag_name
from kinems.options.invocation import current_invocation
from kinems.runtime.libraries import running
from kinems.runtime.memory import image_memory
from kinems.runtime.resources import Resources
from kinems.sky.cube import Axes, SkyCube
from kinems.sky.plane_store import PlaneStore
from kinems.sky.primary_beam import PrimaryBeam
from kinems.solvers.interface import Progress, no_progress
from kinems.units import ANGLE

log = logging.getLogger(__name__)


def image(vis: Inputs, options: ImageOptions, progress: Progress = no_progress) -> Result:
    """Image one or more Measurement Sets or UVFITS files, and write the products."""
    watch = Stopwatch(progress)
    with watch.stage("reading"):
        recordings = open_inputs(vis)
        _check_options(recordings, options)
    prefix = output_path(options.output, Path(recordings[0].path.resolve().stem))
    start = None if options.start is None else Start.find(options.start)
    inputs = [start, *options.input_paths(), *(recording.path for recording in recordings)]
    certain = products.foreseen(options)
    with products.claimed_prefix(prefix, options.overwrite, inputs, products.SUFFIXES, certain) as output:
        if options.save_calibrated:
            output.replaceable(copy_paths(prefix, recordings))
        return _image(recordings, options, output, watch)


def _image(
    recordings: Sequence[Recording], options: ImageOptions, output: Output, watch: Stopwatch
) -> Result:
    prefix, progress = output.target, watch.progress
    with watch.stage("reading"):
        checkpoints = CheckpointFolder.of(prefix)
        solver, resuming = Solver.of(options, checkpoints, progress), checkpoints.folder.exists()
    # kine's threads make many small arrays, and would lose a tenth of their time waiting for one heap.
    likely_kine = options.method == "kine" or (options.method == "auto" and recordings[0].is_vlbi)
    paths = [recording.path for recording in recordings]
    with running(options, options.scheduler, paths, one_heap=not likely_kine) as resources:
        try:
            found = _solve(recordings, solver, resources, watch, prefix.absolute().parent)
        except InputError:
            if not resuming:
                checkpoints.clear()
            raise
    observation, division, planes, axes, continuum, store = found
    with watch.stage("gridding"):
        cubes, figures = solver.restorer.restore(
            [plane.gridded if plane else None for plane in planes], axes, observation.primary_beam, store
        )
        if "image" in cubes:
            cubes |= moment_maps(cubes["image"], cubes["residual"], cubes.get("image-pbcor"))
        if continuum:
            cubes |= _continuum_images(continuum, solver, observation.primary_beam)
    solved, choices = list(filter(None, planes)), solver.job.choices
    failure, gains = first_failure(planes, axes, figures), gain_table(solved)
    solutions = gain_solutions(planes, division)
    if continuum:
        failure = continuum.failure or failure
        figures["continuum"] = continuum.solved.reconstruction.fit
    if continuum and continuum.gains:
        gains = continuum.gains.table()
        solutions = [replace(continuum.gains, bands=continuum.gains.bands.filling(0, np.inf))]
    sources = source_table(observation, cubes, solved, figures["thermal_rms"])
    summary = {
        "status": str(failure or "done"),
        "command": current_invocation().line,
        "inputs": [str(recording.path) for recording in recordings],
        "options": asdict(options) | choices.values | {"output": str(prefix)},
        "reasons": choices.reasons,
        **summarise(observation, planes, axes, figures),
        "seconds": watch.seconds,
    }
    with output.staged() as staging:
        with watch.stage("writing"):
            whole = (
                {"model": with_parts(cubes["model"], planes, division, continuum)} if "model" in cubes else {}
            )
            write_results(staging, cubes | whole, solved, gains)
            if sources is not None:
                write_table(product_path(staging, products.SOURCES), sources)
            write_caltables(staging, solutions, recordings, options, axes.source.spectral_frame)
            if options.save_calibrated:
                bands = solved_bands(planes, division, continuum.gains if continuum else None)
                write_calibrated(staging, bands, recordings, options, axes.source.spectral_frame)
        if not options.no_report:
            with watch.stage("reporting"):
                excerpts = [plane.gridded.images.excerpt if plane else None for plane in planes]
                write_report(product_path(staging, products.REPORT), cubes, summary, excerpts, gains)
        write_summary(product_path(staging, products.SUMMARY), summary)
    checkpoints.clear()
    result = Result(cubes, output.written, summary, gains, sources)
    if failure:
        raise FitError(str(failure) + " MODEL_DATA is left as it was." * options.save_model, result)
    if options.save_model:
        progress("Saving the model", 0, None)
        _save_model(product_path(prefix, "model.fits"), recordings, options)
    return result


def _check_options(recordings: Sequence[Recording], options: ImageOptions) -> None:
    needs_model = ("save_model", "restoring_beam", "mask", "start", "draws")
    if options.method == "dirty" and (unused := [name for name in needs_model if getattr(options, name)]):
        cause = f"--method dirty makes no model, so it would ignore {', '.join(map(flag_name, unused))}"
        raise InputError(cause, "Leave that out")
    if options.draws == 1:
        raise InputError("--draws 1 would have no spread", "Ask for at least 2; 16 is usual")
    ChannelGrid.of(options)
    if options.subtracts_continuum and options.continuum.strip().casefold() != "auto":
        parse_ranges(options.continuum)
    if options.save_model:
        targets(recordings, options)
    if options.size:
        image_memory(options, (options.height or options.size, options.size), 1)


def _solve(
    recordings: Sequence[Recording], solver: Solver, resources: Resources, watch: Stopwatch, folder: Path
) -> tuple[Observation, Planes | None, list[Solved | None], Axes, Continuum | None, PlaneStore | None]:
    """A cube too large for memory is kept in the `folder`."""
    options = solver.options
    with watch.stage("reading"):
        observation = observe(recordings, options, solver.job.choices, resources)
    with watch.stage("planning"):
        observation, hands = with_equal_hands(observation, options)
        if not options.is_cube:
            mend_hands = partial(hands_without_leakage, observation, options, hands)
            solver = replace(solver, job=replace(solver.job, mend_hands=mend_hands))
        imager = solver.imager(observation)
        check_leakage(observation, options, solver.method)
        grid = imager.choose_grid(observation)
        if grid.width >= np.sqrt(2):
            cause = f"{grid.size} pixels of {ANGLE.format(grid.cell)} reach beyond the horizon"
            raise InputError(cause, "Use a smaller --size or --cell")
        solver.restorer.check(grid)
        division = Planes.of(observation, options, grid) if options.is_cube else None
        imager.check(observation, grid)
    continuum = Continuum.of(observation, solver, grid, watch) if options.subtracts_continuum else None
    if continuum:
        solver = continuum.line_solver(solver, division.middle if division else observation.census.band[0])
        observation = continuum.taken_from(observation)
    if division:
        planes, store = solver.solve_cube(imager, observation, division, grid, watch, folder)
    else:
        planes, store = [solver.solve_image(imager, observation, grid, watch)], None
    while planes[0] and (wider := planes[0].reconstruction.wider):
        log.info(f"The residual shows sources outside the field, so {wider} pixels are tried")
        try:
            planes = [solver.solve_image(imager, observation, wider, watch)]
        except InputError as error:
            log.warning(f"Sources outside the field are left out, and their sidelobes remain. {error}")
            break
        solver.job.choices.record("size", wider.size, "to hold the sources that a smaller field left out")
    if hands and (solved := planes[0]):
        done = solved.reconstruction
        planes = [replace(solved, reconstruction=replace(done, hands=product_of(hands, done.hands)))]
    axes = _axes(observation, division, planes)
    return observation, division, planes, axes, continuum, store


def _continuum_images(continuum: Continuum, solver: Solver, beam: PrimaryBeam | None) -> dict[str, SkyCube]:
    """Restored, and corrected for any primary `beam`; or dirty, if there is no model."""
    axes = _axes(continuum.observation, None, [continuum.solved])
    cubes = solver.restorer.restore([continuum.solved.gridded], axes, beam)[0]
    images = {"continuum": cubes.get("image", cubes["dirty"]), "continuum-pbcor": cubes.get("image-pbcor")}
    return {name: image for name, image in images.items() if image}


def _axes(observation: Observation, division: Planes | None, planes: list[Solved | None]) -> Axes:
    first, visibilities = next(filter(None, planes)).reconstruction, observation.visibilities
    frames = observation.frames if division else first.observation.frames
    band = (division.middle, division.bandwidth) if division else observation.census.band
    if not division and first.model and first.model.terms > 1:
        # The plane must still span the band, since CASA's ft predicts zeros beyond it.
        reference = first.model.basis.reference_frequency or band[0]
        band = reference, band[1] + 2 * abs(reference - band[0])
    shifts = np.concatenate([plane.reconstruction.shifts if plane else np.zeros((1, 2)) for plane in planes])
    return Axes(
        first.grid, frames.middle, visibilities.stokes, *band, visibilities.source,
        spans=tuple(zip(frames.start.tolist(), frames.end.tolist(), strict=True)),
        planes=division.edges if division else (),
        shifts=tuple(map(tuple, shifts.tolist())) if shifts.any() else (),
    )  # fmt: skip


def _save_model(model: Path, recordings: Sequence[Recording], options: ImageOptions) -> None:
    try:
        fill_sets(model, recordings, options)
    except InputError as error:  # the set was usable when the run began
        raise OSError(f"{error} The images are written, so kinems predict {model} can finish.") from None
