"""`kinems info`: what is in a set, and what `image` would do with it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from kinems.data.observation import Observation
from kinems.data.timeline import Timeline, iso_date
from kinems.errors import InputError
from kinems.imaging.inputs import Inputs, observe, open_inputs
from kinems.imaging.methods import choose_imager
from kinems.io.recording import Field, Recording
from kinems.io.selection import choose_fields, intended_fields
from kinems.options import ImageOptions, InfoOptions
from kinems.runtime.libraries import running
from kinems.solvers.interface import Job, Progress, no_progress
from kinems.units import ANGLE, BASELINE, DEGREE, FREQUENCY


def info(vis: Inputs, options: InfoOptions, progress: Progress = no_progress) -> dict[str, Any]:
    """List fields, windows, stations, epochs, flags and uv range, and what `image` would choose."""
    progress("Reading", 0, None)
    imaging, job = ImageOptions(**asdict(options)), Job(progress=progress)
    with running(imaging) as resources:
        recordings = open_inputs(vis)
        report: dict[str, Any] = {"inputs": [_describe(recording, options) for recording in recordings]}
        try:
            observation = observe(recordings, imaging, job.choices, resources)
            report["data"] = _usable(observation)
            imager = choose_imager(observation, imaging, job)
            imager.check(observation, imager.choose_grid(observation))
        except InputError as error:
            return report | {"refusal": str(error)}
    chosen = {
        name: {"value": job.choices.values[name], "why": why} for name, why in job.choices.reasons.items()
    }
    return report | {"choices": chosen}


def _describe(recording: Recording, options: InfoOptions) -> dict[str, Any]:
    column = recording.data_column(options.data_column)
    named = options.field and options.field.strip()
    fields = choose_fields(recording, named) if named else intended_fields(recording, options.intent)
    windows = {window.id: window for window in recording.windows(fields[0], column)}
    return {
        "path": str(recording.path),
        "telescope": recording.telescope,
        "fields": [
            {"id": one.id, "name": one.name, "frame": one.frame, "rows": one.rows}
            | {
                "longitude_deg": round(one.longitude / DEGREE % 360, 8),
                "latitude_deg": round(one.latitude / DEGREE, 8),
            }
            | ({"intents": _intents(recording, one)} if recording.intents else {})
            for one in recording.fields
        ],
        "windows": [
            {"id": number, "channels": len(window.frequency), "correlations": " ".join(window.correlations)}
            | {
                "first": FREQUENCY.format(window.frequency[0], 6),
                "last": FREQUENCY.format(window.frequency[-1], 6),
                "frame": window.spectral_frame,
                "rest": FREQUENCY.format(window.rest_frequency, 10) if window.rest_frequency else "",
                "name": recording.spectral_windows[number].name,
            }
            for number, window in sorted(windows.items())
        ],
    }


def _intents(recording: Recording, field: Field) -> str:
    modes = (recording.intents[state] for state in field.states & recording.intents.keys())
    return " ".join(sorted({intent for mode in modes for intent in mode.split(",")}))


def _usable(observation: Observation) -> dict[str, Any]:
    census, timeline = observation.census, Timeline(observation.census.stamps)
    epochs = timeline.epochs()
    return {
        "stations": [observation.visibilities.stations[index] for index in census.stations],
        "epochs": [
            {"start": iso_date(start)[:19], "hours": round(float(end - start) / 3600, 2)}
            for start, end in zip(epochs.start, epochs.end, strict=True)
        ],
        "scans": len(timeline.scans()),
        "scan_numbers": [f"{number:.0f}" for number in np.unique(census.stamps[:, 2])],
        "usable_samples": int(census.samples[0]),
        "dropped_samples": census.dropped,
        "uv_range": f"{BASELINE.format(census.uv_min, 3)} to {BASELINE.format(census.uv_max, 3)}",
        "finest_fringe": ANGLE.format(1 / census.uv_max, 3),
    }
