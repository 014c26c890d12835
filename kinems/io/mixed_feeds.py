"""Arrays in which some stations have linear feeds and some circular.

A file has one set of labels, such as RR and LL, for all baselines. From a linear station to a circular one
the true products are XR, XL, YR and YL, each of which holds I/√2, at a phase that turns with the feed's
angle. No Stokes parameter can be formed from them until they are converted, as PolConvert does for ALMA.
Converted files often still list the linear feeds, so only the data can tell the two cases apart.
"""

import logging
from dataclasses import replace

import dask
import dask.array as da
import numpy as np

from kinems.io.recording import Recording, Window, only_chunk

log = logging.getLogger(__name__)

_BASES = ("RL", "XY")
UNCONVERTED = 0.5  # of the Stokes I power, found where converted data have only polarisation and noise


def without_mixed_baselines(recording: Recording, windows: list[Window]) -> list[Window]:
    """Flags the stations whose feeds are of another kind than the labels, unless they have been converted."""
    suspects = [_other_kind(recording, window) for window in windows]
    if not any(suspect.any() for suspect in suspects):
        return windows
    parts = (_powers(*pair) for pair in zip(windows, suspects, strict=True) if pair[1].any())
    rows, intensity, rest = np.sum(dask.compute(*parts), axis=0)
    # The ratio is about 1 without conversion. So it is in noise, which cannot show a conversion.
    mixed = (rows > 0) & (rest >= UNCONVERTED * intensity)
    if left_out := np.flatnonzero(mixed).tolist():
        names = ", ".join(recording.station_names[antenna] for antenna in left_out)
        log.warning(
            f"{names} of {recording.path} is left out: its feeds are of another kind than the correlations, "
            "linear against circular, and the data show no conversion. PolConvert converts them"
        )
    return [_flagged(window, mixed & suspect) for window, suspect in zip(windows, suspects, strict=True)]


def _other_kind(recording: Recording, window: Window) -> np.ndarray:
    """For each antenna, whether its feeds contradict this window's labels while those of others agree."""
    agrees, differs = np.zeros((2, len(recording.has_data)), bool)
    labelled = next((basis for basis in _BASES if window.correlations[0][0] in basis), None)
    for antenna, number, hand in recording.feeds if labelled else ():
        if number in (-1, window.id) and 0 <= antenna < len(agrees) and hand in ("R", "L", "X", "Y"):
            (agrees if hand in str(labelled) else differs)[antenna] = recording.has_data[antenna]
    # If every feed differs, a writer left its default in the table, and the labels are right.
    return differs & (agrees & ~differs).any()


def _powers(window: Window, suspect: np.ndarray) -> da.Array:
    """For each suspect, (3, antenna): its rows, and Σ w|V|² of Stokes I and of the rest.

    The sums are over its baselines to stations with the other kind of feed.
    The rest is in the cross hands or, in a window without them, in the parallel hands' difference.
    """
    parallel = [place for place, name in enumerate(window.correlations) if name[0] == name[1]]
    cross = [place for place, name in enumerate(window.correlations) if name[0] != name[1]]

    def measure(*columns: np.ndarray) -> np.ndarray:
        data, weight, flag, flag_row, first, second = map(only_chunk, columns)
        rows = (suspect[first] != suspect[second]) & ~flag_row
        data, weight = data[rows], weight[rows]
        good = ~flag[rows] & np.isfinite(data) & (data != 0) & (weight > 0) & np.isfinite(weight)
        weight = np.where(good, weight, 0).astype(float)
        totals = weight.sum(axis=1)  # (row, corr); averaging the channels lifts the signal from the noise
        mean = (weight * np.where(good, data, 0)).sum(axis=1) / np.where(totals > 0, totals, 1)
        present, power = totals > 0, abs(mean) ** 2
        crossed = present[:, cross].any(axis=1) & present[:, parallel].any(axis=1)
        paired = present[:, parallel].sum(axis=1) == 2
        by_kind = [
            power[:, kind].sum(axis=1) / present[:, kind].sum(axis=1).clip(1) for kind in (parallel, cross)
        ]
        by_sign = [abs(mean[:, parallel] @ [0.5, sign / 2][: len(parallel)]) ** 2 for sign in (1, -1)]
        owner = np.where(suspect[first], first, second)[rows]
        powers = np.where(crossed, by_kind, paired * np.array(by_sign)) * totals[:, parallel].sum(axis=1)
        count = np.bincount(np.r_[first, second], minlength=len(suspect)) * suspect
        return np.array([[count, *(np.bincount(owner, one, len(suspect)) for one in powers)]], float)

    return da.blockwise(
        measure, "rka", window.data, "rcp", window.weight, "rwp", window.flag, "rcp", window.flag_row, "r",
        window.antenna1, "r", window.antenna2, "r", new_axes={"k": 3, "a": len(suspect)},
        adjust_chunks={"r": 1}, meta=np.empty((0, 0, 0)),
    ).sum(axis=0)  # fmt: skip


def _flagged(window: Window, antennas: np.ndarray) -> Window:
    def flag(flag_row: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return flag_row | antennas[first] | antennas[second]

    if not antennas.any():
        return window
    flags = da.map_blocks(flag, window.flag_row, window.antenna1, window.antenna2, meta=np.empty(0, bool))
    return replace(window, flag_row=flags)
