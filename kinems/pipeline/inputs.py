"""Opening the inputs of a job, and dividing them into frames."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from kinems.core.census import Census
from kinems.core.choices import Choices
from kinems.core.directions import parse_centre
from kinems.core.errors import InputError
from kinems.core.imager import Observation
from kinems.core.timeline import Spans, Timeline, iso_date
from kinems.io.reader import open_recording, read
from kinems.io.recording import Recording
from kinems.io.selection import Selection
from kinems.operators.phase_shift import shifted
from kinems.options import ImageOptions

log = logging.getLogger(__name__)

Input = str | os.PathLike | xr.Dataset
Inputs = Input | Sequence[Input]

MOST_FRAMES = 10_000


def open_inputs(inputs: Inputs) -> list[Recording]:
    items = [inputs] if isinstance(inputs, str | os.PathLike | xr.Dataset) else list(inputs)
    if not items:
        raise InputError("No input was given", "Name a Measurement Set or a UVFITS file")
    paths = [Path(item).expanduser() for item in items if not isinstance(item, xr.Dataset)]
    resolved = [path.resolve() for path in paths]
    if len(set(resolved)) < len(paths):
        raise InputError(f"{max(resolved, key=resolved.count)} is given twice", "Name each input once")
    recordings = [open_recording(path) for path in paths]
    if datasets := [item for item in items if isinstance(item, xr.Dataset)]:
        from kinems.io.held_datasets import open_datasets

        recordings += open_datasets(datasets)
    return recordings


def observe(recordings: Sequence[Recording], options: ImageOptions, choices: Choices) -> Observation:
    wanted = {name: getattr(options, name) for name in ("field", "stokes", "data_column", "hand_weights")}
    visibilities = read(recordings, choices, **wanted, selection=Selection.of(options))
    if options.phase_center is not None:
        visibilities = shifted(visibilities, parse_centre(options.phase_center, visibilities.source.centre))
    visibilities = visibilities.cached()
    census = Census.of(visibilities)
    census.require_data(visibilities.stokes)
    dropped = "".join(f"; {cause}: {count:,}" for cause, count in census.dropped.items())
    log.info(f"{census.samples[0]:,} usable samples from {len(census.stations)} stations{dropped}")
    return Observation(visibilities, census, _frames(census, options, choices))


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
