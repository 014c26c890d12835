"""When data with different phase centres belong in one image."""

import logging
from collections.abc import Sequence

from kinems.errors import InputError
from kinems.io.recording import Recording
from kinems.units import ANGLE, ARCSEC, SPEED_OF_LIGHT

log = logging.getLogger(__name__)

CATALOGUE_DRIFT = ARCSEC  # VLBI phase centres this close stand for the same point of the source
SAME_POINTING = 0.1  # of λ/D; the primary beam is down by 2% there
SAME_PHASE = 0.01  # turns on the longest baseline


def reach(recording: Recording, frequency: float) -> float:
    """How far in radians a phase centre may lie from the image's, for data up to `frequency` Hz."""
    if recording.is_vlbi:
        return CATALOGUE_DRIFT
    return SAME_POINTING * SPEED_OF_LIGHT / frequency / recording.dish_diameter


def check_offsets(recordings: Sequence[Recording], offsets: Sequence[float], frequency: float) -> None:
    """Refuse an input whose farthest phase centre, `offsets` radians from the image's, is another pointing.

    A connected array's data are rephased. VLBI data are not: fringe fitting has put the source at each
    input's centre, whatever position the catalogue gave in that year.
    """
    rephased: list[float] = []
    kept: list[float] = []
    for recording, offset in zip(recordings, offsets, strict=True):
        if offset > (most := reach(recording, frequency)):
            cause = (
                f"The phase centre of {recording.path} is {ANGLE.format(offset, 3)} from the first input's"
            )
            cause += f", and only those within {ANGLE.format(most, 2)} count as one pointing"
            raise InputError(cause, "Image the inputs separately")
        if offset * recording.extent * frequency / SPEED_OF_LIGHT >= SAME_PHASE:
            (kept if recording.is_vlbi else rephased).append(offset)
    if rephased:
        log.info(f"Phase centres differ by up to {ANGLE.format(max(rephased), 3)}; all move to the first")
    if kept:
        log.warning(f"Phase centres differ by up to {ANGLE.format(max(kept), 3)}; each input keeps its own")
