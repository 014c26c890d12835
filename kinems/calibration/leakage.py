"""Leakage between a station's two hands, and the 2 × 2 algebra with which it is taken out."""

from dataclasses import dataclass

import numpy as np

from kinems.data.feeds import Feeds
from kinems.sky.spans import Spans

TYPICAL = 0.03  # the size of an uncorrected term


@dataclass(frozen=True)
class Leakage:
    """The terms of D = [[1, d_1], [d_2, 1]], in the feed's own frame: hand 1 takes in d_1 of hand 2.

    They are constant over an epoch and a receiver's band. Any other time or frequency takes the nearest.
    """

    epochs: Spans  # UTC seconds since MJD 0
    bands: Spans  # Hz
    terms: np.ndarray  # (epoch, band, station, hand); NaN if unsolved, which counts as 0
    errors: np.ndarray  # the same shape: the standard deviation of each real or imaginary part
    feeds: Feeds

    def at(self, time: np.ndarray, frequency: np.ndarray, stations: np.ndarray) -> np.ndarray:
        """P⁻¹·D·P, the leakage in the sky's frame: (..., 2, 2). The arguments broadcast."""
        terms = np.nan_to_num(self.terms)[self.epochs.index(time), self.bands.index(frequency), stations]
        return np.eye(2) + in_sky_frame(
            terms[..., None] * (1 - np.eye(2)), self.feeds.rotation(time, stations)
        )

    def table(self, stations: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Columns, with a row for each term that was solved."""
        epoch, band, station, hand = solved = np.nonzero(np.isfinite(self.terms))
        return {
            "station": np.array(stations)[station],
            "hand": np.array(list(self.feeds.hands))[hand],
            "real": self.terms[solved].real,
            "imaginary": self.terms[solved].imag,
            "error": self.errors[solved],
            "mount": np.array(self.feeds.mounts)[station],
            "mjd": self.epochs.mjd[epoch],
            "frequency_hz": self.bands.middle[band],
        }


def cost_of_leakage(stations: int) -> str:
    """In words. Every baseline sees two terms, and an image their mean over the stations."""
    return (
        f"Unless the data were corrected for it, a typical leakage of {TYPICAL:.0%} puts false polarisation "
        f"of about {TYPICAL * np.sqrt(2 / stations):.1%} on the peak, and far more on faint emission"
    )


def in_sky_frame(matrices: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """P⁻¹·A·P, for matrices A in the frame of feeds with this `rotation` P."""
    return rotation.conj().mT @ matrices @ rotation


def undone(recorded: np.ndarray, present: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """M from V = J_p·M·J_qᴴ, for the `first` and `second` stations' J. All are (..., 2, 2).

    A correlation that is not `present` is taken to be what an unpolarised source would give.
    """
    if not present.all():
        response = first @ second.conj().mT
        recorded, seen = np.where(present, recorded, 0), present * response
        power = (abs(seen) ** 2).sum(axis=(-2, -1), keepdims=True)
        intensity = (seen.conj() * recorded).sum(axis=(-2, -1), keepdims=True) / np.where(power, power, 1)
        recorded = np.where(present, recorded, intensity * response)
    inverses = (np.linalg.inv(one).astype(recorded.dtype) for one in (first, second.conj().mT))
    return next(inverses) @ recorded @ next(inverses)
