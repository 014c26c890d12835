"""A sky of points and elliptical Gaussians, as Difmap and AIPS keep one."""

from dataclasses import dataclass, replace

import numpy as np

from kinems.sky.cube import Beam
from kinems.sky.grid import Direction
from kinems.units import FWHM_PER_SIGMA

REACH = 5.0  # sigmas


@dataclass(frozen=True)
class Gaussians:
    """Each array has an entry for each component. Angles are in radians, and a point has no width."""

    flux: np.ndarray  # Jy
    east: np.ndarray  # direction cosines about `centre`
    north: np.ndarray
    major: np.ndarray  # FWHM
    minor: np.ndarray
    angle: np.ndarray  # of the major axis, from north through east
    index: np.ndarray  # α, by which the flux goes as (ν / frequency)^α
    frequency: float | None = None  # Hz
    centre: Direction | None = None  # None for that of whatever data it is used with
    varied: np.ndarray | None = None  # (component, 5): whether a fit may vary flux, place, size, shape and α

    @classmethod
    def points(cls, flux: np.ndarray, east: np.ndarray, north: np.ndarray) -> "Gaussians":
        return cls(flux, east, north, *np.zeros((4, len(flux))))

    def __len__(self) -> int:
        return len(self.flux)

    @property
    def reach(self) -> float:
        """How far from the centre the components extend."""
        return float((np.hypot(self.east, self.north) + self.major).max(initial=0))

    def at(self, frequency: float) -> "Gaussians":
        """With the fluxes that it has at this frequency in Hz."""
        ratio = frequency / (self.frequency or frequency)
        return replace(self, flux=self.flux * ratio**self.index, frequency=frequency)

    def about(self, centre: Direction) -> "Gaussians":
        """The same sky, with its offsets measured from another centre."""
        if self.centre is None or self.centre == centre:
            return replace(self, centre=centre)
        east, north, _ = centre.cosines_of(*self.centre.offsets(self.east, self.north))
        return replace(self, east=east, north=north, centre=centre)

    def as_points(self, cell: float) -> "Gaussians":
        """With each Gaussian cut into points that are at most `cell` radians apart."""
        columns = [np.array([self.flux, self.east, self.north, self.index])[:, self.major == 0]]
        for one in np.flatnonzero(self.major):
            shape = Beam(self.major[one], self.minor[one], self.angle[one])
            along, across = (_steps(fwhm / FWHM_PER_SIGMA, cell) for fwhm in (shape.major, shape.minor))
            share = np.outer(along[1], across[1]).ravel()
            # As complex numbers, offsets are north + i east.
            offset = np.add.outer(along[0], 1j * across[0]).ravel() * np.exp(1j * shape.angle)
            places = self.east[one] + offset.imag, self.north[one] + offset.real
            columns.append(np.array([self.flux[one] * share, *places, np.full(len(share), self.index[one])]))
        flux, east, north, index = np.concatenate(columns, axis=1)
        points = self.points(flux, east, north)
        return replace(points, index=index, frequency=self.frequency, centre=self.centre)


def _steps(sigma: float, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Offsets along one axis of a Gaussian, and the share of its flux at each."""
    half = int(np.clip(np.ceil(REACH * sigma / cell), REACH, 300))
    sigmas = np.linspace(-REACH, REACH, 2 * half + 1)
    share = np.exp(-(sigmas**2) / 2)
    return sigma * sigmas, share / share.sum()
