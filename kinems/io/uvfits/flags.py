"""The FG table of a UVFITS file: flags that AIPS keeps beside the data, and applies as it reads them."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from astropy.io import fits

from kinems.data.stokes import FITS_CODES
from kinems.data.timeline import MJD_ZERO
from kinems.io.uvfits.groups import Groups
from kinems.units import DAY

TIME_SLACK = 0.01 / DAY  # the table's times and the rows' are rounded to single precision separately
# The table's columns. Numbers count from 1, and 0 or less stands for all; ranges include both ends.
_ENTRY = np.dtype([
    ("SOURCE", int), ("SUBARRAY", int), ("FREQ ID", int), ("ANTS", int, 2), ("TIME RANGE", float, 2),
    ("IFS", int, 2), ("CHANS", int, 2), ("PFLAGS", bool, 4),
])  # fmt: skip


@dataclass(frozen=True)
class RowFlags:
    """The entries that may touch some rows, and what tells the rows apart."""

    entries: np.ndarray
    mjd: np.ndarray  # (row,)
    antennas: np.ndarray  # (2, row)
    subarray: np.ndarray  # (row,)
    bits: list[int]  # each correlation's place in PFLAGS

    def apply(self, values: np.ndarray, band: int) -> np.ndarray:
        """One IF's values, (row, chan, corr, 3), with zero weight where they are flagged."""
        first, last = self.entries["IFS"].T
        entries = self.entries[(first <= band + 1) & ((last <= 0) | (last >= band + 1))]
        order = self.mjd.argsort(kind="stable")
        spans = self.mjd[order].searchsorted(entries["TIME RANGE"])
        for entry, (start, end) in zip(entries, spans, strict=True):
            rows = order[start:end]
            if entry["SUBARRAY"] > 0:
                rows = rows[self.subarray[rows] == entry["SUBARRAY"]]
            named = entry["ANTS"][entry["ANTS"] > 0]
            if len(named) == 2:
                rows = rows[(np.sort(named) == np.sort(self.antennas[:, rows], axis=0).T).all(axis=1)]
            elif len(named):
                rows = rows[(self.antennas[:, rows] == named[0]).any(axis=0)]
            low, high = entry["CHANS"]
            for correlation in np.flatnonzero(entry["PFLAGS"][self.bits]):
                values[rows, max(low, 1) - 1 : high if high > 0 else None, correlation, 2] = 0
        return values


@dataclass(frozen=True)
class FlagTable:
    entries: np.ndarray  # of _ENTRY, with times as MJD

    @classmethod
    def read(cls, hdus: fits.HDUList, day: float) -> "FlagTable | None":
        """The highest version, as in AIPS. Its times count from the MJD `day`."""
        table = max(
            (hdu for hdu in hdus if hdu.name.upper() == "AIPS FG"), key=lambda hdu: hdu.ver, default=None
        )
        if table is None or not len(table.data):
            return None
        entries = np.zeros(len(table.data), _ENTRY)
        entries["PFLAGS"] = True
        for name in map(str.upper, table.columns.names):
            if (known := {"TIMERANG": "TIME RANGE"}.get(name, name)) in (_ENTRY.names or ()):
                entries[known] = table.data[name]
        days = entries["TIME RANGE"]
        widened = days + [-1, 1] * (TIME_SLACK + abs(np.spacing(days.astype(np.float32))))
        entries["TIME RANGE"] = np.where(days.any(axis=1, keepdims=True), day + widened, [-np.inf, np.inf])
        return cls(entries)

    def of_rows(self, groups: Groups, rows: np.ndarray) -> RowFlags | None:
        """For rows of one source and frequency setup; None if no entry can touch them."""
        entries, mjd = self.entries, groups.mjd[rows]
        start, end = entries["TIME RANGE"].T
        near = (start <= mjd.max()) & (end >= mjd.min())
        for name, number in (("SOURCE", groups.source), ("FREQ ID", groups.setup)):
            if name != "SOURCE" or groups.has_sources:
                near &= (entries[name] <= 0) | (entries[name] == number[rows[0]])
        # The bits stand for RR, LL, RL and LR, or their like, whichever of those the file holds.
        bits = [(abs(FITS_CODES[name]) - 1) % 4 for name in groups.correlations]
        own = RowFlags(entries[near], mjd, groups.antennas[:, rows], groups.subarray[rows], bits)
        return own if near.any() else None


def reference_day(hdus: fits.HDUList, groups: Groups) -> float:
    """The MJD from whose midnight the tables count time. Writers often cut RDATE short."""
    for date in (hdus["AIPS AN"].header.get("RDATE"), groups.header.get("DATE-OBS")):
        if new := re.match(r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})", str(date)):
            year, month, day = map(int, new.groups())
        elif old := re.match(r"([0-9]{2})/([0-9]{2})/([0-9]{2})", str(date)):
            year, month, day = 1900 + int(old[3]), int(old[2]), int(old[1])
        else:
            continue
        return (datetime(year, month, day) - MJD_ZERO).days
    return float(np.floor(groups.mjd.min()))
