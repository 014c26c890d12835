"""A copy of a UVFITS file. Its header, random parameters and tables stay as in the original."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from kinems.io.fits_files import BLOCK
from kinems.io.uvfits import CALIBRATION_TABLES, Uvfits
from kinems.options.invocation import current_invocation

BYTES_AT_ONCE = 2**24
INDEX_TABLE = "AIPS NX"  # of the original's row numbers
STALE_CARDS = ("BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM")


@contextmanager
def uvfits_copy(path: Path, original: Uvfits, rows: np.ndarray) -> Iterator[Callable[..., None]]:
    """Writes these rows with zero weight, and gives the function that then fills an IF of some of them."""
    with (
        warnings.catch_warnings(action="ignore", category=AstropyWarning),
        fits.open(original.path) as hdus,
        path.open("wb") as file,
    ):
        stored = np.asarray(hdus[0].data)
        layout = _float_layout(stored.dtype)
        start = file.write(_header(hdus[0].header, layout, len(rows)))
        for part in np.array_split(rows, 1 + len(rows) * layout.itemsize // BYTES_AT_ONCE):
            groups = np.zeros(len(part), layout)
            for name in layout.names[:-1]:  # type: ignore[index]
                groups[name] = stored[name][part]
            file.write(groups.tobytes())
        file.write(bytes(-file.tell() % BLOCK))
        # Calibration tables describe the original's values, so AIPS must not apply them to others.
        _copy_tables(hdus, file, CALIBRATION_TABLES | ({INDEX_TABLE} if len(rows) < len(stored) else set()))

    def store(
        window: int, places: np.ndarray, data: np.ndarray, weight: np.ndarray, flag: np.ndarray
    ) -> None:
        """A flagged value has a negative weight."""
        values = np.stack([data.real, data.imag, np.where(flag, -abs(weight), weight)], axis=-1)
        groups = np.memmap(path, layout, "r+", start, len(rows))  # mapped anew, so that memory is given back
        original.band_of(groups, window)[places] = values

    yield store


def _float_layout(stored: np.dtype) -> np.dtype:
    """The original's group with room for weights, in floats that hold its parameters exactly."""
    *parameters, values = stored.names or ()
    number = np.promote_types(stored[values].base, np.float32).newbyteorder(">")
    return np.dtype(
        [*((name, number) for name in parameters), (values, number, (*stored[values].shape[:-1], 3))]
    )


def _header(original: fits.Header, layout: np.dtype, rows: int) -> bytes:
    header = original.copy()
    header.update(BITPIX=-8 * layout[0].itemsize, NAXIS2=3, GCOUNT=rows, BSCALE=1.0, BZERO=0.0)
    for key in STALE_CARDS:
        header.remove(key, ignore_missing=True)
    for text in current_invocation().history():
        header.append(("HISTORY", text), end=True)
    return header.tostring().encode("ascii", "replace")


def _copy_tables(hdus: fits.HDUList, file: BinaryIO, left_out: set[str]) -> None:
    """Byte for byte, since astropy would change or refuse much that other programs write."""
    for table in hdus[1:]:
        if table.name.upper() not in left_out:
            place = table.fileinfo()
            place["file"].seek(place["hdrLoc"])
            size = place["datLoc"] + place["datSpan"] - place["hdrLoc"]
            file.write(place["file"].read(size).ljust(size, b"\0"))
