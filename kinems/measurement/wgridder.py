"""The exact operator, by ducc0. The gridder's sign conventions are set here and nowhere else.

V = Σ I(l, m) exp(+2πi ν/c (ul + vm + w(n − 1)))
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ducc0.wgridder.experimental import dirty2vis_bda, vis2dirty_bda

from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

ACCURACY = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-9}


@dataclass(frozen=True)
class WGridder:
    """Φ and Φ* on NumPy arrays, in the precision of the array given.

    Samples are in one flat array: part after part, and in each part row after row.
    """

    grid: ImageGrid
    parts: Sequence[tuple[np.ndarray, np.ndarray]]  # uvw (row, 3) in metres, and ascending frequencies in Hz
    threads: int | None = None

    @classmethod
    def of_wavelengths(cls, grid: ImageGrid, uvw: np.ndarray, threads: int | None) -> "WGridder":
        """For `uvw` (sample, 3) in wavelengths."""
        return cls(grid, [(uvw, np.array([SPEED_OF_LIGHT]))], threads)

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Jy/pixel (y, x) to Jy (sample,)."""
        margins = [(side % 2, 0) for side in self.grid.shape]  # ducc takes even sizes
        dirty = np.ascontiguousarray((np.pad(image, margins) if np.any(margins) else image).T)
        return dirty2vis_bda(dirty=dirty, **self._settings(ACCURACY[image.dtype]))

    def adjoint(self, vis: np.ndarray, accuracy: float | None = None) -> np.ndarray:
        """Re Φ* vis: (sample,) to (y, x), perhaps to a lower relative `accuracy`. Zeros cost nothing.

        Several threads add in a varying order, and so round differently from run to run.
        """
        rows, columns = self.grid.shape
        settings = self._settings(accuracy or ACCURACY[vis.real.dtype])
        image = vis2dirty_bda(vis=vis, npix_x=columns + columns % 2, npix_y=rows + rows % 2, **settings)
        return image.T[rows % 2 :, columns % 2 :]

    @cached_property
    def _coverage(self) -> dict[str, np.ndarray]:
        baselines, frequencies = zip(*self.parts, strict=True)
        return {
            "uvw": np.concatenate(baselines, dtype=float),
            "freqlist_id": np.repeat(np.arange(len(baselines), dtype=np.uint64), list(map(len, baselines))),
            "freqlist_nfreqs": np.array(list(map(len, frequencies)), np.uint64),
            "freqlist_freqs": np.concatenate(frequencies, dtype=float),
        }

    def _settings(self, accuracy: float) -> dict[str, Any]:
        w_max = max(abs(uvw[:, 2]).max() * frequency[-1] for uvw, frequency in self.parts) / SPEED_OF_LIGHT
        return self._coverage | {
            "pixsize_x": self.grid.cell,
            "pixsize_y": self.grid.cell,
            "center_x": -self.grid.offset[0],
            "center_y": -self.grid.offset[1],
            "epsilon": accuracy,
            # On milliarcsecond fields n − 1 underflows, and ducc's w-gridding gives NaN or large errors.
            "do_wgridding": self.grid.w_phase(w_max) > accuracy and self.grid.width > 5e-7,
            "flip_v": True,
            "divide_by_n": False,
            "nthreads": thread_count(self.threads),
        }
