import shutil

import pytest

from tests.selections import CASES, selected, selection_set

pytestmark = pytest.mark.peers

# After msselect, CASA's calls that list rows fail at random, but its counts do not. So it counts its own
# rows, and then those of them that kinems chose too, which are marked in FEED1.
MSSELECT = """
    import casatools, numpy as np
    names = {"timerange": "time", "uvrange": "uvdist", "antenna": "baseline", "intent": "scanintent"}
    table, result = casatools.table(), []
    for case, rows in zip(cases, chosen):
        table.open(path, nomodify=False)
        table.putcol("FEED1", np.isin(np.arange(table.nrows()), rows).astype(int))
        table.close()
        ms = casatools.ms()
        ms.open(path)
        assert ms.msselect({"spw": "*"} | {names.get(name, name): text for name, text in case.items()}), case
        count, channels = ms.nrow(True), {}
        for window, first, last, step in ms.msselectedindices()["channel"].tolist():
            channels[window] = sorted({*channels.get(window, ()), *range(first, last + 1, step)})
        ms.selecttaql("FEED1 == 1")
        result.append((count, ms.nrow(True), channels))
        ms.close()
"""
REAL = {
    "alma_mssel_small": [
        {"field": "J1423*"}, {"spw": "*FULL_RES:10~20^5"}, {"antenna": "!DA6*"}, {"antenna": "@P40*"},
        {"uvrange": "50~200klambda"}, {"scan": "3", "spw": "2"}, {"intent": "*PHASE*"},
        {"intent": "CALIBRATE_WVR#OFF_SOURCE"}, {"intent": "*DELAY*,CALIBRATE_ATM*ON_SOURCE"},
    ],
    "mojave_0506_2010_07_12": [
        {"antenna": "1&2"}, {"antenna": "!MK"}, {"antenna": "0"}, {"antenna": "2~4&"},
        {"spw": "2~3", "uvrange": ">100Mlambda"}, {"scan": "2,4~5"}, {"timerange": "15:00:00~18:00:00"},
        {"antenna": "FD&LA,KP"}, {"scan": ">6", "timerange": "<20:30:00"},
    ],
    "wsrt_3c343": [{"spw": "0:3~9^3"}, {"spw": "0:1.1751~1.178GHz"}, {"antenna": "RT0&RT*"}],
}  # fmt: skip


def differences(peers, path, cases):
    ours = [selected(path, **case) for case in cases]
    theirs = peers.python(MSSELECT, path=path, cases=cases, chosen=[rows for rows, _ in ours])
    return "\n".join(
        f"{case}: kinems {len(rows)} rows, CASA {count}, both {shared}; channels {channels}, CASA {casa}"
        for case, (rows, channels), (count, shared, casa) in zip(cases, ours, theirs, strict=True)
        if not (len(rows) == count == shared and channels.items() <= casa.items())
    )


def test_rows_and_channels_are_those_of_msselect(peers):
    assert not (report := differences(peers, selection_set(), CASES)), report


@pytest.mark.parametrize("name", REAL)
def test_real_sets(peers, real, name):
    shutil.copytree(real.ms(name), "real.ms")
    assert not (report := differences(peers, "real.ms", REAL[name])), report


def test_the_comparison_counts_only_shared_rows(peers):
    rows, _ = selected(path := selection_set(), scan="2")
    ((count, shared, _),) = peers.python(MSSELECT, path=path, cases=[{"scan": "2~3"}], chosen=[rows])
    assert (count, shared) == (2 * len(rows), len(rows))
