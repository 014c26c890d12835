import numpy as np
import pytest

from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.model.architecture import Architecture, Placement
from kinems.solvers.kine.model.sampling import Sampling
from kinems.solvers.kine.model.spectrum import Spectrum
from kinems.solvers.kine.training.objective import DataModel
from kinems.solvers.kine.training.prior import Prior
from kinems.solvers.kine.training.steps import State, residual_range


def test_the_range_of_a_residual_image_is_that_of_a_direct_sum():
    """The field is flat, and the data hold a point too, which the model lacks."""
    grid, count, architecture = ImageGrid(12, 1e-9), 96, Architecture(12, 32, 2)
    uvw = np.random.default_rng(0).uniform(-3e8, 3e8, (count, 3)) * [1, 1, 0]
    fringes = np.exp(2j * np.pi * uvw[:, :2] @ np.reshape(np.broadcast_arrays(*grid.offsets()), (2, -1)))
    point, zeros = 0.1 * fringes[:, 40], np.zeros(count, int)
    vis, pairs = (fringes.mean(axis=1) + point)[:, None], np.tile([0, 1], (count, 1))
    samples = Samples(vis, np.ones((count, 1)), uvw, pairs, np.arange(count), zeros, zeros, zeros + 1.0)
    (data,) = DataModel(("vis",), False, 0.0, (0.0,), Spectrum(1, 1.0, 0.0)).fit_data([samples], grid, 1)
    variables, one = architecture.initial_variables(0, 1), np.ones(1)
    variables["params"]["dynamic"]["last"] *= 0
    placement = Placement(Sampling.dense(12), np.zeros(2), one, one, np.zeros((1, 0)))
    prior = Prior(*[None] * len(Prior._fields))._replace(free_flux=one)
    found = residual_range(architecture, State(variables, None, 0j * one, one), placement, data, prior)
    image = (point @ fringes.conj()).real / count
    assert np.ravel(found) == pytest.approx([image.min(), image.max()], rel=1e-3)
