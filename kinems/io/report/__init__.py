"""The HTML report: one page that needs no other file. It avoids matplotlib, which is slow to import."""

from collections.abc import Callable
from functools import partial
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from kinems.data.timeline import iso_date
from kinems.io.report.plots import Series, plot
from kinems.io.report.skies import polarisation_panel, sky_panel, still_panel, velocity_panel
from kinems.options.fields import flag_name
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import Axes, SkyCube
from kinems.sky.plane_store import plane_by_plane
from kinems.units import ANGLE, ARCSEC, BASELINE, FREQUENCY

MOST_FRAMES = 200
MOST_GAINS = 6000
TITLES = {
    "model": "Model",
    "image": "Restored image",
    "residual": "Residual",
    "dirty": "Dirty image",
    "psf": "PSF",
}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def write_report(
    path: Path, cubes: dict[str, SkyCube], summary: dict[str, Any], excerpt: np.ndarray, gains: Arrays | None
) -> None:
    """`excerpt` is `DirtyImages.excerpt`."""
    style, script = (files(__name__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    axes = cubes["dirty"].axes
    count = len(cubes["dirty"].values)
    shown = np.unique(np.linspace(0, count - 1, min(count, MOST_FRAMES)).round().astype(int))
    names = ("model", "image", "residual") if "model" in cubes else ("dirty", "psf")
    skies = [
        [sky_panel(cubes[name], shown, TITLES[name], logarithmic, summary["rms"]) for name in names]
        for logarithmic in (False, True)
    ]
    polarised = [polarisation_panel(cubes, shown)] if "U" in axes.stokes else []
    sections = {
        "Images": _player(axes, shown) + "".join(map(_row, skies)),
        "Spectrum": _row(_spectrum(cubes)) + _row(_line_maps(cubes, summary["rms"])),
        "Polarisation": _row(polarised),
        "Data": _row([_coverage(excerpt), *_fit(excerpt, "model" in cubes)]),
        "Fit": _row(_history(summary) + (_gains(gains) if gains else [])),
        "Options": _table(_options(summary)),
    }
    title = escape(axes.source.name or path.stem)
    failure = f'<p class="failure">{escape(summary["status"])}</p>' * (summary["status"] != "done")
    body = "".join(f"<section><h2>{name}</h2>{html}</section>\n" for name, html in sections.items() if html)
    path.write_text(
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title} · kinems</title>'
        f'<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{style}</style>'
        f"</head><body><h1>{title}</h1>{failure}{_table(_figures(summary, axes))}\n{body}"
        f"<script>{script}</script></body></html>\n",
        encoding="utf-8",
        errors="replace",
    )


def _row(figures: list[str]) -> str:
    return f'<div class="row">{"".join(figures)}</div>' if figures else ""


def _table(rows: dict[str, str]) -> str:
    cells = (
        f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in rows.items() if text
    )
    return f"<table>{''.join(cells)}</table>"


def _figures(summary: dict[str, Any], axes: Axes) -> dict[str, str]:
    major, minor, angle = summary["beam"].values()
    units = {"flux": "Jy", "flux_error": "Jy", "peak": "Jy/beam", "rms": "Jy/beam", "thermal_rms": "Jy/beam"}
    data, cell = summary["data"], ANGLE.format(axes.grid.cell)
    dropped = "".join(f"; {cause}: {count:,}" for cause, count in data["samples_dropped"].items())
    figures = {
        "Inputs": ", ".join(summary["inputs"]),
        "Data": f"{data['samples_used']:,} samples from {len(data['stations'])} stations{dropped}",
        "Image": f"{summary['options']['method']}, {axes.grid} pixels of {cell},"
        f" {''.join(axes.stokes)}, {FREQUENCY.format(axes.frequency)}",
        "Beam": f"{ANGLE.format(major * ARCSEC, 3)} × {ANGLE.format(minor * ARCSEC, 3)} at {angle:.0f}°",
        "Stokes I": ", ".join(
            f"{name.replace('_', ' ')} {summary[name]:.4g} {unit}"
            for name, unit in units.items()
            if name in summary
        ),
        "Reduced χ²": ", ".join(f"{name} {value:.3g}" for name, value in summary.get("chi2", {}).items()),
    }
    return figures | (
        {"Found": " ".join(f"{note}." for note in notes)} if (notes := summary.get("notes")) else {}
    )


def _options(summary: dict[str, Any]) -> dict[str, str]:
    reasons = summary["reasons"]
    return {
        flag_name(name): f"{value} ({reasons[name]})" if name in reasons else str(value)
        for name, value in summary["options"].items()
        if value is not None and value is not False
    }


def _player(axes: Axes, shown: np.ndarray) -> str:
    if len(shown) == 1:
        return ""
    labels = (
        [_plane_label(axes, plane) for plane in shown]
        if axes.planes
        else [iso_date(time)[:19].replace("T", " ") + " UTC" for time in axes.times[shown]]
    )
    spans = (f'<span data-frame="{n}">{shown[n]}: {label}</span>' for n, label in enumerate(labels))
    return (
        '<div id="player"><button type="button">Play</button><input type="range" aria-label="Frame"'
        f' min="0" max="{len(shown) - 1}" value="0">{"".join(spans)}</div>'
    )


def _plane_label(axes: Axes, plane: int) -> str:
    frequency, velocities = FREQUENCY.format(axes.frequencies[plane], 9), axes.velocities
    return frequency if velocities is None else f"{round(velocities[plane]) / 1e3:g} km/s, {frequency}"


def _spectrum(cubes: dict[str, SkyCube]) -> list[str]:
    """The model's total flux, and the restored or dirty image at its brightest pixel."""
    image = cubes.get("image", cubes["dirty"])
    axes, values = image.axes, image.values[:, 0]
    if len(axes.planes) < 2:
        return []
    # An axis of frequency counts from the first plane, since its own digits would not fit the ticks.
    offsets = axes.frequencies - axes.frequencies[0]
    unit = FREQUENCY.unit_for(abs(offsets).max())
    x, label = offsets / FREQUENCY.units[unit], f"{unit} from {FREQUENCY.format(axes.frequencies[0], 9)}"
    if axes.velocities is not None:
        x, label = axes.velocities / 1e3, f"radio velocity, {axes.source.spectral_frame} (km/s)"
    brightest = np.nanargmax(values[np.nanargmax(image.peaks())])
    own = np.array([plane.flat[brightest] for plane in plane_by_plane(values)])
    spectra = {"Spectrum of the brightest pixel": (image.unit, own)}
    if "model" in cubes:
        flux = [plane.sum() for plane in plane_by_plane(cubes["model"].values[:, 0])]
        spectra["Spectrum of the whole model"] = "Jy", np.array(flux)
    known = np.isfinite(own)
    return [
        plot(title, label, name, [Series(x[known], y[known], joined=True)])
        for title, (name, y) in spectra.items()
    ]


def _line_maps(cubes: dict[str, SkyCube], rms: float) -> list[str]:
    titles = {"continuum": "Continuum", "moment0": "Integrated intensity"}
    maps = [still_panel(cubes[name], title, rms) for name, title in titles.items() if name in cubes]
    return maps + ([velocity_panel(cubes["moment1"])] if "moment1" in cubes else [])


def _baselines(excerpt: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """u and v in a fitting unit, and its name."""
    unit = BASELINE.unit_for(np.hypot(excerpt["u"], excerpt["v"]).max())
    return (
        excerpt["u"] / BASELINE.units[unit],
        excerpt["v"] / BASELINE.units[unit],
        unit.replace("lambda", "λ"),
    )


def _coverage(excerpt: np.ndarray) -> str:
    u, v, unit = _baselines(excerpt)
    both = Series(np.r_[u, -u], np.r_[v, -v])
    return plot(f"uv coverage, {len(u):,} samples", f"u ({unit})", f"v ({unit})", [both], sky=True)


def _fit(excerpt: np.ndarray, has_model: bool) -> list[str]:
    u, v, unit = _baselines(excerpt)
    names, title = (("data", "model"), "data against model") if has_model else (("data",), "data")
    parts: dict[str, tuple[str, Callable]] = {
        "Amplitude": ("Jy", np.abs),
        "Phase": ("°", partial(np.angle, deg=True)),
    }
    return [
        plot(
            f"{name}: {title}",
            f"baseline ({unit})",
            f"{name.lower()} ({label})",
            [Series(np.hypot(u, v), part(excerpt[which]), which) for which in names],
        )
        for name, (label, part) in parts.items()
    ]


def _history(summary: dict[str, Any]) -> list[str]:
    histories = [np.array(fit.get("chi2_history", ()), float) for fit in summary.get("planes", [summary])]
    lines = [Series(np.arange(1, len(one) + 1), one, joined=True) for one in histories if (one > 0).any()]
    return [plot("χ² history", "round of the fit", "χ²", lines, logarithmic=True)] if lines else []


def _gains(gains: Arrays) -> list[str]:
    kept = np.random.default_rng(0).permutation(len(gains["mjd"]))[:MOST_GAINS]
    day, station = np.floor(gains["mjd"].min()), gains["station"][kept]
    scale, unit = (24, "hours") if np.ptp(gains["mjd"]) < 2 else (1, "days")
    time = (gains["mjd"][kept] - day) * scale
    return [
        plot(
            f"Gain {name}",
            f"{unit} from MJD {day:.0f}",
            name + label,
            [
                Series(time[station == one], gains[column][kept][station == one], one)
                for one in np.unique(station)
            ],
        )
        for name, column, label in (("amplitude", "amplitude", ""), ("phase", "phase_deg", " (°)"))
    ]
