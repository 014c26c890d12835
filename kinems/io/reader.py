"""From paths to `Visibilities`: one phase centre, the wanted Stokes parameters, one list of stations."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from kinems.data.block import Status
from kinems.data.combining import to_stokes
from kinems.data.stokes import NAMES, PARALLEL_HANDS, recipe
from kinems.data.visibilities import Visibilities, window_dataset
from kinems.errors import InputError
from kinems.io.centres import are_joined, check_offsets, mosaic_centre, reach
from kinems.io.measurement_set import MeasurementSet
from kinems.io.mixed_feeds import without_mixed_baselines
from kinems.io.paths import require_reachable, require_utf8
from kinems.io.recording import Field, Recording, Window, only_chunk
from kinems.io.selection import Selection, choose_fields, matching_fields
from kinems.io.sky_frames import phase_centre, rotate_uvw, to_utc
from kinems.io.spectral_frames import cube_frame, in_frame
from kinems.io.stations import merge_stations
from kinems.measurement.phase_shift import PhaseShift
from kinems.options.choices import Choices
from kinems.runtime.resources import Resources
from kinems.sky.source import Source

log = logging.getLogger(__name__)

OBSERVATIONS_PER_FILE = 100_000


def open_recording(path: Path) -> Recording:
    require_reachable(path)
    if not path.exists():
        raise InputError(f"{path} does not exist", "Check the path")
    if not path.is_dir():
        from kinems.io.uvfits import Uvfits  # astropy is slow to import

        return Uvfits(path)
    if not (path / "table.dat").is_file():
        cause = f"{path} is a folder but not a Measurement Set: it has no table.dat"
        raise InputError(cause, "Give the set's own folder, or a UVFITS file")
    require_utf8(path)
    return MeasurementSet(path)


def read(
    recordings: Sequence[Recording],
    choices: Choices,
    *,
    field: str | None = None,
    stokes: str | None = None,
    data_column: str | None = None,
    hand_weights: str = "variance",
    selection: Selection | None = None,
    resources: Resources | None = None,
    outframe: str | None = None,
    correlations: bool = False,
    is_astrometric: bool = False,
) -> Visibilities:
    """Lazy visibilities: only the columns that `selection` looks at are read here.

    A cube's windows are brought to its `outframe`. A continuum image cannot tell frames apart.
    With `correlations`, the planes are Stokes I and the four correlations, if all feeds are of one kind.
    VLBI windows stay about the `centre` in their attributes, unless `is_astrometric`.
    """
    columns = [recording.data_column(data_column) for recording in recordings]
    why = None if data_column else "CORRECTED_DATA where it is filled, else DATA"
    _record(choices, "data_column", columns[0] if len(set(columns)) == 1 else data_column, why)
    selection = selection or Selection()
    fields = [choose_fields(recording, field, selection.intent) for recording in recordings]
    alone = all(len(recording.fields) == 1 for recording in recordings)
    why = None if field else "the only one with data" if alone else "by the scans' intents and the positions"
    _record(choices, "field", _field_option(recordings, fields) or field, why)
    windows = [
        without_mixed_baselines(recording, selection.windows(recording, chosen, column))
        for recording, chosen, column in zip(recordings, fields, columns, strict=True)
    ]
    every_window = [window for group in windows for window in group]
    for window in every_window:
        if not (np.isfinite(window.frequency) & (window.frequency > 0)).all():
            raise InputError(
                f"Window {window.id} has a frequency that is not positive", "Leave it out with --spw"
            )
    frame = None if outframe is None else cube_frame(outframe, every_window)
    stokes = _choose_stokes(stokes, every_window, choices)
    parameters = {"pseudoI": ("I",)}.get(stokes) or ((stokes,) if stokes in PARALLEL_HANDS else tuple(stokes))
    parameters = ("I", *_correlation_names(every_window)) if correlations else parameters
    either_hand = uses_either_hand(recordings, stokes)
    centres = {one: phase_centre(one) for chosen in fields for one in chosen}
    centre, highest = centres[fields[0][0]][0], max(window.frequency.max() for window in every_window)
    offsets = [max(centre.separation(centres[one][0]) for one in chosen) for chosen in fields]
    directions, near = [one for one, _ in centres.values()], min(reach(one, highest) for one in recordings)
    if max(offsets) > near and are_joined(directions, recordings, bool(field and field.strip())):
        centre = mosaic_centre(directions, near)
    else:
        check_offsets(recordings, offsets, highest)

    names, positions, station_maps = merge_stations(recordings)
    datasets, used = [], []
    for index, recording in enumerate(recordings):
        for window in windows[index]:
            recipes = [_recipe(name, window, either_hand and name == "I") for name in parameters]
            if recipes[0] is None:
                if not set(window.correlations) <= {"RL", "LR", "XY", "YX", "Q", "U", "V"}:
                    log.warning(f"Window {window.id} of {recording.path} cannot give {stokes}; left out")
                continue
            (own_centre, north), stations = centres[window.field], station_maps[index]
            form = partial(
                to_stokes,
                recipes=recipes,
                either_hand=either_hand,
                smaller_weight=hand_weights == "smaller",
            )
            arrays = _stokes_arrays(window, form, len(recipes))
            dataset = _dataset(window, arrays, recording.time_scale, north, stations, index)
            if centre.separation(own_centre) and (is_astrometric or not recording.is_vlbi):
                dataset = PhaseShift(own_centre, centre).window(dataset)
                own_centre = centre
            dataset = dataset if frame is None else in_frame(dataset, window, recording, frame)
            datasets.append(dataset.assign_attrs(field=(index, window.field.id), centre=own_centre))
            used.append(window)
    rest = next((window.rest_frequency for window in used if window.rest_frequency), None)
    source = Source(
        fields[0][0].name,
        centre,
        recordings[0].telescope,
        frame or used[0].spectral_frame,
        rest_frequency=rest,
        is_astrometric=is_astrometric,
    )
    return Visibilities(
        tuple(datasets), parameters, tuple(names), positions, source, resources or Resources()
    )


def uses_either_hand(recordings: Sequence[Recording], stokes: str | None) -> bool:
    """Whether one hand stands for Stokes I where the other is missing. Many VLBI stations have only one."""
    return stokes == "pseudoI" or any(recording.is_vlbi for recording in recordings)


def _correlation_names(windows: list[Window]) -> tuple[str, ...]:
    present = {name for window in windows for name in window.correlations}
    return next((names for names in (NAMES[4:8], NAMES[8:]) if present <= set(names)), ())


def _record(choices: Choices, option: str, value: str | None, why: str | None) -> None:
    """The log names a choice only if one value, typed as the option, would repeat it for every input."""
    choices.record(option, value, why if value else None)


def _field_option(recordings: Sequence[Recording], fields: list[list[Field]]) -> str | None:
    """A name, or else numbers, with which `--field` chooses just these fields."""
    for text in (fields[0][0].name.strip(), ",".join(str(field.id) for field in fields[0])):
        with suppress(InputError):  # a name may not be a valid selection
            if text and [matching_fields(recording, text) for recording in recordings] == fields:
                return text
    return None


def _recipe(parameter: str, window: Window, either_hand: bool) -> dict[int, complex] | None:
    candidates = (parameter, *PARALLEL_HANDS) if either_hand else (parameter,)
    return next(filter(None, (recipe(name, window.correlations) for name in candidates)), None)


def _choose_stokes(wanted: str | None, windows: list[Window], choices: Choices) -> str:
    def available(parameter: str) -> bool:
        return any(_recipe(parameter, window, wanted == "pseudoI") for window in windows)

    present = list(dict.fromkeys(name for window in windows for name in window.correlations))
    hands = [hand for hand in PARALLEL_HANDS if hand in present]
    if wanted is None and hands and not available("I"):
        only = hands[0] if len(hands) == 1 else "pseudoI"
        return choices.record("stokes", only, "no window holds both parallel hands")
    stokes = wanted or "I"
    parameters = ["I"] if stokes == "pseudoI" else [stokes] if stokes in PARALLEL_HANDS else list(stokes)
    if missing := [name for name in parameters if not available(name)]:
        usable = ["I"] * available("I") + hands
        mend = (
            f"Use --stokes {' or '.join(usable)}" if usable else "Imaging needs a parallel hand, such as RR"
        )
        raise InputError(f"Stokes {', '.join(missing)} cannot be formed from {', '.join(present)}", mend)
    return choices.record("stokes", stokes)


def _row_status(flag_row: np.ndarray, first: np.ndarray, second: np.ndarray, uvw: np.ndarray) -> np.ndarray:
    causes = [first == second, flag_row, ~np.isfinite(uvw).all(axis=1)]
    return np.select(causes, [Status.AUTOCORRELATION, Status.FLAGGED, Status.NOT_FINITE]).astype(np.uint8)


def _stokes_arrays(window: Window, form: Callable[..., tuple], planes: int) -> dict[str, da.Array]:
    order = np.argsort(window.frequency)
    ascending = slice(None) if (np.diff(order) > 0).all() else order

    def convert(*columns: Any) -> tuple:
        data, weight, flag, *rows = map(only_chunk, columns)
        formed = form(data, weight, flag, _row_status(*rows))
        return tuple(array[..., ascending] for array in formed)

    formed = da.blockwise(
        convert, "r", window.data, "rcp", window.weight, "rwp", window.flag, "rcp", window.flag_row, "r",
        window.antenna1, "r", window.antenna2, "r", window.uvw, "ra", meta=np.empty(0, object),
    )  # fmt: skip
    sizes = {"s": planes, "c": len(order)}
    parts = (("vis", "src", np.complex64), ("weight", "src", np.float32), ("status", "rc", np.uint8))
    return {
        name: da.blockwise(
            getitem, axes, formed, "r", place, None,
            new_axes={axis: sizes[axis] for axis in axes if axis in sizes},
            meta=np.empty((0,) * len(axes), dtype),
        )
        for place, (name, axes, dtype) in enumerate(parts)
    }  # fmt: skip


def _dataset(
    window: Window,
    arrays: dict[str, da.Array],
    time_scale: str,
    north: float,
    stations: np.ndarray,
    file: int,
) -> xr.Dataset:
    def usable_uvw(uvw: np.ndarray) -> np.ndarray:
        return rotate_uvw(np.nan_to_num(uvw, posinf=0, neginf=0), north)

    def station_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return stations[np.column_stack([first, second])]

    order = np.argsort(window.frequency)
    return window_dataset(
        window.reads,
        **arrays,
        uvw=window.uvw.map_blocks(usable_uvw, meta=np.empty((0, 0))),
        time=window.time.map_blocks(to_utc, time_scale, meta=np.empty(0)),
        stations=da.blockwise(
            station_pairs, "re", window.antenna1, "r", window.antenna2, "r",
            new_axes={"e": 2}, meta=np.empty((0, 0), np.int32),
        ),
        scan=window.scan,
        observation=window.observation + np.int64(file * OBSERVATIONS_PER_FILE),
        frequency=window.frequency[order],
        channel_width=window.channel_width[order],
    )  # fmt: skip
