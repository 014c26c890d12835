import numpy as np
import pytest

import kinems
from tests import references
from tests.real_data import CLEAN_IMAGE, M87, M87_DAYS


def assert_ring(image):
    diameter, centre = references.ring(image, 2)
    assert 38 <= diameter <= 46
    assert centre < 0.3
    assert references.share_within(image, 36 / 2) > 0.75  # a ghost ring would lie outside


def test_m87_is_a_ring(real):
    assert_ring(kinems.image(real.ms("eht_m87_101_lo"), **M87).model.to_numpy()[0, 0, 0])


def test_m87_is_a_ring_on_each_of_four_days(real):
    video = kinems.image(real.files(M87_DAYS), **M87).model
    assert np.floor(video.time).values.tolist() == [57848, 57849, 57853, 57854]
    for frame in video.to_numpy()[:, 0, 0]:
        assert_ring(frame)


def test_a_mojave_epoch_matches_its_published_image(real):
    result = kinems.image(real.ms("mojave_0506_2010_07_12"), output="out")
    assert references.against_clean("out-model.fits", real.files(CLEAN_IMAGE)[0]) > 25
    assert result.summary["flux"] == pytest.approx(0.416, rel=0.05)


@references.needs("wsclean")
def test_3c345_is_polarised_as_wsclean_finds(real):
    path = real.ms("vlba_3c345_43ghz")
    (fraction, angle), (peer_fraction, peer_angle) = references.core_polarisations(
        kinems.image(path, stokes="IQUV", steps=500).image, path
    )
    assert references.angle_between(angle, peer_angle) < 5
    assert fraction == pytest.approx(peer_fraction, rel=0.15)
