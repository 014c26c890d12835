"""Selection expressions, and the rows and channels that kinems finds for them."""

from pathlib import Path

import numpy as np

from kinems.io.reader import open_recording
from kinems.io.selection import Selection, matching_fields
from tests.sets import edit, make_set

WINDOWS = (1.40e9 + 1e7 * np.arange(4), 1.60e9 + 1e7 * np.arange(6), 1.90e9 - 1e7 * np.arange(6))
EXPRESSIONS = {
    "field": ["1", "0~1", "TARGET", "TAR*", "0,2", "CAL,TARGET2", ">0", "<2", '"TARGET"', "*"],
    "spw": [
        "0", "1~2", "0,2", "*", "<2", ">0", "0:0;2~3", "*:0~3^2", "0:1,1:2~4", "0,1:2~3", "0~1:1~2", "1:^2",
        "1:0~9", "2:0~1", "1:0~1,1:4", "BAND1", "BAND*:1", "1.59~1.7GHz", "1:1.61~1.63GHz", "1:1612~1638MHz",
        "2:1.86~1.88GHz", "0:1.41~1.42GHz", "1:1.62GHz", "1:1~5^3", "1:1.614~1.626GHz", "1:1.616~1.634GHz",
        "1.41~1.62GHz", "1.62GHz", ">1.5GHz", "<1.615GHz",
    ],
    "scan": ["3", "3,5~6", "<3", ">4", "1~2,6", "2,9", "<=3", ">=4"],
    "timerange": [
        "00:10:00~00:30:00", "00:07:00~00:28:00", "2020/05/31/00:10:00~2020/05/31/00:31:00", ">00:20:00",
        "<00:20:00", "00:10:03", "00:09:00+0:12:00", "00:00:00~00:06:00,00:39:00~00:46:00",
        "2020/05/31/00:12:00~00:32:00", "[00:10:03~00:29:57]", ">2020/05/31/00:44:59.5", "00:10:03~00:29:57",
    ],
    "uvrange": [
        "<80", "50~100m", ">0.1km", "0.2~0.5klambda", "<300lambda", ">0.0005Mlambda", "20~40,100~120",
        "80~100m:20%",
    ],
    "antenna": [
        "ea01", "ea01&ea02", "!ea05", "ea01,ea02&ea03,ea04", "ea01,ea02,ea03&", "1", "0~2&", "1&2;3&4",
        "!ea05;!ea01", "ea0*;!ea01&ea02", "!ea01;ea01&ea02", "ea01&&ea01", "ea01&&&", "*&", "*&&*",
        "E01", "@W*",
        "ea0[12]&ea03", "ea01&&*", "!0~2", "<100m", "60.0~120.0m", "!ea01,ea02", "ea01&*", "ea*@N*", "*&&&",
    ],
}  # fmt: skip
CASES = [
    *({name: text} for name, texts in EXPRESSIONS.items() for text in texts),
    {"field": "TARGET", "spw": "1:1~2", "scan": "2~5", "antenna": "!ea00", "uvrange": ">50m"},
    {"field": "2", "timerange": "00:15:00~00:45:00", "antenna": "ea03"},
]


def selection_set(path="obs.ms"):
    """Three fields; three windows, of which one descends; some autocorrelations."""
    make_set(path, windows=WINDOWS, fields=("CAL", "TARGET", "TARGET2"))
    with edit(path) as table:
        first, second = table.getcol("ANTENNA1"), table.getcol("ANTENNA2")
        table.putcol("ANTENNA2", np.where((second == 6) & (first < 3), first, second))
    with edit(path, "SPECTRAL_WINDOW") as table:
        table.putcell("CHAN_WIDTH", 2, np.full(6, -1e7))
    return path


def selected(path, field=None, **expressions):
    """The sorted row numbers, and the channel numbers of each window that has some of those rows."""
    recording = open_recording(Path(path))
    everything = {"spw": ">=0", "intent": "*"}  # which CASA's defaults select
    windows = Selection(**everything | expressions).windows(
        recording, matching_fields(recording, field), "DATA"
    )
    rows = sorted(row for window in windows for row in window.row.compute().tolist())
    channels = {
        window.id: list(range(len(window.frequency))) if window.channels is None else window.channels.tolist()
        for window in windows
    }
    return rows, channels
