"""The PSFs on which solvers iterate, and the residuals of held-out baselines, against the direct sum."""

import numpy as np
import pytest

from kinems.imaging.inputs import observe, open_inputs
from kinems.imaging.residuals import PlaneData
from kinems.measurement.equation import Measurement
from kinems.measurement.weighting import NATURAL
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.sky.grid import ImageGrid
from tests.references import C, fringes
from tests.sets import ARCSEC, column, make_set

FREQUENCY, GRID = np.array([1.40e9, 1.45e9]), ImageGrid(16, 60 * ARCSEC)
HELD = np.add.outer(np.arange(7), np.arange(7)) % 3 == 0


@pytest.fixture
def data():
    recordings = open_inputs(make_set(windows=(FREQUENCY,)))
    return PlaneData(observe(recordings, ImageOptions(), Choices()), GRID, 0, 0)


def samples(baselines):
    """Their uvw in wavelengths, and their Stokes I."""
    rows = baselines[column("obs.ms", "ANTENNA1"), column("obs.ms", "ANTENNA2")]
    uvw = column("obs.ms", "UVW")[rows, None] * FREQUENCY[:, None] / C
    return uvw.reshape(-1, 3), column("obs.ms", "DATA")[rows][..., [0, 3]].mean(axis=-1).ravel()


def test_the_psfs_of_two_parts_add_up_to_that_of_the_whole(data):
    fitted, held = (data.hessian(Measurement(), one, 1) for one in (~HELD, HELD))
    for hessian, baselines in ((held, HELD), (fitted + held, HELD | ~HELD)):
        expected = fringes(32, GRID.cell, samples(baselines)[0] * [1, 1, 0]).real.mean(axis=0)
        np.testing.assert_allclose(hessian.psf(NATURAL)[1:, 1:], expected[1:, 1:], atol=2e-5)
        small = hessian.cropped((4, 6)).psf(NATURAL)
        np.testing.assert_allclose(small[1:, 1:], expected[13:20, 11:22], atol=2e-5)


def test_held_out_baselines_have_an_image_of_their_own(data):
    both = data.residuals(Measurement(), [GRID], [], HELD, 1)
    alone = data.residuals(Measurement(), [GRID], [], HELD, 1, with_held_out=False)
    for images, baselines in ((both.fitted[0], ~HELD), (both.held_out, HELD), (alone.fitted[0], ~HELD)):
        uvw, vis = samples(baselines)
        expected = np.tensordot(vis, fringes(16, GRID.cell, uvw).conj(), 1).real / len(vis)
        found = images[NATURAL] / both.tally.weights(baselines)[NATURAL]
        np.testing.assert_allclose(found, expected, atol=1e-3)
