"""Pixel geometry. Images are indexed [y, x], with north up and east towards x = 0."""

import math
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Direction:
    """Right ascension and declination in radians, in ICRS or in FK5 at J2000."""

    ra: float = 0.0
    dec: float = 0.0
    frame: str = "FK5"

    def separation(self, other: "Direction") -> float:
        """The angle to `other` in radians, accurate down to microarcseconds."""
        across = math.cos(self.dec) * math.cos(other.dec) * math.sin((self.ra - other.ra) / 2) ** 2
        return 2 * math.asin(min(1.0, math.sqrt(math.sin((self.dec - other.dec) / 2) ** 2 + across)))

    def cosines(self, other: "Direction") -> tuple[float, float]:
        """The direction cosines l and m of `other` about this direction."""
        east, north, _ = self.cosines_of(np.array(other.ra), np.array(other.dec))
        return float(east), float(north)

    def cosines_of(self, ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The direction cosines l, m and n, about this direction, of others in radians."""
        turn, across = ra - self.ra, np.cos(dec)
        drop = 2 * across * np.sin(turn / 2) ** 2
        north = np.sin(dec - self.dec) + math.sin(self.dec) * drop
        return across * np.sin(turn), north, np.cos(dec - self.dec) - math.cos(self.dec) * drop

    def offset(self, east: float, north: float) -> "Direction":
        """The direction whose cosines about this one are `east` and `north`."""
        ra, dec = self.offsets(np.array(east), np.array(north))
        return Direction(float(ra), float(dec), self.frame)

    def offsets(self, east: np.ndarray, north: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """RA and Dec in radians of the directions with these cosines about this one."""
        n = np.sqrt(1 - east**2 - north**2)
        outward = n * math.cos(self.dec) - north * math.sin(self.dec)
        dec = np.arctan2(n * math.sin(self.dec) + north * math.cos(self.dec), np.hypot(east, outward))
        return (self.ra + np.arctan2(east, outward)) % math.tau, dec


def middle(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The part of a (y, x) image that has this `shape` and the same centre."""
    return image[_centred(shape, image.shape)]


def _centred(part: tuple[int, ...], whole: tuple[int, ...]) -> tuple[slice, slice]:
    top, left = (theirs // 2 - own // 2 for own, theirs in zip(part, whole, strict=True))
    return slice(top, top + part[0]), slice(left, left + part[1])


def middle_of(image: np.ndarray, reach: int) -> np.ndarray:
    """The square of a (y, x) image within `reach` pixels of its centre, or the largest that it holds."""
    side = 2 * min(reach, (min(image.shape) - 1) // 2) + 1
    return middle(image, (side, side))


@dataclass(frozen=True)
class ImageGrid:
    """Pixels of `cell` radians. Along each axis, pixel `length // 2` is the phase centre."""

    size: int  # pixels along the longer side
    cell: float
    centre: Direction = field(default_factory=Direction)
    offset: tuple[float, float] = (0.0, 0.0)  # l and m of that pixel instead, for a part of the field
    rectangle: tuple[int, int] | None = None  # rows and columns, if they differ; a new `size` makes a square

    def __post_init__(self) -> None:
        if self.rectangle and not min(self.rectangle) < max(self.rectangle) == self.size:
            object.__setattr__(self, "rectangle", None)

    def __str__(self) -> str:
        return f"{self.shape[1]} × {self.shape[0]}" if self.rectangle else f"{self.size}²"

    def with_shape(self, rows: int, columns: int) -> "ImageGrid":
        return replace(self, size=max(rows, columns), rectangle=(rows, columns))

    def part(self, rows: slice, columns: slice) -> "ImageGrid":
        """The grid of `image[rows, columns]`."""
        north, east = self.north[rows], self.east[columns]
        offset = float(east[len(east) // 2]), float(north[len(north) // 2])
        return replace(self.with_shape(len(north), len(east)), offset=offset)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rectangle or (self.size, self.size)

    @property
    def area(self) -> int:
        """The number of pixels."""
        return math.prod(self.shape)

    @property
    def width(self) -> float:
        """The field of view along the longer side, in radians."""
        return self.size * self.cell

    @property
    def north(self) -> np.ndarray:
        """The direction cosine m of each row."""
        return self.offset[1] + (np.arange(self.shape[0]) - self.shape[0] // 2) * self.cell

    @property
    def east(self) -> np.ndarray:
        """The direction cosine l of each column."""
        return self.offset[0] - (np.arange(self.shape[1]) - self.shape[1] // 2) * self.cell

    @property
    def reach(self) -> float:
        """The largest l or m in the field."""
        (rows, columns), (east, north) = self.shape, self.offset
        return max(columns * self.cell / 2 + abs(east), rows * self.cell / 2 + abs(north))

    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """East and north offsets in radians, which broadcast to (y, x)."""
        return self.east[None, :], self.north[:, None]

    def pixels(self, east: np.ndarray, north: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x and y, with fractions, of these direction cosines."""
        return (self.east[0] - east) / self.cell, (north - self.north[0]) / self.cell

    def place_in(self, wider: "ImageGrid") -> tuple[slice, slice]:
        """The rows and columns that this grid takes up in one with the same centre and cell."""
        return _centred(self.shape, wider.shape)

    def padded(self, images: np.ndarray, wider: "ImageGrid") -> np.ndarray:
        """Images (..., y, x) on this grid, surrounded by zeros to fill the `wider` one."""
        filled = np.zeros((*images.shape[:-2], *wider.shape), images.dtype)
        filled[..., *self.place_in(wider)] = images
        return filled

    def w_phase(self, w_max: float) -> float:
        """The largest phase in radians that a w of `w_max` wavelengths adds, at the field's corner."""
        return 2 * math.pi * w_max * self.reach**2
