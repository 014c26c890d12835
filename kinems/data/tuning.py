"""Where the channels of a window lie in a cube's spectral frame."""

from dataclasses import dataclass

import numpy as np
import xarray as xr


@dataclass(frozen=True)
class Tuning:
    """A cube's window lists its frequencies at its first time. As the Earth moves, they drift from those."""

    times: np.ndarray  # ascending, UTC seconds since MJD 0
    drifts: np.ndarray  # at each, the channels' frequencies over the listed ones
    channel_zero: float  # Hz, of the file's channel 0, whether or not that is selected
    channel_step: float  # Hz from one channel number to the next; negative in a lower sideband

    @classmethod
    def of(cls, window: xr.Dataset) -> "Tuning":
        return window.attrs["tuning"]

    def drift(self, time: np.ndarray) -> np.ndarray:
        return np.interp(time, self.times, self.drifts)

    def frequency(self, channel: float) -> float:
        return self.channel_zero + channel * self.channel_step


def channel_limits(window: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's lower and upper edge in Hz. None reaches into its neighbour, or is without width."""
    frequency, stated = (window.variables[name].data for name in ("frequency", "channel_width"))
    gaps = np.diff(frequency, prepend=-np.inf, append=np.inf)
    width = np.minimum(abs(stated), np.minimum(gaps[:-1], gaps[1:]))
    half = np.maximum(width, 1e-12 * frequency) / 2
    return frequency - half, frequency + half
