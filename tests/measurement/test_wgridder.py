import numpy as np
import pytest

from kinems.measurement.flat_layers import MOST_LAYERS, layers_needed
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT


def test_any_field_has_the_visibilities_of_a_direct_sum():
    """From those that one flat layer serves to those that need w-gridding, on and off the phase centre."""
    rng, counts = np.random.default_rng(0), set()
    for _ in range(120):
        cell = 10 ** rng.uniform(-8, -2.5)
        offset = rng.choice([0, 1]) * rng.uniform(-1, 1, 2) * min(0.2, cell * 10 ** rng.uniform(0, 3))
        grid = ImageGrid(1, cell, offset=tuple(offset)).with_shape(*rng.integers(32, 48, 2).tolist())
        frequency = SPEED_OF_LIGHT * np.linspace(0.9, 1, rng.integers(1, 3))
        uvw = rng.uniform(-0.4, 0.4, (40, 3)) / cell
        counts.add(layers_needed(grid, abs(uvw[:, 2]).max(), 1e-5))

        east, north = np.broadcast_arrays(*grid.offsets())
        up = np.expm1(np.log1p(-(east**2) - north**2) / 2)
        turns = np.einsum("ra,c,ayx->rcyx", uvw, frequency / SPEED_OF_LIGHT, [east, north, up])
        matrix = np.exp(2j * np.pi * turns).reshape(-1, *grid.shape)
        image = rng.normal(size=grid.shape).astype(np.float32)
        vis = (rng.normal(size=(len(matrix), 2)) @ [1, 1j]).astype(np.complex64)

        gridder, dirty = WGridder(grid, [(uvw, frequency)], 1), np.tensordot(vis, matrix.conj(), 1).real
        for found, true, limit in (
            (gridder.forward(image), np.tensordot(matrix, image, 2), 3e-5),
            (gridder.adjoint(vis), dirty, 3e-5),
            (gridder.adjoint(vis, 1e-3), dirty, 2e-3),
        ):
            assert np.linalg.norm(found - true) < limit * np.linalg.norm(true), grid
    assert counts == {None, *range(1, MOST_LAYERS + 1)}


@pytest.mark.parametrize("cell", [1e-6, 1e-3])
@pytest.mark.parametrize("pixel", [(0, 0), (65, 50), (49, 34), (80, 65), (81, 66), (129, 100)])
def test_a_mostly_empty_image_keeps_its_points_in_place(pixel, cell):
    """Only its filled middle is transformed."""
    grid = ImageGrid(1, cell, offset=(3 * cell, -7 * cell)).with_shape(130, 101)
    uvw = np.random.default_rng(1).uniform(-0.4, 0.4, (30, 3)) / cell
    image = np.zeros(grid.shape, np.float32)
    image[pixel] = 1
    east, north = grid.east[pixel[1]], grid.north[pixel[0]]
    true = np.exp(2j * np.pi * uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1])
    np.testing.assert_allclose(WGridder.of_wavelengths(grid, uvw, 1).forward(image), true, atol=1e-4)
