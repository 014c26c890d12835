"""Known skies. The jets follow the test models of the kine paper."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import factorial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from kinems.data.block import Block
from kinems.sky.grid import ImageGrid
from kinems.units import DEGREE, FWHM_PER_SIGMA, YEAR

JET_LENGTH = 24  # in the units of a layout
HOTSPOT_PERIOD = 3600.0  # seconds
SERIES_ERROR = 1e-5


class Knots(NamedTuple):
    """Round Gaussians, one entry each. Lengths are in the sky's `unit`; a width of 1 is its `fwhm`."""

    flux: np.ndarray
    east: np.ndarray
    north: np.ndarray
    width: np.ndarray
    angle: np.ndarray  # of the electric vector, from north through east


@dataclass(frozen=True)
class KnotSky:
    """Gaussians that may move. `layout` takes the distance travelled and the seconds since `start`."""

    layout: Callable[[float, float], Knots]
    flux: float  # Jy, at the start
    fwhm: float  # radians, of the smallest knots
    unit: float  # radians
    start: float  # seconds since MJD 0
    speed: float = 0.0  # radians a year
    polarisation: float = 0.0
    spectral_index: float = 0.0  # α, of every knot
    frequency: float = 1.0  # ν₀ in Hz, at which the sky has its flux; elsewhere that is times (ν/ν₀)^α

    def knots(self, time: float) -> tuple[np.ndarray, Knots]:
        """Each knot's flux (IQUV, knot) in Jy, and the knots with lengths in radians."""
        elapsed = time - self.start
        knots = self.layout(self.speed * elapsed / YEAR / self.unit, elapsed)
        flux = knots.flux * self.flux / self.layout(0, 0).flux.sum()
        linear = self.polarisation * flux * np.exp(2j * knots.angle)
        width = np.sqrt((knots.width > 0) * (self.fwhm**2 + self.unit**2 * (knots.width**2 - 1)))
        lengths = self.unit * knots.east, self.unit * knots.north, width
        return np.array([flux, linear.real, linear.imag, 0 * flux]), Knots(flux, *lengths, knots.angle)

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
            vis[:, rows] = np.moveaxis(np.exp(2j * np.pi * turns - taper) @ stokes.T, -1, 0)
        return vis * (block.frequency / self.frequency) ** self.spectral_index

    def higher_terms(self, frequency: np.ndarray) -> np.ndarray:
        """The power law's series in ln(ν/ν₀): α^k / k! from k = 1, as far as these frequencies need."""
        exponent = abs(self.spectral_index * np.log(frequency / self.frequency)).max()
        count = next(k for k in range(1, 100) if exponent ** (k + 1) / factorial(k + 1) < SERIES_ERROR)
        return np.array([self.spectral_index**k / factorial(k) for k in range(1, count + 1)])

    def render(self, grid: ImageGrid, time: float) -> np.ndarray:
        """(IQUV, y, x) in Jy/pixel, such that pixels taken as points give the knots' visibilities."""
        stokes, knots = self.knots(time)
        # Integrating over a pixel adds cell²/12 to the variance.
        variance = (knots.width[:, None] / FWHM_PER_SIGMA) ** 2 - grid.cell**2 / 12
        sigma, half = np.sqrt(variance.clip(min=(1e-3 * grid.cell) ** 2)), grid.cell / 2
        across, up = (
            ndtr((offset + half) / sigma) - ndtr((offset - half) / sigma)
            for offset in (grid.east - knots.east[:, None], grid.north - knots.north[:, None])
        )
        return (stokes[:, None, :] * up.T) @ across


def _knots(*columns: np.ndarray | float | list[float]) -> Knots:
    return Knots(*np.broadcast_arrays(*map(np.atleast_1d, columns)))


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


LAYOUTS: dict[str, Callable[[float, float], Knots]] = {
    "point": lambda travelled, elapsed: _knots(1.0, 0.0, 0.0, 0.0, 30 * DEGREE),
    "core-jet": lambda travelled, elapsed: _joined(_core(0.5), _core_jet()),
    "ring": lambda travelled, elapsed: _ring(),
    "hotspot": lambda travelled, elapsed: _joined(_ring(), _hotspot(elapsed)),
    "winding-jet": lambda travelled, elapsed: _joined(_core(1.0), _outflow(travelled, 0.4, 0.04)),
    "knots": lambda travelled, elapsed: _joined(_core(1.0), _outflow(travelled, 6.0, 0.4)),
    "knots-on-jet": lambda travelled, elapsed: _joined(
        _core(1.0), _outflow(travelled, 6.0, 0.4), _parabolic_jet()
    ),
}
