"""kine's two recipes on one small video, each run until it stops by itself."""

import os
from dataclasses import replace

import numpy as np
from astropy.io import fits

import kinems
from tests.benchmarks import jets, runs
from tests.references import UAS

GRID = {"size": 28, "cell": "140uas"}
COVERAGE = {"epochs": 4, "cadence": "146d", "integrations": 1, "overwrite": True}


def short_jet():
    """The `knots` sky, shortened to 1.7 mas so that few pixels hold it; and the path of its observation."""
    first = kinems.simulate(sky="knots", flux=5, fwhm="150uas", output="long.ms", **COVERAGE)
    sky, axes = replace(first.sky, unit=70 * UAS), first.truth.axes
    with fits.open("long-truth.fits") as hdus:
        hdus[0].data[0] = [sky.render(axes.grid, time)[0] for time in axes.times]
        hdus.writeto("short.fits", overwrite=True)
    errors = {"noise": 0.003, "gain_error": 0.05, "phase_error": 180}
    return sky, kinems.simulate(sky="short.fits", **errors, **COVERAGE).path


def compare():
    (sky, path), videos = short_jet(), {}
    for recipe in ("fast", "paper"):
        before = _children_seconds()
        runs.image(path, cold=True, recipe=recipe, threads=1, **GRID)
        seconds, summary, videos[recipe] = _children_seconds() - before, runs.summary(), runs.frames()
        found = jets.means(jets.scores(sky))
        yield {
            "Recipe": recipe,
            "Steps": f"{summary['steps']:,}",
            "CPU time": f"{seconds:.0f} s",
            "χ²": f"{summary['chi2']['vis']:.2g} ({summary['chi2_thermal']['vis']:.2g})",
            "SNR / log-SNR": f"{found['snr']:.1f} / {found['log_snr']:.1f} dB",
            "log₁₀ range": f"{found['log_range']:.1f}",
        }
    truth = np.array([sky.render(jets.fitted_grid(), time)[0] for time in jets.fitted_times()])
    runs.draw("recipes", {name: one[:, 5:23, 10:] for name, one in ({"truth": truth} | videos).items()}, 1000)


def _children_seconds():
    times = os.times()
    return times.children_user + times.children_system
