"""`kinems image`: read, reconstruct, restore, write."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from kinems.analysis.beam import convolve, fit_beam, typical_beam
from kinems.core.cube import PER_BEAM, PER_PIXEL, Axes, SkyCube
from kinems.core.errors import FitError, InputError
from kinems.core.grid import ImageGrid
from kinems.core.imager import Job, Observation, Progress, Reconstruction, no_progress
from kinems.core.units import ANGLE, DAY
from kinems.io.archives import CheckpointFolder, write_field
from kinems.io.light_curves import read_light_curve
from kinems.io.output import product_path, require_free, staged
from kinems.io.tables import write_summary, write_table
from kinems.operators.imaging import dirty_images
from kinems.operators.weighting import Weighting
from kinems.options import ImageOptions
from kinems.pipeline import products
from kinems.pipeline.inputs import Inputs, observe, open_inputs
from kinems.pipeline.methods import choose_imager
from kinems.pipeline.products import Result
from kinems.pipeline.start_images import start_images

log = logging.getLogger(__name__)

MOST_PIXELS = 2**28  # in one cube
LIBRARIES = ("kinems", "dask-ms", "python-casacore", "ducc0", "jax", "flax", "optax", "numpy", "astropy")


def image(vis: Inputs, options: ImageOptions, progress: Progress = no_progress) -> Result:
    """Image one or more Measurement Sets or UVFITS files, and write the products."""
    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        progress(name.capitalize(), 0, None)
        started = time.perf_counter()
        yield
        seconds[name] = round(time.perf_counter() - started, 3)

    with stage("reading"):
        recordings = open_inputs(vis)
        prefix = options.output or Path(recordings[0].path.resolve().stem)
        prefix = prefix / recordings[0].path.resolve().stem if prefix.name in ("", "..") else prefix
        possible = [product_path(prefix, suffix) for suffix in products.SUFFIXES]
        require_free(possible, options.overwrite)
        checkpoints = CheckpointFolder(product_path(prefix, "checkpoint"))
        job = Job(
            progress=progress,
            checkpoints=checkpoints,
            start=start_images(options.start) if options.start is not None else None,
            light_curve=read_light_curve(options.light_curve) if options.light_curve else None,
        )
        observation = observe(recordings, options, job.choices)
    with stage("planning"):
        imager = choose_imager(observation, options, job)
        grid = imager.choose_grid(observation)
        _check_grid(grid, observation)
    with stage("reconstructing"):
        reconstruction = imager.reconstruct(observation, grid)
    with stage("gridding"):
        cubes, figures = _restore(observation, reconstruction, options)
    summary = {
        "status": reconstruction.failure or "done",
        "inputs": [str(recording.path) for recording in recordings],
        "options": asdict(options) | job.choices.values | {"output": str(prefix)},
        "reasons": job.choices.reasons,
        "versions": {name: version(name) for name in LIBRARIES},
        "data": _data_summary(observation) | {"samples_beyond_nyquist": figures.pop("beyond_nyquist")},
        **figures,
        **reconstruction.fit,
        "seconds": seconds,
    }
    with staged(prefix.parent, replaces=possible) as folder:
        with stage("writing"):
            _write(folder / prefix.name, cubes, reconstruction)
        write_summary(product_path(folder / prefix.name, products.SUMMARY), summary)
    checkpoints.clear()
    result = Result(cubes, [path for path in possible if path.exists()], summary, reconstruction.gains)
    if reconstruction.failure:
        raise FitError(reconstruction.failure, result)
    return result


def _check_grid(grid: ImageGrid, observation: Observation) -> None:
    if grid.width >= np.sqrt(2):
        cause = f"{grid.size} pixels of {ANGLE.format(grid.cell)} reach beyond the horizon"
        raise InputError(cause, "Use a smaller --size or --cell")
    if (
        pixels := len(observation.frames) * len(observation.visibilities.stokes) * grid.size**2
    ) > MOST_PIXELS:
        cause = f"The cube would have {pixels:,} pixels, past the limit of {MOST_PIXELS:,}"
        raise InputError(cause, "Use a smaller --size, longer --frames or fewer --stokes")


def _restore(
    observation: Observation, reconstruction: Reconstruction, options: ImageOptions
) -> tuple[dict[str, SkyCube], dict[str, Any]]:
    """Every cube by its product's name, and figures about them."""
    grid, model, visibilities = reconstruction.grid, reconstruction.model, reconstruction.visibilities
    weighting = Weighting(options.weighting, options.robust)
    images = dirty_images(
        visibilities, grid, reconstruction.frames, weighting, model=model, threads=options.threads
    )
    if images.beyond_nyquist:
        log.warning(
            f"{images.beyond_nyquist:,} samples are too long for pixels of this size, and are left out"
        )
    beam = typical_beam([fit_beam(psf, grid.cell) for psf in images.psf[:, 0] if np.isfinite(psf).all()])
    axes = Axes(
        grid, reconstruction.frames.middle, visibilities.stokes, *observation.census.band, visibilities.source
    )
    per_beam = {"dirty": images.dirty, "psf": images.psf}
    figures = {
        "beyond_nyquist": images.beyond_nyquist,
        "beam": beam.describe(),
        "mjd": (axes.times / DAY).tolist(),
    }
    cubes = {}
    if model is not None and images.residual is not None:
        per_beam |= {"image": convolve(model, beam, grid.cell) + images.residual, "residual": images.residual}
        cubes = {
            name: SkyCube.of(values, axes, PER_PIXEL)
            for name, values in ({"model": model} | reconstruction.extras).items()
        }
        flux = model[:, 0].sum(axis=(1, 2), dtype=float)
        figures |= {"flux": float(np.median(flux)), "flux_by_frame": flux.tolist()}
    cubes |= {name: SkyCube(values, axes, PER_BEAM, beam) for name, values in per_beam.items()}
    figures["peak"] = float(np.nanmax(per_beam.get("image", images.dirty)[:, 0]))
    figures["rms"] = float(
        np.sqrt(np.nanmean(per_beam.get("residual", images.dirty)[:, 0] ** 2, dtype=float))
    )
    figures["thermal_rms"] = float(np.sqrt(np.nanmean(images.noise[:, 0] ** 2)))
    return cubes, figures


def _data_summary(observation: Observation) -> dict[str, Any]:
    census = observation.census
    return {
        "rows": census.rows,
        "rows_used": census.used_rows,
        "samples_used": int(census.samples[0]),
        "samples_dropped": census.dropped,
        "stations": [observation.visibilities.stations[index] for index in census.stations],
    }


def _write(prefix: Path, cubes: dict[str, SkyCube], reconstruction: Reconstruction) -> None:
    products.write_sky(prefix, cubes)
    if reconstruction.fitted_field is not None:
        write_field(product_path(prefix, products.FIELD), cubes["model"].axes, *reconstruction.fitted_field)
    if reconstruction.gains is not None:
        write_table(product_path(prefix, products.GAINS), reconstruction.gains)
