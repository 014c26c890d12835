"""The exact operator, by ducc0. The gridder's sign conventions are set here and nowhere else.

V = Σ I(l, m) exp(+2πi ν/c (ul + vm + w(n − 1)))

A narrow field goes through ducc0's NUFFT instead of its w-gridding, as a few `flat_layers`. The result is the
same to the stated accuracy, and the samples are sorted once for all the images that share them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import iadd
from threading import get_ident
from typing import Any

import numpy as np
from ducc0.nufft import plan
from ducc0.wgridder.experimental import dirty2vis_bda, vis2dirty_bda

from kinems.measurement.flat_layers import height, layer_heights, layer_shares, layers_needed
from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

ACCURACY = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-9}
LAYERED_VALUES = 8_000_000  # the most samples or pixels, over all layers, for which they are held in memory
LAYERED_PER_ROW = 14  # up to so many for each row, even many layers are the quicker
SIDE_STEP = 32  # pixels; ducc takes no smaller image
ROUNDING = 5e-8  # radians that single precision errs by, for each fringe across the field


@dataclass(frozen=True)
class WGridder:
    """Φ and Φ* on NumPy arrays, in the precision of the array given.

    Samples are in one flat array: part after part, and in each part row after row.
    """

    grid: ImageGrid
    parts: Sequence[tuple[np.ndarray, np.ndarray]]  # uvw (row, 3) in metres, and ascending frequencies in Hz
    threads: int | None = None
    _layered: dict[tuple, "_Layers | None"] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of_wavelengths(cls, grid: ImageGrid, uvw: np.ndarray, threads: int | None) -> "WGridder":
        """For `uvw` (sample, 3) in wavelengths."""
        return cls(grid, [(uvw, np.array([SPEED_OF_LIGHT]))], threads)

    def using(self, threads: int) -> "WGridder":
        """With so many threads. It shares what this one has worked out."""
        other = replace(self, threads=threads)
        object.__setattr__(other, "_layered", self._layered)
        return other

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Jy/pixel (y, x) to Jy (sample,)."""
        if 2 * (filled := _filled_part(self.grid, image)).area <= self.grid.area:
            return replace(self, grid=filled).forward(image[filled.place_in(self.grid)])
        if layers := self._layers(image.dtype, ACCURACY[image.dtype]):
            return layers.forward(image)
        margins = [(side % 2, 0) for side in self.grid.shape]  # ducc takes even sizes
        dirty = np.ascontiguousarray(np.pad(image, margins) if np.any(margins) else image)
        return dirty2vis_bda(dirty=dirty, **self._settings(ACCURACY[image.dtype]))

    def adjoint(self, vis: np.ndarray, accuracy: float | None = None) -> np.ndarray:
        """Re Φ* vis: (sample,) to (y, x), perhaps to a lower relative `accuracy`.

        Several threads add in a varying order, and so round differently from run to run.
        """
        rows, columns = self.grid.shape
        accuracy = accuracy or ACCURACY[vis.real.dtype]
        if layers := self._layers(vis.real.dtype, accuracy):
            return layers.adjoint(vis)
        settings = self._settings(accuracy)
        image = vis2dirty_bda(vis=vis, npix_x=rows + rows % 2, npix_y=columns + columns % 2, **settings)
        return image[rows % 2 :, columns % 2 :]

    def _layers(self, dtype: np.dtype, accuracy: float) -> "_Layers | None":
        """If they are accurate, and quicker.

        w-gridding puts each sample on two planes more than it has digits of accuracy, and pays for each row.
        """
        if dtype != np.float32:
            return None
        key = accuracy, self.threads, get_ident()  # threads cannot share one of ducc's plans
        if key not in self._layered:
            rows = sum(len(uvw) for uvw, _ in self.parts)
            samples = sum(len(uvw) * len(frequency) for uvw, frequency in self.parts)
            count = layers_needed(self.grid, self._longest[2], accuracy)
            serve = (
                count
                and (count <= -np.log10(accuracy) or count * samples <= LAYERED_PER_ROW * rows)
                and count * max(samples, self.grid.area) <= LAYERED_VALUES
                and ROUNDING * self._longest[:2].max() * self.grid.width < accuracy
            )
            self._layered[key] = _Layers(self, count, accuracy) if count and serve else None
        return self._layered[key]

    @cached_property
    def _longest(self) -> np.ndarray:
        """The largest u, v and w, in wavelengths."""
        ends = [[abs(axis).max() * frequency[-1] for axis in uvw.T] for uvw, frequency in self.parts]
        return np.max(ends, axis=0) / SPEED_OF_LIGHT

    def along(self, directions: Sequence[Sequence[float]], dtype: type = np.float32) -> np.ndarray:
        """Each sample's uvw in wavelengths, times each of some vectors: (sample, direction)."""
        vectors = np.transpose(directions)[:, None] / SPEED_OF_LIGHT
        parts = [uvw @ (vectors * frequency[:, None]).reshape(3, -1) for uvw, frequency in self.parts]
        return np.concatenate(parts, axis=None, dtype=dtype).reshape(-1, len(directions))

    @cached_property
    def _coverage(self) -> dict[str, np.ndarray]:
        """ducc's first axis is given v and m, so that its images are (y, x) and need no transposing."""
        baselines, frequencies = zip(*self.parts, strict=True)
        return {
            "uvw": np.concatenate(baselines, dtype=float).take([1, 0, 2], axis=1),
            "freqlist_id": np.repeat(np.arange(len(baselines), dtype=np.uint64), list(map(len, baselines))),
            "freqlist_nfreqs": np.array(list(map(len, frequencies)), np.uint64),
            "freqlist_freqs": np.concatenate(frequencies, dtype=float),
        }

    def _settings(self, accuracy: float) -> dict[str, Any]:
        return self._coverage | {
            "pixsize_x": self.grid.cell,
            "pixsize_y": self.grid.cell,
            "center_x": -self.grid.offset[1],
            "center_y": -self.grid.offset[0],
            "epsilon": accuracy,
            # On milliarcsecond fields n − 1 underflows, and ducc's w-gridding gives NaN or large errors.
            "do_wgridding": self.grid.w_phase(self._longest[2]) > accuracy and self.grid.width > 5e-7,
            "flip_u": True,
            "divide_by_n": False,
            "nthreads": thread_count(self.threads),
        }


def _filled_part(grid: ImageGrid, image: np.ndarray) -> ImageGrid:
    """The middle of the grid, beyond which the image is zero. A narrower field has a smaller w term too."""
    sides = []
    for side, across in zip(grid.shape, (1, 0), strict=True):
        reach = int(abs(np.flatnonzero(image.any(axis=across)) - side // 2).max(initial=0))
        sides.append(min(side, SIDE_STEP * (2 * reach // SIDE_STEP + 1)))
    return grid.with_shape(*sides)


class _Layers:
    """A gridder's transforms in single precision, through `count` flat layers."""

    def __init__(self, gridder: WGridder, count: int, accuracy: float):
        grid = gridder.grid
        self.shares = layer_shares(grid, count)
        middle = float(height(np.dot(grid.offset, grid.offset)))
        above = 2 * np.pi * (layer_heights(grid, count) - middle)
        phases = np.outer(above.astype(np.float32), gridder.along([[0, 0, 1]]))
        if any(grid.offset):  # whose many turns need double precision
            phases += 2 * np.pi * (gridder.along([[*grid.offset, middle]], np.float64)[:, 0] % 1)
        self.fringes = np.empty(phases.shape, np.complex64)  # of 1 Jy in each layer's middle
        np.cos(phases, out=self.fringes.real)
        np.sin(phases, out=self.fringes.imag)
        turns = gridder.along([[0, grid.cell, 0], [-grid.cell, 0, 0]])
        threads = thread_count(gridder.threads)
        self.plan = plan(
            nu2u=True, coord=turns, grid_shape=grid.shape, epsilon=accuracy, nthreads=threads, periodicity=1.0
        )

    def forward(self, image: np.ndarray) -> np.ndarray:
        grids = (np.ascontiguousarray(share * image, np.complex64) for share in self.shares)
        layers = (self.plan.u2nu(grid=grid, forward=False) for grid in grids)
        return reduce(iadd, map(np.multiply, self.fringes, layers))

    def adjoint(self, vis: np.ndarray) -> np.ndarray:
        conjugate = vis.conj()  # which leaves the real part of the transform as it is
        layers = (self.plan.nu2u(points=fringe * conjugate, forward=False).real for fringe in self.fringes)
        return reduce(iadd, map(np.multiply, self.shares, layers))
