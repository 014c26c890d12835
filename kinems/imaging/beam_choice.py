"""Which primary beam the data were seen through."""

import logging
import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from kinems.data.block import Block
from kinems.data.census import Census
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.io.fits_beams import read_beam
from kinems.io.reader import OBSERVATIONS_PER_FILE
from kinems.io.recording import Field, Recording
from kinems.io.selection import choose_fields
from kinems.io.sky_frames import phase_centre
from kinems.io.stations import merge_stations
from kinems.measurement.pointings import DishBeam, Pointing, Shares
from kinems.measurement.primary_beams import Dish, known_dish
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.sky.grid import Direction
from kinems.sky.primary_beam import PrimaryBeam
from kinems.units import ANGLE, ARCSEC

log = logging.getLogger(__name__)


class UnknownPointing(InputError):
    """The phase centre is usable, but the pointing is in a frame such as AZEL."""


def choose_primary_beam(
    recordings: Sequence[Recording],
    visibilities: Visibilities,
    census: Census,
    options: ImageOptions,
    choices: Choices,
) -> PrimaryBeam | None:
    """None if the user wants none, or if any antenna's beam would have to be guessed."""
    if options.primary_beam.strip().casefold() == "none":
        return None
    fields = [choose_fields(one, options.field, options.intent) for one in recordings]
    if path := options.primary_beam_file:
        stored = read_beam(path, pointing_of(fields[0][0]), census.passband.frequency)
        if stored.frequency is None and options.channels == 1 and census.passband.most_terms > 1:
            log.warning(f"{path} has one plane for the whole band, so it cannot correct spectral indices")
        return stored
    if census.is_vlbi:
        choices.record("primary_beam", "none", "no beam is modelled for VLBI")
        return None
    dishes = []
    for recording, own, stations in zip(recordings, fields, merge_stations(recordings)[2], strict=True):
        antennas = np.flatnonzero(recording.has_data & np.isin(stations, census.stations))
        found = dishes_of(recording, own[0], antennas, census.passband.frequency.min())
        dishes.append({int(stations[antenna]): dish for antenna, dish in found.items()})
        if None in dishes[-1].values():
            why = f"these {recording.telescope!r} data have no known beam; a FITS file can give one"
            choices.record("primary_beam", "none", why)
            return None
    try:
        beam = _dish_beam(fields, dishes, visibilities, census)
    except UnknownPointing as error:
        choices.record("primary_beam", "none", error.cause)
        return None
    offset = max(one.direction.separation(visibilities.source.observed_centre) for one in beam.pointings)
    where = f", which pointed {ANGLE.format(offset, 3)} from the phase centre" * (offset > ARCSEC)
    log.info(f"The primary beam is that of {beam.name}{where}")
    if len({one.dishes for one in beam.pointings}) > 1:
        log.warning(
            "Unlike dishes see different apparent skies, and kine fits one to them all. The mean beam "
            "corrects compact sources; far from the pointing, extended ones can be off"
        )
    return beam


def pointing_of(field: Field) -> Direction:
    try:
        return phase_centre(field.pointing or field)[0]
    except InputError:
        cause = f"the pointing of field {field.name!r} is not a fixed direction"
        raise UnknownPointing(cause, "Use --primary-beam none") from None


def dishes_of(
    recording: Recording, field: Field, antennas: np.ndarray, used: float
) -> dict[int, Dish | None]:
    """The Dish, or None, of each of these antennas, for data from `used` Hz up."""
    windows = recording.spectral_windows.values()
    # Windows that were not chosen may be another receiver's.
    lowest = min((one.frequency.min() for one in windows if one.frequency.max() > 0.99 * used), default=used)
    return {
        int(antenna): known_dish(
            recording.telescope,
            recording.station_names[antenna],
            recording.dish_diameters[antenna],
            field.time,
            lowest,
        )
        for antenna in antennas
    }


def dish_pairs(dishes: dict[int, Dish | None], count: int) -> list[tuple[frozenset[Dish], np.ndarray]]:
    """Each kind of baseline among `count` numbered dishes, and which are of that kind, (count, count)."""
    models, pairs = sorted(set(filter(None, dishes.values())), key=lambda dish: dish.name), []
    for pair in combinations_with_replacement(models, 2):
        first, second = (np.array([dishes.get(one) == dish for one in range(count)]) for dish in pair)
        pairs.append((frozenset(pair), np.outer(first, second) | np.outer(second, first)))
    return pairs


def _dish_beam(
    fields: list[list[Field]],
    dishes: list[dict[int, Dish | None]],
    visibilities: Visibilities,
    census: Census,
) -> DishBeam:
    """`fields` and `dishes` are each input's. The data are read only if their baselines' beams differ."""
    # For each kind of baseline, how much of each input's baseline is of that kind: (input, station, station).
    count = len(visibilities.stations)
    kinds: dict[Pointing, np.ndarray] = defaultdict(lambda: np.zeros((len(fields), count, count), np.float32))
    for number, (own_fields, own_dishes) in enumerate(zip(fields, dishes, strict=True)):
        for pair, is_pair in dish_pairs(own_dishes, count):
            for field in own_fields:
                share = field.rows / sum(one.rows for one in own_fields)
                kinds[Pointing(pointing_of(field), pair)][number] += share * is_pair
    if len(kinds) == 1:
        return DishBeam(list(kinds))
    membership, channels = np.array(list(kinds.values())), census.channels
    keys = channels @ [1, 1j]  # they sort as the census's rows do

    def weigh(block: Block) -> np.ndarray:
        by_row = membership[:, block.observation // OBSERVATIONS_PER_FILE, *block.stations.T]
        places = np.searchsorted(keys, block.frequency + 1j * block.channel_width)
        # A channel that the census lacks has no weight, so its place does not matter.
        return np.array([np.bincount(places, one, len(keys) + 1)[:-1] for one in by_row @ block.weight[0]])

    weights = visibilities.reduce(weigh, operator.add)
    used = weights.any(axis=1)
    return DishBeam(
        [kind for kind, is_used in zip(kinds, used, strict=True) if is_used], Shares(channels, weights[used])
    )
