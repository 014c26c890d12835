"""Finding the pointings of a mosaic, their beams and their shares of the weight."""

import logging
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kinems.data.block import Block
from kinems.data.census import FEW_STATIONS
from kinems.data.visibilities import PointingRows, Visibilities
from kinems.errors import InputError
from kinems.imaging.beam_choice import dish_pairs, dishes_of, pointing_of
from kinems.io.centres import reach
from kinems.io.fits_beams import FitsBeam, beam_for_mosaic
from kinems.io.recording import Field, Recording
from kinems.io.selection import choose_fields
from kinems.io.stations import merge_stations
from kinems.measurement.mosaic_view import FieldBeams
from kinems.measurement.pointings import DishBeam, Pointing
from kinems.measurement.primary_beams import Dish
from kinems.options import ImageOptions
from kinems.sky.grid import Direction
from kinems.sky.mosaic import Mosaic, MosaicPointing
from kinems.sky.primary_beam import PrimaryBeam
from kinems.units import MAS

log = logging.getLogger(__name__)

Beams = Iterator[tuple[PrimaryBeam, np.ndarray | None]]  # each with its baselines, unless it is that of all
SLIGHT_OFFSET = 0.1  # of one pointing's reach, so λ/100D; closer beams agree to about 1% of their peak
IN_FIELD = 0.1  # of a pointing's beam; one that sees less of the image only brings other sky into the fit


def as_mosaic(
    recordings: Sequence[Recording], visibilities: Visibilities, options: ImageOptions
) -> Visibilities:
    """With their `mosaic`, if they were seen through several beams: other pointings, or unlike dishes."""
    fields = [choose_fields(one, options.field, options.intent) for one in recordings]
    band = visibilities.frequency_range
    if options.primary_beam.strip().casefold() == "none":
        return visibilities
    # Dirty images have the right fluxes under the mean beam, and a mosaic has no kine and no Jones terms.
    is_plain = options.frames in ("auto", "all") and not visibilities.stokes[1:] and options.leakage != "fit"
    is_fitted = is_plain and options.method != "dirty" and len(visibilities.stations) > FEW_STATIONS
    is_offset = is_fitted and is_mosaic(recordings, fields, band[1], SLIGHT_OFFSET)
    if not (
        is_mosaic(recordings, fields, band[1])
        or len(_known_dishes(recordings, fields, options, band[0])) > (0 if is_offset else 1)
    ):
        return visibilities
    found: dict[tuple, tuple[Direction, PrimaryBeam, np.ndarray | None]] = {}
    members, count = defaultdict(set), len(visibilities.stations)
    stored = beam_for_mosaic(path, band) if (path := options.primary_beam_file) else None
    for number, (recording, stations) in enumerate(
        zip(recordings, merge_stations(recordings)[2], strict=True)
    ):
        for field in fields[number]:
            for beam, antennas in beams_of(recording, field, stored, band[0]):
                baselines = None
                if antennas is not None:
                    baselines = np.zeros((count, count), bool)
                    baselines[*stations[np.argwhere(antennas).T]] = True
                key = pointing_of(field), beam.name, None if antennas is None else number
                found[key] = key[0], beam, baselines
                members[key].add((number, field.id))
    rows = tuple(PointingRows(frozenset(members[key]), found[key][2]) for key in found)
    parts = replace(visibilities, pointing_rows=rows).by_pointing
    weights = np.array([_weight(part, own) for part, own in zip(parts, rows, strict=True)])
    pointings = [MosaicPointing(direction, beam, 0.0) for direction, beam, _ in found.values()]
    if not weights.any():
        return visibilities
    sees = np.array([_sees_image(one, visibilities.source.centre, options, band[0]) for one in pointings])
    if not (weights * sees).any():
        raise InputError(
            "No pointing of the mosaic sees the image", "Check --phase-center, --size and --cell"
        )
    # Unlike dishes share their rows, so a field stays or goes as a whole.
    wanted = {key for own, weight in zip(rows, weights * sees, strict=True) if weight for key in own.fields}
    kept = [n for n, own in enumerate(rows) if weights[n] and own.fields & wanted]
    mosaic = Mosaic([replace(pointings[n], share=weights[n] / weights[kept].sum()) for n in kept], band)
    unseen = len({one.direction for one in pointings}) - (used := len({pointings[n].direction for n in kept}))
    more = f"; {unseen} more have no usable data, or lie outside the image" * bool(unseen)
    log.info(f"A mosaic of {used} pointing{'s' * (used > 1)}, with the primary beam of {mosaic.name}{more}")
    windows = tuple(one for one in visibilities.windows if one.attrs["field"] in wanted)
    return replace(visibilities, windows=windows, mosaic=mosaic, pointing_rows=tuple(rows[n] for n in kept))


def like_mosaic(visibilities: Visibilities, other: Visibilities) -> Visibilities:
    """With the pointings of `other`, which holds the same rows."""
    return replace(visibilities, mosaic=other.mosaic, pointing_rows=other.pointing_rows)


def is_mosaic(
    recordings: Sequence[Recording], fields: Sequence[Sequence[Field]], frequency: float, share: float = 1.0
) -> bool:
    """Whether any input's `fields` pointed elsewhere than the first, for data up to `frequency` Hz.

    Elsewhere is beyond this `share` of one pointing's `reach`.
    """
    if any(one.is_vlbi for one in recordings) or sum(map(len, fields)) == 1:
        return False
    first = pointing_of(fields[0][0])
    return any(
        first.separation(pointing_of(field)) > share * reach(recording, frequency)
        for recording, own in zip(recordings, fields, strict=True)
        for field in own
    )


def _known_dishes(
    recordings: Sequence[Recording], fields: Sequence[Sequence[Field]], options: ImageOptions, lowest: float
) -> set[Dish | None]:
    """Each kind, if all are known. Empty for kine, which fits one apparent sky, or for one FITS beam."""
    is_kine = options.method == "kine" or options.given("kine")
    if is_kine or options.primary_beam_file or any(one.is_vlbi for one in recordings):
        return set()
    dishes = {
        dish
        for recording, own in zip(recordings, fields, strict=True)
        for dish in dishes_of(recording, own[0], np.flatnonzero(recording.has_data), lowest).values()
    }
    return set() if None in dishes else dishes


def beams_of(recording: Recording, field: Field, stored: FitsBeam | None, lowest: float) -> Beams:
    """The `stored` beam, or else those of the dishes, for data from `lowest` Hz up.

    Baselines are (antenna, antenna), as the recording numbers them.
    """
    direction = pointing_of(field)
    if stored:
        yield replace(stored, pointing=direction), None
        return
    dishes = dishes_of(recording, field, np.flatnonzero(recording.has_data), lowest)
    if None in dishes.values():
        cause = f"A mosaic needs the primary beam, and these {recording.telescope!r} data have no known one"
        raise InputError(cause, "Give --primary-beam a FITS file, or choose one --field")
    pairs = dish_pairs(dishes, len(recording.has_data))
    for pair, baselines in pairs:
        yield DishBeam([Pointing(direction, pair)]), baselines if pairs[1:] else None


def field_beams(mosaic: Mosaic, recording: Recording, field: Field) -> FieldBeams:
    """How a field sees a stored mosaic's model. It need not be one of the pointings that made the model."""
    first, pointings, kinds = mosaic.pointings[0].beam, list(mosaic.pointings), []
    direction = pointing_of(field)
    for beam, baselines in beams_of(
        recording, field, first if isinstance(first, FitsBeam) else None, mosaic.band[0]
    ):
        alike = (
            number
            for number, one in enumerate(pointings)
            if one.beam.name == beam.name and one.direction.separation(direction) < MAS
        )
        if (number := next(alike, len(pointings))) == len(pointings):
            pointings.append(MosaicPointing(direction, beam, 0.0))
        kinds.append((number, baselines))
    is_known = len(pointings) == len(mosaic.pointings)
    return FieldBeams(mosaic if is_known else Mosaic(pointings, mosaic.band), kinds)


def _weight(part: Visibilities, rows: PointingRows) -> float:
    def of_block(block: Block) -> float:
        chosen = slice(None) if rows.baselines is None else rows.baselines[*block.stations.T]
        return float(block.weight[0, chosen].sum(dtype=float))

    return part.reduce(of_block, operator.add) if part.windows else 0.0


def _sees_image(pointing: MosaicPointing, centre: Direction, options: ImageOptions, frequency: float) -> bool:
    if not (options.size and (cell := options.quantity("cell"))):
        return True
    halves = np.array([options.size, options.height or options.size]) * cell / 2
    outside = (np.abs(centre.cosines(pointing.direction)) - halves).clip(min=0)
    return bool(np.hypot(*outside) < pointing.beam.reach(pointing.direction, frequency, IN_FIELD))
