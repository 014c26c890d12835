"""Reading random-groups UVFITS, as AIPS Memo 117 defines it and AIPS, Difmap, CASA and others write it."""

import logging
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from kinems.data.feeds import AIPS_MOUNTS
from kinems.errors import InputError
from kinems.io.read_errors import refuse_system_error
from kinems.io.recording import CHUNK_VALUES, Feed, Field, Recording, Window
from kinems.io.uvfits.flags import FlagTable, reference_day
from kinems.io.uvfits.groups import Groups, band_view, read_band, text
from kinems.io.uvfits.sources import read_sources
from kinems.io.uvfits.spectra import observed_spectrum, read_setups
from kinems.units import DAY, SPEED_OF_LIGHT

log = logging.getLogger(__name__)

CALIBRATION_TABLES = {f"AIPS {name}" for name in ("CL", "SN", "BP", "BL", "PD")}


class Uvfits(Recording):
    """Row parameters are held in memory; the correlations are read chunk by chunk."""

    has_scans = False

    def __init__(self, path: Path) -> None:
        self.path, self.intents = path, {}
        try:
            with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as hdus:
                _require_groups(path, hdus)
                self._read(hdus)
                _warn_of_calibration(path, hdus)
        except InputError:
            raise
        except (OSError, EOFError, KeyError, IndexError, TypeError, ValueError) as error:
            refuse_system_error(path, error)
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
        return float(self._groups.exposure[row])

    def windows(self, field: Field, column: str) -> list[Window]:
        setups = np.unique(self._groups.setup[self._groups.source == field.id + 1])
        return [window for setup in setups.tolist() for window in self._windows(field, setup)]

    def band_of(self, stored: np.ndarray, window: int) -> np.ndarray:
        """A view of one window's IF in groups that have this file's axes: (row, chan, corr, complex)."""
        return band_view(stored, self._groups.axes, window % int(self._groups.card("NAXIS", "IF", 1)))

    def _windows(self, field: Field, setup: int) -> list[Window]:
        """One window for each IF of a frequency setup."""
        groups, source, bands = self._groups, self._sources[field.id + 1], self._setups[setup]
        rows = np.flatnonzero((groups.source == field.id + 1) & (groups.setup == setup))
        shape = len(bands[0].frequency), len(groups.correlations)
        step = max(1, CHUNK_VALUES // (len(bands) * shape[0] * shape[1]))
        parts = np.split(rows, np.arange(step, len(rows), step))
        frequencies, doppler = observed_spectrum(bands, source, setup, groups.card("CDELT", "FREQ"))
        # Moving the frequencies to another frame must not change a baseline's length in wavelengths.
        columns = {"uvw": groups.uvw[rows] * (SPEED_OF_LIGHT / doppler)}
        columns |= {name: values[rows] for name, values in self._rows.items()}
        by_row = {name: da.from_array(values, (step, *values.shape[1:])) for name, values in columns.items()}
        flags = [self._flags.of_rows(groups, part) if self._flags else None for part in parts]
        windows = []
        for band, frequency in enumerate(frequencies):
            read = dask.delayed(read_band)
            reads = (read(self.path.resolve(), groups.axes, part, band) for part in parts)
            values = da.concatenate([
                da.from_delayed(
                    dask.delayed(own.apply)(chunk, band) if own else chunk, (len(part), *shape, 3), np.float32
                )
                for chunk, part, own in zip(reads, parts, flags, strict=True)
            ])  # fmt: skip
            windows.append(
                Window(
                    id=_window_number(setup, len(bands), band),
                    field=field,
                    frequency=frequency * doppler,
                    channel_width=bands[band].channel_width * doppler,
                    spectral_frame=source.spectral_frame or "TOPOCENT",
                    states_frame=source.spectral_frame is not None,
                    rest_frequency=source.rest_frequency(band),
                    correlations=groups.correlations,
                    data=values.map_blocks(_complex, drop_axis=3, meta=np.empty((0, 0, 0), np.complex64)),
                    weight=values[..., 2],
                    flag=values[..., 2] <= 0,
                    reads=tuple((self.path, field.id, setup, chunk) for chunk in range(len(parts))),
                    **by_row,
                )
            )
        return windows

    def _read(self, hdus: fits.HDUList) -> None:
        self._groups = groups = Groups(hdus[0])
        self.telescope = text(groups.header.get("TELESCOP", ""))
        self._setups = read_setups(hdus, groups)
        self.spectral_windows = {
            _window_number(setup, len(bands), band): window
            for setup, bands in self._setups.items()
            for band, window in enumerate(bands)
        }
        self._sources = read_sources(hdus, groups)
        self.fields = []
        found = np.unique(groups.source, return_index=True, return_counts=True)
        for number, first, rows in zip(*(values.tolist() for values in found), strict=True):
            one, time = self._sources[number], groups.mjd[first] * DAY
            field = Field(number - 1, one.name, one.ra, one.dec, one.frame, rows, time)
            self.fields.append(field.pointed_at(*one.pointing, one.frame))
        self._flags = FlagTable.read(hdus, reference_day(hdus, groups))
        antenna1, antenna2 = self._read_stations(hdus, groups)
        count = len(groups.mjd)
        self._rows = {
            "row": np.arange(count),
            "time": groups.mjd * DAY,
            "antenna1": antenna1,
            "antenna2": antenna2,
            "flag_row": np.zeros(count, bool),
            "scan": np.zeros(count, np.int32),
            "state": np.full(count, -1, np.int32),
            "observation": np.zeros(count, np.int32),
        }

    def _read_stations(self, hdus: fits.HDUList, groups: Groups) -> np.ndarray:
        """Sets the station list, and gives the places in it, (2, row), of AIPS's antenna numbers."""
        self.station_names, self.antenna_names, self.feeds, positions, diameters = [], [], set(), [], []
        self.pad_names, self.mounts, angles = self.station_names, [], []
        places = np.full(groups.antennas.shape, -1)
        arrays = {hdu.ver: hdu for hdu in hdus if hdu.name.upper() == "AIPS AN"}
        for version in np.unique(groups.subarray).tolist():
            array, rows = arrays.get(version) or hdus["AIPS AN"], groups.subarray == version
            origin = np.array([array.header.get(f"ARRAY{axis}", 0.0) for axis in "XYZ"], float)
            for row in array.data:
                places[(groups.antennas == row["NOSTA"]) & rows] = place = len(self.station_names)
                self.station_names.append(text(row["ANNAME"]) or str(row["NOSTA"]))
                self.antenna_names.append(str(row["NOSTA"]))
                positions.append(origin + row["STABXYZ"])
                diameters.append(float(row["DIAMETER"]) if "DIAMETER" in array.columns.names else 0.0)
                mount = int(row["MNTSTA"]) if "MNTSTA" in array.columns.names else 0
                self.mounts.append(dict(enumerate(AIPS_MOUNTS)).get(mount, "alt-az"))
                angles.append(float(row["POLAA"]) if "POLAA" in array.columns.names else 0.0)
                if "POLTYA" in array.columns.names:
                    self.feeds.add(Feed(place, -1, text(row["POLTYA"])))
        if (places < 0).any():
            number = groups.antennas[places < 0][0]
            cause = f"{self.path} has data from antenna {number}, which its AN table lacks"
            raise InputError(cause, "Export the file again")
        self.station_positions, self.dish_diameters = np.array(positions), np.array(diameters)
        self.feed_angles = np.radians(angles)
        self.has_data = np.bincount(places.ravel(), minlength=len(positions)) > 0
        header = hdus["AIPS AN"].header
        self.time_scale = text(header.get("TIMSYS", header.get("TIMESYS", "UTC"))).upper() or "UTC"
        return places


def _require_groups(path: Path, hdus: fits.HDUList) -> None:
    """Other FITS files are refused by their own names."""
    if "UV_DATA" in hdus:
        raise InputError(f"{path} is FITS-IDI", "Convert it with CASA's importfitsidi, or AIPS's FITLD")
    if "AIPS UV" in hdus:
        cause = f"{path} holds its visibilities in a table, as AIPS's FITAB writes them"
        raise InputError(cause, "Convert it with CASA's importuvfits, or write it with AIPS's FITTP")
    if not isinstance(hdus[0], fits.GroupsHDU):
        cause = f"{path} is a FITS image or table, and holds no visibilities"
        raise InputError(cause, "Give UVFITS or a Measurement Set")
    if any("NCP" in name for name in hdus[0].parnames):
        raise InputError(f"{path} has baselines in the NCP projection", "Convert them with AIPS's UVFIX")


def _warn_of_calibration(path: Path, hdus: fits.HDUList) -> None:
    """AIPS keeps solutions beside the data until SPLIT applies them. Even raw data have a first CL table."""
    tables = {hdu.name.upper() for hdu in hdus if (hdu.name.upper(), hdu.ver) != ("AIPS CL", 1)}
    if names := sorted(name.removeprefix("AIPS ") for name in tables & CALIBRATION_TABLES):
        log.warning(
            f"The calibration tables of {path} ({', '.join(names)}) are not applied."
            " If the data need them, run AIPS's SPLIT first"
        )


def _window_number(setup: int, bands: int, band: int) -> int:
    """As CASA's importuvfits counts them."""
    return (setup - 1) * bands + band


def _complex(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values[..., :2]).view(np.complex64)[..., 0]
