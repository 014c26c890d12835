"""Pixel geometry. Images are indexed [y, x], with north up and east towards x = 0."""

import math
from dataclasses import dataclass, field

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
        turn, across = other.ra - self.ra, math.cos(other.dec)
        north = math.sin(other.dec - self.dec) + 2 * math.sin(self.dec) * across * math.sin(turn / 2) ** 2
        return across * math.sin(turn), north

    def offset(self, east: float, north: float) -> "Direction":
        """The direction whose cosines about this one are `east` and `north`."""
        n = math.sqrt(1 - east**2 - north**2)
        outward = n * math.cos(self.dec) - north * math.sin(self.dec)
        dec = math.atan2(n * math.sin(self.dec) + north * math.cos(self.dec), math.hypot(east, outward))
        return Direction((self.ra + math.atan2(east, outward)) % math.tau, dec, self.frame)


@dataclass(frozen=True)
class ImageGrid:
    """`size` × `size` pixels of `cell` radians; pixel `size // 2` is the phase centre."""

    size: int
    cell: float
    centre: Direction = field(default_factory=Direction)
    offset: tuple[float, float] = (0.0, 0.0)  # l and m of that pixel instead, for a source outside the field

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def width(self) -> float:
        """The field of view in radians."""
        return self.size * self.cell

    @property
    def north(self) -> np.ndarray:
        """The direction cosine m of each row."""
        return self.offset[1] + (np.arange(self.size) - self.size // 2) * self.cell

    @property
    def east(self) -> np.ndarray:
        """The direction cosine l of each column."""
        return self.offset[0] - (np.arange(self.size) - self.size // 2) * self.cell

    @property
    def reach(self) -> float:
        """The largest l or m in the field."""
        return self.width / 2 + max(map(abs, self.offset))

    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """East and north offsets in radians, which broadcast to (y, x)."""
        return self.east[None, :], self.north[:, None]

    def margin_in(self, wider: "ImageGrid") -> tuple[int, int]:
        """The pixels before and after this grid, along either axis of one with the same centre and cell."""
        before = wider.size // 2 - self.size // 2
        return before, wider.size - self.size - before

    def w_phase(self, w_max: float) -> float:
        """The largest phase in radians that a w of `w_max` wavelengths adds, at the field's corner."""
        return 2 * math.pi * w_max * self.reach**2
