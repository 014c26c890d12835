"""The frequencies of a FITS image's planes, by FITS WCS paper III."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits

from kinems.errors import InputError
from kinems.sky.spans import Spans

TERMS, TERMS_VERSION = "TERMS", 1  # the extension that holds a wide-band model's spectrum
_SPECTRAL_TYPES = ("FREQ", "ENER", "WAVN", "VRAD", "WAVE", "VOPT", "ZOPT", "AWAV", "VELO", "BETA", "FELO")
_SHARED_CARD = re.compile(r"RESTFRE?Q|RESTWAV|SPECSYS|VELREF")
_AIPS_FRAMES = {"LSR": "LSRK", "HEL": "BARYCENT", "OBS": "TOPOCENT"}
_SPELLINGS = {"TOPO": "TOPOCENT", "GEO": "GEOCENTR", "BARY": "BARYCENT", "LSR": "LSRK", "REST": "SOURCE"}


class Spectrum(NamedTuple):
    bands: Spans | None = None  # Hz, in the file's order, if it has several planes
    frame: str | None = None  # SPECSYS, of those
    reference_frequency: float | None = None  # Hz, of a single plane


def spectral_axis(header: fits.Header) -> int:
    """Its number, counted from 1 as in FITS; 0 if there is none."""
    kinds = {axis: str(header.get(f"CTYPE{axis}", "")).upper() for axis in range(3, header["NAXIS"] + 1)}
    return next((axis for axis, kind in kinds.items() if kind.startswith((*_SPECTRAL_TYPES, "CHANNEL"))), 0)


def read_spectrum(path: Path, header: fits.Header, hdus: fits.HDUList) -> Spectrum:
    axis = spectral_axis(header)
    kind = str(header.get(f"CTYPE{axis}", "")).upper()
    if not axis:
        return Spectrum(reference_frequency=header.get("FREQ"))  # as a video has it
    borders = plane_borders(hdus)
    if header[f"NAXIS{axis}"] == 1 and not (borders and len(borders) == 1):  # else a cube of one plane
        is_frequency = kind.startswith("FREQ") and TERMS in hdus
        return Spectrum(
            reference_frequency=_frequencies(path, header, hdus, axis)[0] if is_frequency else None
        )
    bands = table_spans(hdus, "CHANNELS", ("LOWEST", "HIGHEST"), 1.0)
    if bands is None and kind != "CHANNEL":
        frequency = _frequencies(path, header, hdus, axis)
        bands = Spans(frequency, frequency)
    return Spectrum(bands, _frame(header, kind))


def plane_borders(hdus: fits.HDUList) -> Spans | None:
    """In Hz and in the file's order, if it is the model of a cube that kinems made."""
    return table_spans(hdus, "CHANNELS", ("START", "END"), 1.0)


def table_spans(hdus: fits.HDUList, table: str, columns: tuple[str, str], unit: float) -> Spans | None:
    """Where each plane starts and ends, if the file has this table of kinems's."""
    if table in hdus and set(columns) <= set(hdus[table].columns.names):
        return Spans(*(np.array(hdus[table].data[name], float) * unit for name in columns))
    return None


def _frequencies(path: Path, header: fits.Header, hdus: fits.HDUList, axis: int) -> np.ndarray:
    """In Hz, from an axis of frequency, velocity or wavelength."""
    cards = fits.Header({key: header[key] for key in header if _SHARED_CARD.fullmatch(key)})
    own = re.compile(rf"(CTYPE|CRPIX|CRVAL|CDELT|CUNIT){axis}|(PC|CD){axis}_{axis}|(P[SV]){axis}(_\d+)")
    for match in filter(None, map(own.fullmatch, header)):
        name, matrix, parameter, number = match.groups("")
        cards[f"{name}{matrix}{parameter}1{'_1' if matrix else number}"] = header[match[0]]
    cards.setdefault("CRPIX1", 1)
    line = [cards.get(key) for key in ("CRVAL1", "CDELT1", "CRPIX1")]
    is_linear = all(type(value) in (int, float) for value in line) and line[1]
    is_linear = is_linear and not any(key.startswith(("PC", "CD1")) for key in cards)
    if is_linear and (cards["CTYPE1"], cards.get("CUNIT1", "Hz")) == ("FREQ", "Hz"):
        return line[0] + line[1] * (np.arange(header[f"NAXIS{axis}"]) + 1.0 - line[2])
    from astropy.wcs import WCS  # slow to import

    try:
        wcs = WCS(cards, hdus)
        if not wcs.wcs.ctype[0].startswith("FREQ"):
            wcs.wcs.sptr("FREQ-???")
        return wcs.wcs_pix2world(np.arange(header[f"NAXIS{axis}"]), 0)[0]
    except ValueError as error:
        reason = str(error).strip().splitlines()[-1].rstrip(".")
        cause = f"The {cards['CTYPE1']} axis of {path} gives no frequencies ({reason})"
        raise InputError(cause, "Correct its header; a velocity needs RESTFRQ") from error


def _frame(header: fits.Header, kind: str) -> str | None:
    """AIPS names the frame in the axis's type, or numbers it in VELREF."""
    if stated := str(header.get("SPECSYS", "")).strip().upper():
        return _SPELLINGS.get(stated, stated)
    numbered = dict(enumerate(_AIPS_FRAMES.values(), 1))
    return _AIPS_FRAMES.get(kind[5:8]) or numbered.get(int(header.get("VELREF", 0)) % 256)
