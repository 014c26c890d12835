"""The exact operator, by ducc0. The gridder's sign conventions are set here and nowhere else.

V = Σ I(l, m) exp(+2πi ν/c (ul + vm + w(n − 1)))
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ducc0.wgridder.experimental import dirty2vis, vis2dirty

from kinems.core.grid import ImageGrid
from kinems.core.threads import thread_count
from kinems.core.units import SPEED_OF_LIGHT

ACCURACY = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-9}


@dataclass(frozen=True)
class WGridder:
    """Φ and Φ* for one chunk of rows, on NumPy arrays, in the precision of the array given."""

    grid: ImageGrid
    uvw: np.ndarray  # (row, 3), metres
    frequency: np.ndarray  # (chan,), Hz, ascending
    threads: int | None = None

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Jy/pixel (y, x) to Jy (row, chan)."""
        odd = self.grid.size % 2  # ducc takes even sizes
        dirty = np.ascontiguousarray(np.pad(image, (odd, 0)).T)
        return dirty2vis(dirty=dirty, **self._settings(image.dtype))

    def adjoint(self, vis: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        """Re Φ*(weight × vis): (row, chan) to (y, x), not divided by the sum of weights."""
        odd, real = self.grid.size % 2, vis.real.dtype
        size = self.grid.size + odd
        weight = None if weight is None else weight.astype(real, copy=False)
        return vis2dirty(vis=vis, wgt=weight, npix_x=size, npix_y=size, **self._settings(real)).T[odd:, odd:]

    def _settings(self, precision: np.dtype) -> dict[str, Any]:
        accuracy = ACCURACY[precision]
        w_max = abs(self.uvw[:, 2]).max(initial=0) * self.frequency[-1] / SPEED_OF_LIGHT
        return {
            "uvw": np.asarray(self.uvw, np.float64),
            "freq": np.asarray(self.frequency, np.float64),
            "pixsize_x": self.grid.cell,
            "pixsize_y": self.grid.cell,
            "epsilon": accuracy,
            # On milliarcsecond fields n − 1 underflows, and ducc's w-gridding gives NaN or large errors.
            "do_wgridding": self.grid.w_phase(w_max) > accuracy and self.grid.width > 5e-7,
            "flip_v": True,
            "divide_by_n": False,
            "nthreads": thread_count(self.threads),
        }
