"""Which scans, windows, stations and pointings of a Measurement Set go into an image."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.coordinates import SkyOffsetFrame as Offsets
from astropy.io import fits
from casacore import tables
from daskms import xds_from_ms

import kinems
from kinems import InputError
from kinems.io.reader import open_recording, read
from kinems.io.selection import Selection
from kinems.options.choices import Choices
from tests.references import C
from tests.sets import (
    ARCSEC,
    EAST,
    NORTH,
    STOKES,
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

MODES = [
    "OBSERVE_TARGET#ON_SOURCE",
    "CALIBRATE_ATMOSPHERE#ON_SOURCE,CALIBRATE_WVR#ON_SOURCE",
    "CALIBRATE_PHASE#ON_SOURCE,CALIBRATE_WVR#ON_SOURCE",
]


def scale(rows, factor, path="obs.ms"):
    change("DATA", lambda data: data.__setitem__(rows, data[rows] * factor), path)


def set_with_intents():
    """A calibrator of 1 Jy and a target of 2 Jy. Each has two atmosphere scans, which show half the flux."""
    with edit(make_set(fields=("CAL", "TARGET")), "STATE") as table:
        append(table, OBS_MODE=MODES)
    atmosphere = column("obs.ms", "SCAN_NUMBER") <= 2
    put("STATE_ID", ..., np.where(atmosphere, 1, 2 - 2 * column("obs.ms", "FIELD_ID")))
    scale(atmosphere, 0.5)


@pytest.mark.parametrize(
    ("options", "flux"),
    [
        ({}, 2),
        ({"field": "CAL"}, 1),
        ({"intent": "*PHASE*"}, 1),
        ({"intent": "CALIBRATE_WVR#ON_SOURCE", "field": "CAL"}, 5 / 6),
        ({"intent": "*ATMOS*,*TARGET*", "field": "TARGET"}, 10 / 6),
    ],
)
def test_intents_choose_the_field_and_its_scans(options, flux):
    set_with_intents()
    assert at_point(dirty(**options)) == pytest.approx([flux], abs=1e-3)


def test_a_selection_that_intents_empty_says_so():
    set_with_intents()
    with pytest.raises(InputError, match="matches none of the intents CALIBRATE_ATMOSPHERE"):
        dirty(intent="*FLUX*")
    with pytest.raises(InputError, match=r"--intent '\*'"):
        dirty(scan="1")
    with pytest.raises(InputError, match="records no scan intents"):
        dirty(make_set("plain.ms"), intent="*TARGET*")


def test_intents_apply_to_datasets_that_a_script_holds():
    set_with_intents()
    held = [dataset.drop_vars("STATE_ID") for dataset in xds_from_ms("obs.ms")]
    assert at_point(dirty(held)) == pytest.approx([2], abs=1e-3)
    atmosphere = xds_from_ms("obs.ms", taql_where="FIELD_ID == 1 AND STATE_ID == 1")
    assert at_point(dirty(atmosphere)) == pytest.approx([1], abs=1e-3)


def test_a_field_without_intents_may_be_a_target_too():
    set_with_intents()
    put("STATE_ID", column("obs.ms", "FIELD_ID") == 0, -1)
    with pytest.raises(InputError, match="has 2 fields"):
        dirty()


def test_the_logged_field_chooses_the_same_data():
    set_with_intents()
    with edit("obs.ms", "FIELD") as table:
        table.putcol("NAME", ["3C 48"] * 2)
    assert kinems.info("obs.ms")["choices"]["field"]["value"] == "1"


def test_optional_subtables_may_be_missing():
    with edit(make_set()) as table:
        table.putcol("STATE_ID", np.zeros(table.nrows(), int))
        for name in ("STATE", "FEED"):
            table.removekeyword(name)
    assert at_point(dirty()) == pytest.approx([1], abs=1e-4)


@pytest.mark.parametrize(("spw", "flux"), [(None, 1), ("*:0", 1), ("*CH_AVG", 0.1), ("0,2", 0.7)])
def test_almas_auxiliary_windows_are_imaged_only_by_name(spw, flux):
    with edit(make_set(windows=([1.4e9, 1.41e9], [1.405e9], [1.5e9])), "SPECTRAL_WINDOW") as table:
        table.putcol("NAME", ["X1#ALMA_RB_03#BB_1#SW-01#FULL_RES", "X1#BB_1#SW-01#CH_AVG", "WVR#NOMINAL"])
    tables.taql("UPDATE obs.ms SET DATA = DATA / 10 WHERE DATA_DESC_ID > 0").close()
    assert at_point(dirty(spw=spw)) == pytest.approx([flux], abs=1e-3)


def list_feeds(linear, window=-1):
    """Circular feeds, except on the `linear` antennas in one window."""
    with edit("obs.ms", "FEED") as table:
        for antenna in range(7):
            append(table, ANTENNA_ID=[antenna], SPECTRAL_WINDOW_ID=[window if antenna in linear else -1])
            table.putcell("POLARIZATION_TYPE", antenna, list("XY" if antenna in linear else "RL"))


@pytest.mark.parametrize("hands", [("RR", "RL", "LR", "LL"), ("RR", "LL")])
@pytest.mark.parametrize("converted", [True, False])
def test_a_linear_station_is_kept_only_if_its_data_were_converted(hands, converted):
    make_set(hands=("RR", "RL", "LR", "LL"), path="full.ms")
    make_set(hands=hands)
    list_feeds([0])
    if not converted:
        rows = column("obs.ms", "ANTENNA1") == 0
        circular = column("full.ms", "DATA")[rows].reshape(-1, 3, 2, 2)
        mixed = (np.array([[1, 1], [-1j, 1j]]) / np.sqrt(2) @ circular).reshape(-1, 3, 4)
        put("DATA", rows, mixed[..., [0, 3]] if len(hands) == 2 else mixed)
    put_noise(0.02)
    result = dirty(stokes="IQUV" if len(hands) == 4 else "I")
    assert at_point(result) == pytest.approx(STOKES[: len(hands) if len(hands) == 4 else 1], abs=0.005)
    assert ("ea00" in result.summary["data"]["stations"]) == converted


def test_polconverted_alma_stays_in_eht_data(real):
    options = {"stokes": "IQUV", "cell": "4uas", "size": 16}
    (original,) = real.files("uvfits/eht_m87_leakage/101_lo_uncorrected.uvfits")
    with fits.open(shutil.copyfile(original, "eht.uvfits"), mode="update") as hdus:
        stations = hdus["AIPS AN"].data
        stations["POLTYA"][stations["ANNAME"] == "AA"] = "X"
    assert "X" in {feed.hand for feed in open_recording(Path("eht.uvfits")).feeds}
    np.testing.assert_array_equal(dirty("eht.uvfits", **options).dirty, dirty(original, **options).dirty)


@pytest.mark.parametrize(
    ("linear", "window", "samples"), [([0], 1, 126 + 90), ([0], 5, 252), (range(7), -1, 252)]
)
def test_feeds_count_only_in_their_own_window_and_against_others(linear, window, samples):
    make_set(windows=([1.4e9], [1.5e9]), hands=("RR",))  # one hand cannot show a conversion
    list_feeds(linear, window)
    assert dirty().summary["data"]["samples_used"] == samples


def test_an_antenna_without_data_changes_nothing():
    with edit(make_set(), "ANTENNA") as table:
        append(table, NAME=["ea00", "far"], POSITION=[table.getcell("POSITION", 0), [6e6, 0, 0]])
        table.putcell("POSITION", 0, np.zeros(3))
    change("ANTENNA1", lambda first: np.putmask(first, first == 0, 7))
    assert not open_recording(Path("obs.ms")).is_vlbi
    assert sorted(dirty().summary["data"]["stations"]) == [f"ea0{n}" for n in range(7)]


def repoint(path, field, east, north):
    """Phases a field to a centre so many arcseconds from the first field's, with astropy's geometry."""
    old = SkyCoord(1.0, 0.5, unit="rad")
    new = SkyCoord(east, north, unit="arcsec", frame=Offsets(origin=old)).icrs

    def axes(centre):
        corners = SkyCoord([90, 0, 0], [0, 90, 0], unit="deg", frame=Offsets(origin=centre))
        return corners.icrs.cartesian.xyz.value.T

    cosines = np.array([EAST, NORTH]) * 60 * ARCSEC
    star = np.r_[cosines, np.sqrt(1 - cosines @ cosines)] @ axes(old)
    rows = column(path, "FIELD_ID") == field
    baselines = column(path, "UVW")[rows] @ axes(old)
    fringe = np.exp(2j * np.pi / C * np.outer(baselines @ (star - axes(new)[2]), [1.40e9, 1.41e9, 1.42e9]))
    change("DATA", lambda data: data.__setitem__(rows, fringe[..., None]), path)
    change("UVW", lambda uvw: uvw.__setitem__(rows, baselines @ axes(new).T), path)
    with edit(path, "FIELD") as table:
        for name in ("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"):
            table.putcell(name, field, np.array([[new.ra.rad, new.dec.rad]]))


@pytest.mark.parametrize("joined", [False, True])
def test_nearby_centres_are_rephased(joined):
    inputs = [make_set(fields=("A", "A"))] if joined else [make_set(), make_set("b.ms")]
    repoint(inputs[-1], int(joined), 120, -90)
    result = dirty(inputs)
    assert at_point(result) == pytest.approx([1], abs=1e-4)
    assert result.summary["data"]["samples_used"] == 2 * 378


def add_sources(path, *rows):
    with tables.default_ms_subtable("SOURCE", f"{path}/SOURCE", tables.complete_ms_desc("SOURCE")) as table:
        for source, window, rest in rows:
            append(table, SOURCE_ID=[source], SPECTRAL_WINDOW_ID=[window], REST_FREQUENCY=[rest])
    with edit(path) as main:
        main.putkeyword("SOURCE", f"Table: {Path(path, 'SOURCE').resolve()}")


@pytest.mark.parametrize(("spw", "rest", "frame"), [("0", 1.42e9, "TOPOCENT"), ("1", 1.665e9, "CMBDIPOL")])
def test_each_window_has_its_own_rest_frequency_and_frame(spw, rest, frame):
    make_set(windows=([1.4e9], [1.6e9]))
    add_sources("obs.ms", (0, -1, [9e9]), (3, -1, [1.42e9]), (3, 1, [1.665e9, 1.667e9]))
    with edit("obs.ms", "FIELD") as fields, edit("obs.ms", "SPECTRAL_WINDOW") as spectral:
        fields.putcell("SOURCE_ID", 0, 3)
        spectral.putcell("MEAS_FREQ_REF", 1, 8)
    source = read([open_recording(Path("obs.ms"))], Choices(), selection=Selection(spw=spw)).source
    assert (source.rest_frequency, source.spectral_frame) == (rest, frame)


def test_a_cube_brings_its_windows_to_one_frame():
    """The Sun moves at 20 km/s through the LSRK, towards 18h +30° of B1900."""
    apex = SkyCoord("18h", "30d", frame="fk4", equinox="B1900").icrs
    approach = 20e3 * np.cos(apex.separation(SkyCoord(1.0, 0.5, unit="rad")).rad)
    channels = 1.4e9 + 1e4 * np.arange(3)
    for name, code, frequency in (("lsrk.ms", 1, channels), ("bary.ms", 3, channels * (1 + approach / C))):
        with edit(make_set(name, windows=[frequency]), "SPECTRAL_WINDOW") as table:
            table.putcell("MEAS_FREQ_REF", 0, code)
            table.putcell("CHAN_WIDTH", 0, np.full(3, 1e4))
    cube = dirty(["lsrk.ms", "bary.ms"], channels=0)
    np.testing.assert_allclose(cube.dirty.frequency, channels, rtol=0, atol=10)
    assert cube.summary["data"]["samples_used"] == 2 * 378


def test_the_rest_frequency_is_that_of_the_tracked_line():
    add_sources(make_set(), (0, 0, [1.665e9, 1.667e9]))
    with tables.default_ms_subtable("DOPPLER", "obs.ms/DOPPLER") as table:
        append(table, DOPPLER_ID=[0], SOURCE_ID=[0], TRANSITION_ID=[1])
    with edit("obs.ms") as main, edit("obs.ms", "SPECTRAL_WINDOW") as spectral:
        main.putkeyword("DOPPLER", f"Table: {Path('obs.ms/DOPPLER').resolve()}")
        spectral.addcols(tables.makescacoldesc("DOPPLER_ID", 0))
    assert read([open_recording(Path("obs.ms"))], Choices()).source.rest_frequency == 1.667e9
