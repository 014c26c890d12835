"""Moving the phase centre: baselines turn to the new tangent plane, and phases follow."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from kinems.data.visibilities import Visibilities
from kinems.sky.grid import Direction
from kinems.units import SPEED_OF_LIGHT


@dataclass(frozen=True)
class PhaseShift:
    old: Direction
    new: Direction

    def baselines(self, uvw: np.ndarray) -> np.ndarray:
        """(row, 3) about the old centre to the same about the new."""
        return uvw @ (_axes(self.old) @ _axes(self.new).T)

    def fringe(self, uvw: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """The visibilities (row, chan) of a unit point at the new centre, for `uvw` about the old."""
        n_minus_one = -2 * np.sin(self.old.separation(self.new) / 2) ** 2
        path = uvw @ [*self.old.cosines(self.new), n_minus_one]
        return np.exp(2j * np.pi / SPEED_OF_LIGHT * np.outer(path, frequency)).astype(np.complex64)

    def window(self, window: xr.Dataset) -> xr.Dataset:
        """A lazy window of `Visibilities` about the old centre, phased to the new."""
        uvw, frequency = window.uvw.data, window.frequency.to_numpy()
        chunks = uvw.chunks[0], len(frequency)
        fringe = uvw.map_blocks(self.fringe, frequency, chunks=chunks, meta=np.empty((0, 0), np.complex64))
        return window.assign(
            vis=(window.vis.dims, window.vis.data * fringe.conj()),
            uvw=(window.uvw.dims, uvw.map_blocks(self.baselines, meta=np.empty((0, 0)))),
        )


def shifted(visibilities: Visibilities, centre: Direction) -> Visibilities:
    """Lazy visibilities, phased to `centre`."""
    source = visibilities.source
    shift = PhaseShift(source.centre, centre)
    moved = replace(source, centre=centre, observed=(source.centre.ra, source.centre.dec))
    return replace(visibilities, windows=tuple(map(shift.window, visibilities.windows)), source=moved)


def _axes(centre: Direction) -> np.ndarray:
    """The unit vectors of u, v and w, as rows."""
    (sin_ra, sin_dec), (cos_ra, cos_dec) = np.sin([centre.ra, centre.dec]), np.cos([centre.ra, centre.dec])
    return np.array([
        [-sin_ra, cos_ra, 0],
        [-sin_dec * cos_ra, -sin_dec * sin_ra, cos_dec],
        [cos_dec * cos_ra, cos_dec * sin_ra, sin_dec],
    ])  # fmt: skip
