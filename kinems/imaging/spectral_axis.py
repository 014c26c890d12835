"""Places in a spectrum as users give them: channel numbers, frequencies or radio velocities."""

import re
from dataclasses import dataclass

import numpy as np

from kinems.data.tuning import Tuning
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.options import MOST_PLANES, ImageOptions
from kinems.units import FREQUENCY, SPEED_OF_LIGHT, VELOCITY, radio_velocity

CHANNEL = "channel"


@dataclass(frozen=True)
class SpectralValue:
    option: str
    kind: str  # CHANNEL, FREQUENCY's name or VELOCITY's
    value: float  # a number, Hz or m/s

    @classmethod
    def parse(cls, text: str, option: str) -> "SpectralValue":
        if re.fullmatch(r"\s*[+-]?[0-9]{1,9}\s*", text):
            return cls(option, CHANNEL, int(text))
        for dimension in FREQUENCY, VELOCITY:
            if text.strip().casefold().endswith(tuple(unit.casefold() for unit in dimension.units)):
                return cls(option, dimension.name, dimension.parse(text, option, positive=False))
        cause = f"{option} {text!r} is not a channel number, a frequency or a velocity"
        raise InputError(cause, "Give a value such as 12, 230.5GHz or -4km/s")


@dataclass(frozen=True)
class SpectralAxis:
    """Turns those values into Hz in the cube's frame. Channel numbers are those of the first window."""

    tuning: Tuning
    rest_frequency: float | None

    @classmethod
    def of(cls, visibilities: Visibilities) -> "SpectralAxis":
        return cls(Tuning.of(visibilities.windows[0]), visibilities.source.rest_frequency)

    def frequency(self, place: SpectralValue) -> float:
        if place.kind == CHANNEL:
            return self.tuning.frequency(place.value)
        return place.value if place.kind == FREQUENCY.name else self._rest(place) + self.step(place)

    def step(self, width: SpectralValue) -> float:
        """Negative if the frequency falls, as it does when the velocity rises."""
        if width.kind == CHANNEL:
            return width.value * self.tuning.channel_step
        if width.kind == FREQUENCY.name:
            return width.value
        return -self._rest(width) * width.value / SPEED_OF_LIGHT

    def describe(self, low: float, high: float) -> str:
        """A range of frequencies in Hz, with its velocities if it has any."""
        text = f"{FREQUENCY.format(low, 9)} to {FREQUENCY.format(high, 9)}"
        if not self.rest_frequency:
            return text
        slow, fast = radio_velocity(np.array([high, low]), self.rest_frequency) / 1e3
        return f"{text} ({fast:.6g} to {slow:.6g} km/s)"

    def _rest(self, velocity: SpectralValue) -> float:
        if not self.rest_frequency:
            cause = f"{velocity.option} is a velocity, and the data record no rest frequency"
            raise InputError(cause, "Give --restfreq")
        return self.rest_frequency


@dataclass(frozen=True)
class ChannelGrid:
    """The even planes that `--first-channel`, `--width` and `--channels` ask for."""

    first: SpectralValue | None
    width: SpectralValue | None
    count: int  # 0 for as many as the data reach

    @classmethod
    def of(cls, options: ImageOptions) -> "ChannelGrid | None":
        first, width = (
            None if text is None else SpectralValue.parse(text, option)
            for option, text in (("--first-channel", options.first_channel), ("--width", options.width))
        )
        if width and not width.value:
            raise InputError("--width is zero", "Give a width such as 2, 0.5MHz or 0.25km/s")
        return cls(first, width, options.channels) if first or width else None

    def borders(self, axis: SpectralAxis, low: float, high: float) -> np.ndarray:
        """(plane + 1,) in Hz, in the planes' order, for data that reach from `low` to `high`."""
        channel = axis.tuning.channel_step
        if self.width:
            step = axis.step(self.width)
        else:  # one channel, in the direction in which the first plane's own unit rises
            assert self.first
            step = np.copysign(channel, axis.step(SpectralValue(self.first.option, self.first.kind, 1)))
        if not step:
            raise InputError("The data's channels have no width", "Give --width as a frequency or a velocity")
        start, end = (low, high) if step > 0 else (high, low)
        if self.first:
            # As in tclean, a number names the plane's first channel, and any other value its middle.
            half = np.copysign(channel, step) / 2 if self.first.kind == CHANNEL else step / 2
            start = axis.frequency(self.first) - half
        count = self.count or max(1, int(np.clip((end - start) / step + 0.01, 0, 1e15)))
        if count > MOST_PLANES:
            cause = f"--width gives {count:,} planes, and there is room for {MOST_PLANES:,}"
            raise InputError(cause, "Give a larger --width, or the number of --channels")
        borders = start + step * np.arange(count + 1)
        if borders.max() <= low or borders.min() >= high or borders.min() <= 0:
            cause = (
                f"The planes run from {axis.describe(borders.min(), borders.max())},"
                f" and the data from {axis.describe(low, high)}"
            )
            raise InputError(cause, "Check --first-channel, --width, --restfreq and --spw")
        return borders
