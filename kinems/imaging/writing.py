"""The files that hold a run's images, fitted field and gains."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kinems.analysis.sources import compact_sources
from kinems.calibration.jones import Jones
from kinems.data.observation import Observation
from kinems.imaging import products
from kinems.imaging.planes import Planes
from kinems.imaging.solving import Solved
from kinems.io.archives import write_field
from kinems.io.caltable import write_caltable
from kinems.io.measurement_set import MeasurementSet
from kinems.io.output import product_path
from kinems.io.paths import require_room
from kinems.io.recording import Recording
from kinems.io.selection import choose_fields
from kinems.io.spectral_frames import doppler_factors
from kinems.io.stations import merge_stations
from kinems.io.tables import joined_tables, write_table
from kinems.options import ImageOptions
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import SkyCube

CALTABLE_BYTES, GAIN_BYTES = 1_000_000, 500  # ample for its subtables, and for the two rows of each gain


def gain_table(planes: list[Solved]) -> Arrays | None:
    tables = [gains.table() for plane in planes if (gains := plane.reconstruction.all_gains)]
    return joined_tables(tables) if tables else None


def source_table(
    observation: Observation, cubes: dict[str, SkyCube], planes: list[Solved], thermal: float
) -> Arrays | None:
    """The compact sources of a connected array's still continuum image; None for any other."""
    model, passband, axes = planes[0].gridded.model, planes[0].gridded.passband, cubes["dirty"].axes
    if model is None or observation.census.is_vlbi or axes.planes or axes.is_video:
        return None
    spectral_noise = np.linalg.norm(passband.at(np.array([axes.frequency]), model.terms))
    wander = 0.0
    if gains := planes[0].reconstruction.gains:
        # Self-calibration keeps the position that the phase errors gave, which average down over stations.
        phases = np.angle(gains.gains[np.isfinite(gains.gains)])
        wander = np.sqrt(np.mean(phases**2) / len(observation.census.stations)) / 2
    return compact_sources(cubes, thermal, float(spectral_noise), float(wander))


def write_results(
    prefix: Path, cubes: dict[str, SkyCube], planes: list[Solved], gains: Arrays | None
) -> None:
    products.write_sky(prefix, cubes)
    if (fitted := planes[0].reconstruction.fitted_field) and not cubes["model"].axes.planes:
        write_field(product_path(prefix, products.FIELD), cubes["model"].axes, *fitted)
    if (hands := planes[0].reconstruction.hands) and hands.leakage:
        write_table(product_path(prefix, products.LEAKAGE), hands.leakage.table(hands.stations))
    if gains is not None:
        write_table(product_path(prefix, products.GAINS), gains)


def gain_solutions(planes: list[Solved | None], division: Planes | None) -> list[Jones]:
    """Each plane's gains. In a cube they hold from one of its borders to the other."""
    found = [(number, plane.reconstruction.all_gains) for number, plane in enumerate(planes) if plane]
    return [
        replace(gains, bands=gains.bands.filling(*division.borders[number])) if division else gains
        for number, gains in found
        if gains
    ]


def write_caltables(
    prefix: Path, solutions: list[Jones], recordings: Sequence[Recording], options: ImageOptions, frame: str
) -> None:
    """A table for one Measurement Set; for several inputs, a folder of tables numbered in their order.

    The bands of a cube's `solutions` are in the spectral `frame`.
    """
    path = product_path(prefix, products.CALTABLE)
    stations = merge_stations(recordings)[2] if solutions else []
    for number, (recording, antennas) in enumerate(zip(recordings, stations, strict=False)):
        if isinstance(recording, MeasurementSet):
            own = path / f"{number}-{recording.path.resolve().stem}.cal" if recordings[1:] else path
            own.parent.mkdir(exist_ok=True)
            chosen = choose_fields(recording, options.field, options.intent)
            fields = [field.id for field in chosen]
            windows = recording.windows(chosen[0], recording.any_data()) if options.is_cube else []
            doppler = {window.id: doppler_factors(window, recording, frame)[1].mean() for window in windows}
            with TemporaryDirectory() as scratch:  # casacore refuses a prefix that is not UTF-8
                require_room(
                    Path(scratch), CALTABLE_BYTES + GAIN_BYTES * sum(one.gains.size for one in solutions)
                )
                table = Path(scratch, "gains.cal")
                write_caltable(table, solutions, recording, antennas, fields, doppler)
                shutil.move(table, own)
