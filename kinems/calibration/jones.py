"""Station gains, with the stretch of time and frequency that each was solved over."""

from dataclasses import dataclass

import numpy as np

from kinems.data.timeline import Spans


@dataclass(frozen=True)
class Gains:
    intervals: Spans
    bands: Spans  # from each one's lowest channel to its highest, Hz
    frequencies: np.ndarray  # (band,), the mean of each one's channels
    stations: tuple[str, ...]
    values: np.ndarray  # (interval, band, station); NaN where none was solved

    def table(self) -> dict[str, np.ndarray]:
        """Columns, with a row for each gain that was solved."""
        interval, band, station = solved = np.nonzero(np.isfinite(self.values))
        return {
            "mjd": self.intervals.mjd[interval],
            "frequency_hz": self.frequencies[band],
            "station": np.array(self.stations)[station],
            "amplitude": abs(self.values[solved]),
            "phase_deg": np.angle(self.values[solved], deg=True),
        }
