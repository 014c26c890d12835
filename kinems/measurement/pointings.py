"""The primary beam of data from known dishes: the weighted mean over their kinds of baseline.

    A(ν) = Σ_i s_i(ν) · A_i(θ_i, ν)

A kind of baseline i is a pair of dish models and a pointing, θ_i is the angle from that pointing, and s_i is
the kind's share of the data's weight at ν. Most data have one kind.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinems.measurement.primary_beams import Dish
from kinems.sky.grid import Direction, ImageGrid
from kinems.units import SPEED_OF_LIGHT

RADII = 2048  # at which a pattern is evaluated; pixels are interpolated between them
SMALLEST_DISH = 1.0  # metres; it bounds the search for a main lobe's edge


@dataclass(frozen=True)
class Pointing:
    """Two dishes, perhaps of one model, that point in one direction."""

    direction: Direction
    dishes: frozenset[Dish]

    def power(self, angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """The product of the two voltage patterns, (chan, angle), for radians and Hz."""
        place = angle[None, :], frequency[:, None]
        if len(self.dishes) == 1:
            return next(iter(self.dishes)).power(*place)
        voltages = [one.voltage(*place) if one.voltage else np.sqrt(one.power(*place)) for one in self.dishes]
        return np.prod(voltages, axis=0)

    def radius(self, frequency: float, level: float) -> float:
        """The angle in radians at which the main lobe has fallen to `level`."""
        angle = np.linspace(0, min(SPEED_OF_LIGHT / frequency / SMALLEST_DISH, np.pi / 2), RADII)
        below = self.power(angle, np.array([frequency]))[0] < level
        return float(angle[below.argmax()]) if below.any() else np.inf

    def angles(self, grid: ImageGrid) -> np.ndarray:
        """Each pixel's angle from the pointing in radians, (y, x)."""
        east, north = grid.offsets()
        own = grid.centre.cosines_of(np.array(self.direction.ra), np.array(self.direction.dec))
        towards = np.sqrt(np.maximum(1 - east**2 - north**2, 0))
        chord = np.sqrt((east - own[0]) ** 2 + (north - own[1]) ** 2 + (towards - own[2]) ** 2)
        return 2 * np.arcsin(np.minimum(chord / 2, 1).astype(np.float32))


@dataclass(frozen=True)
class Shares:
    """How the data's weight is divided among the kinds of baseline."""

    channels: np.ndarray  # (chan, 2), frequency and width in Hz; they may overlap
    weights: np.ndarray  # (kind, chan)

    def at(self, frequency: np.ndarray) -> np.ndarray:
        """(kind, frequency), summing to 1 over the kinds. Between channels they are the whole band's."""
        middle, width = self.channels[:, 0], np.maximum(self.channels[:, 1], 1.0)
        covers = abs(frequency - middle[:, None]) <= width[:, None] / 2
        density = self.weights / width @ covers
        density = np.where(density.any(axis=0), density, self.weights.sum(axis=1, keepdims=True))
        return density / density.sum(axis=0)


@dataclass(frozen=True)
class DishBeam:
    """A PrimaryBeam."""

    pointings: Sequence[Pointing]
    shares: Shares | None = None  # needed if there are several

    @property
    def name(self) -> str:
        return " and ".join(sorted({dish.name for one in self.pointings for dish in one.dishes}))

    def on(self, grid: ImageGrid) -> "_DishMap":
        return _DishMap(self, [one.angles(grid) for one in self.pointings])

    def reach(self, centre: Direction, frequency: float, level: float) -> float:
        return max(centre.separation(one.direction) + one.radius(frequency, level) for one in self.pointings)


@dataclass(frozen=True)
class _DishMap:
    """A BeamMap."""

    beam: DishBeam
    angles: list[np.ndarray]  # for each pointing, (y, x) in radians

    def summed(self, frequency: np.ndarray, weights: np.ndarray) -> np.ndarray:
        parts = zip(self.angles, self._profiles(frequency), strict=True)
        return np.sum([np.interp(angles, radii, weights @ power) for angles, (radii, power) in parts], axis=0)

    def spectra(self, frequency: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        total = np.zeros((len(frequency), len(y)))
        for angles, (radii, power) in zip(self.angles, self._profiles(frequency), strict=True):
            chosen = angles[y, x]
            total += [np.interp(chosen, radii, channel) for channel in power]
        return total

    def _profiles(self, frequency: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each pointing, radii that span the grid, and s_i · A_i there, (chan, radius)."""
        pointings, shares = self.beam.pointings, self.beam.shares
        parts = shares.at(frequency) if shares else np.ones((1, len(frequency)))
        profiles = []
        for pointing, angles, share in zip(pointings, self.angles, parts, strict=True):
            radii = np.linspace(angles.min(), angles.max(), RADII, dtype=float)
            profiles.append((radii, share[:, None] * pointing.power(radii, frequency)))
        return profiles
