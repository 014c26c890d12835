"""A mosaic: several pointings, each of which sees the sky I through its own primary beam A_f.

With s_f the pointing's share of the data's weight, their joint sensitivity is

    B(ν) = √(Σ_f s_f · A_f(ν)²)

The mosaic's beam is B over its peak, and the image that is fitted is that beam times I. It has the same noise
everywhere, as one pointing's has, and tclean calls it flat-noise. Pointing f sees it times

    peak · a_f,  where a_f = A_f / B.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.lattice import Lattice
from kinems.sky.primary_beam import PrimaryBeam

KNOTS = 8  # in a half width at half power; cubic interpolation is then right to 1 in 10,000
FARTHEST = 4.35  # half widths; an Airy pattern has its second null there
FLOOR = 1e-3  # the least response out to there


@dataclass(frozen=True)
class MosaicPointing:
    direction: Direction
    beam: PrimaryBeam
    share: float


@dataclass(frozen=True, eq=False)
class Mosaic:
    """A PrimaryBeam."""

    pointings: Sequence[MosaicPointing]
    band: tuple[float, float]  # the data's lowest and highest frequency, in Hz
    views: dict = field(default_factory=dict, repr=False)  # the last few of `MosaicView`

    def __getstate__(self) -> dict:
        return vars(self) | {"views": {}}

    @property
    def name(self) -> str:
        return " and ".join(sorted({one.beam.name for one in self.pointings}))

    def on(self, grid: ImageGrid) -> "MosaicMap":
        return MosaicMap(self, self.lattice(grid))

    def reach(self, centre: Direction, frequency: float, level: float) -> float:
        return max(one.beam.reach(centre, frequency, level) for one in self.pointings)

    def extent(self, centre: Direction, level: float) -> tuple[float, float]:
        """The largest |m| and |l| about `centre` at which some pointing's main lobe reaches `level`."""
        places = np.array([centre.cosines(one.direction) for one in self.pointings])
        radii = [one.beam.reach(one.direction, self.band[0], level) for one in self.pointings]
        east, north = (abs(places) + np.array(radii)[:, None]).max(axis=0).tolist()
        return north, east

    def peak(self, frequency: np.ndarray) -> np.ndarray:
        """The highest B at these frequencies in Hz, as a power law through its values at the band's ends."""
        return np.exp(np.interp(np.log(frequency), np.log(self.band), np.log(self._peaks))).astype(np.float32)

    def lattice(self, grid: ImageGrid) -> Lattice:
        return Lattice(grid, min(self._half_widths) * self.band[0] / self.band[1] / KNOTS)

    def response(self, number: int, knots: ImageGrid, frequency: np.ndarray) -> np.ndarray:
        """A_f of one pointing, (chan, y, x), kept above a floor that falls steeply beyond its first sidelobe.

        Where no beam reaches, a_f is then still defined, and the nearest pointings stand for that sky.
        """
        pointing = self.pointings[number]
        (east, north), (own_east, own_north) = knots.offsets(), knots.centre.cosines(pointing.direction)
        farthest = FARTHEST * self._half_widths[number] * self.band[0] / frequency[:, None, None]
        squared = ((east - own_east) ** 2 + (north - own_north) ** 2) / farthest**2
        response = FLOOR / np.maximum(squared, 1) ** 4
        for own, is_near, one in zip(response, squared < 1, frequency, strict=True):
            if near := box_of(is_near):
                power = pointing.beam.on(knots.part(*near)).summed(np.array([one]), np.ones(1))
                own[near] = np.where(is_near[near] & (abs(power) > FLOOR), power, own[near])
        return response

    def sensitivity(self, knots: ImageGrid, frequency: np.ndarray) -> np.ndarray:
        """B, (chan, y, x)."""
        parts = (one.share * self.response(n, knots, frequency) ** 2 for n, one in enumerate(self.pointings))
        return np.sqrt(sum(parts))

    @cached_property
    def _half_widths(self) -> list[float]:
        """Of each pointing's beam at the lowest frequency, in radians."""
        return [one.beam.reach(one.direction, self.band[0], 0.5) for one in self.pointings]

    @cached_property
    def _peaks(self) -> np.ndarray:
        """From the knots, and then from finer ones about the highest."""
        centre = self.pointings[0].direction
        places = np.array([centre.cosines(one.direction) for one in self.pointings])
        step, middle = min(self._half_widths) / KNOTS, (places.max(axis=0) + places.min(axis=0)) / 2
        columns, rows = (np.ptp(places, axis=0) / step + 3).astype(int).tolist()
        knots, peaks = ImageGrid(1, step, centre, tuple(middle)).with_shape(rows, columns), []
        for frequency in np.array(self.band)[:, None]:
            y, x = np.unravel_index(self.sensitivity(knots, frequency).argmax(), knots.shape)
            finer = ImageGrid(17, step / 8, centre, (knots.east[x], knots.north[y]))
            peaks.append(self.sensitivity(finer, frequency).max())
        return np.array(peaks)


@dataclass(frozen=True)
class MosaicMap:
    """A BeamMap. The beam is smooth in frequency too, so a few frequencies stand for any number."""

    mosaic: Mosaic
    lattice: Lattice

    def summed(self, frequency: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.lattice.at_pixels(np.tensordot(weights @ self._mixture(frequency), self._beams, 1))

    def spectra(self, frequency: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._mixture(frequency) @ [self.lattice.at_pixels(beam)[y, x] for beam in self._beams]

    @cached_property
    def _nodes(self) -> "FrequencyNodes":
        return FrequencyNodes.of(self.mosaic.band)

    @cached_property
    def _beams(self) -> np.ndarray:
        nodes = self._nodes.frequency
        return self.mosaic.sensitivity(self.lattice.knots, nodes) / self.mosaic.peak(nodes)[:, None, None]

    def _mixture(self, frequency: np.ndarray) -> np.ndarray:
        """Each node's part in the beam at these frequencies, (chan, node)."""
        middle = self._nodes.frequency.mean()
        powers = np.log(frequency / middle)[:, None] ** np.arange(len(self._nodes.frequency))
        return powers @ self._nodes.to_powers(middle)


@dataclass(frozen=True)
class FrequencyNodes:
    """Frequencies across a band, such that a polynomial in ln ν through a beam's values there follows it."""

    frequency: np.ndarray  # (node,), Hz

    ERROR = 5e-4  # of the beam's peak

    @classmethod
    def of(cls, band: tuple[float, float]) -> "FrequencyNodes":
        """Chebyshev's nodes. The beam's n-th derivative by ln ν is at most about 3ⁿ / 4."""
        low, high = np.log(band)
        count, error = 1, 3 / 8 * (high - low)
        while error > cls.ERROR:
            count += 1
            error *= 3 / 4 * (high - low) / count
        places = np.cos(np.pi * (np.arange(count) + 0.5) / count)
        return cls(np.exp((low + high - places * (high - low)) / 2))

    def to_powers(self, reference: float) -> np.ndarray:
        """The matrix from values at the nodes to the coefficients of ln(ν/ν₀)^k, for ν₀ in Hz."""
        return np.linalg.inv(np.vander(np.log(self.frequency / reference), increasing=True))


def box_of(chosen: np.ndarray) -> tuple[slice, slice] | None:
    """The rows and columns that hold every true value of a (y, x) array; None if there is none."""
    rows, columns = (np.flatnonzero(chosen.any(axis)).tolist() for axis in (1, 0))
    return (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)) if rows else None
