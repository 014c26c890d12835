"""What the rest of kinems needs to know of a primary beam, wherever it comes from.

The primary beam A(ν) is the dishes' power response, which is 1 where they point. The data record
the apparent sky, A(ν) · I(ν).
"""

from typing import Protocol

import numpy as np

from kinems.sky.grid import Direction, ImageGrid


class BeamMap(Protocol):
    """A primary beam on the pixels of one grid. Frequencies are (chan,) in Hz. NaN stands for unknown."""

    def summed(self, frequency: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Σ_c weights_c · A(ν_c), (y, x)."""

    def spectra(self, frequency: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A(ν) at some pixels, (chan, pixel)."""


class PrimaryBeam(Protocol):
    @property
    def name(self) -> str:
        """For the log and the summary."""

    def on(self, grid: ImageGrid) -> BeamMap: ...

    def reach(self, centre: Direction, frequency: float, level: float) -> float:
        """The angle in radians from `centre` beyond which the main lobe is below `level`; inf if unknown."""
