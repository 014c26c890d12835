"""`kinems flow`: velocity maps and component tracks of a fitted video."""

import os
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from kinems.analysis.components import Track, fit_components, link
from kinems.analysis.flow import displacement
from kinems.errors import InputError
from kinems.imaging.products import claimed_prefix
from kinems.imaging.saved_fields import SavedField
from kinems.io.fits_images import write_cube
from kinems.io.output import Output, output_path, product_path
from kinems.io.pictures import write_flow
from kinems.io.tables import write_table
from kinems.options import FlowOptions
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cosmology import light_speed_on_sky
from kinems.sky.cube import SkyCube
from kinems.solvers.interface import Progress, no_progress
from kinems.units import DAY, DEGREE, MAS, YEAR

SUFFIXES = VELOCITY, BETA, PICTURE, TRACKS = "flow.fits", "flow-beta.fits", "flow.png", "tracks.csv"
PLANES = ("east", "north", "speed")
SHORTEST_TRACK = 4  # frames


@dataclass(frozen=True)
class Flow:
    velocity: xr.DataArray  # mas/yr, (time, direction, north, east)
    beta: xr.DataArray | None  # the same in units of c
    tracks: Arrays
    files: list[Path]
    summary: dict[str, Any]


def flow(prefix: str | os.PathLike, options: FlowOptions, progress: Progress = no_progress) -> Flow:
    """Measure motion in a fitted video."""
    saved = SavedField.read(prefix)
    target, certain = output_path(options.output, saved.prefix), (VELOCITY, PICTURE, TRACKS)
    with claimed_prefix(target, options.overwrite, [saved.path], SUFFIXES, certain) as output:
        return _measure(saved, options, output, progress)


def _measure(saved: SavedField, options: FlowOptions, output: Output, progress: Progress) -> Flow:
    if not saved.axes.is_video:
        raise InputError(
            f"{saved.prefix} is a still image", "Fit a video first: image several epochs, or set --frames"
        )
    step = options.quantity("every") or float(np.median(np.diff(saved.axes.times))) / 2
    times, grid = saved.evenly(step), saved.axes.grid
    if len(times) < 2:
        raise InputError("--every is longer than the video", "Use a shorter --every")
    progress("Measuring motion", 0, None)
    video = saved.render(times, grid)["model"].values[:, 0]
    moved = np.array([displacement(*pair, grid, options.threshold) for pair in pairwise(video)])
    maps = np.concatenate([moved, np.hypot(moved[:, :1], moved[:, 1:])], axis=1) * YEAR / step
    axes = replace(saved.axes_at(times[:-1] + step / 2), stokes=PLANES)
    light = light_speed_on_sky(options.redshift) if options.redshift else None
    cubes = {VELOCITY: SkyCube(maps / MAS, axes, "mas/yr")} | (
        {BETA: SkyCube(maps / light, axes, "")} if light else {}
    )

    found = [fit_components(frame, grid, options.threshold, options.components) for frame in video]
    tracks = [
        track
        for track in link(found, times, grid.cell)
        if len(track.frames) >= min(SHORTEST_TRACK, len(times))
    ]
    motions = [_motion(number, track, times, light) for number, track in enumerate(tracks)]
    table = _table(tracks, motions, times)
    with output.staged() as staging:
        for suffix, cube in cubes.items():
            write_cube(product_path(staging, suffix), cube)
        write_table(product_path(staging, TRACKS), table)
        write_flow(product_path(staging, PICTURE), video[:-1], cubes[BETA if light else VELOCITY], table)
    velocity, *beta = (
        cube.to_xarray().squeeze("frequency", drop=True).rename(stokes="direction") for cube in cubes.values()
    )
    return Flow(
        velocity,
        next(iter(beta), None),
        table,
        output.written,
        {"components": motions},
    )


def _motion(number: int, track: Track, times: np.ndarray, light: float | None) -> dict[str, Any]:
    east, north = track.velocity(times).tolist()
    speed = float(np.hypot(east, north))
    return {
        "component": number,
        "frames": len(track.frames),
        "speed_mas_yr": float(f"{speed / MAS:.4g}"),
        "direction_deg": round(float(np.arctan2(east, north)) / DEGREE % 360, 1),
    } | ({"beta": float(f"{speed / light:.4g}")} if light else {})


def _table(tracks: list[Track], motions: list[dict[str, Any]], times: np.ndarray) -> Arrays:
    """A row for each component in each frame, with its whole track's motion."""
    lengths = [len(track.frames) for track in tracks]
    flux, east, north, fwhm = np.reshape([one for track in tracks for one in track.components], (-1, 4)).T
    whole = {
        name: np.repeat([motion[name] for motion in motions], lengths)
        for name in next(iter(motions), ())
        if name != "frames"
    }
    return {
        "component": whole.pop("component", np.empty(0, int)),
        "mjd": times[[frame for track in tracks for frame in track.frames]] / DAY,
        "flux_jy": flux,
        "east_mas": east / MAS,
        "north_mas": north / MAS,
        "fwhm_mas": fwhm / MAS,
    } | whole
