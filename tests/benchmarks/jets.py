"""Simulated VLBA monitoring of a jet, and how well a video recovers it. No frame is shifted to fit."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

import kinems
from kinems.sky.grid import ImageGrid
from kinems.units import ANGLE
from tests.benchmarks import runs
from tests.references import UAS, snr_db
from tests.sets import edit

PAPER_GRID = {"size": 200, "cell": "75uas"}
PAPER_JET = {"fwhm": "80uas", "length": "6mas"}
CYCLE, GAP = 24, range(10, 14)  # of every 24 epochs these are flagged, which leaves a year without data


def monitor(epochs, sky="knots", **options):
    """`epochs` usable epochs 73 days apart, with 5% amplitude errors and random phases in every scan."""
    total = [number for number in range(2 * epochs) if number % CYCLE not in GAP][epochs - 1] + 1
    errors = {"flux": 5, "noise": 0.003, "gain_error": 0.05, "phase_error": 180, "integrations": 1}
    simulation = kinems.simulate(
        sky=sky, epochs=total, cadence="73d", overwrite=True, **errors | PAPER_JET | options
    )
    with edit(simulation.path) as table:
        table.putcol("FLAG_ROW", np.isin(table.getcol("OBSERVATION_ID") % CYCLE, GAP))
    return simulation


def fitted_times():
    return np.array(runs.summary()["mjd"]) * 86400


def fitted_grid():
    options = runs.summary()["options"]
    return ImageGrid(options["size"], ANGLE.parse(options["cell"], "--cell"))


def scores(sky):
    """For each frame of the latest run, scaled to the true flux, which gains leave free."""
    grid = fitted_grid()
    rows = [_frame_scores(sky, grid, *pair) for pair in zip(fitted_times(), runs.frames(), strict=True)]
    return dict(zip(("snr", "log_snr", "log_range", "core_fwhm"), np.transpose(rows), strict=True))


def means(found, chosen=slice(None)):
    return {name: values[chosen].mean() for name, values in found.items()}


def _frame_scores(sky, grid, time, frame):
    truth = sky.render(grid, time)[0]
    frame = frame * truth.sum() / frame.sum()

    def unlikeness(fwhm):
        return -np.corrcoef(replace(sky, fwhm=fwhm * UAS).render(grid, time)[0].ravel(), frame.ravel())[0, 1]

    return (
        snr_db(truth, frame),
        snr_db(*(np.log1p(1000 * one / truth.max()) for one in (truth, frame))),
        np.log10(frame.max() / np.sqrt(np.mean(frame[truth < 1e-7 * truth.max()] ** 2))),
        minimize_scalar(unlikeness, bounds=(20, 600), options={"xatol": 0.5}).x,
    )


def knot_errors(sky, grid, time, frame):
    """Errors in position (µas), angle (degrees) and flux of knots above 10 mJy and 0.6 mas from the core."""
    stokes, knots = sky.knots(time)
    truth = sky.render(grid, time)[0]
    east, north = grid.offsets()
    errors = []
    for flux, x, y, width in zip(stokes[0], knots.east, knots.north, knots.width, strict=True):
        if flux > 0.01 and np.hypot(x, y) > 600 * UAS:
            aperture = np.hypot(east - x, north - y) < width + 200 * UAS
            true, found = (one * aperture / one.sum() for one in (truth, frame))
            there, here = (((north + 1j * east) * one).sum() / one.sum() for one in (true, found))
            errors.append(
                [
                    abs(here - there) / UAS,
                    abs(np.angle(here / there, deg=True)),
                    abs(found.sum() / true.sum() - 1),
                ]
            )
    return np.array(errors)
