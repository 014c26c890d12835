"""How time and memory grow with a mosaic's pointings."""

import shutil

import numpy as np

from tests.benchmarks.runs import image, summary
from tests.mosaics import CELL, CENTRE, Mosaic

SPACING = 30  # arcseconds, about half of the beam's width


def observe(side):
    """A square of pointings, with one point of 0.05 to 1 Jy near each."""
    rng, steps = np.random.default_rng(side), np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2
    places = np.round(steps * SPACING / CELL + rng.uniform(-5, 5, steps.shape))
    points = np.column_stack([np.geomspace(0.05, 1, len(steps)), places, np.zeros(len(steps))])
    shutil.rmtree("obs.ms", ignore_errors=True)
    return Mosaic(aims=CENTRE + steps * SPACING, points=points, dumps=12)


def scaling():
    for side in (3, 7, 10):
        data = observe(side)
        data.write(noise=1e-4)
        image("obs.ms", cell=f"{CELL}arcsec")  # compiles
        cost, found = image("obs.ms", cell=f"{CELL}arcsec"), summary()
        errors = abs(data.at_points("image-pbcor", "out") / data.points[:, 0] - 1)
        yield {
            "Pointings": side**2,
            "Pixels": f"{found['options']['size']}²",
            "Time": f"{cost.seconds:.1f} s",
            "GB": f"{cost.gigabytes:.2f}",
            "Residual over thermal": f"{found['rms_over_thermal']:.2f}",
            "Flux error, median and worst": f"{np.median(errors):.1%} and {errors.max():.1%}",
        }
