"""The data behind a fitted video, to which `flow` fits its components."""

import json
import logging
from pathlib import Path

import numpy as np

from kinems.errors import InputError
from kinems.gaussian_fit.epoch import Epoch
from kinems.imaging.epochs import averaged_epochs, reading_options
from kinems.imaging.inputs import observe, open_inputs
from kinems.imaging.saved_fields import SavedField
from kinems.io.output import product_path
from kinems.io.output.ownership import SUMMARY
from kinems.measurement.wgridder import WGridder
from kinems.options.choices import Choices
from kinems.runtime.resources import Resources
from kinems.units import BASELINE

log = logging.getLogger(__name__)

FEWEST_SAMPLES = 100  # in a frame that is fitted on its own
PIXELS_PER_FRINGE, SAMPLES, DYNAMIC_RANGE = 4, 600, 1000  # of the stand-in for the data


def observed_epochs(saved: SavedField, resources: Resources) -> tuple[list[Epoch], str] | None:
    """Each frame's data, read as the run read them, and how it treated gains. None if they cannot serve."""
    path = product_path(saved.prefix, SUMMARY)
    try:
        summary = json.loads(path.read_bytes())
        options, inputs = summary["options"], summary["inputs"]
        recordings = open_inputs([_found(Path(one), Path(options["output"]), saved.prefix) for one in inputs])
        observation = observe(recordings, reading_options(options), Choices(is_quiet=True), resources)
    except (OSError, ValueError, KeyError) as error:
        why = error.cause if isinstance(error, InputError) else f"{path} cannot be read"
    else:
        cut = options.get("min_baseline", "none")
        shortest = 0.0 if cut in ("auto", "none") else BASELINE.parse(cut, "--min-baseline")
        epochs = list(averaged_epochs(observation, saved.axes.grid.width / 2, shortest=shortest))
        times = np.array([epoch.time for epoch in epochs])
        if times.shape != saved.axes.times.shape or abs(times - saved.axes.times).max() > 1:
            why = "The data no longer have the video's frames"
        elif np.median(list(map(len, epochs))) < FEWEST_SAMPLES:
            why = "The frames have too few samples to be fitted one by one"
        else:
            return epochs, "none" if options.get("gains") == "none" else "fit"
    log.warning(f"{why}, so components are fitted to the video itself, and their errors are lower limits")
    return None


def _found(given: Path, old_prefix: Path, prefix: Path) -> Path:
    """A relative path is from the folder in which the run was started, which its prefix gives away."""
    depth, parents = len(old_prefix.parts) - 1, prefix.absolute().parents
    beside = parents[min(depth, len(parents) - 1)] / given
    return beside if not old_prefix.is_absolute() and beside.exists() else given


def pictured_epochs(saved: SavedField, video: np.ndarray) -> list[Epoch]:
    """Each frame's own visibilities, on a spiral of baselines, as if they were calibrated data."""
    grid, steps = saved.axes.grid, np.arange(1, SAMPLES + 1)
    uv = (
        (steps / SAMPLES) ** 0.75
        * np.exp(1j * np.pi * (3 - np.sqrt(5)) * steps)
        / (PIXELS_PER_FRINGE * grid.cell)
    )
    uvw = np.column_stack([uv.real, uv.imag, np.zeros(SAMPLES)])
    gridder, ones = WGridder.of_wavelengths(grid, uvw, 1), np.ones(SAMPLES)
    labels = np.tile([0, 1], (SAMPLES, 1)), np.zeros(SAMPLES, int), saved.axes.frequency * ones
    return [
        Epoch(
            gridder.forward(frame.astype(np.float32)).astype(complex),
            frame.sum() * np.sqrt(SAMPLES) / DYNAMIC_RANGE / 10 * ones, uvw, *labels, time, grid.width / 2,
        )
        for frame, time in zip(video, saved.axes.times.tolist(), strict=True)
    ]  # fmt: skip
