"""`kinems image`: read, reconstruct, restore, write."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from kinems.core.choices import Choices
from kinems.core.cube import Axes, SkyCube
from kinems.core.errors import FitError, InputError
from kinems.core.gains import Gains
from kinems.core.grid import ImageGrid
from kinems.core.imager import Arrays, Imager, Job, Observation, Progress, Reconstruction, no_progress
from kinems.core.units import ANGLE, FREQUENCY, MAS
from kinems.io.archives import CheckpointFolder, write_field
from kinems.io.caltable import write_caltable
from kinems.io.fits_masks import read_mask
from kinems.io.light_curves import read_light_curve
from kinems.io.measurement_set import MeasurementSet
from kinems.io.output import product_path, require_free, staged
from kinems.io.reader import merge_stations
from kinems.io.recording import Recording
from kinems.io.report import write_report
from kinems.io.selection import choose_fields
from kinems.io.tables import write_summary, write_table
from kinems.operators.imaging import thinned
from kinems.options import ImageOptions, flag_name
from kinems.pipeline import products
from kinems.pipeline.inputs import Inputs, observe, open_inputs
from kinems.pipeline.methods import choose_imager
from kinems.pipeline.planes import Planes
from kinems.pipeline.predict import fill_sets, targets
from kinems.pipeline.products import Result
from kinems.pipeline.restoring import Gridded, Restorer
from kinems.pipeline.start_images import Start

log = logging.getLogger(__name__)

MOST_PIXELS = 2**28  # in one cube
LIBRARIES = ("kinems", "dask-ms", "python-casacore", "ducc0", "jax", "flax", "optax", "numpy", "astropy")


@dataclass(frozen=True)
class _Plane:
    """What is kept of one frequency plane's fit."""

    reconstruction: Reconstruction
    gridded: Gridded
    gains: Gains | None


def image(vis: Inputs, options: ImageOptions, progress: Progress = no_progress) -> Result:
    """Image one or more Measurement Sets or UVFITS files, and write the products."""
    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        progress(name.capitalize(), 0, None)
        started = time.perf_counter()
        yield
        seconds[name] = round(seconds.get(name, 0) + time.perf_counter() - started, 3)

    def solve(imager: Imager, part: Observation) -> _Plane:
        with stage("reconstructing"):
            done = imager.reconstruct(part, grid)
        with stage("gridding"):
            gridded = restorer.grid(done)
        stations = part.visibilities.stations
        gains = None if done.gains is None else Gains.of(done.gains, part.census, stations)
        return _Plane(replace(done, visibilities=replace(done.visibilities, windows=())), gridded, gains)

    with stage("reading"):
        restorer, recordings = Restorer.of(options), open_inputs(vis)
        prefix = options.output or Path(recordings[0].path.resolve().stem)
        prefix = prefix / recordings[0].path.resolve().stem if prefix.name in ("", "..") else prefix
        possible = [product_path(prefix, suffix) for suffix in products.SUFFIXES]
        require_free(possible, options.overwrite)
        _check_options(recordings, options)
        checkpoints, choices = CheckpointFolder(product_path(prefix, "checkpoint")), Choices()
        job_for = _jobs(options, progress)
        observation = observe(recordings, options, choices)
    with stage("planning"):
        imager = choose_imager(observation, options, job_for(observation, choices, checkpoints))
        grid = imager.choose_grid(observation)
        division = None if options.channels == 1 else Planes.of(observation, options.channels)
        _check_grid(grid, observation, len(division.edges) if division else 1)
        restorer.check(grid)
    planes: list[_Plane | None] = [] if division else [solve(imager, observation)]
    fixed = replace(options, method=choices.values.get("method", options.method))
    for number, part in enumerate(division.divide(observation) if division else ()):
        folder = CheckpointFolder(checkpoints.folder / f"plane-{number}")
        planes.append(
            solve(choose_imager(part, fixed, job_for(part, choices, folder)), part) if part else None
        )
    if not (solved := list(filter(None, planes))):
        raise InputError("No plane has data for every Stokes parameter", "Use fewer --channels or --stokes")
    with stage("gridding"):
        axes = _axes(observation, division, planes)
        cubes, figures = restorer.restore([plane.gridded if plane else None for plane in planes], axes)
    failure, gains = _failure(planes, axes), _gain_table(solved)
    summary = {
        "status": failure or "done",
        "inputs": [str(recording.path) for recording in recordings],
        "options": asdict(options) | choices.values | {"output": str(prefix)},
        "reasons": choices.reasons,
        "versions": {name: version(name) for name in LIBRARIES},
        "data": _data_summary(observation, solved),
        **figures,
        **(_cube_summary(planes, axes) if division else solved[0].reconstruction.fit),
        "seconds": seconds,
    }
    with staged(prefix.parent, replaces=possible) as scratch:
        staging = scratch / prefix.name
        with stage("writing"):
            _write(staging, cubes, solved, gains)
            _write_caltables(staging, solved, recordings, options)
        if not options.no_report:
            with stage("reporting"):
                excerpt = thinned(np.concatenate([plane.gridded.images.excerpt for plane in solved]))
                write_report(product_path(staging, products.REPORT), cubes, summary, excerpt, gains)
        write_summary(product_path(staging, products.SUMMARY), summary)
    checkpoints.clear()
    result = Result(cubes, [path for path in possible if path.exists()], summary, gains)
    if failure:
        raise FitError(failure + " MODEL_DATA is left as it was." * options.save_model, result)
    if options.save_model:
        progress("Saving the model", 0, None)
        _save_model(product_path(prefix, "model.fits"), recordings, options)
    return result


def _check_options(recordings: Sequence[Recording], options: ImageOptions) -> None:
    needs_model = ("save_model", "restoring_beam", "mask", "start")
    if options.method == "dirty" and (unused := [name for name in needs_model if getattr(options, name)]):
        cause = f"--method dirty makes no model, so it would ignore {', '.join(map(flag_name, unused))}"
        raise InputError(cause, "Leave that out")
    if options.save_model:
        targets(recordings, options)


def _jobs(
    options: ImageOptions, progress: Progress
) -> Callable[[Observation, Choices, CheckpointFolder], Job]:
    """Reads the files that the options name, once for all planes."""
    start = None if options.start is None else Start.read(options.start)
    mask = read_mask(options.mask) if options.mask else None
    light_curve = read_light_curve(options.light_curve) if options.light_curve else None

    def job(observation: Observation, choices: Choices, checkpoints: CheckpointFolder) -> Job:
        images = partial(start.images, observation) if start else None
        return Job(choices, progress, checkpoints, start=images, light_curve=light_curve, mask=mask)

    return job


def _check_grid(grid: ImageGrid, observation: Observation, planes: int) -> None:
    if grid.width >= np.sqrt(2):
        cause = f"{grid.size} pixels of {ANGLE.format(grid.cell)} reach beyond the horizon"
        raise InputError(cause, "Use a smaller --size or --cell")
    pixels = planes * len(observation.frames) * len(observation.visibilities.stokes) * grid.size**2
    if pixels > MOST_PIXELS:
        cause = f"The cube would have {pixels:,} pixels, past the limit of {MOST_PIXELS:,}"
        raise InputError(cause, "Use a smaller --size, longer --frames, or fewer --channels or --stokes")


def _axes(observation: Observation, division: Planes | None, planes: list[_Plane | None]) -> Axes:
    first, visibilities = next(filter(None, planes)).reconstruction, observation.visibilities
    frames = observation.frames if division else first.frames
    band = (division.middle, division.bandwidth) if division else observation.census.band
    # An aligned model is displaced from the data, unless gains take that up.
    shifts = np.concatenate([
        plane.reconstruction.fit.get("alignment_mas", np.zeros((len(frames), 2)))
        if plane and plane.gains is None else np.zeros((len(frames), 2))
        for plane in planes
    ])  # fmt: skip
    return Axes(
        first.grid, frames.middle, visibilities.stokes, *band, visibilities.source,
        spans=tuple(zip(frames.start.tolist(), frames.end.tolist(), strict=True)),
        planes=division.edges if division else (),
        shifts=tuple(map(tuple, (shifts * MAS).tolist())) if shifts.any() else (),
    )  # fmt: skip


def _failure(planes: list[_Plane | None], axes: Axes) -> str | None:
    for plane, frequency in zip(planes, axes.frequencies, strict=True):
        if plane and (failure := plane.reconstruction.failure):
            return f"At {FREQUENCY.format(frequency, 6)}: {failure}" if axes.planes else failure
    return None


def _gain_table(planes: list[_Plane]) -> Arrays | None:
    tables = [plane.reconstruction.gains for plane in planes if plane.reconstruction.gains]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]} if tables else None


def _data_summary(observation: Observation, planes: list[_Plane]) -> dict[str, Any]:
    census, beyond = observation.census, sum(plane.gridded.images.beyond_nyquist for plane in planes)
    if beyond:
        log.warning(f"{beyond:,} samples are too long for pixels of this size, and are left out")
    return {
        "rows": census.rows,
        "rows_used": census.used_rows,
        "samples_used": int(census.samples[0]),
        "samples_dropped": census.dropped,
        "stations": [observation.visibilities.stations[index] for index in census.stations],
        "samples_beyond_nyquist": beyond,
    }


def _cube_summary(planes: list[_Plane | None], axes: Axes) -> dict[str, Any]:
    """Each plane's own figures, and the worst of their χ²."""
    fits = [
        plane.reconstruction.fit | {"beam": plane.gridded.beam.describe()} if plane else {}
        for plane in planes
    ]
    summary: dict[str, Any] = {}
    for kind in ("chi2", "chi2_thermal"):
        for name, value in (item for fit in fits for item in fit.get(kind, {}).items()):
            summary.setdefault(kind, {})[name] = max(value, summary.get(kind, {}).get(name, 0))
    frequencies = axes.frequencies.tolist()
    return summary | {
        "planes": [{"frequency_hz": one} | fit for one, fit in zip(frequencies, fits, strict=True)]
    }


def _write(prefix: Path, cubes: dict[str, SkyCube], planes: list[_Plane], gains: Arrays | None) -> None:
    products.write_sky(prefix, cubes)
    if (fitted := planes[0].reconstruction.fitted_field) and not cubes["model"].axes.planes:
        write_field(product_path(prefix, products.FIELD), cubes["model"].axes, *fitted)
    if gains is not None:
        write_table(product_path(prefix, products.GAINS), gains)


def _write_caltables(
    prefix: Path, planes: list[_Plane], recordings: Sequence[Recording], options: ImageOptions
) -> None:
    """A table for one Measurement Set; for several inputs, a folder of tables numbered in their order."""
    solutions, path = (
        [plane.gains for plane in planes if plane.gains],
        product_path(prefix, products.CALTABLE),
    )
    stations = merge_stations(recordings)[2] if solutions else []
    for number, (recording, antennas) in enumerate(zip(recordings, stations, strict=False)):
        if isinstance(recording, MeasurementSet):
            own = path / f"{number}-{recording.path.resolve().stem}.cal" if recordings[1:] else path
            own.parent.mkdir(exist_ok=True)
            fields = [field.id for field in choose_fields(recording, options.field)]
            write_caltable(own, solutions, recording, antennas, fields)


def _save_model(model: Path, recordings: Sequence[Recording], options: ImageOptions) -> None:
    try:
        fill_sets(model, recordings, options, options.threads)
    except InputError as error:  # the set was usable when the run began
        raise OSError(f"{error} The images are written, so kinems predict {model} can finish.") from None
