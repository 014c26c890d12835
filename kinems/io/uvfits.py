"""Reading random-groups UVFITS, as AIPS, Difmap, CASA and eht-imaging write it."""

import re
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from kinems.data.stokes import FITS_CODES
from kinems.data.timeline import JD_OF_MJD_ZERO
from kinems.errors import InputError
from kinems.io.recording import CHUNK_VALUES, Field, Recording, SpectralWindow, Window
from kinems.units import DAY, SPEED_OF_LIGHT

_CORRELATIONS = {code: name for name, code in FITS_CODES.items()}


class Uvfits(Recording):
    """Row parameters are held in memory; the correlations are read chunk by chunk."""

    has_scans = False

    def __init__(self, path: Path) -> None:
        self.path, self.intents = path, {}
        try:
            with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as hdus:
                self._read(hdus)
        except InputError:
            raise
        except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
            cause = (
                f"{path} is neither a Measurement Set nor a whole UVFITS file ({str(error).split('. ')[0]})"
            )
            raise InputError(cause, "Check the path, or copy the file again") from error

    def data_column(self, wanted: str | None) -> str:
        if wanted is not None and wanted.upper() != "DATA":
            raise InputError(
                f"{self.path} is UVFITS, which has no {wanted} column", "Leave out --data-column"
            )
        return "DATA"

    def exposure(self, row: int) -> float:
        return float(self._exposures[row])

    def windows(self, field: Field, column: str) -> list[Window]:
        setups = np.unique(self._setup[self._field_ids == field.id])
        return [window for setup in setups.tolist() for window in self._windows(field, setup)]

    def _windows(self, field: Field, setup: int) -> list[Window]:
        """One window for each IF of a frequency setup."""
        rows = np.flatnonzero((self._field_ids == field.id) & (self._setup == setup))
        bands = len(self._setups[setup][0])
        shape = len(self._channels), len(self._correlations)
        step = max(1, CHUNK_VALUES // (bands * shape[0] * shape[1]))
        by_row = {
            name: da.from_array(values[rows], chunks=(step, *values.shape[1:]))
            for name, values in self._rows.items()
        }
        windows = []
        for band in range(bands):
            number = (setup - 1) * bands + band
            read = dask.delayed(_read_band)
            chunks = [
                da.from_delayed(
                    read(self.path.resolve(), self._axes, part, band), (len(part), *shape, 3), np.float32
                )
                for part in np.split(rows, np.arange(step, len(rows), step))
            ]
            values = da.concatenate(chunks)
            windows.append(
                Window(
                    id=number,
                    frequency=self.spectral_windows[number].frequency,
                    channel_width=self.spectral_windows[number].channel_width,
                    spectral_frame="TOPOCENT",
                    correlations=self._correlations,
                    data=values.map_blocks(_complex, drop_axis=3, meta=np.empty((0, 0, 0), np.complex64)),
                    weight=values[..., 2],
                    flag=values[..., 2] <= 0,
                    reads=tuple((self.path, field.id, setup, chunk) for chunk in range(len(chunks))),
                    **by_row,
                )
            )
        return windows

    def _read(self, hdus: fits.HDUList) -> None:
        if not isinstance(hdus[0], fits.GroupsHDU):
            cause = f"{self.path} is a FITS file without random groups, such as an image or FITS-IDI"
            raise InputError(
                cause, "Give UVFITS or a Measurement Set; CASA's importfitsidi converts FITS-IDI"
            )
        header = hdus[0].header
        number = {
            header.get(f"CTYPE{n}", "IF").split("-")[0].strip(): n for n in range(2, header["NAXIS"] + 1)
        }
        self._axes = tuple(reversed(number))

        def steps(axis: str) -> np.ndarray:
            return np.arange(header[f"NAXIS{number[axis]}"]) + 1 - header.get(f"CRPIX{number[axis]}", 1.0)

        codes = header[f"CRVAL{number['STOKES']}"] + steps("STOKES") * header.get(
            f"CDELT{number['STOKES']}", 1
        )
        self._correlations = tuple(_CORRELATIONS[round(code)] for code in codes)
        self._frequency, self._channels = header[f"CRVAL{number['FREQ']}"], steps("FREQ")
        self._setups = _frequency_setups(hdus, header[f"CDELT{number['FREQ']}"])
        if "IF" in number and any(len(offsets) != len(steps("IF")) for offsets, _ in self._setups.values()):
            raise ValueError("its FQ table does not list every IF")
        self.spectral_windows = {
            (setup - 1) * len(offsets) + band: SpectralWindow(
                "",
                self._frequency + offset + self._channels * width,
                np.full(len(self._channels), abs(width)),
                self._frequency + offset,
            )
            for setup, (offsets, widths) in self._setups.items()
            for band, (offset, width) in enumerate(zip(offsets, widths, strict=True))
        }
        self.telescope = str(header.get("TELESCOP", ""))

        if any("NCP" in name for name in hdus[0].parnames):
            raise InputError(
                f"{self.path} has baselines in the NCP projection", "Convert them with AIPS's UVFIX"
            )
        parameters = _parameters(hdus[0])
        count = len(parameters["DATE"])
        baseline = parameters.get("BASELINE", np.zeros(count))
        subarray = parameters.get("SUBARRAY", np.round(100 * (baseline % 1)) + 1).astype(int)
        antenna1, antenna2 = self._read_stations(hdus, _antenna_numbers(parameters), subarray)
        self._setup = np.maximum(parameters.get("FREQSEL", np.ones(count)), 1).astype(int)
        self._field_ids = np.maximum(parameters.get("SOURCE", np.ones(count)), 1).astype(int) - 1
        self._exposures = parameters.get("INTTIM", np.ones(count))
        self._rows = {
            "row": np.arange(count),
            "uvw": np.column_stack([parameters[name] for name in ("UU", "VV", "WW")]) * SPEED_OF_LIGHT,
            "time": parameters["DATE"] * DAY,
            "antenna1": antenna1,
            "antenna2": antenna2,
            "flag_row": np.zeros(count, bool),
            "scan": np.zeros(count, np.int32),
            "state": np.full(count, -1, np.int32),
            "observation": np.zeros(count, np.int32),
        }
        frame = "B1950" if "1950" in str(header.get("EQUINOX", header.get("EPOCH"))) else "J2000"
        centre = [header.get(f"CRVAL{number.get(axis)}", 0.0) for axis in ("RA", "DEC")]
        sources = {
            0: (
                header.get("OBJECT", ""),
                *(centre if any(centre) else (header.get(key, 0.0) for key in ("OBSRA", "OBSDEC"))),
            )
        }
        if "SOURCE" in parameters and "AIPS SU" in hdus:
            table = hdus["AIPS SU"].data
            sources = {row["ID. NO."] - 1: (row["SOURCE"], row["RAEPO"], row["DECEPO"]) for row in table}
        self.fields = [
            Field(int(i), _text(sources[i][0]), *np.radians(sources[i][1:]).tolist(), frame, int(rows))  # type: ignore[call-arg]
            for i, rows in zip(*np.unique(self._field_ids, return_counts=True), strict=True)
        ]

    def _read_stations(self, hdus: fits.HDUList, numbers: np.ndarray, subarray: np.ndarray) -> np.ndarray:
        """Sets the station list, and gives the places in it, (2, row), of AIPS's antenna numbers."""
        self.station_names, self.antenna_names, positions, feeds = [], [], [], set()
        self.pad_names = self.station_names
        places = np.full(numbers.shape, -1)
        arrays = {hdu.ver: hdu for hdu in hdus if hdu.name == "AIPS AN"}
        for version in np.unique(subarray).tolist():
            array = arrays.get(version) or hdus["AIPS AN"]
            origin = np.array([array.header.get(f"ARRAY{axis}", 0.0) for axis in "XYZ"], float)
            for row in array.data:
                places[(numbers == row["NOSTA"]) & (subarray == version)] = len(self.station_names)
                self.station_names.append(_text(row["ANNAME"]))
                self.antenna_names.append(str(row["NOSTA"]))
                positions.append(origin + row["STABXYZ"])
                feeds.add(_text(row["POLTYA"]) if "POLTYA" in array.columns.names else "")
        if (places < 0).any():
            cause = f"{self.path} has data from antenna {numbers[places < 0][0]}, which its AN table lacks"
            raise InputError(cause, "Export the file again")
        self.station_positions = np.array(positions)
        self.mixed_feeds = bool(feeds & {"R", "L"}) and bool(feeds & {"X", "Y"})
        header = hdus["AIPS AN"].header
        self.time_scale = str(header.get("TIMSYS", header.get("TIMESYS", "UTC"))).strip() or "UTC"
        return places


def _text(value: object) -> str:
    """Some writers leave rubbish after a string's terminating NUL."""
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).split("\0")[0].strip()


def _parameters(groups: fits.GroupsHDU) -> dict[str, np.ndarray]:
    """Random parameters in float64, those of one name summed; DATE becomes an MJD.

    They are scaled here because a Julian date loses hours when its zero is added in float32.
    """
    stored, header = np.asarray(groups.data), groups.header
    parameters = {"DATE": np.full(len(stored), -JD_OF_MJD_ZERO)}
    for index in range(header["PCOUNT"]):
        name = re.split(r"[-\s]", header[f"PTYPE{index + 1}"].lstrip("_").upper())[0]
        values = stored[stored.dtype.names[index]].astype(float) * header.get(f"PSCAL{index + 1}", 1.0)  # type: ignore[index]
        parameters[name] = parameters.get(name, 0.0) + header.get(f"PZERO{index + 1}", 0.0) + values
    return parameters


def _antenna_numbers(parameters: dict[str, np.ndarray]) -> np.ndarray:
    if "ANTENNA1" in parameters:
        return np.array([parameters["ANTENNA1"], parameters["ANTENNA2"]]).astype(int)
    code = parameters["BASELINE"].astype(int)
    return np.where(code > 65535, np.divmod(code - 65536, 2048), np.divmod(code, 256))


def _frequency_setups(hdus: fits.HDUList, width: float) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Each setup's IF offsets and signed channel widths, in Hz."""
    if "AIPS FQ" not in hdus:
        return {1: (np.zeros(1), np.array([width]))}
    setups = {}
    for row in hdus["AIPS FQ"].data:
        widths, sidebands = np.atleast_1d(row["CH WIDTH"]).astype(float), np.atleast_1d(row["SIDEBAND"])
        signed = np.where(sidebands < 0, -abs(widths), widths)
        setups[int(row["FRQSEL"])] = np.atleast_1d(row["IF FREQ"]).astype(float), signed
    return setups


def _read_band(path: Path, axes: tuple[str, ...], rows: np.ndarray, band: int) -> np.ndarray:
    """Real part, imaginary part and weight of one IF: (row, chan, corr, 3)."""
    kept = ("FREQ", "STOKES", "COMPLEX")
    with fits.open(path, ignore_missing_end=True) as hdus:
        picks = tuple(slice(None) if axis in kept else band * (axis == "IF") for axis in axes)
        values = hdus[0].data.data[(slice(None), *picks)][rows].astype(np.float32)
    order = [axis for axis in axes if axis in kept]
    values = values.transpose(0, *(1 + order.index(axis) for axis in kept))
    return np.pad(values, [(0, 0)] * 3 + [(0, 3 - values.shape[-1])], constant_values=1)


def _complex(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values[..., :2]).view(np.complex64)[..., 0]
