"""`kinems flow`: velocity maps and component tracks of a fitted video, with their errors."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from kinems.analysis.components import Track, follow
from kinems.analysis.flow import SIGNIFICANT, Video, is_significant
from kinems.errors import InputError
from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.model import FLUX, Model
from kinems.gaussian_fit.quantities import component_table, from_core, polar, with_error
from kinems.gaussian_fit.search import Search
from kinems.imaging.products import claimed_prefix
from kinems.imaging.saved_fields import SavedField
from kinems.imaging.video_data import observed_epochs, pictured_epochs
from kinems.io.fits_images import write_cube
from kinems.io.output import Output, output_path, product_path
from kinems.io.pictures import write_flow
from kinems.io.tables import joined_tables, write_table
from kinems.options import FlowOptions, ResourceOptions
from kinems.runtime.checkpoints import Arrays
from kinems.runtime.libraries import running
from kinems.sky.cosmology import light_speed_on_sky
from kinems.sky.cube import SkyCube
from kinems.solvers.interface import Progress, no_progress
from kinems.units import DAY, FWHM_PER_SIGMA, MAS, YEAR

SUFFIXES = VELOCITY, ERROR, BETA, PICTURE, TRACKS = (
    "flow.fits", "flow-error.fits", "flow-beta.fits", "flow.png", "tracks.csv",
)  # fmt: skip
PLANES = ("east", "north", "speed")
STURDY = 60.0  # times the misfit: finer components would not be the same ones at the next epoch
MOTION = ("speed_mas_yr", "direction_deg", "beta", "ejection_mjd")


@dataclass(frozen=True)
class Flow:
    velocity: xr.DataArray  # mas/yr, (time, direction, north, east); NaN where it is not significant
    beta: xr.DataArray | None  # the same in units of c
    tracks: Arrays
    files: list[Path]
    summary: dict[str, Any]
    error: xr.DataArray  # of the velocity, wherever there is emission


def flow(prefix: str | os.PathLike, options: FlowOptions, progress: Progress = no_progress) -> Flow:
    """Measure motion in a fitted video."""
    saved = SavedField.read(prefix)
    target, certain = output_path(options.output, saved.prefix), (VELOCITY, ERROR, PICTURE, TRACKS)
    with claimed_prefix(target, options.overwrite, [saved.path], SUFFIXES, certain) as output:
        return _measure(saved, options, output, progress)


def _measure(saved: SavedField, options: FlowOptions, output: Output, progress: Progress) -> Flow:
    if not saved.axes.is_video:
        raise InputError(
            f"{saved.prefix} is a still image", "Fit a video first: image several epochs, or set --frames"
        )
    step, grid = options.quantity("every"), saved.axes.grid
    edges = saved.evenly(step) if step else saved.axes.times
    if len(edges) < 2:
        raise InputError("--every is longer than the video", "Use a shorter --every")
    light = light_speed_on_sky(options.redshift) if options.redshift else None
    video = saved.render(saved.axes.times, grid)["model"].values[:, 0]
    with running(ResourceOptions()) as resources:
        epochs, gains = observed_epochs(saved, resources) or (pictured_epochs(saved, video), "none")
        searches = [Search(epoch, options.components, gains=gains, over_misfit=STURDY) for epoch in epochs]

        def start(frame: int) -> Model:
            model = searches[frame].describing(video[frame], grid)
            return model.moved(np.array(saved.axes.shifts[frame])) if saved.axes.shifts else model

        fits, tracks = follow(searches, start, lambda done: progress("Fitting components", done, None))
        progress("Measuring motion", 0, None)
        times = (edges[:-1] + edges[1:]) / 2
        between = saved.render(times, grid)["model"].values[:, 0]
        maps, errors = _maps(_video(saved, video, fits, options.threshold), between, times)

    axes = replace(saved.axes_at(times), stokes=PLANES)
    cubes = {
        VELOCITY: SkyCube(maps * grid.cell / MAS, axes, "mas/yr"),
        ERROR: SkyCube(errors * grid.cell / MAS, axes, "mas/yr"),
    } | ({BETA: SkyCube(maps * grid.cell / light, axes, "")} if light else {})
    tracks = [track for track in tracks if _is_bright(track, fits, options.threshold)]
    motions = [_motion(track, light) for track in tracks]
    table = _table(fits, tracks, motions, options.redshift)
    with output.staged() as staging:
        for suffix, cube in cubes.items():
            write_cube(product_path(staging, suffix), cube)
        write_table(product_path(staging, TRACKS), table)
        write_flow(product_path(staging, PICTURE), between, cubes[BETA if light else VELOCITY], table)
    velocity, error, *beta = (
        cube.to_xarray().squeeze("frequency", drop=True).rename(stokes="direction") for cube in cubes.values()
    )
    rows = [
        {"component": number, "frames": len(track.frames)}
        | {name: float(f"{value:.{2 if name.endswith('error') else 5}g}") for name, value in motion.items()}
        for number, (track, motion) in enumerate(zip(tracks, motions, strict=True))
    ]
    return Flow(velocity, next(iter(beta), None), table, output.written, {"components": rows}, error)


def _video(saved: SavedField, frames: np.ndarray, fits: list[Fit], threshold: float) -> Video:
    noise = np.median([np.sqrt(max(fit.inflation, 1) / (fit.epoch.sigma**-2.0).sum()) for fit in fits])
    resolution = np.median([fit.epoch.fringe for fit in fits]) / FWHM_PER_SIGMA / saved.axes.grid.cell
    return Video(frames, saved.axes.times / YEAR, float(noise), max(float(resolution), 1.0), threshold)


def _maps(video: Video, between: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The velocity and its error in pixels a year, (time, east or north or speed, y, x)."""
    pair = np.searchsorted(video.years[1:-1], times / YEAR)
    maps, errors = np.full((2, len(times), len(PLANES), *between.shape[1:]), np.nan, np.float32)
    velocities, covariances = video.velocity()
    for time, bright in enumerate(video.bright(between)):
        velocity, covariance = velocities[pair[time], bright], covariances[pair[time], bright]
        speed, speed_error = polar(velocity.astype(float), covariance)[:2]
        values = np.array([-velocity[:, 1], velocity[:, 0], speed])
        maps[time][:, bright] = np.where(is_significant(velocity, covariance), values, np.nan)
        errors[time][:, bright] = np.sqrt(covariance[:, 1, 1]), np.sqrt(covariance[:, 0, 0]), speed_error
    return maps, errors


def _is_bright(track: Track, fits: list[Fit], threshold: float) -> bool:
    fluxes = (fits[frame].model.values[:, FLUX] for frame in track.frames)
    return bool(
        np.median([one[own] / one.max() for one, own in zip(fluxes, track.members, strict=True)]) >= threshold
    )


def _motion(track: Track, light: float | None) -> dict[str, float]:
    """Only a component that clearly moves away from the core has an ejection date."""
    motion = track.motion()
    covariance = motion.covariance[2:, 2:]
    _, _, direction, direction_error = (one.item() for one in polar(motion.velocity[None], covariance[None]))
    # A speed is never negative, so noise in either direction raises it.
    speed, error = float(np.hypot(*motion.velocity)), float(np.sqrt(np.linalg.eigvalsh(covariance)[-1]))
    is_ejected = speed > SIGNIFICANT * error and motion.place @ motion.velocity > 0
    ejection = np.array(motion.ejection() if is_ejected else (np.nan, np.nan)) * YEAR / DAY
    pairs = (
        (speed / MAS, error / MAS),
        (direction, direction_error),
        (speed / light, error / light) if light else None,
        ejection.tolist(),
    )
    return {
        key: value
        for name, pair in zip(MOTION, pairs, strict=True)
        if pair
        for key, value in zip((name, f"{name}_error"), pair, strict=True)
    }


def _table(
    fits: list[Fit], tracks: list[Track], motions: list[dict[str, float]], redshift: float | None
) -> Arrays:
    """A row for each component in each frame, placed from the core, with its whole track's motion."""
    tables = []
    for fit in fits:
        table = component_table(fit, redshift)
        offsets, covariances = from_core(fit)
        for axis, name in enumerate(("east_mas", "north_mas")):
            table |= with_error(
                name, offsets[:, axis] / MAS, np.sqrt(covariances[:, axis, axis].clip(0)) / MAS
            )
        tables.append(table)
    first = np.cumsum([0, *(len(fit.model) for fit in fits)])
    rows = [
        first[frame] + own for track in tracks for frame, own in zip(track.frames, track.members, strict=True)
    ]
    table = {name: column[rows] for name, column in joined_tables(tables).items()}
    lengths = [len(track.frames) for track in tracks]
    whole = {
        name: np.repeat([motion[name] for motion in motions], lengths) for name in next(iter(motions), ())
    }
    return table | {"component": np.repeat(np.arange(len(tracks)), lengths)} | whole
