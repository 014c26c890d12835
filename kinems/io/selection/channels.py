"""`--spw`: windows and their channels, as in `0:0;2~3,1~2`, `*:0~63^2` or `1.4~1.5GHz`."""

import re
from collections.abc import Mapping

import numpy as np

from kinems.io.recording import SpectralWindow
from kinems.io.selection.terms import BadTerm, numbered_or_named, quantity_range, split, whole_range
from kinems.units import FREQUENCY

_HERTZ = {unit.lower(): scale for unit, scale in FREQUENCY.units.items()}


def is_auxiliary(window: SpectralWindow) -> bool:
    """ALMA's channel averages, water-vapour radiometers and square-law detectors: none is calibrated."""
    return bool(re.search(r"#CH_AVG|(^|#)(WVR|SQLD)(#|$)", window.name))


def select_channels(text: str, windows: Mapping[int, SpectralWindow]) -> dict[int, np.ndarray]:
    """The chosen channels of each chosen window, in the file's order."""
    chosen: dict[int, np.ndarray] = {}
    for term in split(text, ","):
        which, colon, ranges = (part.strip() for part in term.partition(":"))
        found = {
            number: np.concatenate(
                [_channels(part, windows[number]) for part in split(ranges if colon else "*", ";")]
            )
            for number in _windows(which, windows)
        }
        if not any(map(len, found.values())):
            raise BadTerm(f"{term!r} matches no {'channel' if found else 'window'}")
        for number, channels in found.items():
            chosen[number] = np.union1d(chosen.get(number, channels), channels)
    return {number: channels for number, channels in chosen.items() if len(channels)}


def _windows(term: str, windows: Mapping[int, SpectralWindow]) -> set[int]:
    """As in CASA, a bound tests a window's reference frequency, and a range tests its middle."""
    if (band := quantity_range(term, _HERTZ)) and term.startswith(("<", ">")):
        return {number for number, one in windows.items() if band[0] < one.reference_frequency < band[1]}
    if band:
        middles = {number: one.frequency[[0, -1]].mean() for number, one in windows.items()}
        if band[0] < band[1]:
            return {number for number, middle in middles.items() if band[0] <= middle <= band[1]}
        return {n for n, middle in middles.items() if abs(middle - band[0]) < windows[n].channel_width.max()}
    if term == "*":  # an auxiliary window is chosen only by its own number or name
        return {number for number, window in windows.items() if not is_auxiliary(window)} or set(windows)
    return numbered_or_named(term, {number: window.name for number, window in windows.items()})


def _channels(term: str, window: SpectralWindow) -> np.ndarray:
    span, caret, step = (part.strip() for part in term.partition("^"))
    stride = whole_range(step if caret else "1")
    if stride is None or stride[0] != stride[1] or stride[0] < 1:
        raise BadTerm(f"the step of {term!r} is not a number of channels")
    channels = np.arange(len(window.frequency))
    if ends := whole_range(span):
        channels = channels[(channels >= ends[0]) & (channels <= ends[1])]
    elif band := quantity_range(span, _HERTZ):
        reach = window.channel_width / 2 if band[0] == band[1] else 1e-12 * band[0]
        channels = channels[(window.frequency + reach > band[0]) & (window.frequency - reach <= band[1])]
    elif span not in ("", "*"):
        raise BadTerm(f"{span!r} is not a range of channels or frequencies")
    return channels[:: int(stride[0])]
