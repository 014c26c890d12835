import numpy as np
import pytest
from scipy import ndimage

from kinems.imaging.remedies import _best_match


@pytest.mark.parametrize("width", [0.1, 6.0])
def test_a_match_is_in_true_sigmas_for_a_point_and_for_smooth_emission(width):
    """Noise alone matches either by one sigma, although it is correlated over several pixels."""
    sky = np.exp(-0.5 * (np.hypot(*np.indices((128, 128)) - 64) / width) ** 2)
    promise = np.zeros_like(sky)
    promise[64, 64] = 1
    sky = np.where(ndimage.maximum_filter(promise, 5), sky, 0)
    rng = np.random.default_rng(0)
    noises = (ndimage.gaussian_filter(rng.normal(size=sky.shape), 2, mode="wrap") for _ in range(150))
    matches = [_best_match(sky, noise, promise) for noise in noises]
    assert np.sqrt(np.mean(np.square(matches))) == pytest.approx(1, abs=0.2)
