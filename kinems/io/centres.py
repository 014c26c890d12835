"""When data with different phase centres belong in one image."""

import logging
from collections.abc import Sequence

import numpy as np

from kinems.errors import InputError
from kinems.io.recording import Recording
from kinems.sky.grid import Direction
from kinems.units import ANGLE, ARCSEC, SPEED_OF_LIGHT

log = logging.getLogger(__name__)

CATALOGUE_DRIFT = ARCSEC  # VLBI phase centres this close may stand for the same point of the source
SAME_POINTING = 0.1  # of λ/D; the primary beam is down by 2% there
OVERLAP = 1.5  # of λ/D; beams this far apart meet at about a quarter of their peak
NAMED_OVERLAP = 10.0  # and fields that the user named may be as far apart as this
SAME_PHASE = 0.01  # turns on the longest baseline


def reach(recording: Recording, frequency: float) -> float:
    """How far in radians a phase centre may lie from the image's, for data up to `frequency` Hz."""
    if recording.is_vlbi:
        return CATALOGUE_DRIFT
    return SAME_POINTING * SPEED_OF_LIGHT / frequency / recording.dish_diameter


def are_joined(centres: Sequence[Direction], recordings: Sequence[Recording], is_named: bool) -> bool:
    """Whether these phase centres make one mosaic, in which a chain of neighbours links any two."""
    if any(one.is_vlbi for one in recordings):
        return False
    lowest = min(window.frequency.min() for one in recordings for window in one.spectral_windows.values())
    beam = SPEED_OF_LIGHT / lowest / min(one.dish_diameter for one in recordings)
    vectors = np.array([Direction().cosines_of(np.array(one.ra), np.array(one.dec)) for one in centres])
    chords = np.sqrt((2 - 2 * vectors @ vectors.T).clip(min=0))
    neighbours, linked = (
        chords < beam * (NAMED_OVERLAP if is_named else OVERLAP),
        np.arange(len(centres)) == 0,
    )
    while (more := neighbours[linked].any(axis=0)).sum() > linked.sum():
        linked = more
    return bool(linked.all())


def mosaic_centre(centres: Sequence[Direction], near: float) -> Direction:
    """The middle of their extent, or one of them if that lies within `near` radians of it."""
    places = np.array([centres[0].cosines(one) for one in centres])
    middle = centres[0].offset(*(places.min(axis=0) + places.max(axis=0)) / 2)
    nearest = min(centres, key=middle.separation)
    return nearest if middle.separation(nearest) <= near else middle


def check_offsets(recordings: Sequence[Recording], offsets: Sequence[float], frequency: float) -> None:
    """Refuse an input whose farthest phase centre, `offsets` radians from the image's, is another pointing.

    A connected array's data are rephased. For VLBI data, `imaging.vlbi_centres` decides and reports.
    """
    rephased: list[float] = []
    for recording, offset in zip(recordings, offsets, strict=True):
        if offset > (most := reach(recording, frequency)):
            cause = (
                f"The phase centre of {recording.path} is {ANGLE.format(offset, 3)} from the first input's"
            )
            cause += f", and only those within {ANGLE.format(most, 2)} count as one pointing"
            cause += "" if recording.is_vlbi else "; nor do their beams overlap, as a mosaic's would"
            raise InputError(cause, "Image the inputs separately")
        if not recording.is_vlbi and offset * recording.extent * frequency / SPEED_OF_LIGHT >= SAME_PHASE:
            rephased.append(offset)
    if rephased:
        log.info(f"Phase centres differ by up to {ANGLE.format(max(rephased), 3)}; all move to the first")
