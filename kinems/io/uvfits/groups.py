"""The random groups of a UVFITS file. Each is a row: its parameters, then an array of correlations."""

import re
from pathlib import Path

import numpy as np
from astropy.io import fits

from kinems.data.stokes import FITS_CODES
from kinems.data.timeline import JD_OF_MJD_ZERO

_CORRELATIONS = {code: name for name, code in FITS_CODES.items()}


class Groups:
    """The arrays' axes, and every row's parameters. Numbers count from 1, as in AIPS."""

    def __init__(self, hdu: fits.GroupsHDU) -> None:
        self.header = header = hdu.header
        numbers = range(2, header["NAXIS"] + 1)
        names = [text(header.get(f"CTYPE{n}", "")).split("-")[0].upper() for n in numbers]
        self._numbers = {
            name or (str(n) if "IF" in names else "IF"): n for name, n in zip(names, numbers, strict=True)
        }
        if missing := {"COMPLEX", "STOKES", "FREQ"} - self._numbers.keys():
            raise ValueError(f"it has no {min(missing)} axis")
        if not self.card("CRVAL", "FREQ") > 0:
            raise ValueError("its FREQ axis has no reference frequency")
        self.axes = tuple(reversed(self._numbers))  # in NumPy's order
        codes = self.card("CRVAL", "STOKES") + self.steps("STOKES") * self.card("CDELT", "STOKES", 1)
        if not set(codes.round()) <= _CORRELATIONS.keys():
            raise ValueError(f"its STOKES axis has the unknown codes {codes}")
        self.correlations = tuple(_CORRELATIONS[round(code)] for code in codes)

        parameters = _parameters(hdu)
        self.mjd = parameters["DATE"]
        ones = np.ones(len(self.mjd))
        self.uvw = np.column_stack([parameters[name] for name in ("UU", "VV", "WW")])  # seconds
        self.exposure = parameters.get("INTTIM", ones)
        self.antennas = _antenna_numbers(parameters)  # (2, row)
        parameters.setdefault("SUBARRAY", 100 * (parameters.get("BASELINE", ones) % 1) + 1)
        self.has_sources = "SOURCE" in parameters
        self.subarray, self.setup, self.source = (
            np.rint(parameters.get(name, ones)).clip(1).astype(int)
            for name in ("SUBARRAY", "FREQSEL", "SOURCE")
        )

    def card(self, key: str, axis: str, default: float = 0.0) -> float:
        """A keyword, such as CRVAL, of the axis with this name."""
        return self.header.get(f"{key}{self._numbers[axis]}", default) if axis in self._numbers else default

    def steps(self, axis: str) -> np.ndarray:
        """Each pixel's distance from the reference pixel."""
        return np.arange(self.header[f"NAXIS{self._numbers[axis]}"]) + 1 - self.card("CRPIX", axis, 1.0)


def text(value: object) -> str:
    """Some writers leave rubbish after a string's terminating NUL."""
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).split("\0")[0].strip()


def band_view(stored: np.ndarray, axes: tuple[str, ...], band: int) -> np.ndarray:
    """One IF of the `stored` groups, without a copy: (row, chan, corr, complex)."""
    kept = ("FREQ", "STOKES", "COMPLEX")
    picks = tuple(slice(None) if axis in kept else band * (axis == "IF") for axis in axes)
    order = [axis for axis in axes if axis in kept]
    values = stored[stored.dtype.names[-1]][(slice(None), *picks)]  # type: ignore[index]
    return values.transpose(0, *(1 + order.index(axis) for axis in kept))


def read_band(path: Path, axes: tuple[str, ...], rows: np.ndarray, band: int) -> np.ndarray:
    """Real part, imaginary part and weight of one IF: (row, chan, corr, 3)."""
    with fits.open(path, ignore_missing_end=True) as hdus:
        header, raw = hdus[0].header, band_view(np.asarray(hdus[0].data), axes, band)[rows]
    values = raw.astype(np.float32)
    # Scaled here, since astropy would scale the whole file for each chunk, and ignores BZERO in groups.
    if (scaling := (header.get("BSCALE", 1), header.get("BZERO", 0))) != (1, 0):
        values = (raw.astype(float) * scaling[0] + scaling[1]).astype(np.float32)
    if raw.dtype.kind != "f" and "BLANK" in header:
        values[raw == header["BLANK"]] = np.nan
    return np.pad(values, [(0, 0)] * 3 + [(0, 3 - values.shape[-1])], constant_values=1)


def _parameters(hdu: fits.GroupsHDU) -> dict[str, np.ndarray]:
    """Random parameters in float64, those of one name summed; DATE becomes an MJD.

    They are scaled here because a Julian date loses hours when its zero is added in float32.
    """
    stored, header = np.asarray(hdu.data), hdu.header
    parameters = {"DATE": np.full(len(stored), -JD_OF_MJD_ZERO)}
    for index in range(header["PCOUNT"]):
        name = re.split(r"[-\s]", header[f"PTYPE{index + 1}"].lstrip("_").upper())[0]
        values = stored[stored.dtype.names[index]].astype(float) * header.get(f"PSCAL{index + 1}", 1.0)  # type: ignore[index]
        parameters[name] = parameters.get(name, 0.0) + header.get(f"PZERO{index + 1}", 0.0) + values
    return parameters


def _antenna_numbers(parameters: dict[str, np.ndarray]) -> np.ndarray:
    if "ANTENNA1" in parameters:
        return np.rint([parameters["ANTENNA1"], parameters["ANTENNA2"]]).astype(int)
    code = parameters["BASELINE"].astype(int)
    return np.where(code > 65535, np.divmod(code - 65536, 2048), np.divmod(code, 256))
