"""Images with their coordinates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from kinems.errors import InputError
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Part
from kinems.sky.mosaic import Mosaic
from kinems.sky.plane_store import plane_by_plane
from kinems.sky.source import Source
from kinems.units import ANGLE, ARCSEC, DAY, DEGREE, FWHM_PER_SIGMA, radio_velocity

PER_PIXEL, PER_BEAM = "Jy/pixel", "Jy/beam"


@dataclass(frozen=True)
class Beam:
    """A Gaussian's FWHMs, and its major axis's angle from north through east, all in radians."""

    major: float
    minor: float
    angle: float

    @classmethod
    def parse(cls, text: str, option: str) -> "Beam":
        """From FWHM, or MAJOR,MINOR and perhaps ANGLE."""
        parts = text.split(",")
        if len(parts) > 3:
            raise InputError(f"{option} {text!r} has too many parts", "Give FWHM, or MAJOR,MINOR,ANGLE")
        major, minor = (ANGLE.parse(part, option) for part in (parts[0], parts[:2][-1]))
        if minor > major:
            raise InputError(f"{option} {text!r} has its minor axis first", "Give MAJOR,MINOR,ANGLE")
        return cls(major, minor, ANGLE.parse(parts[2], option, positive=False) if parts[2:] else 0.0)

    @property
    def area(self) -> float:
        """In square radians."""
        return float(np.pi / np.log(16) * self.major * self.minor)

    @property
    def covariance(self) -> np.ndarray:
        """(2, 2) in square radians, over east and north."""
        sin, cos = np.sin(self.angle), np.cos(self.angle)
        axes = np.array([[sin * self.major, cos * self.major], [cos * self.minor, -sin * self.minor]])
        return axes.T @ axes / FWHM_PER_SIGMA**2

    def excess(self, other: "Beam") -> float:
        """The factor by which this beam must grow to enclose `other`."""
        return float(
            np.sqrt(np.linalg.eigvals(np.linalg.solve(self.covariance, other.covariance)).real.max())
        )

    def encloses(self, other: "Beam") -> bool:
        return self.excess(other) < 1.001

    def exponent(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """ln of the beam's Fourier transform at u and v wavelengths; 0 at the origin."""
        (ee, en), (_, nn) = self.covariance
        return -2 * np.pi**2 * (ee * u**2 + 2 * en * u * v + nn * v**2)

    def at(self, east: np.ndarray, north: np.ndarray) -> np.ndarray:
        """The response at these offsets in radians; 1 at the centre."""
        along = east * np.sin(self.angle) + north * np.cos(self.angle)
        across = east * np.cos(self.angle) - north * np.sin(self.angle)
        return np.exp(-0.5 * FWHM_PER_SIGMA**2 * ((along / self.major) ** 2 + (across / self.minor) ** 2))

    def describe(self) -> dict[str, float]:
        return {
            "major_arcsec": self.major / ARCSEC,
            "minor_arcsec": self.minor / ARCSEC,
            "angle_deg": self.angle / DEGREE,
        }


@dataclass(frozen=True)
class Axes:
    """Where a cube lies in the sky, in time, in frequency and in polarisation."""

    grid: ImageGrid
    times: np.ndarray  # (frame,), UTC seconds since MJD 0
    stokes: tuple[str, ...]
    frequency: float  # Hz
    bandwidth: float
    source: Source
    spans: tuple[tuple[float, float], ...] = ()  # each frame's first and last time, if known
    planes: tuple[tuple[float, float], ...] = ()  # of a cube: each one's lowest and highest frequency
    shifts: tuple[tuple[float, float], ...] = ()  # each plane's centre in the data, radians east and north

    @property
    def frequencies(self) -> np.ndarray:
        """The middle of each frequency plane's own channels, in Hz."""
        return np.mean(self.planes, axis=1) if self.planes else np.array([self.frequency])

    @property
    def frequency_axis(self) -> tuple[float, float] | None:
        """The start and step of an even axis, in Hz; None if the planes are too uneven for one.

        It runs through the planes' own frequencies if it can. Planes of several channels may
        instead each lie within one of the band's equal parts, whose middles then make the axis.
        """
        count = len(self.frequencies)
        steps, width = np.diff(self.frequencies), (self.bandwidth or 1.0) / count
        if steps.size and np.ptp(steps) < 0.01 * abs(steps).min():
            return float(self.frequencies[0]), float(steps.mean())
        middles = self.frequency + width * (np.arange(count) - (count - 1) / 2)
        if steps.size:
            is_inside = abs(np.array(self.planes) - middles[:, None]).max() < 0.501 * width
            if not (is_inside and np.ptp(self.planes, axis=1).any()):
                return None
        return float(middles[0]), width

    @property
    def velocities(self) -> np.ndarray | None:
        """Each plane's radio velocity in m/s, if this is a cube with a rest frequency."""
        rest = self.source.rest_frequency
        return radio_velocity(self.frequencies, rest) if rest and self.planes else None

    @property
    def is_video(self) -> bool:
        return len(self.times) > 1


@dataclass(frozen=True)
class SkyCube:
    values: np.ndarray  # (plane, stokes, y, x), of frames or frequencies; see also `draws`
    axes: Axes
    unit: str
    beam: Beam | None = None
    beams: tuple[Beam, ...] = ()  # for each frequency plane, of which `beam` is then typical
    terms: np.ndarray | None = None  # a wide-band model's from 1 up, (term, plane, stokes, y, x); see Basis
    mosaic: Mosaic | None = None  # of a model that is the sky times this beam
    parts: Callable[[], Iterable[Part]] = tuple  # gives the rest of a model's sky, one part at a time
    borders: tuple[tuple[float, float], ...] = ()  # Hz, between which each plane of a model's cube holds

    @classmethod
    def of(cls, values: np.ndarray, axes: Axes, unit: str) -> "SkyCube":
        """For `values` that may hold only the first of the axes' Stokes parameters."""
        return cls(values, replace(axes, stokes=axes.stokes[: values.shape[1]]), unit)

    @property
    def draws(self) -> int:
        """How many skies each image stands for, if the values are (plane, stokes, draw, y, x); else 0."""
        return self.values.shape[2] if self.values.ndim == 5 else 0

    def beam_of(self, plane: int) -> Beam | None:
        return self.beams[plane] if self.beams else self.beam

    def fluxes(self) -> np.ndarray:
        """The sum of the first Stokes parameter in each plane."""
        return np.array([plane.sum(dtype=float) for plane in plane_by_plane(self.values[:, 0])])

    def peaks(self) -> np.ndarray:
        """The highest value of the first Stokes parameter in each plane; NaN for a blank one."""
        return np.array([np.fmax.reduce(plane, axis=None) for plane in plane_by_plane(self.values[:, 0])])

    def to_xarray(self) -> xr.DataArray:
        """With dimensions (time, frequency, stokes, north, east), and draw before those if it has draws."""
        axes = self.axes
        coordinates = {
            "time": ("time", axes.times / DAY, {"units": "d", "long_name": "MJD (UTC)"}),
            "frequency": ("frequency", axes.frequencies, {"units": "Hz"}),
            "stokes": ("stokes", list(axes.stokes)),
            "north": ("north", axes.grid.north / ARCSEC, {"units": "arcsec"}),
            "east": ("east", axes.grid.east / ARCSEC, {"units": "arcsec"}),
        }
        centre = axes.grid.centre
        attributes = {"units": self.unit, "ra_deg": centre.ra / DEGREE, "dec_deg": centre.dec / DEGREE}
        attributes |= {
            f"beam_{key}": value for key, value in (self.beam.describe() if self.beam else {}).items()
        }
        values = self.values[None] if axes.planes else self.values[:, None]
        if self.draws:
            return xr.DataArray(
                np.moveaxis(values, 3, 0), coordinates, ("draw", *coordinates), attrs=attributes
            )
        return xr.DataArray(values, coordinates, tuple(coordinates), attrs=attributes)
