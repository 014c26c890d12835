"""Quantities as users type them, converted to radians, seconds, hertz and janskys."""

import math
import re
from dataclasses import dataclass
from typing import Any

from kinems.errors import InputError

SPEED_OF_LIGHT = 299792458.0
DEGREE = math.pi / 180
ARCSEC = DEGREE / 3600
MAS = ARCSEC / 1e3
UAS = ARCSEC / 1e6
DAY = 86400.0
YEAR = 365.25 * DAY
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_QUANTITY = re.compile(rf"\s*([+-]?{NUMBER})\s*(\S*)\s*")


@dataclass(frozen=True)
class Dimension:
    """A kind of quantity. `units` rise in size; `aliases` are other spellings of them, or scales."""

    name: str
    example: str
    units: dict[str, float]
    aliases: dict[str, str | float]

    def parse(self, text: object, option: str, *, positive: bool = True) -> float:
        """The value of `text` in base units. Letter case and spaces do not matter."""
        scales = {unit.casefold(): scale for unit, scale in self.units.items()}
        for alias, unit in self.aliases.items():
            scales[alias.casefold()] = self.units[unit] if isinstance(unit, str) else unit
        mend = f"Give a number and one of {', '.join(self.units)}, such as {self.example}"
        match = _QUANTITY.fullmatch(str(text).casefold())
        if match is None or match[2] not in scales:
            raise InputError(f"{option} {str(text)!r} is not {self.name}", mend)
        value = float(match[1]) * scales[match[2]]
        if not math.isfinite(value) or (positive and value <= 0):
            raise InputError(f"{option} {str(text)!r} must be finite{' and above zero' * positive}", mend)
        return value

    def unit_for(self, value: float) -> str:
        """The largest unit that keeps the number at 1 or more."""
        fitting = [unit for unit, scale in self.units.items() if abs(value) >= scale * (1 - 1e-9)]
        return fitting[-1] if fitting else next(iter(self.units))

    def format(self, value: float, digits: int = 4) -> str:
        unit = self.unit_for(value)
        rounded = float(f"{value / self.units[unit]:.{digits}g}")
        return f"{rounded:.{max(digits, 6)}g}{unit}"


ANGLE = Dimension(
    "an angle",
    "0.1mas",
    {"uas": UAS, "mas": MAS, "arcsec": ARCSEC, "arcmin": 60 * ARCSEC, "deg": DEGREE, "rad": 1.0},
    {
        **dict.fromkeys(("µas", "muas", "uarcsec", "µarcsec", "microarcsec"), "uas"),
        **dict.fromkeys(("marcsec", "milliarcsec"), "mas"),
        **dict.fromkeys(("asec", "as", "arcsecs", "arcsecond", "arcseconds", '"', "''", "″"), "arcsec"),
        **dict.fromkeys(("amin", "arcmins", "arcminute", "arcminutes", "'", "′"), "arcmin"),
        **dict.fromkeys(("°", "degree", "degrees"), "deg"),
    },
)
DURATION = Dimension(
    "a duration",
    "60s",
    {"s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY, "yr": YEAR},
    {
        **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
        **dict.fromkeys(("mins", "minute", "minutes"), "min"),
        **dict.fromkeys(("hr", "hrs", "hour", "hours"), "h"),
        **dict.fromkeys(("day", "days"), "d"),
        **dict.fromkeys(("y", "year", "years"), "yr"),
    },
)
FREQUENCY = Dimension("a frequency", "15GHz", {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}, {})
VELOCITY = Dimension("a velocity", "0.25km/s", {"m/s": 1.0, "km/s": 1e3}, {})
BASELINE = Dimension(
    "a baseline length",
    "100Mlambda",
    {"lambda": 1.0, "klambda": 1e3, "Mlambda": 1e6, "Glambda": 1e9},
    {"λ": "lambda", "kλ": "klambda", "Mλ": "Mlambda", "Gλ": "Glambda"},
)
FLUX = Dimension("a flux", "0.6Jy", {"uJy": 1e-6, "mJy": 1e-3, "Jy": 1.0}, {"µJy": "uJy", "": "Jy"})
MEMORY = Dimension(
    "an amount of memory",
    "8GB",
    {"MB": 1e6, "GB": 1e9, "TB": 1e12},
    {"M": "MB", "G": "GB", "T": "TB", "MiB": 2.0**20, "GiB": 2.0**30, "TiB": 2.0**40},
)


def radio_velocity(frequency: Any, rest_frequency: float) -> Any:
    """c · (1 − ν/ν₀) in m/s, of one frequency in Hz or an array of them."""
    return SPEED_OF_LIGHT * (1 - frequency / rest_frequency)
