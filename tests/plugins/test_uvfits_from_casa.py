"""A set that CASA exports as UVFITS gives the same cube as the set itself."""

import numpy as np
import pytest
from astropy.io import fits

from tests.sets import add_feeds, dirty, edit, make_set

pytestmark = pytest.mark.peers

EXPORT = """
    import casatasks
    casatasks.exportuvfits("obs.ms", "obs.uvfits", datacolumn="data", multisource=multisource)
"""


@pytest.mark.parametrize(("step", "multisource"), [(1e7, True), (-1e7, True), (-1e7, False)])
def test_channels_and_their_frame_survive(peers, step, multisource):
    make_set(windows=[first + step * np.arange(3) for first in (1.4e9, 1.5e9)])
    with edit("obs.ms", "SPECTRAL_WINDOW") as table:
        table.putcol("CHAN_WIDTH", np.full((2, 3), step))
        table.putcol("MEAS_FREQ_REF", np.array([1, 1]))
    add_feeds("obs.ms")
    peers.python(EXPORT, multisource=multisource)
    expected, found = (dirty(name, channels=0).dirty for name in ("obs.ms", "obs.uvfits"))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(found.frequency, expected.frequency, atol=1)
    assert fits.getheader("out-dirty.fits")["SPECSYS"] == "LSRK"
