"""How each station's feeds turn against the sky."""

from dataclasses import dataclass, replace

import erfa
import numpy as np

from kinems.sky.grid import Direction
from kinems.units import DAY, DEGREE

# For each mount: the axis that is fixed to the ground, and the factors on the elevation and the azimuth
# by which mirrors then turn the beam.
MOUNTS = {
    "alt-az": ("up", 0, 0),
    "equatorial": ("pole", 0, 0),
    "nasmyth-r": ("up", 1, 0),
    "nasmyth-l": ("up", -1, 0),
    "x-y": ("east", 0, 0),
    "x-y north-south": ("north", 0, 0),
    "bwg-r": ("up", 1, -1),  # beam waveguides
    "bwg-l": ("up", -1, 1),
}
AIPS_MOUNTS = ("alt-az", "equatorial", "equatorial", "x-y", "nasmyth-r", "nasmyth-l", "bwg-r", "bwg-l")
# Stations that files usually call alt-az: their positions in metres, mounts and feed angles in degrees.
NASMYTH_STATIONS = {
    "APEX": ((2225039.5, -5441197.6, -2479303.4), "nasmyth-r", 0),
    "SMT": ((-1828796.2, -5054406.8, 3427865.2), "nasmyth-r", 0),
    "LMT": ((-768716, -5988507, 2063355), "nasmyth-l", 0),
    "Pico Veleta": ((5088967.9, -301681.6, 3825015.8), "nasmyth-l", 0),
    "SMA": ((-5464555, -2492928, 2150797), "nasmyth-l", 45),
    "SMA, as older catalogues place it": ((-5464523.4, -2493147.1, 2150611.8), "nasmyth-l", 45),
}
SAME_SITE = 100.0  # metres; the JCMT is 160 m from the SMA
EARTH_RADII = 6.3e6, 6.4e6  # metres, between which a station stands on the ground
POLAR_SQUARED = 0.99330562  # the Earth's polar radius over its equatorial one, squared


def mount_named(text: str) -> str:
    """One of MOUNTS, from a Measurement Set's MOUNT, such as ALT-AZ+NASMYTH-R."""
    text = text.strip().lower()
    return text if text in MOUNTS else next((name for name in MOUNTS if f"+{name}" in text), "alt-az")


@dataclass(frozen=True)
class Feeds:
    """The feed angle φ runs from north through east, to the first hand of a linear feed."""

    hands: str  # RL or XY
    source: Direction
    positions: np.ndarray  # (station, 3), metres
    mounts: tuple[str, ...]
    offsets: np.ndarray  # (station,), radians by which each feed is turned on its mount

    @property
    def is_circular(self) -> bool:
        return self.hands == "RL"

    def with_known_mounts(self) -> "Feeds":
        mounts, offsets = list(self.mounts), self.offsets.copy()
        for position, mount, degrees in NASMYTH_STATIONS.values():
            for station in np.flatnonzero(np.linalg.norm(self.positions - position, axis=1) < SAME_SITE):
                mounts[station] = mount if mounts[station] == "alt-az" else mounts[station]
                offsets[station] = offsets[station] or degrees * DEGREE
        return replace(self, mounts=tuple(mounts), offsets=offsets)

    def right_handed(self, time: np.ndarray, stations: np.ndarray, uvw: np.ndarray) -> "Feeds":
        """With y negated if these rows' `uvw` in metres show the positions to be mirrored, as in old AIPS."""
        axes, baselines = self.sky_axes(time), self.positions[stations[:, 0]] - self.positions[stations[:, 1]]
        stated, mirrored = (
            np.linalg.norm(abs((axes[:2] * baselines * [1, sign, 1]).sum(axis=-1).T) - abs(uvw[:, :2]))
            for sign in (1, -1)
        )
        return replace(self, positions=self.positions * [1, -1, 1]) if mirrored < stated / 10 else self

    def angles(self, time: np.ndarray, stations: np.ndarray) -> np.ndarray:
        """φ in radians, at UTC seconds since MJD 0. The arguments broadcast.

        A station that is not on the ground, or whose position is unknown, keeps one angle.
        """
        distinct, place = np.unique(time, return_inverse=True)
        sky_east, sky_north, source = self.sky_axes(distinct)
        radius = np.linalg.norm(self.positions, axis=1)
        on_ground = (radius > EARTH_RADII[0]) & (radius < EARTH_RADII[1])
        up = _unit(np.where(on_ground[:, None], self.positions * [1, 1, 1 / POLAR_SQUARED], 1))
        pole = np.broadcast_to([0.0, 0.0, 1.0], up.shape)
        east = _unit(np.cross(pole, up) + np.array([0, 1e-12, 0]))
        axes = {"up": up, "pole": pole, "east": east, "north": np.cross(up, east)}
        names, elevations, azimuths = zip(*(MOUNTS[mount] for mount in self.mounts), strict=True)
        fixed = np.array([axes[name][station] for station, name in enumerate(names)])
        turn = np.arctan2(sky_east @ fixed.T, sky_north @ fixed.T) * (np.array(names) != "pole")
        turn += np.array(elevations) * np.arcsin((source @ up.T).clip(-1, 1))
        turn += np.array(azimuths) * np.arctan2(source @ east.T, source @ axes["north"].T)
        return (turn * on_ground + self.offsets)[place.reshape(np.shape(time)), stations]

    def rotation(self, time: np.ndarray, stations: np.ndarray) -> np.ndarray:
        """P, which takes the sky's two hands to those of a turned feed: (..., 2, 2)."""
        angle = self.angles(time, stations)[..., None, None]
        generator = np.array([[-1j, 0], [0, 1j]] if self.is_circular else [[0, 1], [-1, 0]], complex)
        return np.cos(angle) * np.eye(2) + np.sin(angle) * generator

    def sky_axes(self, time: np.ndarray) -> np.ndarray:
        """The directions of u, v and w in the Earth's frame, (3, time, 3)."""
        source = erfa.s2c(self.source.ra, self.source.dec)
        east = erfa.s2c(self.source.ra + np.pi / 2, 0.0)
        to_earth = erfa.c2t00b(erfa.DJM0, time / DAY, erfa.DJM0, time / DAY, 0, 0)
        return np.array([to_earth @ axis for axis in (east, np.cross(source, east), source)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
