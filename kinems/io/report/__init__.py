"""The HTML report: one page that needs no other file."""

from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from kinems.io.figures.charts import COLOURS, GREY, Series, plot, time_axis
from kinems.io.figures.skies import SOURCE_SIGMAS, View, polarisation_figure, sky_figure, velocity_figure
from kinems.io.figures.visibilities import DataFigures
from kinems.io.report.frames import Frames
from kinems.io.report.repeating import repeating
from kinems.io.report.words import overview
from kinems.measurement.excerpt import Excerpt, thinned
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import SkyCube
from kinems.units import DAY

MOST_GAINS, MOST_POINTS = 6000, 1500
NAMED_STATIONS = 5  # in the gains of a large array
TITLES = {
    "model": "Model",
    "image": "Restored image",
    "residual": "Residual",
    "dirty": "Dirty image",
    "psf": "PSF",
}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def write_report(
    path: Path,
    cubes: dict[str, SkyCube],
    summary: dict[str, Any],
    excerpts: list[Excerpt | None],
    gains: Arrays | None,
) -> None:
    """`excerpts` has one for each frequency plane. The page shows that of the plane on which it opens."""
    style, script = (files(__name__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    frames, image, rms = Frames.of(cubes), cubes.get("image", cubes["dirty"]), summary["rms"]
    # A dirty image's rms is that of its sidelobes.
    floor = max(SOURCE_SIGMAS * rms, 0.003 * summary["peak"]) if "model" in cubes else 0.5 * summary["peak"]
    view = View.on_source(image, frames.shown, floor)
    plane = frames.shown[frames.first] if image.axes.planes else 0
    sections = {
        "Images": _images(cubes, frames, view, rms),
        "Spectrum" if image.axes.planes else "Light curve": _row(frames.curves() + _line_maps(cubes, view)),
        "Polarisation": _row(
            [polarisation_figure(image, cubes.get("residual", image), view, frames.shown)]
            if "U" in image.axes.stokes
            else []
        ),
        f"Data of plane {plane}" if excerpts[1:] else "Data": _row(_data(excerpts[plane])),
        "Fit": _row(_history(summary) + (_gains(gains) if gains else [])),
        "Repeating this run": repeating(summary, image.axes),
    }
    player = frames.player(summary.get("rms_by_plane" if image.axes.planes else "rms_by_frame", ()))
    title = escape(image.axes.source.name or path.stem)
    failure = f'<p class="failure">{escape(summary["status"])}</p>' * (summary["status"] != "done")
    body = "".join(f"<section><h2>{name}</h2>{html}</section>\n" for name, html in sections.items() if html)
    path.write_text(
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title} · kinems</title>'
        f'<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{style}</style>'
        f"</head><body><h1>{title}</h1>{failure}{overview(summary, image)}\n{player}{body}"
        f"<script>{script}</script></body></html>\n",
        encoding="utf-8",
        errors="replace",
    )


def _row(figures: list[str]) -> str:
    return f'<div class="row">{"".join(figures)}</div>' if figures else ""


def _images(cubes: dict[str, SkyCube], frames: Frames, view: View, rms: float) -> str:
    names = ("model", "image", "residual") if "model" in cubes else ("dirty", "psf")
    peak = float(np.nanmax(frames.peaks))
    knees = dict.fromkeys(names, min(rms, 0.05 * abs(peak))) | {"psf": 0.05}
    if "model" in cubes:
        knees["model"] = 1e-4 * float(np.nanmax(cubes["model"].peaks()))
    rows = ""
    for scale in ("linear", "log"):
        figures = []
        for name in names:
            cube, title = cubes[name], f"{TITLES[name]}, {scale} scale"
            own = View.whole(cube.axes.grid) if name == "psf" else view
            figures.append(
                sky_figure(
                    cube,
                    title,
                    own,
                    frames.shown,
                    knee=knees[name] if scale == "log" else None,
                    signed=name == "residual",
                )
            )
        rows += _row(figures)
    buttons = {"in": "Zoom in", "out": "Zoom out", "source": "Source", "whole": "Whole field"}
    zoom = "".join(f'<button type="button" id="{name}">{label}</button>' for name, label in buttons.items())
    return (
        f'<p class="controls">{zoom} Drag a picture to move it, and double-click to zoom in there.</p>{rows}'
    )


def _line_maps(cubes: dict[str, SkyCube], view: View) -> list[str]:
    titles = {"continuum": "Continuum", "moment0": "Integrated intensity"}
    maps = [sky_figure(cubes[name], title, view) for name, title in titles.items() if name in cubes]
    has_velocities = "moment1" in cubes and np.isfinite(cubes["moment1"].values).any()
    return maps + ([velocity_figure(cubes["moment1"], view)] if has_velocities else [])


def _data(excerpt: Excerpt | None) -> list[str]:
    if excerpt is None or not len(excerpt.cells):
        return []
    data = DataFigures(excerpt, MOST_POINTS)
    in_time = [amplitude for amplitude, _ in data.against_time(2)]
    return [*data.against_baseline(), data.coverage(), *data.chi2(), *in_time, *data.closure_phases(2)]


def _history(summary: dict[str, Any]) -> list[str]:
    histories = [np.array(fit.get("chi2_history", ()), float) for fit in summary.get("planes", [summary])]
    lines = [Series(np.arange(1, len(one) + 1), one, joined=True) for one in histories if (one > 0).any()]
    words = "It should fall, and level off near 1." + " Each line is a plane." * (len(lines) > 1)
    return [plot("χ² history", "round of the fit", "χ²", lines, words, logarithmic=True)] if lines else []


def _gains(gains: Arrays) -> list[str]:
    """If there are more stations than colours, only those whose gains lie farthest from 1 are named."""
    kept = thinned(np.arange(len(gains["mjd"])), MOST_GAINS)
    origin, unit, label = time_axis(gains["mjd"] * DAY)
    time, (names, station) = (
        (gains["mjd"][kept] * DAY - origin) / unit,
        np.unique(gains["station"][kept], return_inverse=True),
    )
    figures = []
    for name, column, unity, axis in (
        ("amplitude", "amplitude", 1, "amplitude"),
        ("phase", "phase_deg", 0, "phase (°)"),
    ):
        values, named, series = gains[column][kept], np.arange(len(names)), []
        if len(names) > len(COLOURS):
            named = (np.bincount(station, (values - unity) ** 2) / np.bincount(station)).argsort()[
                -NAMED_STATIONS:
            ]
            rest = ~np.isin(station, named)
            series = [Series(time[rest], values[rest], "others", colour=GREY)]
        series += [Series(time[station == one], values[station == one], names[one]) for one in named]
        figures.append(plot(f"Gain {name}", label, axis, series))
    return figures
