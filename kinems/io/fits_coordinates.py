"""Where the pixels of a FITS image lie in the sky, by FITS WCS paper II."""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from kinems.errors import InputError
from kinems.sky.grid import Direction
from kinems.units import DAY, DEGREE

if TYPE_CHECKING:
    from astropy.wcs import WCS

_CELESTIAL_CARD = re.compile(
    r"(CTYPE|CRPIX|CRVAL|CDELT|CROTA|CUNIT)[12]|(PC|CD)[12]_[12]|PC0+[12]0+[12]|PV[12]_\d+|L(ON|AT)POLE"
    r"|RADESYS|RADECSYS|EQUINOX|EPOCH|MJD-OBS|DATE-OBS|[AB]P?_(ORDER|\d+_\d+)"
)
_PLAIN_NUMBERS = {"CRPIX1", "CRPIX2", "CRVAL1", "CRVAL2", "CDELT1", "CDELT2", "LATPOLE", "MJD-OBS"}
_PLAIN_VALUES: dict[str, tuple[Any, ...]] = {
    "CTYPE1": ("RA---SIN",), "CTYPE2": ("DEC--SIN",), "CUNIT1": ("", "deg"), "CUNIT2": ("", "deg"),
    "RADESYS": ("FK5", "ICRS"), "EQUINOX": (2000,), "LONPOLE": (180,), "PC1_1": (1,), "PC2_2": (1,),
} | dict.fromkeys(("PC1_2", "PC2_1", "CROTA1", "CROTA2", "PV2_1", "PV2_2"), (0,))  # fmt: skip
B1950 = 33281.9235 * DAY  # in seconds since MJD 0
ROUNDING = 1e-10  # of a pixel's side, from a header's decimals or the sine of 180°


@dataclass(frozen=True)
class SkyCoordinates:
    """Pixels count from 0. Directions are given and taken in `frame`, which is FK5 at J2000 or ICRS."""

    cards: fits.Header  # of the two axes
    shape: tuple[int, int]  # (y, x)
    steps: np.ndarray  # the (2, 2) matrix from a step in x and y to one along the two world axes, in radians
    placed: bool  # the file says where it lies; else it has only a pixel size
    frame: str = "FK5"
    native: Any = None  # the file's own frame, as astropy has it, if that is not `frame`
    is_plain: bool = False  # as `_plain_frame` has it

    @classmethod
    def of(cls, path: Path, header: fits.Header) -> "SkyCoordinates":
        if not any(header.get(key) for key in ("CDELT1", "CD1_1", "CD1_2")):
            raise InputError(f"{path} has no image with a pixel size", "Set CDELT1 and CDELT2")
        cards, shape = _celestial_cards(header), (header["NAXIS2"], header["NAXIS1"])
        placed = "CRVAL1" in header and "CRVAL2" in header
        if frame := _plain_frame(cards):
            steps = np.diag([cards["CDELT1"], cards["CDELT2"]]) * DEGREE
            return cls(cards, shape, steps, placed, frame, is_plain=True)
        try:
            wcs = _wcs(cards)
        except (ValueError, MemoryError) as error:
            cause = f"The coordinates of {path} cannot be used ({str(error).strip().splitlines()[-1]})"
            raise InputError(cause.replace(".)", ")"), "Correct its header") from error
        if not wcs.has_celestial:
            cause = (
                f"The first axes of {path} are {' and '.join(wcs.wcs.ctype)}, not those of a sky projection"
            )
            raise InputError(cause, "Give an image whose CTYPE1 and CTYPE2 are like RA---SIN and DEC--SIN")
        coordinates, system = cls(cards, shape, wcs.pixel_scale_matrix * DEGREE, placed), wcs.wcs.radesys
        if wcs.wcs.lngtyp == "RA" and (system == "ICRS" or (system == "FK5" and wcs.wcs.equinox == 2000)):
            return replace(coordinates, frame=system)
        return replace(coordinates, native=_native_frame(path, wcs))

    @cached_property
    def wcs(self) -> "WCS":
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):  # of what it mends
            return _wcs(self.cards)

    @property
    def states_frame(self) -> bool:
        return bool({"RADESYS", "RADECSYS", "EQUINOX", "EPOCH"} & set(self.cards))

    def labelled(self, frame: str) -> "SkyCoordinates":
        """In `frame`, without telling FK5 and ICRS apart."""
        return replace(self, frame=frame)

    def converted(self, frame: str) -> "SkyCoordinates":
        """In `frame`. FK5 and ICRS differ by up to 0.03″."""
        if self.native is None and frame != self.frame:
            return replace(self, frame=frame, native=_astropy_frame(self.frame))
        return replace(self, frame=frame)

    def dated(self, time: float = B1950) -> "SkyCoordinates":
        """As seen at these seconds since MJD 0, unless the file has a date. FK4 turns by 0.5″ a century."""
        if not hasattr(self.native, "obstime"):
            return self
        from astropy.time import Time

        mjd = self.wcs.wcs.mjdobs if np.isfinite(self.wcs.wcs.mjdobs) else time / DAY
        date = Time(mjd, format="mjd", scale="tt")
        return replace(self, native=self.native.replicate_without_data(obstime=date))

    @property
    def pixel_area(self) -> float:
        """In steradians, at the reference point."""
        return float(abs(np.linalg.det(self.steps)))

    @property
    def width(self) -> float:
        """Of the longer side, roughly, in radians."""
        return float((np.hypot(*self.steps) * self.shape[::-1]).max())

    @property
    def reference_pixel(self) -> np.ndarray:
        """x and y."""
        return (
            np.array([self.cards["CRPIX1"], self.cards["CRPIX2"]]) - 1.0
            if self.is_plain
            else self.wcs.wcs.crpix - 1
        )

    @property
    def holds_reference(self) -> bool:
        pixel = self.reference_pixel
        return bool((pixel >= -0.5).all() and (pixel < np.array(self.shape[::-1]) - 0.5).all())

    @property
    def is_regular(self) -> bool:
        """Whether the pixels are those of an `ImageGrid`, but for mirroring and a fraction of a pixel."""
        steps = abs(self.steps)
        is_square = np.allclose(steps / steps.max(), np.eye(2), rtol=0, atol=ROUNDING)
        return is_square and self.native is None and self.holds_reference and self._is_upright_sin

    @property
    def _is_upright_sin(self) -> bool:
        if self.is_plain:
            return True
        wcs = self.wcs.wcs
        is_sin = list(wcs.ctype) == ["RA---SIN", "DEC--SIN"] and not any(value for *_, value in wcs.get_pv())
        return is_sin and wcs.lonpole % 360 == 180 and self.wcs.sip is None

    @property
    def reference(self) -> Direction:
        """CRVAL."""
        if self.is_plain:
            degrees = [self.cards.get(key, 0.0) for key in ("CRVAL1", "CRVAL2")]
        else:
            degrees = self.wcs.wcs.crval[[self.wcs.wcs.lng, self.wcs.wcs.lat]]
        ra, dec = self._from_native(*np.radians(degrees))
        return Direction(float(ra), float(dec), self.frame)

    @property
    def centre(self) -> Direction:
        """The reference point; the middle of the image, if that point lies off it."""
        if self.holds_reference or not self.placed:
            return self.reference
        ra, dec = self.directions(np.array([self.shape[1] // 2]), np.array([self.shape[0] // 2]))
        return Direction(float(ra[0]), float(dec[0]), self.frame) if np.isfinite(dec[0]) else self.reference

    def directions(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """RA and Dec in radians; NaN for a pixel that is off the sky."""
        world = np.radians(self.wcs.all_pix2world(x, y, 0))
        return self._from_native(world[self.wcs.wcs.lng], world[self.wcs.wcs.lat])

    def about_reference(self, east: np.ndarray, north: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """RA and Dec in radians of these direction cosines about CRVAL, along the file's own axes."""
        return self._from_native(*Direction(*np.radians(self.wcs.wcs.crval)).offsets(east, north))

    def pixels(self, ra: np.ndarray, dec: np.ndarray) -> list[np.ndarray]:
        """x and y of directions in radians; NaN where the projection has none."""
        if self.native is not None:
            ra, dec = _transformed(ra, dec, _astropy_frame(self.frame), self.native)
        world = np.degrees([dec, ra] if self.wcs.wcs.lng else [ra, dec])
        return self.wcs.all_world2pix(*world, 0, quiet=True)

    def _from_native(self, longitude: np.ndarray, latitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.native is None:
            return longitude, latitude
        return _transformed(longitude, latitude, self.native, _astropy_frame(self.frame))


def _celestial_cards(header: fits.Header) -> fits.Header:
    """Those of the first two axes, with what writers often leave out. Other axes may be faulty."""
    cards = fits.Header({key: header[key] for key in header if _CELESTIAL_CARD.fullmatch(key)})
    for axis, kind in ((1, "RA"), (2, "DEC")):
        if str(cards.get(f"CTYPE{axis}", "")).strip().upper() in ("", kind):
            cards[f"CTYPE{axis}"] = f"{kind:-<5}SIN"
        cards[f"CUNIT{axis}"] = str(cards.get(f"CUNIT{axis}", "")).lower()
        cards.setdefault(f"CRPIX{axis}", header[f"NAXIS{axis}"] // 2 + 1)
    for key in {"EQUINOX", "EPOCH"} & set(cards):
        if isinstance(cards[key], str):  # such as "J2000"
            cards[key] = float(cards[key].strip().lstrip("JB"))
    return cards


def _plain_frame(cards: fits.Header) -> str | None:
    """FK5 or ICRS, if the cards are as most imagers write them: SIN, north up, and in degrees.

    They can then be taken as they stand, without astropy's WCS, which takes longer to import than a small
    prediction takes to make.
    """
    frame = cards.get("RADESYS", "FK5" if "EQUINOX" in cards else "ICRS")

    def is_plain(key: str, value: Any) -> bool:
        if key in _PLAIN_VALUES:
            return value in _PLAIN_VALUES[key] and not isinstance(value, bool)
        is_number = type(value) in (int, float) and np.isfinite(value)
        return key == "DATE-OBS" or (key in _PLAIN_NUMBERS and is_number)

    if not all(is_plain(*card) for card in cards.items()):
        return None
    return frame if cards.get("CDELT2") and abs(cards.get("CRVAL2", 0)) < 90 else None


def _wcs(cards: fits.Header) -> "WCS":
    from astropy.wcs import WCS  # slow to import

    wcs = WCS(cards)
    wcs.wcs.set()
    return wcs


def _native_frame(path: Path, wcs: "WCS") -> Any:
    from astropy import coordinates  # slow to import and seldom needed
    from astropy.time import Time

    kind, system, year = wcs.wcs.lngtyp, wcs.wcs.radesys, wcs.wcs.equinox
    if kind == "GLON":
        return coordinates.Galactic()
    if kind == "SLON":
        return coordinates.Supergalactic()
    if kind == "ELON" and system in ("ICRS", "FK5"):
        return coordinates.BarycentricMeanEcliptic(
            equinox=Time(np.nan_to_num(year, nan=2000), format="jyear")
        )
    if kind == "RA" and system == "FK5":
        return coordinates.FK5(equinox=Time(year, format="jyear"))
    if kind == "RA" and system in ("FK4", "FK4-NO-E"):
        frame = coordinates.FK4 if system == "FK4" else coordinates.FK4NoETerms
        return frame(equinox=Time(year, format="byear"))
    cause = f"{path} has {f'{kind} {system}'.strip()} coordinates, a frame that is not known"
    raise InputError(cause, "Regrid the image to ICRS, FK5, FK4 or Galactic coordinates")


def _astropy_frame(name: str) -> Any:
    from astropy import coordinates

    return coordinates.ICRS() if name == "ICRS" else coordinates.FK5()


def _transformed(
    longitude: np.ndarray, latitude: np.ndarray, old: Any, new: Any
) -> tuple[np.ndarray, np.ndarray]:
    from astropy.coordinates import SkyCoord

    place = SkyCoord(longitude, latitude, unit="rad", frame=old).transform_to(new, merge_attributes=False)
    return place.spherical.lon.rad, place.spherical.lat.rad
