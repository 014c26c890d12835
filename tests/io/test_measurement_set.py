"""Sets as telescopes and converters leave them. Each must give the point's true Stokes parameters."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from casacore import tables
from daskms import xds_from_ms

import kinems
from kinems import InputError
from tests.sets import (
    CIRCULAR,
    LINEAR,
    START,
    STOKES,
    add_column,
    append,
    at_point,
    column,
    dirty,
    edit,
    make_set,
)  # fmt: skip


def assert_true_sky(vis="obs.ms", **options):
    result = dirty(vis, stokes="IQUV", **options)
    np.testing.assert_allclose(at_point(result), STOKES, atol=1e-4)
    return result


def change(name, function, path="obs.ms"):
    """`function` alters the column's array in place."""
    values = column(path, name)
    function(values)
    with edit(path) as table:
        table.putcol(name, values)


def put(name, where, value):
    change(name, lambda values: values.__setitem__(where, value))


@pytest.mark.parametrize("hands", [CIRCULAR, LINEAR, ("LL", "RR", "LR", "RL"), ("XX", "YY", "XY", "YX")])
def test_any_feed_basis_and_correlation_order(hands):
    assert_true_sky(make_set(hands=hands))


def test_unequal_and_descending_windows_keep_their_own_frequencies():
    result = assert_true_sky(make_set(windows=([1.5e9, 1.45e9, 1.4e9], [0.9e9, 1e9], [1.1e9, 1.2e9, 1.3e9])))
    assert result.summary["data"]["samples_used"] == 126 * 8


def test_data_description_need_not_equal_the_window():
    make_set(windows=([1e9, 1.1e9], [1.4e9, 1.5e9]))
    change("DATA_DESC_ID", lambda ids: np.subtract(1, ids, out=ids))
    with edit("obs.ms", "DATA_DESCRIPTION") as table:
        table.putcol("SPECTRAL_WINDOW_ID", np.array([1, 0]))
    assert_true_sky()


@pytest.mark.parametrize("chunk", [50, 10**6])
def test_row_order_and_chunk_size_change_nothing(chunk, monkeypatch):
    make_set(windows=([1e9, 1.1e9], [1.4e9, 1.5e9]))
    expected = dirty(weighting="briggs").dirty
    with tables.table("obs.ms", ack=False) as table:
        table.selectrows(np.random.default_rng(0).permutation(table.nrows())).copy(
            "mixed.ms", deep=True
        ).close()
    monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 8 * chunk)
    monkeypatch.setattr("kinems.core.chunks.CHUNK_SAMPLES", 4 * chunk)
    np.testing.assert_allclose(dirty("mixed.ms", weighting="briggs").dirty, expected, atol=1e-4)


def test_reversed_baselines():
    make_set()
    expected = dirty(stokes="IQUV", weighting="uniform").dirty
    first, second, data, uvw = (column("obs.ms", n)[::2] for n in ("ANTENNA1", "ANTENNA2", "DATA", "UVW"))
    swapped = {"ANTENNA1": second, "ANTENNA2": first, "UVW": -uvw, "DATA": data[..., [0, 2, 1, 3]].conj()}
    for name, values in swapped.items():
        put(name, np.s_[::2], values)
    np.testing.assert_allclose(dirty(stokes="IQUV", weighting="uniform").dirty, expected, atol=1e-4)


def test_every_kind_of_bad_sample_is_dropped_and_counted():
    make_set()
    put("DATA", np.s_[:7], 1e6)
    put("FLAG", 0, True)
    put("DATA", 0, np.nan)
    put("FLAG_ROW", 1, True)
    put("ANTENNA2", 2, column("obs.ms", "ANTENNA1")[2])
    put("WEIGHT", np.s_[3:6], np.array([0, -1, np.inf])[:, None])
    put("FLAG", np.s_[6, :, 0], True)
    put("DATA", 7, np.nan)
    put("UVW", 8, np.nan)
    put("DATA", 9, 0)
    result = dirty()
    assert at_point(result) == pytest.approx([1], abs=1e-4)
    assert result.summary["data"]["samples_dropped"] == {
        "autocorrelation": 3, "flagged": 6, "one hand flagged": 3, "bad weight": 9, "not finite": 6,
        "exact zero": 3,
    }  # fmt: skip


def test_a_flagged_cross_hand_does_not_cost_stokes_i():
    make_set()
    put("FLAG", np.s_[..., 1], True)
    assert dirty().summary["data"]["samples_dropped"] == {}
    with pytest.raises(InputError, match="Stokes Q and U"):
        dirty(stokes="IQUV")


def test_pseudo_i_keeps_a_single_good_hand():
    make_set()
    put("FLAG", np.s_[..., 3], True)
    with pytest.raises(InputError, match="pseudoI"):
        dirty()
    assert at_point(dirty(stokes="pseudoI")) == pytest.approx([1.1], abs=1e-4)


def test_missing_hands_are_named():
    assert at_point(dirty(make_set(hands=("LL",)))) == pytest.approx([0.9], abs=1e-4)
    with pytest.raises(InputError, match="Q, U cannot be formed from RR, LL"):
        dirty(make_set("two.ms", hands=("RR", "LL")), stokes="IQUV")


def test_mixed_feeds_refuse_polarisation():
    make_set()
    with edit("obs.ms", "FEED") as table:
        table.addrows(2)
        table.putcell("POLARIZATION_TYPE", 0, ["R", "L"])
        table.putcell("POLARIZATION_TYPE", 1, ["X", "Y"])
    with pytest.raises(InputError, match="linear feeds and some circular"):
        dirty(stokes="IQUV")


def test_hand_weights_combine_as_an_inverse_variance():
    make_set()
    change("DATA", lambda data: np.multiply(data[:63], 3, out=data[:63]))
    put("WEIGHT", np.s_[:63, 0], 9)
    assert at_point(dirty()) == pytest.approx([(3 * 3.6 + 2) / 5.6], abs=1e-4)
    assert at_point(dirty(hand_weights="smaller")) == pytest.approx([2], abs=1e-4)


def test_columns_and_their_weights():
    make_set()
    data = column("obs.ms", "DATA")
    tripled = data * np.repeat([3, 1], 63)[:, None, None]
    with edit("obs.ms") as table:
        table.putcol("DATA", tripled)
        add_column(table, "CORRECTED_DATA", 2 * tripled)
        add_column(table, "WEIGHT_SPECTRUM", np.repeat([3.0, 1.0], 63)[:, None, None] * np.ones(data.shape))
    assert at_point(dirty()) == pytest.approx([5], abs=1e-3)
    assert at_point(dirty(data_column="data")) == pytest.approx([2], abs=1e-3)  # SIGMA goes with DATA
    with pytest.raises(InputError, match="no filled MODEL_DATA"):
        dirty(data_column="MODEL_DATA")


def test_unfilled_columns_are_passed_over():
    make_set()
    with edit("obs.ms") as table:
        table.addcols(tables.makearrcoldesc("CORRECTED_DATA", 0j, 2, valuetype="complex"))
        table.addcols(tables.makearrcoldesc("WEIGHT_SPECTRUM", 0.0, 2, valuetype="float"))
    assert_true_sky()


@pytest.mark.parametrize("field", ["1", "it's <b>", "IT*"])
def test_a_field_is_chosen_by_number_name_or_pattern(field):
    assert at_point(dirty(make_set(fields=("CAL", "it's <b>")), field=field)) == pytest.approx([2], abs=1e-3)


def test_several_sets_are_combined():
    assert at_point(dirty([make_set(), make_set("b.ms", scale=3)])) == pytest.approx([2], abs=1e-4)


def test_sets_with_other_phase_centres_are_refused():
    with edit(make_set("b.ms"), "FIELD") as table:
        table.putcell("PHASE_DIR", 0, np.array([[1.01, 0.5]]))
    with pytest.raises(InputError, match="phase centre"):
        dirty([make_set(), "b.ms"])


def set_frame(frame):
    with edit(make_set(), "FIELD") as table:
        table.putcolkeyword("PHASE_DIR", "MEASINFO", {"type": "direction", "Ref": frame})


def test_b1950_is_converted_with_its_rotation():
    set_frame("B1950")
    result = dirty(size=1024, cell="6arcsec")
    header = fits.getheader("out-dirty.fits")
    centre = SkyCoord(1.0, 0.5, unit="rad", frame="fk4")
    assert header["CRVAL1"] == pytest.approx(centre.fk5.ra.deg, abs=1e-6)
    image = result.dirty.squeeze()
    found = image.isel(image.argmax(...))
    truth = centre.spherical_offsets_by(*[18, -11] * units.arcmin)
    truth = SkyCoord(truth.ra, truth.dec, frame="fk4")  # or its J2000 frame would inherit the old equinox
    east, north = centre.fk5.spherical_offsets_to(truth.fk5)
    assert (float(found.east), float(found.north)) == pytest.approx((east.arcsec, north.arcsec), abs=3.1)


def test_a_horizon_frame_is_refused():
    set_frame("AZEL")
    with pytest.raises(InputError, match="AZEL"):
        dirty()


def test_tai_becomes_utc():
    with edit(make_set()) as table:
        table.putcolkeyword("TIME", "MEASINFO", {"type": "epoch", "Ref": "TAI"})
    assert dirty().summary["mjd"][0] * 86400 == pytest.approx(START + 1500 - 37, abs=1e-3)


def test_stations_are_named_by_code_and_counted_once():
    with edit(make_set(), "ANTENNA") as table:
        table.putcol("STATION", table.getcol("NAME"))
        append(table, STATION=["ea06", "idle"], POSITION=table.getcol("POSITION")[[6, 0]])
        table.putcol("NAME", list(map(str, range(9))))
    change("ANTENNA2", lambda second: np.putmask(second[63:], second[63:] == 6, 7))
    assert dirty().summary["data"]["stations"] == [f"ea0{n}" for n in range(7)]


def test_a_short_subtable_is_refused():
    make_set()
    put("DATA_DESC_ID", 5, 2)
    with pytest.raises(InputError, match=r"table\.lock"):
        dirty()


def test_datasets_that_a_script_holds():
    datasets = xds_from_ms(make_set())
    doubled = [dataset.assign(DATA=2 * dataset.DATA) for dataset in datasets]
    assert at_point(dirty(doubled)) == pytest.approx([2], abs=1e-4)


def test_a_replaced_set_is_read_afresh():
    kept = dirty(make_set())
    shutil.rmtree("obs.ms")
    assert at_point(dirty(make_set(scale=5))) == pytest.approx(5 * at_point(kept), abs=1e-3)


def test_reading_changes_no_file():
    path = Path(make_set("with space.ms"))

    def contents():
        return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}

    before = contents()
    assert_true_sky(f"{path}/")
    assert contents() == before


def test_info_lists_fields_and_what_image_would_do():
    report = kinems.info(make_set(fields=("CAL", "TARGET"), windows=([1e9], [1.4e9, 1.5e9])))
    assert [field["name"] for field in report["inputs"][0]["fields"]] == ["CAL", "TARGET"]
    assert [window["channels"] for window in report["inputs"][0]["windows"]] == [1, 2]
    assert "--field" in report["refusal"]
    assert {"cell", "size", "method"} <= kinems.info("obs.ms", field="CAL")["choices"].keys()
