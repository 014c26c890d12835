"""Sky positions as users type them."""

import math
import re

from kinems.errors import InputError
from kinems.sky.grid import Direction
from kinems.units import ANGLE, DEGREE

_OPTION = "--phase-center"
_MEND = "Give 'J2000 13h31m08.3 +30d30m33', '202.78deg 30.51deg', or EAST,NORTH such as 30arcsec,-1arcmin"
_SEXAGESIMAL = re.compile(r"([+-]?)([0-9]{1,3})([hd:.])([0-5]?[0-9])[m:.]([0-5]?[0-9](?:\.[0-9]*)?)?s?")
FARTHEST = 80 * DEGREE


def parse_centre(text: str, observed: Direction) -> Direction:
    """A J2000 or ICRS position, taken to be in the frame of `observed`, or an offset from `observed`."""
    words = re.sub(r"^\s*(j2000|icrs)\s", "", text.casefold()).split()
    if text.count(",") == 1:
        east, north = (ANGLE.parse(part, _OPTION, positive=False) for part in text.split(","))
        centre = observed.offset(east, north) if max(abs(east), abs(north)) < 0.7 else None
    elif len(words) == 2 and abs(dec := _angle(words[1], hours="h")) <= math.pi / 2:
        centre = Direction(_angle(words[0], hours="h:") % math.tau, dec, observed.frame)
    else:
        raise InputError(f"{_OPTION} {text!r} is not a J2000 or ICRS position", _MEND)
    if centre is None or centre.separation(observed) > FARTHEST:
        raise InputError(f"{_OPTION} {text!r} is too far from the field's centre", "Check it, and --field")
    return centre


def _angle(word: str, hours: str) -> float:
    """In radians. A sexagesimal value is in hours if its first separator is one of `hours`."""
    if match := _SEXAGESIMAL.fullmatch(word):
        sign, whole, separator, minutes, seconds = match.groups("0")
        value = (int(whole) + int(minutes) / 60 + float(seconds) / 3600) * DEGREE
        return value * (-1 if sign == "-" else 1) * (15 if separator in hours else 1)
    try:
        return ANGLE.parse(word, _OPTION, positive=False)
    except InputError as error:
        raise InputError(error.cause, _MEND) from None
