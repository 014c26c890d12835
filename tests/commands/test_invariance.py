"""The same observation, stored in other ways, gives the same image."""

import tempfile
from functools import cache

import numpy as np
import pytest
from casacore import tables
from daskms import xds_from_ms
from hypothesis import given, settings
from hypothesis import strategies as st

import kinems
from tests.references import blurred, snr_db
from tests.sets import CODES, LINEAR, edit, make_set, put_noise

STORAGES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "shuffled": st.booleans(),
        "reversed_share": st.sampled_from([0, 0.5, 1]),
        "descending": st.booleans(),
        "linear": st.booleans(),
        "unit": st.sampled_from([1, 1e-9, 1e-3, 1e6]),
        "chunk": st.sampled_from([None, 7, 100]),
    }
)
SCRAMBLED = {"seed": 1, "shuffled": True, "reversed_share": 0.5, "descending": True, "linear": True}
CIRCULAR_TO_LINEAR = np.array([[1, 1, 1, 1], [1j, -1j, 1j, -1j], [-1j, -1j, 1j, 1j], [1, -1, -1, 1]]) / 2


def restored(source, seed, shuffled, reversed_share, descending, linear, unit, chunk):
    """A copy of a set of circular feeds, as a path or as datasets."""
    rng, path = np.random.default_rng(seed), f"{tempfile.mkdtemp(dir='.')}/other.ms"
    with tables.table(str(source), ack=False) as table:
        rows = rng.permutation(table.nrows()) if shuffled else np.arange(table.nrows())
        table.selectrows(rows).copy(path, deep=True, valuecopy=True).close()
    with edit(path) as table:
        names = {"DATA", "FLAG", "UVW", "ANTENNA1", "ANTENNA2", "WEIGHT", "WEIGHT_SPECTRUM"} & set(
            table.colnames()
        )
        values = {name: table.getcol(name) for name in names}
        back = rng.random(len(rows)) < reversed_share
        first, second = values["ANTENNA1"][back], values["ANTENNA2"][back]
        values["ANTENNA1"][back], values["ANTENNA2"][back] = second, first
        values["UVW"][back] *= -1
        values["DATA"][back] = values["DATA"][back][..., [0, 2, 1, 3]].conj()
        values["DATA"] = unit * (values["DATA"] @ CIRCULAR_TO_LINEAR.T if linear else values["DATA"])
        for name, array in values.items():
            array = array / unit**2 if name.startswith("WEIGHT") else array
            table.putcol(name, array[:, ::-1].copy() if descending and array.ndim == 3 else array)
    if descending:
        with edit(path, "SPECTRAL_WINDOW") as table:
            table.putcol("CHAN_FREQ", table.getcol("CHAN_FREQ")[:, ::-1].copy())
    if linear:
        with edit(path, "POLARIZATION") as table:
            table.putcell("CORR_TYPE", 0, np.array([CODES[name] for name in LINEAR]))
    return xds_from_ms(path, chunks={"row": chunk}) if chunk else path


@cache
def dirty_reference(folder):
    path = make_set(
        folder / "reference.ms", windows=(1.0e9 + 1e7 * np.arange(14), 1.4e9 + 2e7 * np.arange(14))
    )
    put_noise(0.3, path)
    with edit(path) as table:
        table.putcol("FLAG", np.repeat(np.random.default_rng(0).random((252, 14, 1)) < 0.2, 4, axis=2))
    return path, briggs(path)


def briggs(vis):
    options = {"size": 64, "cell": "1arcmin", "stokes": "IQUV", "overwrite": True, "no_report": True}
    return kinems.image(vis, method="dirty", output="out", **options)


@settings(max_examples=15)
@given(storage=STORAGES)
def test_the_dirty_image(storage, tmp_path_factory):
    path, expected = dirty_reference(tmp_path_factory.getbasetemp())
    result = briggs(restored(path, **storage))
    np.testing.assert_allclose(result.dirty / storage["unit"], expected.dirty, atol=2e-5)
    np.testing.assert_allclose(result.psf, expected.psf, atol=2e-5)


@pytest.mark.parametrize(
    ("array", "options", "agreement"),
    [("vla", {"size": 96}, 50), ("vlba", {"size": 64, "cell": "100uas", "gains": "none"}, 30)],
)
def test_the_model_of_each_method(array, options, agreement):
    """kine's fit magnifies rounding errors, so its models agree only to well within the noise."""
    size = "160uas" if array == "vlba" else None
    path = kinems.simulate(array=array, fwhm=size, channels=2, scans=12, integrations=2).path
    expected, again = (kinems.image(path, overwrite=True, **options) for _ in range(2))
    assert (again.model == expected.model).all() and (again.image == expected.image).all()
    other = kinems.image(restored(path, **SCRAMBLED, unit=1e-3, chunk=500), **options)
    assert snr_db(*(blurred(one.squeeze(), 3) for one in (expected.model, 1e3 * other.model))) > agreement
