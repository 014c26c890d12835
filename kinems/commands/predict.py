"""`kinems predict`: fill MODEL_DATA from a FITS model. `--save-model` is this, on the model just written."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kinems.data.stokes import PARALLEL_HANDS
from kinems.errors import InputError
from kinems.imaging.inputs import Inputs, open_inputs
from kinems.imaging.placement import observed_centre, tangent_point
from kinems.io.fits_models import FitsModel, read_model
from kinems.io.measurement_set import MeasurementSet
from kinems.io.model_column import COLUMN, Predictor, writable_set, write_model
from kinems.io.recording import Field, Recording
from kinems.io.selection import Selection, choose_fields
from kinems.io.sky_frames import phase_centre, rotate_uvw
from kinems.measurement.phase_shift import PhaseShift
from kinems.options import PredictOptions, SelectionOptions
from kinems.runtime.libraries import running
from kinems.runtime.memory import GRIDDER_BYTES, keeping_freed_memory, memory_for_data
from kinems.simulation.skies import ImageSky
from kinems.solvers.interface import Progress, no_progress
from kinems.units import ANGLE, DEGREE

log = logging.getLogger(__name__)

FARTHEST = DEGREE  # from the field to a model smaller than this; beyond, it is another field's
SAME_CENTRE = 1e-6  # pixels


@dataclass(frozen=True)
class Prediction:
    files: list[Path]
    summary: dict[str, Any]  # "rows": the number filled in each set


def predict(
    model: str | os.PathLike, vis: Inputs, options: PredictOptions, progress: Progress = no_progress
) -> Prediction:
    """Fill MODEL_DATA of the selected rows and channels from a FITS image, cube or video in Jy/pixel."""
    progress("Predicting", 0, None)
    recordings = open_inputs(vis)
    rows = fill_sets(Path(model).expanduser(), recordings, options)
    return Prediction([recording.path for recording in recordings], {"rows": rows})


def targets(
    recordings: Sequence[Recording], options: SelectionOptions
) -> list[tuple[MeasurementSet, list[Field]]]:
    """Each set with its chosen fields, if all can be written to."""
    fields = [choose_fields(recording, options.field, options.intent) for recording in recordings]
    return [(writable_set(one, chosen), chosen) for one, chosen in zip(recordings, fields, strict=True)]


def fill_sets(path: Path, recordings: Sequence[Recording], options: PredictOptions) -> dict[str, int]:
    """Every refusal comes before the first write. Gives the number of rows filled in each set."""
    model, rows = _read(path), {}
    hand = model.stokes[0] if model.stokes[0] in PARALLEL_HANDS else None
    taken = 3 * model.values[:, : len(model.stokes)].nbytes + GRIDDER_BYTES * model.grid.size**2
    memory = memory_for_data(options, taken, f"Predicting from {path}")
    with running(options), keeping_freed_memory(memory, taken):
        work = [
            (
                ms,
                Selection.of(options).windows(ms, fields, ms.any_data()),
                _predictor(path, model, ms, fields[0], options.threads),
            )
            for ms, fields in targets(recordings, options)
        ]
        for ms, windows, _ in work:
            if hand and not any(hand in window.correlations for window in windows):
                raise InputError(
                    f"{path} is a model of {hand}, which {ms.path} lacks", "Give a Stokes I model"
                )
        for ms, windows, predictor in work:
            rows[str(ms.path)] = count = write_model(ms, windows, predictor, hand, memory)
            log.info(f"Filled {COLUMN} in {count:,} rows of {ms.path}")
    return rows


def _read(path: Path) -> FitsModel:
    model = read_model(path, cubes=True)
    unit, projection = str(model.header.get("BUNIT", "")).strip(), str(model.header.get("CTYPE1", "SIN"))
    if model.restored or not model.is_in_janskys:
        mend = "Give the model, not the restored image, with a BUNIT such as Jy/pixel or mJy/pixel"
        raise InputError(f"{path} is in {unit}, not Jy/pixel", mend)
    if not {"I", *PARALLEL_HANDS} & set(model.stokes):
        raise InputError(
            f"{path} holds {', '.join(model.stokes)} but no Stokes I", "Put all of them in one file"
        )
    distortion = model.grid.width**3 / 5 / model.grid.cell  # pixels by which projections differ at a corner
    if model.grid.width >= np.sqrt(2) or (not projection.endswith("SIN") and distortion > 0.01):
        raise InputError(f"{path} is not a SIN projection within the horizon", "Regrid the image")
    return model


def _predictor(
    path: Path, model: FitsModel, ms: MeasurementSet, field: Field, threads: int | None
) -> Predictor:
    centre, north = phase_centre(field)
    ours = str(model.header.get("ORIGIN", "")).startswith("kinems")
    shift = PhaseShift(centre, tangent_point(path, model, centre, drifts=ours and ms.is_vlbi))
    distance = min(centre.separation(one) for one in (shift.new, observed_centre(path, model) or shift.new))
    if distance > model.grid.width:
        cause = f"{path} lies {ANGLE.format(distance, 3)} from field {field.name!r} of {ms.path}"
        if distance > FARTHEST:
            raise InputError(cause, "Choose the model's own --field, or correct its CRVAL")
        log.warning(cause)
    times = np.zeros(1) if model.times is None else model.times
    values = model.values[:, : 4 if model.stokes[1:] else 1].astype(np.float32)
    sky = ImageSky(values, model.grid, times, model.frames, model.bands, model.offsets, threads)

    def visibilities(uvw: np.ndarray, frequency: np.ndarray, time: np.ndarray) -> np.ndarray:
        uvw = rotate_uvw(uvw, north)
        vis = sky.at(shift.baselines(uvw), frequency, time)
        if centre.separation(shift.new) > SAME_CENTRE * model.grid.cell:
            vis *= shift.fringe(uvw, frequency)
        return vis

    return visibilities
