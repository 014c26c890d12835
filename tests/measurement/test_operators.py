import jax
import numpy as np
import pytest

from kinems.measurement.differentiable import GriddedOperator, SeparableDFT, fastest_operator
from kinems.measurement.resampling import rebin, resample
from kinems.sky.grid import ImageGrid
from tests.references import UAS, fringes

WIDE, TINY = ImageGrid(48, np.radians(0.1)), ImageGrid(50, 2 * UAS)


def coverage(grid, w=1.0):
    return np.random.default_rng(0).uniform(-0.4, 0.4, (150, 3)) / grid.cell * [1, 1, w]


@pytest.mark.parametrize(
    ("kind", "grid", "w"),
    [
        (GriddedOperator, WIDE, 1),
        (GriddedOperator, TINY, 1),
        (GriddedOperator, ImageGrid(33, WIDE.cell), 1),
        (SeparableDFT, WIDE, 0),
        (SeparableDFT, TINY, 1),
        (SeparableDFT, ImageGrid(33, TINY.cell), 1),
    ],
)
def test_operator_equals_the_direct_sum_and_its_adjoint(kind, grid, w):
    rng, uvw = np.random.default_rng(1), coverage(grid, w)
    operator, matrix = kind.of(grid, uvw), fringes(grid.size, grid.cell, uvw)
    image = rng.uniform(0, 1e-3, grid.shape).astype(np.float32)
    image[3, -5] = 1
    vis = (rng.normal(size=len(uvw)) + 1j * rng.normal(size=len(uvw))).astype(np.complex64)

    forward = jax.jit(kind.forward)(operator, image)
    adjoint = jax.jit(kind.adjoint)(operator, vis)
    np.testing.assert_allclose(forward, np.tensordot(matrix, image, 2), atol=1e-4)
    np.testing.assert_allclose(adjoint, np.tensordot(vis, matrix.conj(), 1).real, atol=2e-3)
    assert np.vdot(forward, vis).real == pytest.approx(np.vdot(image, adjoint), abs=1e-3)

    gradient = jax.jit(jax.grad(lambda x: (abs(operator.forward(x) - vis) ** 2).sum()))(image)
    expected = 2 * np.tensordot(np.tensordot(matrix, image, 2) - vis, matrix.conj(), 1).real
    np.testing.assert_allclose(gradient, expected, atol=2e-2)


def test_the_dft_is_chosen_only_where_w_is_negligible():
    assert isinstance(fastest_operator(TINY, coverage(TINY)), SeparableDFT)
    assert isinstance(fastest_operator(WIDE, coverage(WIDE)), GriddedOperator)


@pytest.mark.parametrize("cell", [0.3, 1.0, 2.7])
def test_resampling_keeps_flux_and_position(cell):
    source, target = ImageGrid(40, 1.0), ImageGrid(int(44 / cell), cell)
    east, north = source.offsets()
    image = np.exp(-((east - 4) ** 2 + (north + 6) ** 2) / 18)[None]
    for moved in (rebin(image, source, target), resample(image, source, target)):
        assert moved.sum() == pytest.approx(image.sum(), rel=1e-3)
        centroid = [(moved * offset).sum() / moved.sum() for offset in target.offsets()]
        np.testing.assert_allclose(centroid, [4, -6], atol=0.02)
