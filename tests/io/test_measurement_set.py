"""Sets as telescopes and converters leave them. Each must give the point's true Stokes parameters."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import FK4, SkyCoord
from astropy.io import fits
from astropy.time import Time
from casacore import tables
from daskms import xds_from_ms

import kinems
from kinems import InputError
from kinems.data.noise import measured_noise
from kinems.io.reader import open_recording, read
from kinems.options.choices import Choices
from tests.sets import (
    CIRCULAR,
    LINEAR,
    START,
    STOKES,
    add_column,
    append,
    at_point,
    change,
    column,
    dirty,
    edit,
    make_set,
    put,
    put_noise,
)  # fmt: skip

B1950 = FK4(obstime=Time(START / 86400, format="mjd"))


def assert_true_sky(vis="obs.ms", **options):
    result = dirty(vis, stokes="IQUV", **options)
    np.testing.assert_allclose(at_point(result), STOKES, atol=1e-4)
    return result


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
    assert at_point(dirty(data_column="data")) == pytest.approx([2.5], abs=1e-3)  # not SIGMA's 2
    with pytest.raises(InputError, match="no filled MODEL_DATA"):
        dirty(data_column="MODEL_DATA")


def test_columns_that_only_some_windows_fill():
    make_set(windows=([1.5e9], [1.4e9, 1.41e9]))
    with edit("obs.ms") as table:
        table.addcols(tables.makearrcoldesc("CORRECTED_DATA", 0j, 2, valuetype="complex"))
        table.addcols(tables.makearrcoldesc("WEIGHT_SPECTRUM", 0.0, 2, valuetype="float"))
        table.putcol("CORRECTED_DATA", 2 * table.getcol("DATA", 126), 126)
        table.putcol("WEIGHT_SPECTRUM", np.ones((126, 5, 4)), 126)  # left from before the channels' averaging
    assert at_point(dirty(field="0", spw="1")) == pytest.approx([2], abs=1e-4)
    with pytest.raises(InputError, match=r"Window 0 .* no CORRECTED_DATA"):
        dirty()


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
        table.putcell("PHASE_DIR", 0, np.array([[1.1, 0.5]]))
    with pytest.raises(InputError, match="phase centre"):
        dirty([make_set(), "b.ms"])


def set_frame(frame):
    with edit(make_set(), "FIELD") as table:
        table.putcolkeyword("PHASE_DIR", "MEASINFO", {"type": "direction", "Ref": frame})


def test_b1950_is_converted_with_its_rotation():
    set_frame("B1950")
    result = dirty(size=1024, cell="6arcsec")
    header = fits.getheader("out-dirty.fits")
    centre = SkyCoord(1.0, 0.5, unit="rad", frame=B1950)
    assert header["CRVAL1"] == pytest.approx(centre.fk5.ra.deg, abs=1e-6)
    image = result.dirty.squeeze()
    found = image.isel(image.argmax(...))
    truth = centre.spherical_offsets_by(*[18, -11] * units.arcmin)
    truth = SkyCoord(truth.ra, truth.dec, frame=B1950)  # or its J2000 frame would inherit the old equinox
    east, north = centre.fk5.spherical_offsets_to(truth.fk5)
    assert (float(found.east), float(found.north)) == pytest.approx((east.arcsec, north.arcsec), abs=3.1)


def test_a_b1950_position_is_where_tclean_puts_it():
    """CASA 6.7 imaged a point at 3C 273's B1950 position, observed in 1989, on 0.02″ J2000 pixels."""
    set_frame("B1950")
    change("TIME", lambda time: np.add(time, 47704 * 86400 - START, out=time))
    with edit("obs.ms", "FIELD") as table:
        table.putcell("PHASE_DIR", 0, np.array([[-3.0257283894, 0.0406433368]]))
    centre = read([open_recording(Path("obs.ms"))], Choices()).source.centre
    assert (centre.ra - 2 * np.pi, centre.dec) == pytest.approx((-3.01456881, 0.03582105), abs=5e-8)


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


def test_a_single_feed_station_gives_only_its_own_hand():
    make_set()
    lone = column("obs.ms", "ANTENNA1") == 0
    change("DATA", lambda data: np.putmask(data, lone[:, None, None] & (np.arange(4) > 0) | (data == 0), 0))
    assert assert_true_sky().summary["data"]["samples_used"] == 3 * (126 - 36)
    assert dirty(stokes="RR").summary["data"]["samples_used"] == 3 * 126
    assert at_point(dirty(stokes="pseudoI")) == pytest.approx([(36 * 1.1 + 90 * 2) / (36 + 90 * 2)], abs=1e-4)


def test_correlations_split_between_descriptions():
    make_set(windows=([1.4e9], [1.4e9]), hands=("RR",))
    with edit("obs.ms", "POLARIZATION") as table:
        append(table, CORR_TYPE=[[8]], NUM_CORR=[1], CORR_PRODUCT=[[[1, 1]]])
    with edit("obs.ms", "DATA_DESCRIPTION") as table:
        table.putcol("POLARIZATION_ID", np.array([0, 1]))
    change("DATA", lambda data: np.multiply(data[126:], 0.9 / 1.1, out=data[126:]))
    assert at_point(dirty()) == pytest.approx([1], abs=1e-4)
    assert at_point(dirty(stokes="LL")) == pytest.approx([0.9], abs=1e-4)


def test_infinite_weights_on_empty_cross_hands_are_left_out():
    make_set()
    put("DATA", np.s_[:60, :, 1:3], 0)
    put("WEIGHT", np.s_[:60, 1:3], np.inf)
    assert assert_true_sky(weighting="briggs").summary["data"]["samples_used"] == 378


@pytest.mark.parametrize("sign", [1, -1])
def test_uvw_opposite_to_the_antenna_positions_is_trusted_with_a_warning(sign, caplog):
    path = kinems.simulate(array="vla", sky="point", noise=0, scans=2, integrations=1).path
    with edit(path, "ANTENNA") as table:
        positions = table.getcol("POSITION")
        table.putcol("POSITION", positions.mean(axis=0) + sign * (positions - positions.mean(axis=0)))
    assert dirty(path, cell=None).summary["peak"] == pytest.approx(1, abs=1e-4)
    assert ("opposite sign" in caplog.text) == (sign < 0)


def test_each_field_may_have_its_own_frame():
    with edit(make_set(fields=("NEW", "OLD")), "FIELD") as table:
        table.addcols(tables.makescacoldesc("PhaseDir_Ref", 0))
        table.putcol("PhaseDir_Ref", np.array([21, 4]))
        frames = {"TabRefTypes": ["J2000", "B1950", "ICRS"], "TabRefCodes": np.array([0, 4, 21], np.uint32)}
        table.putcolkeyword(
            "PHASE_DIR", "MEASINFO", {"type": "direction", "VarRefCol": "PhaseDir_Ref"} | frames
        )
    old = SkyCoord(1.1, 0.5, unit="rad", frame=B1950).fk5
    for field, frame, ra in (("NEW", "ICRS", np.degrees(1.0)), ("OLD", "FK5", old.ra.deg)):
        dirty(field=field)
        header = fits.getheader("out-dirty.fits")
        assert (header["RADESYS"], header["CRVAL1"]) == (frame, pytest.approx(ra, abs=1e-6))


def test_a_moving_centre_is_refused():
    with edit(make_set(), "FIELD") as table:
        table.putcell("PHASE_DIR", 0, np.array([[1.0, 0.5], [1e-7, 0]]))
    with pytest.raises(InputError, match="moving"):
        dirty()


@pytest.mark.parametrize(("array", "alias", "method"), [("vla", "VLBA", "gunet"), ("vlba", "EVLA", "kine")])
def test_baselines_choose_the_method_whatever_the_telescope_is_called(array, alias, method):
    path = kinems.simulate(array=array, scans=4, integrations=1).path
    with edit(path, "OBSERVATION") as table:
        table.putcell("TELESCOPE_NAME", 0, alias)
    assert kinems.info(path)["choices"]["method"]["value"] == method


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_noise_is_measured_whatever_the_weights_claim(scale):
    make_set(windows=(1.4e9 + 1e4 * np.arange(32),))
    put_noise(0.1)
    change("WEIGHT", lambda weight: np.multiply(weight, scale, out=weight))
    assert measured_noise(read([open_recording(Path("obs.ms"))], Choices())).scale == pytest.approx(
        scale**0.5, rel=0.05
    )


def test_short_vlbi_baselines_that_calibration_has_smoothed_do_not_set_the_noise():
    path = kinems.simulate(sky="point", scans=8, integrations=20, noise=0.1).path
    with edit(path) as table:
        data, length = table.getcol("DATA"), np.hypot(*table.getcol("UVW").T[:2])
        short = length < np.quantile(length, 0.1)
        data[short] = data[short].mean(axis=0) + 0.1 * (data[short] - data[short].mean(axis=0))
        table.putcol("DATA", data)
    assert measured_noise(read([open_recording(Path(path))], Choices())).scale == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize(("names", "pads"), [([""] * 7, [""] * 7), (list("0123456"), ["HERA"] * 7)])
def test_stations_without_codes_or_positions_stay_apart(names, pads):
    with edit(make_set(), "ANTENNA") as table:
        table.putcol("NAME", names)
        table.putcol("STATION", pads)
        table.putcol("POSITION", np.zeros((7, 3)))
    assert dirty().summary["data"]["stations"] == list("0123456")


def test_impossible_frequencies_and_times_are_refused():
    with pytest.raises(InputError, match="Window 1 has a frequency"):
        dirty(make_set(windows=([1.4e9], [0.0])))
    assert_true_sky(spw="0")
    put("TIME", 3, np.nan)
    with pytest.raises(InputError, match="TIME"):
        dirty(spw="0")


def test_a_set_without_its_lock_files_is_right_or_refused():
    for lock in Path(make_set()).rglob("table.lock"):
        lock.unlink()
    try:
        assert_true_sky()
    except InputError as error:
        assert "table.lock" in str(error)


def test_nothing_forks_while_a_set_is_open(monkeypatch):
    monkeypatch.delattr("os.fork")
    assert_true_sky(make_set(), channels=1, threads=4)
