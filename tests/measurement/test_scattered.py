import numpy as np
import pytest

from kinems.measurement import scattered
from tests.references import C


@pytest.mark.parametrize(("radius", "metres"), [(2e-9, 1e9), (0.01, 100), (0.3, 2), (0.69, 1)])
@pytest.mark.parametrize("largest", [4096, 60])
def test_many_points_on_no_grid_have_their_direct_sum(radius, metres, largest, monkeypatch):
    monkeypatch.setattr(scattered, "LARGEST_GRID", largest)
    rng = np.random.default_rng(0)
    places, flux = rng.uniform(-0.3 * radius, radius, (2, 1500)), rng.normal(size=1500).astype(np.float32)
    uvw, frequency = rng.uniform(-metres, metres, (300, 3)), np.array([1e9, 1.5e9])
    path = uvw @ np.vstack([places, np.sqrt(1 - (places**2).sum(axis=0)) - 1])
    expected = np.exp(2j * np.pi * path[:, None] * frequency[:, None] / C) @ flux
    found = scattered.predicted_points(places, flux, uvw, frequency, 1)
    assert abs(found - expected).max() < 5e-5 * expected.std()
