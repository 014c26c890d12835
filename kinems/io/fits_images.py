"""Writing cubes as FITS images that CASA and other radio tools open."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from astropy.io import fits

from kinems.data.stokes import FITS_CODES
from kinems.data.timeline import iso_date
from kinems.sky.cube import SkyCube
from kinems.units import DAY, DEGREE, MAS


def write_cube(path: Path, cube: SkyCube) -> None:
    """Axes are RA, DEC, FREQ, STOKES. A video has TIME or FRAME for FREQ, and a TIMES table."""
    axes = cube.axes
    hdus = [fits.PrimaryHDU(cube.values.swapaxes(0, 1).astype(np.float32), _header(cube))]
    if cube.beams:
        hdus.append(_beams(cube))  # CASA looks for it in the first extension only
    if axes.planes:
        lowest, highest = np.transpose(axes.planes)
        hdus.append(_table("CHANNELS", "Hz", FREQ=axes.frequencies, LOWEST=lowest, HIGHEST=highest))
    if axes.is_video:
        ends = dict(zip(("START", "END"), np.transpose(axes.spans) / DAY, strict=False))
        hdus.append(_table("TIMES", "d", MJD=axes.times / DAY, **ends))
    if axes.shifts:
        hdus.append(_table("SHIFTS", "mas", OFFSET=np.array(axes.shifts) / MAS))
    fits.HDUList(hdus).writeto(path)


def _table(name: str, unit: str, **columns: np.ndarray) -> fits.BinTableHDU:
    described = [
        fits.Column(key, f"{array[0].size}D", unit=unit, array=array) for key, array in columns.items()
    ]
    return fits.BinTableHDU.from_columns(described, name=name)


def _beams(cube: SkyCube) -> fits.BinTableHDU:
    """CASA's table of a beam for each plane, whose numbers must be 32 bits wide."""
    planes, stokes = cube.values.shape[:2]
    polarisation, plane = np.indices((stokes, planes)).reshape(2, -1)
    major, minor, angle = np.array([list(beam.describe().values()) for beam in cube.beams])[plane].T
    columns = [
        fits.Column("BMAJ", "E", unit="arcsec", array=major),
        fits.Column("BMIN", "E", unit="arcsec", array=minor),
        fits.Column("BPA", "E", unit="deg", array=angle),
        fits.Column("CHAN", "J", array=plane),
        fits.Column("POL", "J", array=polarisation),
    ]
    return fits.BinTableHDU.from_columns(
        columns, fits.Header({"NCHAN": planes, "NPOL": stokes}), name="BEAMS"
    )


def write_frames(folder: Path, name: str, cube: SkyCube) -> None:
    """A four-axis file for each frame, for tools that refuse a time axis."""
    folder.mkdir(exist_ok=True)
    for frame in range(len(cube.values)):
        one = slice(frame, frame + 1)
        axes = replace(cube.axes, times=cube.axes.times[one], shifts=cube.axes.shifts[one])
        still = replace(cube, values=cube.values[one], axes=axes)
        write_cube(folder / f"t{frame:04d}-{name}.fits", still)


def _header(cube: SkyCube) -> fits.Header:
    axes, grid = cube.axes, cube.axes.grid
    steps = np.diff(axes.times)
    if not axes.is_video:
        third = "FREQ", 1, *axes.frequency_axis, "Hz"
    elif np.ptp(steps) < 1e-3:
        third = "TIME", 1, 0.0, steps.mean(), "s"
    else:
        third = "FRAME", 1, 0.0, 1.0, ""  # CASA drops every coordinate if an axis is tabulated
    # Planes that are not Stokes parameters, such as velocities, are simply numbered.
    codes = [FITS_CODES[name] for name in axes.stokes if name in FITS_CODES]
    world = (
        ("RA---SIN", grid.size // 2 + 1, grid.centre.ra / DEGREE, -grid.cell / DEGREE, "deg"),
        ("DEC--SIN", grid.size // 2 + 1, grid.centre.dec / DEGREE, grid.cell / DEGREE, "deg"),
        third,
        ("STOKES", 1, codes[0], codes[1] - codes[0] if codes[1:] else 1, "")
        if codes
        else ("PLANE", 1, 1, 1, ""),
    )
    header = fits.Header({"BUNIT": cube.unit})
    if cube.beams:
        header["CASAMBM"] = True
    elif cube.beam is not None:
        header.update(
            BMAJ=cube.beam.major / DEGREE, BMIN=cube.beam.minor / DEGREE, BPA=cube.beam.angle / DEGREE
        )
    for number, (kind, pixel, value, step, unit) in enumerate(world, 1):
        cards = {
            "CTYPE": kind,
            "CRPIX": float(pixel),
            "CRVAL": float(value),
            "CDELT": float(step),
            "CUNIT": unit,
        }
        header.update({f"{key}{number}": value for key, value in cards.items()})
    if not codes:
        header.update({f"PLANE{number}": name for number, name in enumerate(axes.stokes, 1)})
    header["RADESYS"] = grid.centre.frame
    if grid.centre.frame == "FK5":
        header["EQUINOX"] = 2000.0
    header.update(SPECSYS=axes.source.spectral_frame, RESTFRQ=axes.frequency, TIMESYS="UTC")
    header.update({"DATE-OBS": iso_date(axes.times[0]), "MJD-OBS": axes.times[0] / DAY})
    header["MJD"] = header["MJD-OBS"]  # where eht-imaging looks
    if axes.is_video:
        header.update(MJDREF=axes.times[0] / DAY, FREQ=axes.frequency)
    header.update(OBJECT=_card_text(axes.source.name), TELESCOP=_card_text(axes.source.telescope))
    observed = axes.source.observed_centre
    header.update(
        OBSRA=observed.ra / DEGREE, OBSDEC=observed.dec / DEGREE, ORIGIN=f"kinems {version('kinems')}"
    )
    return header


def _card_text(text: str) -> str:
    """Printable ASCII that fits one card, even when its quotes are doubled."""
    text = text.encode("unicode_escape").decode("ascii")
    return text[: max(34, 68 - text.count("'"))]
