"""`--save-calibrated`: a copy of each input, divided by the gains that were solved."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from kinems.calibration.jones import Jones, product_of
from kinems.imaging import products
from kinems.imaging.planes import Planes
from kinems.imaging.solving import Solved
from kinems.io.copies import Change, Rows, copy_suffix, require_copyable, write_copy
from kinems.io.mixed_feeds import without_mixed_baselines
from kinems.io.output import product_path
from kinems.io.recording import Recording
from kinems.io.selection import Selection, choose_fields
from kinems.io.spectral_frames import doppler_factors
from kinems.io.stations import merge_stations
from kinems.options import ImageOptions

log = logging.getLogger(__name__)

Band = tuple[float, float, Jones | None]  # from and to, in Hz, and the gains there if any were solved


def copy_paths(prefix: Path, recordings: Sequence[Recording]) -> list[Path]:
    """For several inputs they lie in a folder, numbered so that a shell lists them in the same order."""
    whole, digits = product_path(prefix, products.CALIBRATED), len(str(len(recordings) - 1))
    paths = [
        whole / f"{number:0{digits}d}-{one.path.resolve().stem}{copy_suffix(one)}"
        if recordings[1:]
        else whole.with_name(whole.name + copy_suffix(one))
        for number, one in enumerate(recordings)
    ]
    for recording, path in zip(recordings, paths, strict=True):
        require_copyable(recording, path)
    return paths


def solved_bands(
    planes: Sequence[Solved | None], division: Planes | None, continuum: Jones | None
) -> list[Band]:
    """A cube's planes each have their own gains, unless those of its `continuum` serve them all."""
    if continuum or division is None:
        done = next(filter(None, planes)).reconstruction
        return [(0.0, np.inf, continuum or product_of(done.gains, done.hands))]
    found = zip(division.borders, planes, strict=True)
    return [(low, high, plane.reconstruction.gains) for (low, high), plane in found if plane]


def write_calibrated(
    prefix: Path, bands: Sequence[Band], recordings: Sequence[Recording], options: ImageOptions, frame: str
) -> None:
    """The rows and channels that were imaged. A cube's `bands` are in the spectral `frame`."""
    if not any(gains for *_, gains in bands):
        log.info("No gains were solved, so the calibrated copy has the values of the input")
    paths, station_maps = copy_paths(prefix, recordings), merge_stations(recordings)[2]
    for recording, path, stations in zip(recordings, paths, station_maps, strict=True):
        fields = choose_fields(recording, options.field, options.intent)
        windows = Selection.of(options).windows(recording, fields, recording.data_column(options.data_column))
        changes = []
        for window in without_mixed_baselines(recording, windows):
            doppler = doppler_factors(window, recording, frame)[1].mean() if options.is_cube else 1.0
            change: Change = partial(
                _corrected, bands, window.frequency * doppler, window.correlations, stations
            )
            changes.append((window, change))
        path.parent.mkdir(exist_ok=True)
        write_copy(path, recording, changes)


def _corrected(
    bands: Sequence[Band],
    frequency: np.ndarray,
    correlations: tuple[str, ...],
    stations: np.ndarray,
    rows: Rows,
) -> Rows:
    """What has no gain, or lies in none of the bands, is flagged."""
    data, weight = rows.data.copy(), np.zeros_like(rows.weight)
    for low, high, gains in bands:
        if (channels := np.flatnonzero((frequency >= low) & (frequency <= high))).size:
            # Leakage mixes the correlations, and must take nothing from a flagged one.
            own = rows.data[:, channels], np.where(rows.flag[:, channels], 0, rows.weight[:, channels])
            if gains:
                where = rows.time, frequency[channels], stations[rows.antennas]
                with np.errstate(invalid="ignore", over="ignore"):  # a flagged value may be anything
                    own = gains.correct_correlations(*own, correlations, *where)
            data[:, channels], weight[:, channels] = own
    return replace(rows, data=data, weight=weight, flag=rows.flag | (weight == 0))
