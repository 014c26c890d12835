"""`kinems predict`: a FITS model's visibilities, in MODEL_DATA or in a copy of a UVFITS file.

`--save-model` is this, on the model just written.
"""

import logging
import os
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kinems.data.stokes import PARALLEL_HANDS, stokes_factors
from kinems.errors import InputError
from kinems.imaging.inputs import Inputs, open_inputs
from kinems.imaging.mosaics import field_beams, is_mosaic
from kinems.imaging.placement import Observer, Placement, check_band, in_frame
from kinems.io.copies import Rows, write_copy
from kinems.io.fits_models import ModelFile, open_sky_in_janskys
from kinems.io.measurement_set import MeasurementSet
from kinems.io.model_column import COLUMN, Predictor, writable_set, write_model
from kinems.io.output import Output, claimed, output_path
from kinems.io.recording import Field, Recording, Window
from kinems.io.selection import Selection, choose_fields
from kinems.io.sky_frames import phase_centre, rotate_uvw
from kinems.measurement.equation import Measurement
from kinems.options import PredictOptions, SelectionOptions, StreamingOptions
from kinems.runtime.libraries import running
from kinems.runtime.memory import GRIDDER_BYTES, keeping_freed_memory, memory_for_data
from kinems.sky.model import Basis, SkyModel, renumbered
from kinems.solvers.interface import Progress, no_progress
from kinems.units import ANGLE

log = logging.getLogger(__name__)

Images = Callable[[int], np.ndarray]  # a plane's number to its (term, 1, stokes, y, x)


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
    path, copies = Path(model).expanduser(), _copy_paths(recordings, options)
    inputs = [path, *(recording.path for recording in recordings)]
    with ExitStack() as claims:
        outputs = {
            original: claims.enter_context(claimed(copy, options.overwrite, inputs))
            for original, copy in copies.items()
        }
        rows = fill_sets(path, recordings, options, outputs, options.part)
    return Prediction([copies.get(one.path, one.path) for one in recordings], {"rows": rows})


def _copy_paths(recordings: Sequence[Recording], options: PredictOptions) -> dict[Path, Path]:
    """For each UVFITS file, which has no column for a model."""
    copies = {
        one.path: output_path(options.output, Path(f"{one.path.resolve().stem}-predicted.uvfits"))
        for one in recordings
        if not isinstance(one, MeasurementSet)
    }
    if options.output and not copies:
        raise InputError(
            f"A Measurement Set takes the model in its own {COLUMN}, and needs no -o", "Leave it out"
        )
    if len(set(copies.values())) < len(copies):
        cause = "Several UVFITS files would be predicted into one copy"
        raise InputError(cause, "Give -o a folder, as in out/, and predict files of one name separately")
    return copies


def targets(
    recordings: Sequence[Recording], options: SelectionOptions, copied: Container[Path] = ()
) -> list[tuple[Recording, list[Field]]]:
    """Each input with its chosen fields, if all but those to be `copied` can be written to."""
    fields = [choose_fields(recording, options.field, options.intent) for recording in recordings]
    return [
        (one if one.path in copied else writable_set(one, chosen), chosen)
        for one, chosen in zip(recordings, fields, strict=True)
    ]


def fill_sets(
    path: Path,
    recordings: Sequence[Recording],
    options: StreamingOptions,
    copies: Mapping[Path, Output] = {},
    part: str = "all",
) -> dict[str, int]:
    """Every refusal comes before the first write. Gives the number of rows filled for each input.

    `copies` has the output of each UVFITS file, by the file's path.
    """
    file, rows = open_sky_in_janskys(path).only(part), {}
    model, images = file.outline, lru_cache(1)(lambda plane: file.images(slice(plane, plane + 1)))
    hand = model.stokes[0] if model.stokes[0] in PARALLEL_HANDS else None
    largest_part = max((one.sky.images.nbytes for one in model.parts), default=0)
    taken = 3 * (images(0).nbytes + largest_part) + GRIDDER_BYTES * max(model.coordinates.shape) ** 2
    pixels = len(file) * images(0).size
    memory = memory_for_data(options, taken, f"Predicting from {path}")
    with running(options), keeping_freed_memory(memory, taken):
        work = []
        for ms, fields in targets(recordings, options, copies):
            windows = Selection.of(options).windows(ms, fields, ms.any_data())
            if hand and not any(hand in window.correlations for window in windows):
                cause = f"{path} is a model of {hand}, which {ms.path} lacks"
                raise InputError(cause, "Give a Stokes I model")
            work.append((ms, _with_predictors(file, images, ms, windows, options.threads)))
        check_band(model, np.concatenate([one.channels(window) for _, own in work for window, one in own]))
        for ms, predicted in work:
            if isinstance(ms, MeasurementSet):
                rows[str(ms.path)] = count = write_model(ms, predicted, hand, memory, pixels)
                log.info(f"Filled {COLUMN} in {count:,} rows of {ms.path}")
                continue
            changes = [
                (window, partial(_modelled, window, predictor, hand)) for window, predictor in predicted
            ]
            with copies[ms.path].staged() as staging:
                rows[str(ms.path)] = write_copy(staging, ms, changes)
    return rows


def _modelled(window: Window, predictor: Predictor, hand: str | None, rows: Rows) -> Rows:
    """With the model in place of the data. If it is one of a single `hand`, the others are flagged."""
    order = window.frequency.argsort()
    stokes = predictor(
        np.nan_to_num(rows.uvw, posinf=0, neginf=0), window.frequency[order], rows.time, rows.antennas
    )
    factors = np.array(list(map(stokes_factors, window.correlations)), np.complex64)[:, : len(stokes)]
    others = np.array([hand not in (None, name) for name in window.correlations])
    values = np.einsum("ps,src->rcp", factors, stokes[..., order.argsort()])
    return replace(rows, data=values, flag=rows.flag | others)


def _with_predictors(
    file: ModelFile, images: Images, ms: Recording, windows: Sequence[Window], threads: int | None
) -> list[tuple[Window, "_Predictor"]]:
    """Each field has its own phase centre, and each window its own spectral frame."""
    predicted = []
    model, fields = file.outline, list(dict.fromkeys(window.field for window in windows))
    if not model.mosaic and is_mosaic([ms], [fields], max(window.frequency.max() for window in windows)):
        log.warning(f"{model.path} lists no pointings of a mosaic, so every field sees it through no beam")
    for field in fields:
        centre, north = phase_centre(field)
        observer = Observer(centre, field.time, ms.station_positions[ms.has_data], ms.is_vlbi)
        placement = Placement.of(model, observer)
        if placement.distance > model.coordinates.width:
            distance = ANGLE.format(placement.distance, 3)
            cause = f"{model.path} lies {distance} from field {field.name!r} of {ms.path}"
            if placement.is_elsewhere:
                raise InputError(cause, "Choose the model's own --field, or correct its CRVAL")
            log.warning(cause)
        beams = field_beams(model.mosaic(), ms, field) if model.mosaic else None
        is_scattered = _plane(placement, images, 0).places is not None
        for plane in range(len(file) * is_scattered):
            _plane(placement, images, plane)  # refuses emission beyond the horizon
        if beams and is_scattered:
            cause = f"{model.path} is a mosaic's model in another frame or projection than that of {ms.path}"
            raise InputError(cause, "Image the mosaic again with this set among its inputs")
        measurement = Measurement(centre, threads=threads, beams=beams)
        for window in windows:
            if window.field == field:
                basis = placement.basis(window.spectral_frame)
                predicted.append((window, _Predictor(measurement, placement, images, basis, north)))
    return predicted


def _plane(placement: Placement, images: Images, plane: int) -> SkyModel:
    """One plane of the placed model, as a still, with the parts that belong to it alone."""
    model = placement.model
    shifts = None if model.shifts is None else model.shifts[plane : plane + 1]
    still, parts = replace(model.basis, frames=None, bands=None), renumbered(model.parts, {plane: None})
    own = replace(model, images=images(plane), shifts=shifts, basis=still, parts=parts)
    return replace(placement, model=own).sky()


@dataclass(frozen=True)
class _Predictor:
    """A `Predictor` for one field and window. One plane of the model is read at a time."""

    measurement: Measurement
    placement: Placement
    images: Images
    basis: Basis
    north: float  # the position angle of the stored v axis

    def channels(self, window: Window) -> np.ndarray:
        """Their frequencies in the model's frame, in Hz."""
        return in_frame(self.basis, window.frequency, self.placement.observer.time)

    def __call__(
        self, uvw: np.ndarray, frequency: np.ndarray, time: np.ndarray, antennas: np.ndarray
    ) -> np.ndarray:
        uvw, model, vis = rotate_uvw(uvw, self.north), self.placement.model, None
        if self.basis.frames or self.basis.bands:
            vis = np.zeros((model.images.shape[2], len(uvw), len(frequency)), np.complex64)
        for plane, rows, channels in self.basis.planes(time, frequency):
            sky = _plane(self.placement, self.images, plane)
            own = self.measurement.transform(sky, uvw[rows], frequency[channels], time[rows], antennas[rows])
            if vis is None:
                vis = own
            else:
                vis[:, rows, channels] = own
        assert vis is not None
        if everywhere := renumbered(model.parts, {None: None}):
            continuum = replace(self.placement, model=replace(model, basis=Basis(), parts=everywhere)).sky()
            self.measurement.add_parts(vis, continuum, uvw, frequency, time, antennas)
        return vis
