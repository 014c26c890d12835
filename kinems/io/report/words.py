"""The table at the head of the report: what was imaged, and how well, in words."""

import math
from html import escape
from typing import Any

import erfa

from kinems.data.timeline import iso_date
from kinems.io.figures.skies import beam_words
from kinems.sky.cube import Axes, SkyCube
from kinems.units import ANGLE, FREQUENCY

PRODUCTS = {
    "vis": "the visibilities",
    "amp": "the amplitudes",
    "logamp": "the log amplitudes",
    "cphase": "the closure phases",
    "camp": "the closure amplitudes",
    "logcamp": "the log closure amplitudes",
    **{f"vis_{name}": f"Stokes {name}" for name in "QUV"},
}
GOOD_CHI2 = 1.3


def table(rows: dict[str, str]) -> str:
    cells = (
        f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in rows.items() if text
    )
    return f"<table>{''.join(cells)}</table>"


def overview(summary: dict[str, Any], image: SkyCube) -> str:
    axes, data = image.axes, summary["data"]
    dropped = "".join(f"; {cause}: {count:,}" for cause, count in data["samples_dropped"].items())
    units = {"flux": "Jy", "flux_error": "Jy", "peak": "Jy/beam", "rms": "Jy/beam"}
    # Where there are several frames, the player gives each one's own.
    brightness = [
        f"{name.replace('_', ' ')} {summary[name]:.4g} {unit}"
        for name, unit in units.items()
        if name in summary
    ]
    return table({
        "Inputs": ", ".join(summary["inputs"]),
        "Position": _position(axes),
        "Observed": _dates(axes),
        "Data": f"{data['samples_used']:,} samples from {len(data['stations'])} stations{dropped}",
        "Image": f"{summary['options']['method']}, {axes.grid} pixels of {ANGLE.format(axes.grid.cell)},"
        f" {''.join(axes.stokes)}, {FREQUENCY.format(axes.frequency)}",
        "Beam": beam_words(image.beam) if image.beam else "",
        "Brightness": ", ".join(brightness) * (len(image.values) == 1),
        "Thermal noise": f"{summary['thermal_rms']:.3g} Jy/beam",
        "Fit": _fit(summary),
        "Found": " ".join(f"{note}." for note in summary.get("notes", ())),
    })  # fmt: skip


def _position(axes: Axes) -> str:
    centre = axes.grid.centre
    (_, hours), (sign, degrees) = erfa.a2tf(5, centre.ra % math.tau), erfa.a2af(4, centre.dec)
    ra = "{:02d}h{:02d}m{:02d}.{:05d}s".format(*hours.item())
    dec = "{}{:02d}°{:02d}′{:02d}.{:04d}″".format(sign.decode(), *degrees.item())
    return f"{ra} {dec} ({centre.frame.replace('FK5', 'J2000')}), from which the pictures' axes count"


def _dates(axes: Axes) -> str:
    ends = (axes.spans[0][0], axes.spans[-1][1]) if axes.spans else axes.times[[0, -1]]
    return "{} to {} UTC".format(*(iso_date(time)[:16].replace("T", " ") for time in ends))


def _fit(summary: dict[str, Any]) -> str:
    if not (budgeted := summary.get("chi2")):
        return ""

    def listed(chi2: dict[str, float]) -> str:
        return ", ".join(f"{value:.3g} for {PRODUCTS.get(name, name)}" for name, value in chi2.items())

    worst = max(summary["chi2_thermal"].values())
    verdict = (
        "to within the noise"
        if worst < GOOD_CHI2
        else f"with residuals of up to {worst**0.5:.2g} times the noise"
    )
    if max(budgeted.values()) < GOOD_CHI2 <= worst:
        verdict += ", but within the noise and its budget"
    where = " in the worst plane" * ("planes" in summary)
    fit = next((plane for plane in summary.get("planes", ()) if "noise_scale" in plane), summary)
    noise = "what the weights state, since these data cannot measure it"
    if fit.get("noise_measured") or fit.get("noise_scale", 1) != 1:
        noise = f"{fit['noise_scale']:.3g} times what the weights state, as measured from the data"
    words = (
        f"The model fits the data {verdict}{where}. Reduced χ², the mean squared residual over the"
        f" noise's variance, is {listed(budgeted)}; 1 is ideal. The noise is taken to be {noise}."
    )
    if summary["chi2_thermal"] != budgeted:
        words += (
            f" A noise budget of {100 * summary['options']['noise_budget']:g}% of each amplitude is added"
            f" to it; without that, χ² is {listed(summary['chi2_thermal'])}."
        )
    return words
