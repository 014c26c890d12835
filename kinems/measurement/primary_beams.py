"""The power patterns of the dishes that kinems knows.

Each is circular, and is a function of the angle θ from the pointing in radians and the frequency ν in Hz,
which broadcast against each other. It is 1 at θ = 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.resources import files

import numpy as np

from kinems.units import DAY, DEGREE, SPEED_OF_LIGHT

ARCMIN_GHZ = DEGREE / 60 * 1e9  # the unit of θ·ν in which observatories publish their fits
VLA_UPGRADE = 55207 * DAY  # 2010-01-11, when the old correlator was shut down
EVLA_LOWEST = 200e6  # Hz; the 4 m band has no fit
EVLA_L_BAND_TOP = 2003e6  # Hz; as in CASA
MEERKAT_L_BAND = 850e6, 1715e6  # Hz

# R. Perley's fits to the VLA before its upgrade, as AIPS's PBPARM lists them: MHz, a, b, c.
_OLD_VLA = (
    (73.8, -0.897e-3, 2.71e-7, -0.242e-10),
    (327.5, -0.935e-3, 3.23e-7, -0.378e-10),
    (1465, -1.343e-3, 6.579e-7, -1.186e-10),
    (4885, -1.372e-3, 6.940e-7, -1.309e-10),
    (8435, -1.306e-3, 6.253e-7, -1.100e-10),
    (14965, -1.305e-3, 6.155e-7, -1.030e-10),
    (22485, -1.417e-3, 7.332e-7, -1.352e-10),
    (43315, -1.321e-3, 6.185e-7, -0.983e-10),
)
# MeerKAT's FWHM × ν in arcmin GHz, every 50 MHz from the first frequency. They come from SARAO's
# holography, which katbeam tabulates, and are the mean over both feeds and both axes.
_MEERKAT_UHF = 550e6, (89.1, 90.5, 89.5, 88.7, 87.7, 86.9, 86.2, 86.2, 86.9, 88.2, 89.7)
_MEERKAT_L = 900e6, (
    89.2, 88.9, 88.6, 88.2, 87.5, 86.8, 86.1, 85.7, 85.4, 85.4, 85.6, 86.1, 86.9, 87.7, 88.5, 89.6
)  # fmt: skip
_MEERKAT_S = 1750e6, (87.83,)


@dataclass(frozen=True)
class Dish:
    name: str
    power: Callable[[np.ndarray, np.ndarray], np.ndarray] = field(compare=False)
    # It changes sign at each null, which matters only between unlike dishes.
    voltage: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = field(default=None, compare=False)


def known_dish(telescope: str, antenna: str, diameter: float, time: float, frequency: float) -> Dish | None:
    """The model of one antenna, or None if there is none.

    `diameter` is in metres, `time` in seconds since MJD 0, and `frequency` is the lowest recorded, in Hz.
    """
    match telescope.strip().upper():
        case "VLA" if time < VLA_UPGRADE:
            return DISHES["the VLA before its upgrade"]
        case "VLA" | "EVLA" | "JVLA" if frequency > EVLA_LOWEST:
            return DISHES["the upgraded VLA"]
        case "ALMA" | "ACA":
            return _alma_dish(antenna, diameter)
        case "MEERKAT" if frequency < MEERKAT_L_BAND[0]:
            return DISHES["MeerKAT's UHF band"]
        case "MEERKAT" if frequency < MEERKAT_L_BAND[1]:
            return DISHES["MeerKAT's L band"]
        case "MEERKAT":
            return DISHES["MeerKAT's S band"]
        case "WSRT":
            return DISHES["the WSRT"]
        case "ASKAP":
            return DISHES["ASKAP"]
    return None


def _alma_dish(antenna: str, diameter: float) -> Dish | None:
    """UVFITS often lacks diameters, but an antenna's name tells its maker, and so its size."""
    named = {"DA": 12, "DV": 12, "PM": 12, "CM": 7}.get(antenna.strip().upper()[:2])
    size = round(diameter) if diameter > 0 else named
    return DISHES.get(f"ALMA's {size} m dishes")


def _airy_dish(name: str, diameter: float, blockage: float) -> Dish:
    voltage = partial(_airy, diameter, blockage)
    return Dish(name, partial(_squared, voltage), voltage)


def _squared(voltage: Callable[..., np.ndarray], angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    return voltage(angle, frequency) ** 2


def _airy(diameter: float, blockage: float, angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The voltage of an evenly lit disc with a hole in its middle; both diameters are in metres."""
    from scipy.special import j1  # slow to import

    per_metre = np.maximum(np.pi * np.sin(angle) * frequency / SPEED_OF_LIGHT, 1e-12)
    disc, hole = (2 * size * j1(size * per_metre) / per_metre for size in (diameter, blockage))
    return (disc - hole) / (diameter**2 - blockage**2)


def _cosine_taper(
    first: float, widths: tuple[float, ...], angle: np.ndarray, frequency: np.ndarray
) -> np.ndarray:
    """[cos(πq) / (1 − 4q²)]² with q = 1.189 θ / FWHM, as two sincs, which have no pole at q = ½."""
    width = np.interp(frequency, first + 50e6 * np.arange(len(widths)), widths)
    q = 1.18896478 * angle * frequency / ARCMIN_GHZ / width
    return (np.pi / 4 * (np.sinc(q + 0.5) + np.sinc(q - 0.5))) ** 2


def _wsrt(angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """cos⁶(c·θ·ν) out to its null, with CASA's constants. CASA itself takes the eighth power."""
    phase = np.where(frequency < 800e6, 0.01830, 0.01891) * angle * frequency / ARCMIN_GHZ
    return np.cos(np.minimum(phase, np.pi / 2)) ** 6


def _askap(angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """A Gaussian of FWHM 1.09 λ / 12 m."""
    fwhm = 1.09 * SPEED_OF_LIGHT / frequency / 12
    return np.exp(-4 * np.log(2) * (angle / fwhm) ** 2)


def _old_vla(angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    table = np.array(_OLD_VLA)
    borders = 1e6 * np.sqrt(table[:-1, 0] * table[1:, 0])
    return _polynomial(table[np.searchsorted(borders, frequency, "right"), 1:], angle, frequency)


def _evla(angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The nearest fit that was made with the same receiver."""
    table = _evla_table()
    borders = 1e6 * (table[:-1, 0] + table[1:, 0]) / 2
    borders[np.searchsorted(borders, EVLA_L_BAND_TOP)] = EVLA_L_BAND_TOP
    return _polynomial(table[np.searchsorted(borders, frequency, "right"), 1:], angle, frequency)


@cache
def _evla_table() -> np.ndarray:
    """Rows of MHz, a, b, c and d: the fits of EVLA Memo 195 (R. Perley, 2016), as CASA tabulates them."""
    lines = files(__package__).joinpath("evla_beam.csv").read_text().splitlines()
    return np.loadtxt(lines, delimiter=",", skiprows=1)


def _polynomial(terms: np.ndarray, angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """1 + aX² + bX⁴ + …, with X = θ·ν in arcmin GHz, and `terms` (*frequency.shape, term).

    A fit holds only in the main lobe, so the pattern is zero from where it stops falling.
    """

    def fit(x: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return 1 + np.sum([terms[..., k] * x ** (2 * k + 2) for k in range(terms.shape[-1])], axis=0)

    steps = np.arange(0, 100, 0.25)
    falls = np.diff(fit(steps, terms[..., None, :]), append=np.inf) < 0
    x = angle * frequency / ARCMIN_GHZ
    return np.where(x < steps[falls.argmin(axis=-1)], np.maximum(fit(x, terms), 0), 0)


# Models of mosaics are stored with these names.
DISHES = {
    dish.name: dish
    for dish in (
        Dish("the VLA before its upgrade", _old_vla),
        Dish("the upgraded VLA", _evla),
        Dish("MeerKAT's UHF band", partial(_cosine_taper, *_MEERKAT_UHF)),
        Dish("MeerKAT's L band", partial(_cosine_taper, *_MEERKAT_L)),
        Dish("MeerKAT's S band", partial(_cosine_taper, *_MEERKAT_S)),
        Dish("the WSRT", _wsrt),
        Dish("ASKAP", _askap),
        _airy_dish("ALMA's 12 m dishes", 10.7, 0.75),
        _airy_dish("ALMA's 7 m dishes", 6.25, 0.75),
    )
}
