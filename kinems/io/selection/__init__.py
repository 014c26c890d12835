"""Choosing fields, rows and channels with CASA's selection syntax. No text reaches TaQL."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from kinems.errors import InputError
from kinems.io.centres import are_joined, reach
from kinems.io.recording import Field, Recording, Window
from kinems.io.selection.baselines import select_baselines, uv_limits
from kinems.io.selection.channels import is_auxiliary, select_channels
from kinems.io.selection.intents import default_states, is_target, select_states
from kinems.io.selection.terms import BadTerm, named, numbered_or_named, split, whole_range
from kinems.io.selection.times import time_limits
from kinems.options import SELECTIONS
from kinems.sky.grid import Direction

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """Expressions for the rows and channels of a field. One that is None or blank chooses everything."""

    spw: str | None = None
    scan: str | None = None
    intent: str | None = None
    timerange: str | None = None
    uvrange: str | None = None
    antenna: str | None = None

    @classmethod
    def of(cls, options: Any) -> "Selection":
        return cls(**{name: getattr(options, name) for name in SELECTIONS})

    def windows(self, recording: Recording, fields: Sequence[Field], column: str) -> list[Window]:
        """The chosen rows and channels, still lazy. A window that keeps no row is left out."""
        given = {name: text for name, text in asdict(self).items() if text and text.strip()}
        windows, left_out = [], set()
        for field in fields:
            own = recording.windows(field, column)
            usual = field.states if "intent" in given else default_states(field.states, recording.intents)
            windows += own if usual == field.states else _in_states(own, usual)
            left_out |= {recording.intents[state] for state in field.states - usual}
        if left_out:
            log.info(f"Calibration scans of {recording.path} are left out: {'; '.join(sorted(left_out))}")
        if "spw" not in given:
            windows = _without_auxiliary(recording, windows)
        for name in sorted(given, key=lambda name: name == "timerange"):  # its default day needs the others
            with _explained(name, given[name], recording):
                windows = _STEPS[name](given[name], recording, windows)
            if not windows:
                typed = " ".join(f"--{name} {text!r}" for name, text in given.items())
                cause = f"{typed} selects no data of field {fields[0].name!r} in {recording.path}"
                also = ", or keep calibration scans with --intent '*'" * bool(left_out)
                raise InputError(cause, f"Widen --{name}{also}; kinems info lists what is there")
        if empty := next((window for window in windows if window.unfilled), None):
            cause = f"Window {empty.id} of {recording.path} has no {empty.unfilled}"
            raise InputError(cause, "Leave it out with --spw, or choose another --data-column")
        return windows


def choose_fields(recording: Recording, wanted: str | None, intent: str | None = None) -> list[Field]:
    """The fields that `--field` names or else that have the `intent`: one pointing, or a mosaic."""
    is_named = bool(wanted and wanted.strip())
    fields = matching_fields(recording, wanted) if is_named else intended_fields(recording, intent)
    centres = [Direction(field.longitude, field.latitude) for field in fields]
    if len({field.frame for field in fields}) == 1 and (
        len(set(centres)) == 1
        or _one_pointing(recording, fields)
        or are_joined(centres, [recording], is_named)
    ):
        return fields
    listed = fields or recording.fields
    names = ", ".join(f"{field.id} ({field.name})" for field in listed[:30]) + ", ..." * (len(listed) > 30)
    if wanted is None:
        cause = f"{recording.path} has {len(fields)} fields"
    else:
        cause = f"--field {wanted!r} matches {len(fields) or 'no'} fields with data in {recording.path}"
    cause += ", too far apart for a mosaic" * (len(fields) > 1 and not recording.is_vlbi)
    raise InputError(cause, f"Choose one with --field: {names}")


def _one_pointing(recording: Recording, fields: list[Field]) -> bool:
    if recording.is_vlbi and len({field.name for field in fields}) > 1:
        return False  # VLBI centres may be overlaid, so each must stand for the same source
    first, *others = (Direction(field.longitude, field.latitude) for field in fields)
    highest = max(window.frequency.max() for window in recording.spectral_windows.values())
    farthest = max(map(first.separation, others))
    return farthest <= reach(recording, highest)


def intended_fields(recording: Recording, intent: str | None) -> list[Field]:
    """The fields with scans of this intent. By default they are the targets, or all if none is marked so."""
    if intent and intent.strip():
        with _explained("intent", intent, recording):
            states = _states(intent, recording)
    else:
        states = {state for state, mode in recording.intents.items() if is_target(mode)}
        unmarked = [field for field in recording.fields if not field.states & recording.intents.keys()]
        states = states and states.union(*(field.states for field in unmarked))  # they may be targets too
    return [field for field in recording.fields if field.states & states] or recording.fields


def matching_fields(recording: Recording, wanted: str | None) -> list[Field]:
    """By numbers, ranges, names or patterns; none if any one term matches none."""
    names, text = {field.id: field.name for field in recording.fields}, (wanted or "").strip() or "*"
    with _explained("field", text, recording):
        whole = "," in text and named(text, names)
        found = [whole] if whole else [numbered_or_named(term, names) for term in split(text, ",")]
    return [field for field in recording.fields if all(found) and field.id in set().union(*found)]


@contextmanager
def _explained(option: str, text: str, recording: Recording) -> Iterator[None]:
    try:
        yield
    except BadTerm as error:
        cause = f"--{option} {text!r} cannot be used on {recording.path}: {error}"
        example = SELECTIONS.get(option, "0~1 or TAR*")
        raise InputError(
            cause, f"Use CASA's syntax, as in {example}; kinems info lists what is there"
        ) from None


def _by_spw(text: str, recording: Recording, windows: list[Window]) -> list[Window]:
    listed = recording.spectral_windows
    # In UVFITS each source may have frequencies of its own.
    seen = {window.id: replace(listed[window.id], frequency=window.frequency) for window in windows}
    chosen = select_channels(text, listed | seen)
    return [window.with_channels(chosen[window.id]) for window in windows if window.id in chosen]


def _without_auxiliary(recording: Recording, windows: list[Window]) -> list[Window]:
    science = [window for window in windows if not is_auxiliary(recording.spectral_windows[window.id])]
    if science and (numbers := sorted({one.id for one in windows} - {one.id for one in science})):
        listed = ", ".join(map(str, numbers))
        log.info(f"Channel-average and monitor windows of {recording.path} are left out: {listed}")
    return science or windows


def _by_scan(text: str, recording: Recording, windows: list[Window]) -> list[Window]:
    if not recording.has_scans:
        raise InputError(f"{recording.path} has no scan numbers", "Select with --timerange instead")
    limits = [ends for ends in map(whole_range, split(text, ",")) if ends]
    if len(limits) <= text.count(","):
        raise BadTerm("it is not a list of numbers and ranges")
    return _keep(windows, [_within(window.scan, limits) for window in windows])


def _by_intent(text: str, recording: Recording, windows: list[Window]) -> list[Window]:
    return _in_states(windows, _states(text, recording)) if text.strip() != "*" else windows


def _states(text: str, recording: Recording) -> set[int]:
    if not recording.intents and text.strip() != "*":
        raise InputError(f"{recording.path} records no scan intents", "Leave out --intent")
    return select_states(text, recording.intents) if recording.intents else set()


def _in_states(windows: list[Window], states: Collection[int]) -> list[Window]:
    return _keep(windows, [_within(window.state, [(one, one) for one in states]) for window in windows])


def _by_antenna(text: str, recording: Recording, windows: list[Window]) -> list[Window]:
    chosen = select_baselines(text, recording)

    def lookup(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return chosen[first, second]

    return _keep(
        windows, [da.map_blocks(lookup, w.antenna1, w.antenna2, meta=np.empty(0, bool)) for w in windows]
    )


def _by_uvrange(text: str, recording: Recording, windows: list[Window]) -> list[Window]:
    def inside(window: Window) -> da.Array:
        limits = uv_limits(text, recording.spectral_windows[window.id].reference_frequency)
        return _within(da.hypot(window.uvw[:, 0], window.uvw[:, 1]), limits)

    return _keep(windows, list(map(inside, windows)))


def _by_timerange(text: str, recording: Recording, windows: list[Window]) -> list[Window]:
    row, time = min(dask.compute(*((window.row[0], window.time[0]) for window in windows)))
    limits = time_limits(text, float(time), recording.exposure(int(row)))
    return _keep(windows, [_within(window.time, limits) for window in windows])


_STEPS = {
    "spw": _by_spw,
    "scan": _by_scan,
    "intent": _by_intent,
    "antenna": _by_antenna,
    "uvrange": _by_uvrange,
    "timerange": _by_timerange,
}


def _within(values: da.Array, limits: Sequence[tuple[float, float]]) -> da.Array:
    def inside(chunk: np.ndarray) -> np.ndarray:
        return np.any([(chunk >= low) & (chunk <= high) for low, high in limits], axis=0)

    return values.map_blocks(inside, meta=np.empty(0, bool))


def _keep(windows: list[Window], masks: list[da.Array]) -> list[Window]:
    kept = zip(windows, dask.compute(*masks), strict=True)
    return [window.with_rows(mask) for window, mask in kept if mask.any()]
