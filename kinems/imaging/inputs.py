"""Opening the inputs of a job, and dividing them into frames."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from kinems.data.census import Census
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline, iso_date
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.imaging.beam_choice import choose_primary_beam
from kinems.imaging.mosaics import as_mosaic, like_mosaic
from kinems.imaging.read_correlations import read_correlations
from kinems.imaging.vlbi_centres import are_phase_referenced
from kinems.io.measurement_set import MeasurementSet
from kinems.io.open_files import sets_that_fit
from kinems.io.read_errors import damage_refused
from kinems.io.reader import open_recording, read
from kinems.io.recording import Recording
from kinems.io.selection import Selection
from kinems.measurement.phase_shift import shifted
from kinems.measurement.weighting import census_and_density
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.runtime.resources import Resources
from kinems.sky.directions import parse_centre
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans

log = logging.getLogger(__name__)

Input = str | os.PathLike | xr.Dataset
Inputs = Input | Sequence[Input]

MOST_FRAMES = 10_000
SMALL_DATA = 400e6  # bytes; more are held in memory only for a method that reads them many times


def open_inputs(inputs: Inputs) -> list[Recording]:
    items = [inputs] if isinstance(inputs, str | os.PathLike | xr.Dataset) else list(inputs)
    if not items:
        raise InputError("No input was given", "Name a Measurement Set or a UVFITS file")
    paths = [Path(item).expanduser() for item in items if not isinstance(item, xr.Dataset)]
    recordings = [open_recording(path) for path in paths]
    resolved = [path.resolve() for path in paths]
    if len(set(resolved)) < len(paths):
        raise InputError(f"{max(resolved, key=resolved.count)} is given twice", "Name each input once")
    sets = [recording for recording in recordings if isinstance(recording, MeasurementSet)]
    for later in sets[sets_that_fit([one.path for one in sets]) :]:
        later.stays_open = False
    if datasets := [item for item in items if isinstance(item, xr.Dataset)]:
        from kinems.io.held_datasets import open_datasets

        recordings += open_datasets(datasets)
    return recordings


def observe(
    recordings: Sequence[Recording],
    options: ImageOptions,
    choices: Choices,
    resources: Resources | None = None,
) -> Observation:
    wanted = {name: getattr(options, name) for name in ("field", "stokes", "data_column", "hand_weights")}
    wanted |= {"selection": Selection.of(options), "outframe": options.outframe if options.is_cube else None}

    def stored(choices: Choices, **changes: Any) -> Visibilities:
        return read(recordings, choices, **wanted | changes, resources=resources)

    def centred(visibilities: Visibilities) -> Visibilities:
        return shifted(visibilities, aim) if aim else visibilities

    def opened(choices: Choices, **changes: Any) -> Visibilities:
        return centred(stored(choices, **changes))

    def hands() -> list[Visibilities]:
        """Neither, unless every window has the same two."""
        for pair in ("RR", "LL"), ("XX", "YY"):
            with suppress(InputError):
                both = [opened(Choices(is_quiet=True), stokes=hand) for hand in pair]
                if all(len(one.windows) == windows for one in both):
                    return [like_mosaic(one, visibilities) for one in both]
        return []

    with damage_refused(*(recording.path for recording in recordings)):
        visibilities, place = stored(choices), options.phase_center
        aim = None if place is None else parse_centre(place, visibilities.source.centre)
        if are_phase_referenced(visibilities, aim):
            wanted["is_astrometric"] = True
            visibilities = stored(Choices(is_quiet=True))
        visibilities = centred(visibilities)
        windows = len(visibilities.windows)
        if rest := options.quantity("restfreq"):
            visibilities = replace(visibilities, source=replace(visibilities.source, rest_frequency=rest))
        visibilities = held_if_small(visibilities)
        visibilities = as_mosaic(recordings, visibilities, options)
        grid = _foreseen_grid(options) if visibilities.is_lazy else None
        census, density = census_and_density(visibilities, grid) if grid else (Census.of(visibilities), {})
    census.require_data(visibilities.stokes)
    if _is_reversed(visibilities):
        log.warning(
            "UVW has the opposite sign to CASA's for these antenna positions, and is trusted as stored"
        )
    dropped = "".join(f"; {cause}: {count:,}" for cause, count in census.dropped.items())
    log.info(f"{census.samples[0]:,} usable samples from {len(census.stations)} stations{dropped}")
    frames = _frames(census, options, choices)
    counted = {(grid.size, grid.cell): density} if grid and len(frames) == 1 else {}
    with damage_refused(*(recording.path for recording in recordings)):
        beam = visibilities.mosaic or choose_primary_beam(recordings, visibilities, census, options, choices)
    return Observation(
        visibilities,
        census,
        frames,
        counted,
        beam,
        hands if visibilities.stokes == ("I",) and options.stokes != "pseudoI" else list,
        correlations=partial(read_correlations, recordings, options, partial(opened, Choices(is_quiet=True)))
        if visibilities.stokes[0] == "I" and not visibilities.mosaic
        else type(None),
    )


def held_if_small(visibilities: Visibilities) -> Visibilities:
    return visibilities.held(min(SMALL_DATA, visibilities.resources.memory / 4))


def _is_reversed(visibilities: Visibilities) -> bool:
    """A baseline's length along the Earth's axis needs no sidereal time."""
    arrays, dec = visibilities.chunks[0].read("uvw", "stations")[0], visibilities.source.centre.dec
    stored = arrays["uvw"] @ [0, np.cos(dec), np.sin(dec)]
    placed = visibilities.positions[arrays["stations"], 2] @ [1, -1]
    return bool(np.linalg.norm(stored + placed) < 0.1 * np.linalg.norm(placed))


def _foreseen_grid(options: ImageOptions) -> ImageGrid | None:
    """A still image's grid, if the options fix it, so that the first reading can count its weights."""
    cell, still = options.quantity("cell"), options.frames in ("auto", "all") and not options.is_cube
    needless = options.method == "kine" or (options.method, options.weighting) == ("dirty", "natural")
    return (
        ImageGrid(max(options.size, options.height or 0), cell)
        if options.size and cell and still and not needless
        else None
    )


def _frames(census: Census, options: ImageOptions, choices: Choices) -> Spans:
    timeline, rule = Timeline(census.stamps), options.frames
    if empty := [iso_date(time)[:10] for time in timeline.empty_epochs()]:
        log.warning(f"Epochs with no usable data are left out: {', '.join(empty)}")
    if rule == "auto":
        epochs = len(timeline.epochs())
        rule = "epoch" if census.is_vlbi and epochs > 1 else "all"
        why = (
            "VLBI sources change between epochs"
            if census.is_vlbi
            else "a connected array's epochs are combined"
        )
        choices.record(
            "frames", rule, f"{why}, and there are {epochs}" if epochs > 1 else "there is one epoch"
        )
    length = options.quantity("frames")
    frames = (
        timeline.regular(length)
        if length
        else {"all": timeline.whole, "epoch": timeline.epochs, "scan": timeline.scans}[rule]()
    )
    if len(frames) > MOST_FRAMES:
        raise InputError(
            f"{len(frames):,} frames are past the limit of {MOST_FRAMES:,}", "Use longer --frames"
        )
    return frames
