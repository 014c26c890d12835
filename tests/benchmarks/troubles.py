"""Random fields with the troubles of real data, imaged with no options but the grid, beside WSClean."""

import shutil

import numpy as np

import kinems
from tests.benchmarks.learned import clean
from tests.troubled import CELL, NOISE, SIZE, Observation

TRIALS = 8
TROUBLES = (
    "none",
    "a band of 50%",
    "gains wrong by 0.5% and 0.3°",
    "gains wrong by 5% and 20°",
    "a dead station",
    "interference",
    "a source outside",
)
WSCLEAN = "-weight natural -mgain 0.8 -auto-mask 4 -auto-threshold 1 -niter 100000"
WIDE = "-channels-out 8 -join-channels -fit-spectral-pol 3"


def observe(trouble, seed):
    """Five points between pixels, from 100 to 5,000 times the noise."""
    rng = np.random.default_rng(seed)
    cells = rng.permutation(9)[:5]
    places = 27 * (np.column_stack(divmod(cells, 3)) - 1) + rng.uniform(-5, 5, (5, 2))
    points = np.column_stack([np.geomspace(1, 100 * NOISE, 5), places, rng.uniform(-1.2, 0.5, 5)])
    if trouble == "a source outside":
        points = np.vstack([points, [0.5, rng.uniform(0.7, 1.5) * SIZE, rng.uniform(-1, 1) * SIZE, -0.7]])
    shutil.rmtree("obs.ms", ignore_errors=True)
    data = Observation(points, band=0.5 if "band" in trouble else 0.001, channels=8, seed=seed)
    if trouble.startswith("gains"):
        data.corrupt(*((0.05, 20) if "20°" in trouble else (0.005, 0.3)))
    elif trouble == "a dead station":
        station = rng.integers(27)
        data.vis[(data.first == station) | (data.second == station)] = 0
    elif trouble == "interference":
        hit = rng.random(data.vis.shape) < 0.001
        data.vis[hit] += 100 * data.noise(hit.sum())
    return data


def compare():
    for number, trouble in enumerate(TROUBLES):
        ours, theirs, failed = [], [], 0
        for seed in range(TRIALS * number, TRIALS * (number + 1)):
            data = observe(trouble, seed)
            try:
                data.image()
            except kinems.FitError:
                failed += 1
            ours.append(data.errors())
            is_wide = "band" in trouble
            clean("obs.ms", SIZE, CELL, f"{WSCLEAN} {WIDE if is_wide else ''}")
            theirs.append(data.errors("peer-MFS-image.fits" if is_wide else "peer-image.fits"))
        flux, peer_flux = (np.median([abs(ratios - 1).max() for ratios, _ in one]) for one in (ours, theirs))
        peak, peer_peak = ([worst for _, worst in one] for one in (ours, theirs))
        yield {
            "Trouble": trouble,
            "Flux error": f"{flux:.1%} ({peer_flux:.1%})",
            "Highest false peak, median": f"{np.median(peak):.1f}σ ({np.median(peer_peak):.1f})",
            "Worst": f"{max(peak):.1f}σ ({max(peer_peak):.1f})",
            "Failed": failed,
        }
