"""Known skies. The jets follow the test models of the kine paper."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import factorial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from kinems.data.block import Block
from kinems.measurement.pointings import Pointing
from kinems.measurement.primary_beams import Dish
from kinems.sky.grid import Direction, ImageGrid
from kinems.units import DEGREE, FWHM_PER_SIGMA, SPEED_OF_LIGHT, YEAR

JET_LENGTH = 24  # in the units of a layout
HOTSPOT_PERIOD = 3600.0  # seconds
SERIES_ERROR = 1e-5
LINE_SIGMA = 450.0  # m/s, the width of one knot's line


class Knots(NamedTuple):
    """Round Gaussians, one entry each. Lengths are in the sky's `unit`; a width of 1 is its `fwhm`."""

    flux: np.ndarray
    east: np.ndarray
    north: np.ndarray
    width: np.ndarray
    angle: np.ndarray  # of the electric vector, from north through east
    alpha: np.ndarray  # added to the sky's spectral index
    velocity: np.ndarray  # m/s away from us, of a knot that emits only a line; NaN for a continuum

    def profile(self, velocity: np.ndarray | float) -> np.ndarray:
        """The share of each knot's flux that is seen at these velocities, which broadcast against them."""
        return np.nan_to_num(np.exp(-0.5 * ((velocity - self.velocity) / LINE_SIGMA) ** 2), nan=1.0)


@dataclass(frozen=True)
class KnotSky:
    """Gaussians that may move. `layout` takes the distance travelled and the seconds since `start`."""

    layout: Callable[[float, float], Knots]
    flux: float  # Jy, at the start and at `frequency`
    fwhm: float  # radians, of the smallest knots
    unit: float  # radians
    start: float  # seconds since MJD 0
    speed: float = 0.0  # radians a year
    polarisation: float = 0.0
    spectral_index: float = 0.0  # α, of every knot
    frequency: float = 1.0  # ν₀ in Hz, at which the sky has its flux; elsewhere that is times (ν/ν₀)^α
    dishes: tuple[Dish | None, ...] = ()  # of each station, through whose beams the sky is seen

    @property
    def has_line(self) -> bool:
        """Its rest frequency is the sky's `frequency`."""
        return bool(np.isfinite(self.layout(0, 0).velocity).any())

    def knots(self, time: float) -> tuple[np.ndarray, Knots]:
        """Each knot's flux (IQUV, knot) in Jy, and the knots with lengths in radians."""
        elapsed = time - self.start
        knots = self.layout(self.speed * elapsed / YEAR / self.unit, elapsed)
        first = self.layout(0, 0)
        flux = knots.flux * self.flux / (first.flux @ first.profile(0.0))
        linear = self.polarisation * flux * np.exp(2j * knots.angle)
        width = np.sqrt((knots.width > 0) * (self.fwhm**2 + self.unit**2 * (knots.width**2 - 1)))
        scaled = knots._replace(flux=flux, east=self.unit * knots.east, north=self.unit * knots.north)
        return np.array([flux, linear.real, linear.imag, 0 * flux]), scaled._replace(width=width)

    def spectra(self, knots: Knots, frequency: np.ndarray) -> np.ndarray:
        """The factor on each knot's flux at these frequencies in Hz, (chan, knot)."""
        ratio = frequency[:, None] / self.frequency
        return ratio ** (self.spectral_index + knots.alpha) * knots.profile(SPEED_OF_LIGHT * (1 - ratio))

    def seen_in(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block with its visibilities (IQUV, row, chan) in Jy."""
        return ((block, self._visibilities(block)) for block in blocks)

    def _visibilities(self, block: Block) -> np.ndarray:
        vis = np.zeros((4, *block.status.shape), complex)
        order = np.argsort(block.time)
        for rows in np.split(order, np.flatnonzero(np.diff(block.time[order])) + 1):
            stokes, knots = self.knots(block.time[rows[0]])
            u, v, w = (block.rows(rows).wavelengths(axis)[..., None] for axis in range(3))
            radius = knots.east**2 + knots.north**2
            turns = u * knots.east + v * knots.north - w * radius / (1 + np.sqrt(1 - radius))
            taper = 2 * (np.pi * knots.width / FWHM_PER_SIGMA) ** 2 * (u**2 + v**2)
            seen = self.spectra(knots, block.frequency)
            if any(self.dishes):
                seen = seen * self._beams(block.stations[rows], np.arcsin(np.sqrt(radius)), block.frequency)
            vis[:, rows] = np.moveaxis((seen * np.exp(2j * np.pi * turns - taper)) @ stokes.T, -1, 0)
        return vis

    def _beams(self, stations: np.ndarray, angle: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """The beam of each baseline (row, 2) at these radians and Hz, as (row, chan, angle)."""
        pairs = [frozenset(filter(None, (self.dishes[p], self.dishes[q]))) for p, q in stations.tolist()]
        beams = {pair: Pointing(Direction(), pair).power(angle, frequency) for pair in set(pairs)}
        return np.array([beams[pair] for pair in pairs])

    def higher_terms(self, grid: ImageGrid, time: float, frequency: np.ndarray) -> np.ndarray:
        """The power laws' series in ln(ν/ν₀), I · α^k / k! from k = 1, as (term, IQUV, y, x) in Jy/pixel.

        It has as many terms as these frequencies need, which is none for a flat spectrum.
        """
        stokes, knots = self.knots(time)
        index = self.spectral_index + knots.alpha
        exponent = abs(index).max() * abs(np.log(frequency / self.frequency)).max()
        count = next(k for k in range(1, 100) if exponent ** (k + 1) / factorial(k + 1) < SERIES_ERROR)
        orders = range(1, count + 1) if index.any() else ()
        return np.array([self._drawn(stokes * index**k / factorial(k), knots, grid) for k in orders])

    def render(self, grid: ImageGrid, time: float, frequency: float | None = None) -> np.ndarray:
        """The sky with no beam, as (IQUV, y, x) in Jy/pixel, at ν₀ or at another `frequency` in Hz."""
        stokes, knots = self.knots(time)
        return self._drawn(stokes * self.spectra(knots, np.array([frequency or self.frequency])), knots, grid)

    @staticmethod
    def _drawn(stokes: np.ndarray, knots: Knots, grid: ImageGrid) -> np.ndarray:
        """Pixels that, taken as points, give the visibilities of knots with these fluxes (IQUV, knot)."""
        # Integrating over a pixel adds cell²/12 to the variance.
        variance = (knots.width[:, None] / FWHM_PER_SIGMA) ** 2 - grid.cell**2 / 12
        sigma, half = np.sqrt(variance.clip(min=(1e-3 * grid.cell) ** 2)), grid.cell / 2
        across, up = (
            ndtr((offset + half) / sigma) - ndtr((offset - half) / sigma)
            for offset in (grid.east - knots.east[:, None], grid.north - knots.north[:, None])
        )
        return (stokes[:, None, :] * up.T) @ across


Column = np.ndarray | float | list[float]


def _knots(*columns: Column, alpha: Column = 0.0, velocity: Column = np.nan) -> Knots:
    return Knots(*np.broadcast_arrays(*map(np.atleast_1d, (*columns, alpha, velocity))))


def _joined(*parts: Knots) -> Knots:
    return Knots(*map(np.concatenate, zip(*parts, strict=True)))


def _core(flux: float) -> Knots:
    return _knots(flux, 0.0, 0.0, 1.0, 30 * DEGREE)


def _outflow(travelled: float, spacing: float, flux: float) -> Knots:
    """Ballistic knots from a precessing nozzle, which swell and fade, polarised across their motion."""
    distance = np.arange((travelled + spacing / 2) % spacing, JET_LENGTH, spacing)
    direction = (270 + 18 * np.sin(2 * np.pi * (travelled - distance) / (0.9 * JET_LENGTH))) * DEGREE
    life = distance / JET_LENGTH
    brightness = flux * np.exp(-2 * life) * np.clip(12 * life, 0, 1) * np.clip(5 - 5 * life, 0, 1)
    width = np.hypot(1, 0.08 * distance)
    return _knots(
        brightness, distance * np.sin(direction), distance * np.cos(direction), width, direction + np.pi / 2
    )


def _parabolic_jet() -> Knots:
    distance = np.arange(1.0, JET_LENGTH)
    return _knots(0.04 * np.exp(-2.5 * distance / JET_LENGTH), -distance, 0.0, 1.4 * np.sqrt(distance), 0.0)


def _ring() -> Knots:
    """Brightest in the south, with a spiral polarisation pattern."""
    azimuth = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    flux = (1 - 0.5 * np.cos(azimuth)) / 48
    return _knots(flux, 2.2 * np.sin(azimuth), 2.2 * np.cos(azimuth), 1.3, azimuth + 60 * DEGREE)


def _hotspot(elapsed: float) -> Knots:
    azimuth = 2 * np.pi * elapsed / HOTSPOT_PERIOD
    return _knots(0.2, 2.4 * np.sin(azimuth), 2.4 * np.cos(azimuth), 1.6, azimuth)


def _core_jet() -> Knots:
    angle = np.array([40.0, 75.0, 100.0, 120.0]) * DEGREE
    return _knots(
        [0.25, 0.12, 0.08, 0.05],
        [-2.5, -6.0, -10.5, -15.0],
        [0.8, 2.8, 3.2, 7.0],
        [1.3, 2.0, 3.0, 4.5],
        angle,
    )


def _radio_galaxy() -> Knots:
    """A flat core, a jet, and two lobes whose spectra steepen away from their hot spots; then five points."""
    along = np.linspace(0, 1, 9)
    parts = [
        _knots(0.15, 0.0, 0.0, 0.0, 0.0),
        _knots(0.006, -9 * along - 1, 4.5 * along + 0.5, 1.1, 0.0, alpha=-0.5),
    ]
    for side in (-1, 1):
        east, north = side * (11 - 6 * along), side * (-5.5 + 3 * along + 3 * along**2)
        parts += [
            _knots(0.08, east[0], north[0], 1.2, 0.0, alpha=-0.6),
            _knots(0.04 - 0.025 * along, east, north, 2.5 + 2 * along, 0.0, alpha=-0.7 - 0.5 * along),
        ]
    flux, index = [0.05, 0.02, 0.005, 0.002, 0.001], [-0.8, 0.5, -0.7, -0.7, -0.7]
    places = [18.0, -16.0, 4.0, -20.0, 8.0], [16.0, -18.0, 14.0, 18.0, -20.0]
    return _joined(*parts, _knots(flux, *places, 0.0, 0.0, alpha=index))


def _disc() -> Knots:
    """Gas in Keplerian rotation, which emits a line, and a ring of dust. The east side recedes."""
    radius, azimuth = (one.ravel() for one in np.meshgrid(np.arange(3.0, 18, 2), np.arange(24) * np.pi / 12))
    azimuth = azimuth + radius  # so that the rings' knots do not line up
    tilt = np.cos(45 * DEGREE)
    east, north = radius * np.cos(azimuth), tilt * radius * np.sin(azimuth)
    velocity = 3500 * np.sqrt(3 / radius) * np.cos(azimuth)
    gas = _knots(np.exp(-((radius / 14) ** 2)), east, north, 2 + 0.2 * radius, 0.0, velocity=velocity)
    in_ring = radius == 7
    return _joined(gas, _knots(0.5, east[in_ring], north[in_ring], 3.0, 0.0, alpha=2.5))


LAYOUTS: dict[str, Callable[[float, float], Knots]] = {
    "point": lambda travelled, elapsed: _knots(1.0, 0.0, 0.0, 0.0, 30 * DEGREE),
    "core-jet": lambda travelled, elapsed: _joined(_core(0.5), _core_jet()),
    "ring": lambda travelled, elapsed: _ring(),
    "radio-galaxy": lambda travelled, elapsed: _radio_galaxy(),
    "disc": lambda travelled, elapsed: _disc(),
    "hotspot": lambda travelled, elapsed: _joined(_ring(), _hotspot(elapsed)),
    "winding-jet": lambda travelled, elapsed: _joined(_core(1.0), _outflow(travelled, 0.4, 0.04)),
    "knots": lambda travelled, elapsed: _joined(_core(1.0), _outflow(travelled, 6.0, 0.4)),
    "knots-on-jet": lambda travelled, elapsed: _joined(
        _core(1.0), _outflow(travelled, 6.0, 0.4), _parabolic_jet()
    ),
}
