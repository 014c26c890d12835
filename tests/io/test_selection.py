import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinems
from kinems import InputError
from kinems.io.reader import open_recording
from kinems.io.selection import Selection
from kinems.io.selection.baselines import select_baselines, uv_limits
from kinems.io.selection.channels import select_channels
from kinems.io.selection.terms import BadTerm
from kinems.io.selection.times import time_limits
from tests.references import C
from tests.selections import WINDOWS, selected, selection_set
from tests.sets import START, at_point, column, dirty, edit, make_set

NAMES = ("ANTENNA1", "ANTENNA2", "FIELD_ID", "SCAN_NUMBER", "DATA_DESC_ID", "TIME", "UVW")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return selection_set(tmp_path_factory.mktemp("selection") / "obs.ms")


@pytest.fixture(scope="module")
def recording(path):
    return open_recording(path)


@pytest.mark.parametrize(
    ("case", "rule"),
    [
        ({"field": "CAL,2"}, "field != 1"),
        ({"scan": "2,5~6"}, "(scan == 2) | (scan >= 5)"),
        ({"antenna": "ea01,ea02&"}, "(a == 1) & (b == 2)"),
        ({"antenna": "ea01;!E04"}, "((a == 1) ^ (b == 1)) & (b != 4)"),
        ({"timerange": "00:10:00~00:20:00"}, "(seconds >= 600) & (seconds <= 1200)"),
        ({"uvrange": ">0.5klambda", "spw": "1"}, "(window == 1) & (length * 1.6e9 / C > 500)"),
    ],
)
def test_rows_follow_the_expression(path, case, rule):
    a, b, field, scan, window, time, uvw = (column(path, name) for name in NAMES)
    columns = {"a": a, "b": b, "field": field, "scan": scan, "window": window, "seconds": time - START}
    expected = eval(rule, columns | {"length": np.hypot(*uvw[:, :2].T), "C": C})
    assert 0 < expected.sum() < len(expected)
    assert selected(path, **case)[0] == np.flatnonzero(expected).tolist()


def test_only_the_selection_is_imaged(monkeypatch):
    monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 300)
    with edit(make_set(windows=(WINDOWS[2], WINDOWS[1]))) as table:
        data, window, scan = (table.getcol(name) for name in ("DATA", "DATA_DESC_ID", "SCAN_NUMBER"))
        data[(window == 1) | (scan < 3)] *= 50
        data[:, [1, 2, 5]] *= 50
        table.putcol("DATA", data)
    result = dirty(spw="0:0;3~4", scan=">2")
    assert at_point(result) == pytest.approx([1], abs=1e-3)
    assert result.summary["data"]["samples_used"] == 4 * 21 * 3


def test_uvfits_takes_the_same_selection_as_its_measurement_set(real):
    selection = {"antenna": "!MK;!1&2", "spw": "2~3", "timerange": ">15:00:00", "uvrange": "<150Mlambda"}
    (uvfits,) = real.files("uvfits/mojave_0506/*2010_07_12*")
    counts = [
        kinems.info(one, **selection)["data"]["usable_samples"]
        for one in (uvfits, real.ms("mojave_0506_2010_07_12"))
    ]
    assert counts[0] == counts[1] < 50320 / 8


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"spw": "7"}, "'7' matches no window"),
        ({"spw": "0:9~12"}, "matches no channel"),
        ({"spw": "0:3~1"}, "backwards"),
        ({"scan": "40"}, "selects no data"),
        ({"scan": "1 OR TRUE"}, "not a list of numbers"),
        ({"antenna": "!ea55"}, "matches none of the antennas ea00"),
        ({"antenna": "ea01", "uvrange": ">1000km"}, "Widen --uvrange"),
        ({"uvrange": "3parsec"}, "klambda"),
        ({"timerange": "10:20"}, "hh:mm:ss"),
        ({"timerange": "2020/02/30/00:00:00"}, "not a date"),
        ({"field": "TARGET,MISSING"}, "matches no fields"),
    ],
)
def test_a_selection_that_is_wrong_or_empty_is_refused(path, case, words, tmp_path):
    with pytest.raises(InputError, match=words):
        dirty(path, **{"field": "1"} | case)
    assert not list(tmp_path.iterdir())


def test_a_blank_expression_selects_everything(recording):
    windows = Selection(spw=" ", scan="").windows(recording, recording.fields, "DATA")
    assert sum(len(window.time) for window in windows) == 1134


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 8), st.integers(1, 3)), min_size=1, max_size=4))
def test_channel_ranges_are_inclusive_and_add_up(recording, ranges):
    text = "1:" + ";".join(f"{first}~{first + more}^{step}" for first, more, step in ranges)
    expected = {n for first, more, step in ranges for n in range(first, min(first + more, 5) + 1, step)}
    assert select_channels(text, recording.spectral_windows)[1].tolist() == sorted(expected)


@given(
    st.lists(
        st.sampled_from([*'019~:;,^*&!@<>[]/+%. e"-', "GHz", "km", "ea01", "00:10:00", "2020/05/31"])
    ).map("".join)
)
def test_any_text_is_read_or_refused(recording, text):
    for parse, *context in (
        (select_channels, recording.spectral_windows),
        (select_baselines, recording),
        (uv_limits, 1e9),
        (time_limits, START, 10.0),
    ):
        try:
            assert len(parse(text, *context))
        except BadTerm as error:
            assert str(error)
