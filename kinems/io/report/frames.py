"""The frames of a video or the planes of a cube: the player, and the curves that run through them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinems.data.timeline import iso_date
from kinems.io.figures.charts import Series, plot, time_axis
from kinems.sky.cube import SkyCube
from kinems.sky.plane_store import plane_by_plane
from kinems.units import FREQUENCY

MOST_FRAMES = 200


@dataclass(frozen=True)
class Frames:
    cubes: dict[str, SkyCube]
    shown: np.ndarray  # the numbers of those on the page
    first: int  # the place in `shown` at which the page opens: a cube's brightest plane, or a video's start
    peaks: np.ndarray  # of every frame, Jy/beam
    flux: np.ndarray | None  # of the model in every frame, Jy

    @classmethod
    def of(cls, cubes: dict[str, SkyCube]) -> "Frames":
        image, flux = cubes.get("image", cubes["dirty"]), None
        peaks = image.peaks()
        opening = int(np.nanargmax(peaks)) if image.axes.planes else 0
        evenly = np.linspace(0, len(peaks) - 1, min(len(peaks), MOST_FRAMES)).round().astype(int)
        shown = np.union1d(evenly, [opening])
        if "model" in cubes:
            flux = cubes["model"].fluxes()
        return cls(cubes, shown, int(shown.searchsorted(opening)), peaks, flux)

    @property
    def image(self) -> SkyCube:
        return self.cubes.get("image", self.cubes["dirty"])

    def player(self, rms: Sequence[float]) -> str:
        """`rms` is that of every frame in Jy/beam, as the summary gives it."""
        if len(self.shown) == 1:
            return ""
        labels = "".join(
            f'<span data-frame="{place}"><b>{self._label(frame)}</b> {self._figures(frame, rms)}</span>'
            for place, frame in enumerate(self.shown.tolist())
        )
        return (
            '<div id="player"><button type="button" id="previous" aria-label="Previous frame">◀</button>'
            '<button type="button" id="play">Play</button>'
            '<button type="button" id="next" aria-label="Next frame">▶</button>'
            f'<input type="range" aria-label="Frame" min="0"'
            f' max="{len(self.shown) - 1}" value="{self.first}">'
            f"<output>{labels}</output></div>"
        )

    def curves(self) -> list[str]:
        """A cube's spectra, or a video's light curves."""
        if len(self.peaks) < 2:
            return []
        image, (x, label) = self.image, self._axis()
        if image.axes.planes:
            brightest = np.nanargmax(image.values[self.shown[self.first], 0])
            own = np.array([plane.flat[brightest] for plane in plane_by_plane(image.values[:, 0])])
            curves = [
                ("Spectrum of the brightest pixel", image.unit, own),
                ("Spectrum of the whole model", "Jy", self.flux),
            ]
        else:
            curves = [
                ("Flux of the whole model", "Jy", self.flux),
                ("Peak brightness", image.unit, self.peaks),
            ]
        words = "The grey line marks the frame that the pictures show."
        return [
            plot(title, label, unit, [Series(x, y, joined=True)], words, frames=x[self.shown])
            for title, unit, y in curves
            if y is not None
        ]

    def _axis(self) -> tuple[np.ndarray, str]:
        axes = self.image.axes
        if not axes.planes:
            origin, seconds, label = time_axis(axes.times)
            return (axes.times - origin) / seconds, label
        if axes.velocities is not None:
            return axes.velocities / 1e3, f"radio velocity, {axes.source.spectral_frame} (km/s)"
        # An axis of frequency counts from the first plane, since its own digits would not fit the ticks.
        offsets = axes.frequencies - axes.frequencies[0]
        unit = FREQUENCY.unit_for(abs(offsets).max())
        return offsets / FREQUENCY.units[unit], f"{unit} from {FREQUENCY.format(axes.frequencies[0], 9)}"

    def _label(self, frame: int) -> str:
        axes = self.image.axes
        if not axes.planes:
            return f"Frame {frame}: {iso_date(axes.times[frame])[:19].replace('T', ' ')} UTC."
        velocity = "" if axes.velocities is None else f"{round(axes.velocities[frame]) / 1e3:g} km/s, "
        return f"Plane {frame}: {velocity}{FREQUENCY.format(axes.frequencies[frame], 10)}."

    def _figures(self, frame: int, rms: Sequence[float]) -> str:
        if np.isnan(self.peaks[frame]):
            return "No data."
        flux = "" if self.flux is None else f"flux {self.flux[frame]:.4g} Jy, "
        return f"{flux}peak {self.peaks[frame]:.4g} Jy/beam, rms {rms[frame]:.3g} Jy/beam"
