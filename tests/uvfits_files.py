"""Small UVFITS files of the point in tests/sets.py, laid out as AIPS Memo 117 says, without kinems."""

from pathlib import Path

import numpy as np
from astropy.io import fits

from kinems.io.reader import open_recording
from tests.references import C
from tests.sets import STOKES, correlate, point

FIRST, STEP, CHANNELS, OFFSETS = 1.4e9, 1e6, 3, (0.0, 5e7)
DAY_ZERO = 59000  # 2020-05-31
ANTENNAS = np.tile(np.triu_indices(5, 1), 4) + 1  # (2, row)
DAYS = 1.25 + np.repeat(np.arange(4), 10) / 48
_PLACES = np.random.default_rng(3).uniform(-80, 80, (4, 6, 3))
UVW = np.subtract(*_PLACES[np.repeat(np.arange(4), 10), ANTENNAS])
FREQUENCY = FIRST + np.add.outer(OFFSETS, STEP * np.arange(CHANNELS))  # (IF, chan)
_FORMATS = {"i": "J", "f": "D", "b": "X"}


def table(name, rows, version=1, formats=(), **cards):
    """An AIPS table from a dictionary for each row."""
    columns = []
    for key in rows[0]:
        values = np.array([row[key] for row in rows])
        usual = "16A" if values.dtype.kind == "U" else f"{values[0].size}{_FORMATS[values.dtype.kind]}"
        columns.append(fits.Column(key, dict(formats).get(key, usual), array=values))
    return fits.BinTableHDU.from_columns(columns, fits.Header(cards), name=f"AIPS {name}", ver=version)


def antenna_table(version=1, feeds="RRRRR"):
    rows = [
        {"ANNAME": f"S{n}", "STABXYZ": _PLACES[0, n] + 3e6, "NOSTA": n, "POLTYA": feed}
        for n, feed in enumerate(feeds, 1)
    ]
    return table("AN", rows, version, RDATE="2020-05-", TIMSYS="UTC")


def setup_table(*setups):
    usual = {"IF FREQ": OFFSETS, "CH WIDTH": [STEP] * 2, "SIDEBAND": [1, 1]}
    rows = [{"FRQSEL": number} | usual | setup for number, setup in enumerate(setups or [{}], 1)]
    return table("FQ", rows, formats={"CH WIDTH": "2E"})


def source_table(*sources, **cards):
    usual = {"RAEPO": np.degrees(1.0), "DECEPO": np.degrees(0.5), "EPOCH": 2000.0}
    rows = [{"ID. NO.": n, "SOURCE": f"SRC{n}"} | usual | source for n, source in enumerate(sources, 1)]
    return table("SU", rows, **cards)


def make_uvfits(*tables, frequency=FREQUENCY, hands=("RR", "LL", "RL", "LR"), parameters=(), **cards):
    """Two IFs of three channels, whose point was seen at `frequency`. `tables` replace the usual ones."""
    vis = point(UVW, frequency.ravel()).reshape(-1, 2, CHANNELS, 1) * correlate(hands, *STOKES)
    values = np.stack([vis.real, vis.imag, np.ones(vis.shape)], -1)[:, None, None]
    named = dict(zip(("UU", "VV", "WW"), UVW.T / C, strict=True))
    named |= {"BASELINE": [256, 1] @ ANTENNAS, "DATE": DAYS} | dict(parameters)
    groups = fits.GroupsHDU(fits.GroupData(values, bitpix=-32, parnames=[*named], pardata=[*named.values()]))
    axes = {
        "COMPLEX": (1, 1), "STOKES": (-1 - (hands[0] == "LL"), -1), "FREQ": (FIRST, STEP), "IF": (1, 1),
        "RA": (np.degrees(1.0), 1), "DEC": (np.degrees(0.5), 1),
    }  # fmt: skip
    for n, (name, (value, step)) in enumerate(axes.items(), 2):
        groups.header.update({f"CTYPE{n}": name, f"CRVAL{n}": value, f"CDELT{n}": step, f"CRPIX{n}": 1})
    groups.header.update({"OBJECT": "TARGET", "DATE-OBS": "2020-05-31", "EPOCH": 2000.0} | cards)
    usual = [one for one in (antenna_table(), setup_table()) if one.name not in {t.name for t in tables}]
    fits.HDUList([groups, *usual, *tables]).writeto("obs.uvfits", overwrite=True)
    with fits.open("obs.uvfits") as hdus:
        header, size = hdus[0].header, len(hdus[0].header.tostring())
    header["PZERO5"] = DAY_ZERO + 2400000.5  # astropy would take it from the dates
    rest = Path("obs.uvfits").read_bytes()[size:]
    Path("obs.uvfits").write_bytes(header.tostring().encode() + rest)
    return "obs.uvfits"


def windows(path="obs.uvfits"):
    """Every field's windows, as the reader gives them."""
    recording = open_recording(Path(path))
    return [window for field in recording.fields for window in recording.windows(field, "DATA")]
