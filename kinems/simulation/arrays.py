"""Station layouts and the coverage that they give as the Earth turns."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from kinems.data.block import Block
from kinems.errors import InputError
from kinems.sky.grid import Direction
from kinems.units import DAY, DEGREE

FIRST_DAY = 58849 * DAY  # 2020-01-01
INTEGRATION = 10.0  # seconds
LOWEST_ELEVATION = 10 * DEGREE
SIDEREAL_DAY = 86164.0989
CHANNEL_FRACTION = 1e-3


@dataclass(frozen=True)
class Array:
    telescope: str
    frequency: float  # the usual one, Hz
    target: Direction  # a typical source
    feeds: str = "RL"
    dish: float = 25.0  # diameter in metres

    def stations(self) -> tuple[tuple[str, ...], np.ndarray]:
        """Names, and ITRF positions (station, 3) in metres."""
        table = csv.DictReader(files(__package__).joinpath("stations.csv").read_text().splitlines())
        rows = [row for row in table if row["array"] == self.telescope.lower()]
        return tuple(row["station"] for row in rows), np.array(
            [[row[axis] for axis in "xyz"] for row in rows], float
        )


ARRAYS = {
    "vlba": Array("VLBA", 15.3e9, Direction(250.745 * DEGREE, 39.81 * DEGREE)),
    "eht": Array("EHT", 230e9, Direction(187.706 * DEGREE, 12.391 * DEGREE)),
    "vla": Array("VLA", 5e9, Direction(202.785 * DEGREE, 30.509 * DEGREE)),
    "meerkat": Array("MeerKAT", 1.3e9, Direction(84.676 * DEGREE, -69.1 * DEGREE), "XY", 13.5),
    "alma": Array("ALMA", 230.538e9, Direction(239.174 * DEGREE, -42.323 * DEGREE), "XY", 12.0),
}


@dataclass(frozen=True)
class Schedule:
    """Epochs `cadence` seconds apart, each `duration` seconds long and centred on the source's transit."""

    epochs: int
    cadence: float
    duration: float
    scans: int
    integrations: int

    def __post_init__(self) -> None:
        if self.scans * self.integrations * INTEGRATION > self.duration:
            raise InputError("The scans do not fit in an epoch", "Raise --duration, or ask for fewer")
        if self.epochs > 1 and self.cadence < DAY:
            raise InputError("Epochs are centred on transit, so at least a day apart", "Raise --cadence")

    def times(self, transit: float) -> np.ndarray:
        """(epoch, scan, integration), in seconds since MJD 0."""
        days = np.round(np.arange(self.epochs) * self.cadence / SIDEREAL_DAY)[:, None, None]
        scans = ((np.arange(self.scans) + 0.5) / self.scans - 0.5)[:, None]
        dumps = np.arange(self.integrations) - (self.integrations - 1) / 2
        return np.round(transit + days * SIDEREAL_DAY + scans * self.duration) + dumps * INTEGRATION


def tracks(
    positions: np.ndarray,
    centre: Direction,
    frequency: np.ndarray,
    schedule: Schedule,
    width: float | None = None,
) -> Iterator[Block]:
    """Empty blocks of unit weight, one for each scan in which two stations see the source.

    `frequency` holds the channels' middles, and `width` is that of each, both in Hz.
    """
    longitude = np.arctan2(*positions.mean(axis=0)[1::-1])
    to_transit = (centre.ra - longitude - _earth_angle(FIRST_DAY)) % (2 * np.pi)
    schedule_times = schedule.times(FIRST_DAY + to_transit / (2 * np.pi) * SIDEREAL_DAY)
    pairs = np.transpose(np.triu_indices(len(positions), 1))
    for number, times in enumerate(schedule_times.reshape(-1, schedule.integrations)):
        projected = _project(positions, _earth_angle(times) - centre.ra, centre.dec)
        up = projected[..., 2] / np.linalg.norm(positions, axis=1) > np.sin(LOWEST_ELEVATION)
        dump, pair = np.nonzero(up[:, pairs].all(axis=-1))
        if len(pair):
            first, second = pairs[pair].T
            shape = 1, len(pair), len(frequency)
            yield Block(
                vis=np.zeros(shape, np.complex64), weight=np.ones(shape, np.float32),
                status=np.zeros(shape[1:], np.uint8), uvw=projected[dump, first] - projected[dump, second],
                time=times[dump], stations=pairs[pair], scan=np.full(len(pair), number + 1),
                observation=np.full(len(pair), number // schedule.scans), frequency=frequency,
                channel_width=np.full(len(frequency), width or CHANNEL_FRACTION * frequency[0]),
            )  # fmt: skip


def _earth_angle(time: np.ndarray | float) -> np.ndarray:
    """The IAU's Earth rotation angle; precession is ignored."""
    return 2 * np.pi * (0.7790572732640 + (np.asarray(time) - 51544.5 * DAY) / SIDEREAL_DAY)


def _project(positions: np.ndarray, hour_angle: np.ndarray, declination: float) -> np.ndarray:
    """Each station's u, v and w in metres, (time, station, 3), at these Greenwich hour angles."""
    x, y, z = positions.T
    cos, sin = np.cos(hour_angle)[:, None], np.sin(hour_angle)[:, None]
    meridian = cos * x - sin * y
    v = np.cos(declination) * z - np.sin(declination) * meridian
    w = np.sin(declination) * z + np.cos(declination) * meridian
    return np.stack([sin * x + cos * y, v, w], axis=-1)
