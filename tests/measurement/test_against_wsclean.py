import numpy as np
import pytest

import kinems
from tests.references import needs, wsclean

pytestmark = needs("wsclean")
WEIGHTINGS = ["natural", "uniform", "briggs"]


def compare(path, size, cell, weighting, **options):
    reference = wsclean(path, "ws", size, cell, "-weight", weighting, *["0"] * (weighting == "briggs"))
    grid = {"size": size, "cell": f"{cell}arcsec", "weighting": weighting, "robust": 0}
    result = kinems.image(path, method="dirty", **grid, **options)
    for name in ("dirty", "psf"):
        expected = reference(name)
        np.testing.assert_allclose(getattr(result, name).squeeze(), expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_simulated_meerkat_field(weighting):
    path = kinems.simulate(array="meerkat", fwhm="60arcsec", channels=3, scans=4, integrations=1).path
    compare(path, 512, 2.5, weighting)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_alma(real, weighting):
    compare(real.ms("alma_hd142527_b9"), 256, 0.03, weighting, hand_weights="smaller")
