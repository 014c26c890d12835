"""VLBI sets with different phase centres. The visibilities are direct sums."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from kinems.imaging.inputs import observe, open_inputs
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.units import MAS
from tests.sets import column, edit

SETS = ["a.ms", "b.ms"]


def correlated(north, sources, noise=0.01, scrambled=False, seed=0):
    """Two sets, the second about a centre `north` mas away. Each sees 1 Jy at its own (east, north) in mas.

    Gives each one's visibilities without noise, (row, chan).
    """
    kinems.simulate(output="a.ms", array="vlba", sky="point", scans=6, integrations=2, channels=1)
    shutil.copytree("a.ms", "b.ms")
    with edit("b.ms", "FIELD") as fields:
        for name in ("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"):
            fields.putcol(name, fields.getcol(name) + np.array([0, north * MAS]))
    waves, rng, seen = (
        column("a.ms/SPECTRAL_WINDOW", "CHAN_FREQ")[0] / 299792458,
        np.random.default_rng(seed),
        [],
    )
    for path, source in zip(SETS, sources, strict=True):
        with edit(path) as main:
            vis = np.exp(2j * np.pi * np.outer(main.getcol("UVW")[:, :2] @ source, waves) * MAS)
            if scrambled:
                scan, phases = main.getcol("SCAN_NUMBER"), rng.uniform(0, 2 * np.pi, (7, 10))
                first, second = (phases[scan, main.getcol(name)] for name in ("ANTENNA1", "ANTENNA2"))
                vis *= np.exp(1j * (first - second))[:, None]
            data = np.zeros_like(main.getcol("DATA"))
            data[..., [0, -1]] = (vis + noise * rng.normal(size=(*vis.shape, 2)) @ [1, 1j])[..., None]
            main.putcol("DATA", data)
            for name in {"WEIGHT", "WEIGHT_SPECTRUM"} & set(main.colnames()):
                main.putcol(name, np.full_like(main.getcol(name), 0.5 / noise**2))
        seen.append(vis)
    return seen


def is_rephased():
    return observe(open_inputs(SETS), ImageOptions(), Choices()).visibilities.source.is_astrometric


@pytest.mark.parametrize("is_referenced", [True, False])
@pytest.mark.parametrize(("north", "east"), [(0.2, 0), (-40, 300), (800, 0)])
def test_the_source_is_imaged_once_and_at_its_place(north, east, is_referenced):
    correlated(north, [(east, 0), (east, -north * is_referenced)])
    settings = {"size": 32, "cell": "0.05mas", "phase_center": f"{east}mas,0mas", "no_report": True}
    image = kinems.image(SETS, method="dirty", weighting="natural", **settings).dirty.values.squeeze()
    assert image[16, 16] == image.max() == pytest.approx(1, abs=0.003)


def test_a_source_too_faint_to_find_in_one_set_was_phase_referenced():
    correlated(5, [(0, 0), (0, -5)], noise=5)
    assert is_rephased()


def test_uncalibrated_phases_are_left_as_they_are():
    correlated(300, [(0, 0), (0, 0)], scrambled=True)
    assert not is_rephased()


def test_a_jet_whose_brightest_knot_changes_is_not_rephased():
    correlated(0.3, [(0, 0), (1, -2)])
    assert not is_rephased()


@pytest.mark.parametrize("is_referenced", [True, False])
def test_the_model_predicts_each_set_about_its_own_centre(is_referenced):
    seen = correlated(3, [(0, 0), (0, -3 * is_referenced)])
    kinems.image(SETS, method="dirty", size=32, cell="0.1mas", no_report=True)
    image, header = fits.getdata("a-dirty.fits", header=True)
    header["BUNIT"] = "Jy/pixel"
    fits.writeto("point.fits", np.float32(image == image.max()), header)
    kinems.predict(Path("point.fits"), SETS)
    for path, vis in zip(SETS, seen, strict=True):
        assert column(path, "MODEL_DATA")[..., 0] == pytest.approx(vis, abs=2e-3)
