import shutil

import pytest

from kinems import InputError
from tests.selections import CASES, selected, selection_set

pytestmark = pytest.mark.peers

MSSELECT = """
    import casatools
    names = {"timerange": "time", "uvrange": "uvdist", "antenna": "baseline"}
    table, result = casatools.table(), []
    table.open(path + "/DATA_DESCRIPTION")
    windows = table.getcol("SPECTRAL_WINDOW_ID")
    table.open(path)
    windows = windows[table.getcol("DATA_DESC_ID")]
    table.close()
    for case in cases:
        ms = casatools.ms()
        ms.open(path)
        try:
            if not ms.msselect({"spw": "*"} | {names.get(name, name): text for name, text in case.items()}):
                raise RuntimeError("no rows")
        except RuntimeError as error:
            result.append(str(error))
        else:
            rows, ranges = ms.range(["rows"])["rows"], ms.msselectedindices()["channel"]
            channels = {}
            for window, first, last, step in ranges.tolist():
                if window in windows[rows]:
                    channels[window] = sorted({*channels.get(window, ()), *range(first, last + 1, step)})
            result.append((sorted(rows.tolist()), channels))
        ms.close()
"""
REAL = {
    "alma_mssel_small": [
        {"field": "J1423*"}, {"spw": "*FULL_RES:10~20^5"}, {"antenna": "!DA6*"}, {"antenna": "@P40*"},
        {"uvrange": "50~200klambda"}, {"scan": "3", "spw": "2"},
    ],
    "mojave_0506_2010_07_12": [
        {"antenna": "1&2"}, {"antenna": "!MK"}, {"antenna": "0"}, {"antenna": "2~4&"},
        {"spw": "2~3", "uvrange": ">100Mlambda"}, {"scan": "2,4~5"}, {"timerange": "15:00:00~18:00:00"},
        {"antenna": "FD&LA,KP"}, {"scan": ">6", "timerange": "<20:30:00"},
    ],
    "wsrt_3c343": [{"spw": "0:3~9^3"}, {"spw": "0:1.1751~1.178GHz"}, {"antenna": "RT0&RT*"}],
}  # fmt: skip


def differences(peers, path, cases):
    found = {}
    for case, theirs in zip(cases, peers.python(MSSELECT, path=path, cases=cases), strict=True):
        try:
            ours = selected(path, **case)
        except InputError as error:
            ours = str(error)
        if ours != theirs:
            found[str(case)] = [
                one if isinstance(one, str) else (len(one[0]), str(one[1])[:90]) for one in (ours, theirs)
            ]
    return "\n".join(f"{case}: kinems {ours}, CASA {theirs}" for case, (ours, theirs) in found.items())


def test_rows_and_channels_are_those_of_msselect(peers):
    assert not (report := differences(peers, selection_set(), CASES)), report


@pytest.mark.parametrize("name", REAL)
def test_real_sets(peers, real, name):
    shutil.copytree(real.ms(name), "real.ms")
    assert not (report := differences(peers, "real.ms", REAL[name])), report
