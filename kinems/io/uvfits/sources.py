"""What a UVFITS file says of its sources: in the SU table or, for a single source, in the header."""

import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from astropy.io import fits

from kinems.io.recording import SPECTRAL_FRAMES
from kinems.io.uvfits.groups import Groups, text
from kinems.units import DEGREE, SPEED_OF_LIGHT

_VELREF = {1: "LSRK", 2: "BARYCENT", 3: "TOPOCENT", 4: "LSRD", 5: "GEOCENTR", 6: "SOURCE", 7: "GALACTOC"}
_RADIO = 256  # added to VELREF if velocities follow the radio definition, not the optical one
_OTHER_NAMES = {"LSR": "LSRK", "HEL": "BARYCENT", "OBS": "TOPOCENT", "REST": "SOURCE"}


@dataclass(frozen=True)
class SourceEntry:
    """Each array has a value for every IF, or one for all."""

    name: str
    ra: float  # radians
    dec: float
    pointing: tuple[float, float]  # RA and Dec of the dishes in radians; zeros if not stated
    frame: str  # as `Field` names it
    offsets: np.ndarray  # FREQOFF, Hz
    setup: int  # the frequency setup that the arrays describe; 0 or less for all
    rest_frequencies: np.ndarray  # Hz; 0 where none is known
    spectral_frame: str | None  # None if the file names none
    # AIPS keeps the observatory's frequencies, and states the velocity of one channel in `spectral_frame`.
    velocities: np.ndarray | None  # m/s
    radio: bool
    channel: float  # counted from 0

    def rest_frequency(self, band: int) -> float | None:
        rest = float(self.rest_frequencies[band % len(self.rest_frequencies)])
        return rest if rest > 0 else None

    def frame_frequency(self, band: int) -> float | None:
        """The frequency of `channel` in `spectral_frame`, if its velocity is stated."""
        if self.velocities is None or (rest := self.rest_frequency(band)) is None:
            return None
        beta = float(self.velocities[band % len(self.velocities)]) / SPEED_OF_LIGHT
        return rest * (1 - beta) if self.radio else rest / (1 + beta)


def read_sources(hdus: fits.HDUList, groups: Groups) -> dict[int, SourceEntry]:
    """The source that each of the rows' numbers stands for."""
    single, numbers = _header_source(groups), np.unique(groups.source).tolist()
    if "AIPS SU" not in hdus or not (groups.has_sources or len(hdus["AIPS SU"].data) == 1):
        return dict.fromkeys(numbers, single)
    table = hdus["AIPS SU"]
    rows = (dict(zip(map(str.upper, table.columns.names), row, strict=True)) for row in table.data)
    listed = {
        int(row["ID. NO."]) if groups.has_sources else 1: _table_source(row, table.header, groups, single)
        for row in rows
    }
    if missing := set(numbers) - listed.keys():
        raise ValueError(f"its SU table lacks source {min(missing)}")
    return listed


def _header_source(groups: Groups) -> SourceEntry:
    header = groups.header
    centre = [groups.card("CRVAL", axis) for axis in ("RA", "DEC")]
    ra, dec = centre if any(centre) else (header.get(key, 0.0) for key in ("OBSRA", "OBSDEC"))
    year = re.search(r"[0-9]{4}(\.[0-9]*)?", str(header.get("EQUINOX") or header.get("EPOCH")))
    usual = 1950.0 if text(header.get("RADESYS", "")).upper() == "FK4" else 2000.0
    stated, velref = _spectral_frame(header.get("SPECSYS", "")), int(header.get("VELREF") or 0)
    has_velocity = not stated and isinstance(header.get("ALTRVAL"), int | float)
    return SourceEntry(
        name=text(header.get("OBJECT", "")),
        ra=ra * DEGREE,
        dec=dec * DEGREE,
        pointing=_pointing(header.get("OBSRA"), header.get("OBSDEC")),
        frame=_direction_frame(float(year[0]) if year else usual, header),
        offsets=np.zeros(1),
        setup=0,
        rest_frequencies=np.array([header.get("RESTFRQ") or header.get("RESTFREQ") or 0.0], float),
        spectral_frame=stated or _VELREF.get(velref % _RADIO),
        velocities=np.array([header["ALTRVAL"]], float) if has_velocity else None,
        radio=velref > _RADIO,
        channel=(header.get("ALTRPIX") or groups.card("CRPIX", "FREQ", 1.0)) - 1,
    )


def _table_source(
    row: dict[str, Any], cards: fits.Header, groups: Groups, single: SourceEntry
) -> SourceEntry:
    """The header's description, `single`, supplies whatever a row of the SU table leaves out."""
    epoch, rest = float(row.get("EPOCH", 0)), np.array(row.get("RESTFREQ", 0.0), float, ndmin=1)
    source = replace(
        single,
        name=text(row["SOURCE"]),
        ra=float(row["RAEPO"]) * DEGREE,
        dec=float(row["DECEPO"]) * DEGREE,
        pointing=_pointing(row.get("RAOBS"), row.get("DECOBS")),
        frame=_direction_frame(epoch, groups.header) if epoch > 0 else single.frame,
        offsets=np.array(row.get("FREQOFF", 0.0), float, ndmin=1),
        setup=int(cards.get("FREQID", 0)),
        rest_frequencies=rest if rest.any() else single.rest_frequencies,
    )
    frame = _spectral_frame(cards.get("VELTYP", ""))
    if frame is None or _spectral_frame(groups.header.get("SPECSYS", "")):
        return source
    if not rest.any() or "LSRVEL" not in row:
        return replace(source, spectral_frame=frame)
    velocities, radio = np.array(row["LSRVEL"], float, ndmin=1), "RAD" in text(cards.get("VELDEF", ""))
    return replace(source, spectral_frame=frame, velocities=velocities, radio=radio)


def _pointing(ra: object, dec: object) -> tuple[float, float]:
    """From degrees."""
    return (
        (float(ra) * DEGREE, float(dec) * DEGREE)
        if isinstance(ra, Real) and isinstance(dec, Real)
        else (0.0, 0.0)
    )


def _direction_frame(equinox: float, header: fits.Header) -> str:
    """FITS takes equinoxes before 1984 to be FK4's. The VLA's B1950 has an epoch of its own, as in CASA."""
    if text(header.get("RADESYS", "")).upper() == "ICRS" and equinox == 2000:
        return "ICRS"
    if equinox == 1950 and text(header.get("TELESCOP", "")) == "VLA":
        return "B1950_VLA"
    return f"{'B' if equinox < 1984 else 'J'}{equinox:g}"


def _spectral_frame(value: object) -> str | None:
    """FITS's name for a frame that AIPS or CASA may have shortened, as in LSR or BARY."""
    name = text(value).upper()
    if other := _OTHER_NAMES.get(name) or (name[:3] != "LSR" and _OTHER_NAMES.get(name[:3])):
        return other
    return next((frame for frame in SPECTRAL_FRAMES.values() if name and frame.startswith(name)), None)
