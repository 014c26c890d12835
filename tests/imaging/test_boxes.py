"""A clean box saves time, and never hides emission."""

import logging

import numpy as np
import pytest

from kinems.sky.box import RIM, STEP, Box
from tests.troubled import NOISE, POINTS, Observation

WIDE = 512


@pytest.fixture
def boxed_cycles(caplog):
    """Whether each major cycle had a box."""
    caplog.set_level(logging.DEBUG, "kinems")
    return lambda: ["box" in line for line in caplog.messages if line.startswith("Cycle")]


@pytest.mark.parametrize("seed", range(20))
def test_a_box_lies_in_the_image_and_holds_the_emission_within_its_rim(seed):
    rng = np.random.default_rng(seed)
    emission = np.zeros(STEP * rng.integers(40, 60, 2), bool)
    corner = rng.integers(0, np.array(emission.shape) - 60)
    emission[*(corner + rng.integers(0, 60, (3, 2))).T] = True
    box = Box.around(emission)
    assert (
        emission[box.pixels].shape == (box.rows, box.columns) and box.rows % STEP == box.columns % STEP == 0
    )
    assert box.interior(emission.shape)[emission].all() and box.rows > 4 * RIM


def test_a_compact_source_is_fitted_in_a_box_with_its_spectra(boxed_cycles):
    data = Observation(np.add(POINTS, [0, 70, -50, 0]), band=0.1, channels=4)
    assert data.image(size=WIDE).summary["options"]["nterms"] > 1
    data.assert_right()
    assert all(boxed_cycles())


def test_a_source_that_gain_errors_hid_is_taken_into_the_box(boxed_cycles):
    data = Observation([*POINTS, (20 * NOISE, 110.3, 95.6, 0)])
    data.corrupt(0.02, 3)
    model = data.image(size=WIDE).model.to_numpy().squeeze()
    assert boxed_cycles()[0] and data.errors()[1] < 6
    assert model[346:358, 140:152].sum() == pytest.approx(20 * NOISE, rel=0.25)


def test_a_faint_halo_is_not_cut_off():
    data = Observation()
    u, v = data.fringes
    data.vis += 0.5 * np.exp(-2 * (np.pi * 45) ** 2 * (u**2 + v**2))[:, None]
    assert data.image(size=WIDE).summary["flux"] == pytest.approx(POINTS[:, 0].sum() + 0.5, abs=0.15)
