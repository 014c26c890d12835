"""Images with their coordinates."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from kinems.core.grid import ImageGrid
from kinems.core.units import ARCSEC, DAY, DEGREE, FWHM_PER_SIGMA
from kinems.core.visibilities import Source

PER_PIXEL, PER_BEAM = "Jy/pixel", "Jy/beam"


@dataclass(frozen=True)
class Beam:
    """A Gaussian's FWHMs, and its major axis's angle from north through east, all in radians."""

    major: float
    minor: float
    angle: float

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

    @property
    def is_video(self) -> bool:
        return len(self.times) > 1


@dataclass(frozen=True)
class SkyCube:
    values: np.ndarray  # (frame, stokes, y, x)
    axes: Axes
    unit: str
    beam: Beam | None = None

    @classmethod
    def of(cls, values: np.ndarray, axes: Axes, unit: str) -> "SkyCube":
        """For `values` that may hold only the first of the axes' Stokes parameters."""
        return cls(values, replace(axes, stokes=axes.stokes[: values.shape[1]]), unit)

    def to_xarray(self) -> xr.DataArray:
        """With dimensions (time, frequency, stokes, north, east)."""
        axes = self.axes
        coordinates = {
            "time": ("time", axes.times / DAY, {"units": "d", "long_name": "MJD (UTC)"}),
            "frequency": ("frequency", [axes.frequency], {"units": "Hz"}),
            "stokes": ("stokes", list(axes.stokes)),
            "north": ("north", axes.grid.north / ARCSEC, {"units": "arcsec"}),
            "east": ("east", axes.grid.east / ARCSEC, {"units": "arcsec"}),
        }
        centre = axes.grid.centre
        attributes = {"units": self.unit, "ra_deg": centre.ra / DEGREE, "dec_deg": centre.dec / DEGREE}
        attributes |= {
            f"beam_{key}": value for key, value in (self.beam.describe() if self.beam else {}).items()
        }
        return xr.DataArray(self.values[:, None], coordinates, tuple(coordinates), attrs=attributes)
