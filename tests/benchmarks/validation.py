"""The kine paper's validation, on its test skies."""

import logging

import numpy as np

import kinems
from tests.benchmarks import jets, runs
from tests.references import UAS
from tests.sets import edit

CASES = (("winding-jet", 11.4), ("knots-on-jet", 11.4), ("knots", 5.7), ("knots", 11.4), ("knots", 22.7))
STILLS = 4


def validate(epochs, cases=CASES):
    logging.getLogger("kinems").setLevel(logging.ERROR)  # epochs are flagged on purpose
    for name, speed in cases:
        simulation = jets.monitor(epochs, name, speed=speed)
        cost = runs.image(simulation.path, **jets.PAPER_GRID)
        found, beam = jets.scores(simulation.sky), runs.summary()["beam"]
        core = jets.means(found)["core_fwhm"]
        beam = 1e6 * np.sqrt(beam["major_arcsec"] * beam["minor_arcsec"])
        row = {
            "Sky": f"{name}, {speed}c",
            "Time": f"{cost.seconds:.0f} s",
            "Worst χ²": f"{max(runs.summary()['chi2_thermal_by_frame']):.2f}",
            "Core (beam over it)": f"{core:.0f} µas ({beam / core:.1f})",
            **_motion(simulation.sky, name != "winding-jet"),
        }
        chosen = np.linspace(0, epochs - 1, 2 * STILLS + 1).astype(int)[1::2]
        video, still = jets.means(found, chosen), _stills(simulation, chosen)
        yield row | {
            "log-SNR (stills)": f"{video['log_snr']:.1f} ({still['log_snr']:.1f}) dB",
            "log₁₀ range (stills)": f"{video['log_range']:.2f} ({still['log_range']:.2f})",
        }


def _motion(sky, has_knots):
    times, grid = jets.fitted_times(), jets.fitted_grid()
    unseen = (times[:-1] + np.diff(times) / 2)[np.diff(times) > 300 * 86400]
    flow = kinems.flow("out", redshift=0.593, every="73d", overwrite=True)
    distance = np.hypot(flow.beta.east, flow.beta.north) * 1e3
    speeds = flow.beta.sel(direction="speed").where((distance > 0.8) & (distance < 4))
    in_gaps = speeds.sel(time=unseen / 86400, method="nearest")
    row = {"Flow (in gaps)": f"{float(speeds.median()):.1f}c ({float(in_gaps.median()):.1f}c)"}
    if not has_knots:
        return row | dict.fromkeys(("Tracks", "Angle error, 95%", "Offset in gaps"), "")
    tracked = [one["beta"] for one in flow.summary["components"] if one["frames"] > 8 and one["beta"] > 2]
    between = kinems.render("out", times=list(unseen / 86400), overwrite=True).model.to_numpy()[:, 0, 0]
    seen, interpolated = (
        np.concatenate([jets.knot_errors(sky, grid, *pair) for pair in zip(when, video, strict=True)])
        for when, video in ((times, runs.frames()), (unseen, between))
    )
    return row | {
        "Tracks": f"{np.median(tracked):.1f}c",
        "Angle error, 95%": f"{np.quantile(seen[:, 1], 0.95):.2f}°",
        "Offset in gaps": f"{np.median(interpolated[:, 0]):.0f} of {sky.speed / 2 / UAS:.0f} µas",
    }


def _stills(simulation, chosen):
    """Mean scores of a few epochs, each imaged alone."""
    times, found = jets.fitted_times(), []
    for time in times[chosen]:
        with edit(simulation.path) as table:
            table.putcol("FLAG_ROW", abs(table.getcol("TIME") - time) > 86400)
        kinems.image(simulation, output="out", overwrite=True, **jets.PAPER_GRID)
        found.append(jets.scores(simulation.sky))
    return {key: np.mean([one[key] for one in found]) for key in found[0]}
