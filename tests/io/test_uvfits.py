import numpy as np
import pytest

import kinems
from kinems import InputError


@pytest.mark.parametrize(
    ("name", "pattern", "stokes"),
    [
        ("mojave_0506_2010_07_12", "uvfits/mojave_0506/*2010_07_12.uvf", "IQUV"),
        ("vlba_3c345_43ghz", "uvfits/3C345MAR18.UVP", "IQUV"),
        ("eht_m87_101_lo", "uvfits/eht_m87_2017/SR1*101_lo*", "I"),
    ],
)
def test_uvfits_equals_the_set_that_casa_made_of_it(real, name, pattern, stokes):
    options = {"method": "dirty", "stokes": stokes, "size": 128}
    expected = kinems.image(real.ms(name), output="ms", **options)
    result = kinems.image(real.files(pattern), output="uvfits", **options)
    np.testing.assert_allclose(result.dirty, expected.dirty, atol=1e-4 * float(expected.dirty.max()))
    # CASA labels the EHT's UTC as TAI, which is 37 s ahead.
    assert result.summary["mjd"] == pytest.approx(expected.summary["mjd"], abs=40 / 86400)
    assert result.summary["data"]["stations"] == expected.summary["data"]["stations"]


@pytest.mark.parametrize("share", [0.01, 0.5, 0.98])
def test_a_truncated_file_is_refused(real, tmp_path, share):
    whole = real.files("uvfits/eht_m87_2017/SR1*101_lo*")[0].read_bytes()
    (tmp_path / "cut.uvfits").write_bytes(whole[: int(share * (len(whole) - 5760))])
    with pytest.raises(InputError, match="whole UVFITS"):
        kinems.image("cut.uvfits", method="dirty")


def test_every_epoch_carries_its_own_date(real):
    files = real.files("uvfits/mojave_0506/*.uvf")
    named = np.array([file.stem[-10:].replace("_", "-") for file in files], "datetime64[D]")
    expected = (named - np.datetime64("1858-11-17")).astype(float)
    for inputs in (files[::-1], real.ms("mojave_0506_26epochs_avg")):
        result = kinems.image(inputs, method="dirty", size=32, output="out", overwrite=True)
        np.testing.assert_allclose(result.summary["mjd"], expected + 0.75, atol=0.76)
