"""Figures of the data, beside the model if there is one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from kinems.io.figures.axes import SIDE, Scale, figure
from kinems.io.figures.charts import Series, plot, time_axis
from kinems.io.figures.colours import SIGNED, Stretch
from kinems.measurement.excerpt import Excerpt, thinned
from kinems.units import BASELINE, DURATION

T = TypeVar("T")

RINGS = 24
MODEL_DOTS = 0.55  # smaller than those of the data, which they would otherwise hide
PHASES = Scale(-190, 190, "phase (°)", named=[(angle, str(angle)) for angle in range(-180, 181, 90)])
degrees = partial(np.angle, deg=True)


@dataclass(frozen=True)
class DataFigures:
    excerpt: Excerpt
    most_points: int

    @property
    def has_model(self) -> bool:
        return self.excerpt.chi2 is not None

    def coverage(self) -> str:
        (scale, unit), points = self._unit, self._points
        both = Series(*(np.r_[points[axis], -points[axis]] / scale for axis in "uv"))
        words = f"{len(points):,} averages, each also mirrored."
        return plot("uv coverage", f"u ({unit})", f"v ({unit})", [both], words, sky=True)

    def against_baseline(self) -> list[str]:
        """The amplitudes, the phases, and their means in rings."""
        (scale, unit), points = self._unit, self._points
        length, label = np.hypot(points["u"], points["v"]) / scale, f"baseline ({unit})"
        amplitudes, phases = (self._pair(length, points, part) for part in (np.abs, degrees))
        return [
            plot("Amplitude against baseline", label, _from_zero(amplitudes), amplitudes, self._averaging),
            plot("Phase against baseline", label, _phase_scale(phases), phases, self._averaging),
            self._rings(),
        ]

    def against_time(self, count: int) -> list[tuple[str, str]]:
        """The amplitudes and the phases of up to `count` baselines, from short to long."""
        figures = []
        for pair, cells in _spread(list(self.excerpt.baselines.items()), count):
            (time, label), name, noise = (
                self._times(cells["time"]),
                self._named(pair),
                cells["weight"] ** -0.5,
            )
            amplitudes = self._pair(time, cells, np.abs, noise)
            phases = self._pair(
                time, cells, degrees, np.degrees(noise / np.maximum(abs(cells["data"]), noise / 3))
            )
            figures.append((
                plot(f"Amplitude, {name}", label, _from_zero(amplitudes), amplitudes, self._averaging),
                plot(f"Phase, {name}", label, _phase_scale(phases), phases, self._averaging),
            ))  # fmt: skip
        return figures

    def closure_phases(self, count: int) -> list[str]:
        """Of up to `count` triangles, from among the half that are best measured."""
        found = self.excerpt.closure_phases()
        best = sorted(found, key=lambda triangle: -(found[triangle]["error"].clip(0.05) ** -2).sum())
        figures = []
        for triangle in _spread(best[: max(count, len(best) // 2)], count):
            closure = found[triangle]
            time, label = self._times(closure["time"])
            series = self._pair(time, closure, np.degrees, np.degrees(closure["error"]))
            words = "The stations' gains do not change a closure phase."
            figures.append(
                plot(f"Closure phase, {self._named(triangle)}", label, _phase_scale(series), series, words)
            )
        return figures

    def chi2(self) -> list[str]:
        """A station that fits badly shows as a red row, and a bad scan as a red column."""
        if (table := self.excerpt.chi2) is None:
            return []
        present = np.flatnonzero(np.isfinite(table).any(axis=0))[::-1]
        values, names = table[:, present].T, [self.excerpt.stations[one] for one in present]
        rows, columns = values.shape
        decades = max(1.0, float(np.ceil(np.log10(np.nanmax(values.clip(1e-9))))))
        stretch = Stretch(-decades, decades, None, SIGNED)
        blank = "".join(f"M{x} {rows - 1 - y}h1v1h-1z" for y, x in np.argwhere(np.isnan(values)).tolist())
        content = (
            f'<g transform="scale({SIDE / columns:.6g} {SIDE / rows:.6g})">'
            f"{stretch.picture(np.log10(values.clip(1e-9)), 0, 0, columns, rows)}"
            f'<path fill="#999" d="{blank}"/></g>'
        )
        row, column = np.unravel_index(np.nanargmax(values), values.shape)
        starts, label = self._times(self.excerpt.periods.start)
        marked = _spread(list(enumerate(starts.tolist())), 6)
        x = Scale(
            -0.5,
            columns - 0.5,
            f"scans, and their start in {label}",
            named=[(n, f"{t:.3g}") for n, t in marked],
        )
        y = Scale(-0.5, rows - 0.5, "", named=_spread([(n, name[:9]) for n, name in enumerate(names)], 64))
        words = (
            f"1 is a fit to the noise, and grey has no data. The worst is {values[row, column]:.4g},"
            f" for {names[row]} in the scan at {starts[column]:.3g}."
        )
        key = stretch.key(
            words, tuple(f"{float(f'{one:.2g}'):g}" for one in np.logspace(-decades, decades, 5))
        )
        return [figure("χ² by station and scan", x, y, content, key)]

    def _rings(self) -> str:
        """Each ring of baseline length holds as many cells."""
        (scale, unit), cells = self._unit, self.excerpt.cells
        length, weight = np.hypot(cells["u"], cells["v"]) / scale, cells["weight"].astype(float)
        ring = np.unique(
            np.searchsorted(np.quantile(length, np.arange(1, RINGS) / RINGS), length), return_inverse=True
        )[1]
        total = np.bincount(ring, weight)
        aligned = (cells["data"] * np.exp(-1j * np.angle(cells["model"]))).real
        x, data, model = (
            np.bincount(ring, weight * one) / total for one in (length, aligned, abs(cells["model"]))
        )
        series = [
            Series(x, data, "data", error=total**-0.5),
            *[Series(x, model, "model", joined=True, size=MODEL_DOTS)] * self.has_model,
        ]
        part = "The part in phase with the model" if self.has_model else "The real part"
        words = f"{part}, averaged in rings. Unlike an amplitude, it is not raised by noise."
        return plot("Mean visibility against baseline", f"baseline ({unit})", "Jy", series, words)

    def _pair(
        self, x: np.ndarray, values: np.ndarray | dict, part: Callable, error: np.ndarray | None = None
    ) -> list[Series]:
        data = Series(x, part(values["data"]), "data", error=error)
        return (
            [data, Series(x, part(values["model"]), "model", size=MODEL_DOTS)] if self.has_model else [data]
        )

    def _times(self, times: np.ndarray) -> tuple[np.ndarray, str]:
        periods = self.excerpt.periods
        origin, unit, label = time_axis(np.r_[periods.start, periods.end])
        return (times - origin) / unit, label

    def _named(self, stations: Sequence[int]) -> str:
        return "–".join(self.excerpt.stations[one] for one in stations)

    @cached_property
    def _points(self) -> np.ndarray:
        return thinned(self.excerpt.cells, self.most_points)

    @cached_property
    def _unit(self) -> tuple[float, str]:
        """Of baselines: its size in wavelengths, and its name."""
        unit = BASELINE.unit_for(np.hypot(self.excerpt.cells["u"], self.excerpt.cells["v"]).max())
        return BASELINE.units[unit], unit.replace("lambda", "λ")

    @property
    def _averaging(self) -> str:
        time = f"{DURATION.format(self.excerpt.seconds, 2)} and " if self.excerpt.seconds >= 1 else ""
        return f"Each point averages up to {time}{100 * self.excerpt.fraction:.2g}% in frequency."


def _from_zero(series: list[Series]) -> Scale:
    return Scale.around(np.concatenate([[0], *(one.y for one in series)]), "amplitude (Jy)")


def _phase_scale(series: list[Series]) -> Scale:
    """The whole circle, unless all phases are small."""
    reach = max(1.0, *(float(abs(one.y).max()) for one in series))
    return PHASES if reach > 60 else Scale(-1.3 * reach, 1.3 * reach, PHASES.label)


def _spread(items: list[T], count: int) -> list[T]:
    """Up to `count` of the items, evenly from the first to the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(count, len(items))).tolist()]
