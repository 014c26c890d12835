import numpy as np
import pytest

import kinems
from tests.solvers.kine.skies import centroid, observe

GRID = {"size": 32, "cell": "400uas", "no_report": True}


def test_a_sparse_arrays_cube_keeps_each_planes_position():
    places = [(0, 0), (1500, -700)]
    path = observe(
        "obs.ms", lambda channel, _: [(1, *places[channel], 2500)], frequency="5GHz", channels=2, stations=6
    )
    result = kinems.image(path, channels=2, steps=300, **GRID)
    cube = result.cubes["model"]
    assert result.summary["options"]["gains"] == "fit"
    assert np.array([centroid(cube, plane[0]) for plane in cube.values]) == pytest.approx(
        np.array(places), abs=100
    )


def test_an_uncalibrated_cube_keeps_the_offset_between_its_planes():
    spots = [(0.3, 1500, -700, 1200), (1, 0, 0, 1200)]
    path = observe("obs.ms", lambda channel, _: [spots[channel]], frequency="5GHz", channels=2, phase_error=3)
    result = kinems.image(path, channels=2, steps=300, **GRID)
    cube = result.cubes["model"]
    faint, bright = (centroid(cube, plane[0]) for plane in cube.values)
    assert faint - bright == pytest.approx([1500, -700], abs=100)
    first, second = (
        result.gains["phase_deg"][result.gains["frequency_hz"] == one] for one in cube.axes.frequencies
    )
    assert np.std(first) > 50
    assert np.exp(1j * np.radians(first - second)).real.min() > 0.99


def test_a_baseline_cut_leaves_a_videos_flux_free_and_both_components_lit():
    double = [(0.6, 0, 0, 400), (0.4, 4000, 3000, 400)]
    path = observe("obs.ms", lambda *_: double, frequency="5GHz", scans=4)
    result = kinems.image(path, frames="scan", min_baseline="30Mlambda", gains="none", steps=500, **GRID)
    assert result.summary["flux_by_frame"] == pytest.approx([1] * 4, abs=0.05)
