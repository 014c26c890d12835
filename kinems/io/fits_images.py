"""Writing cubes as FITS images that CASA and other radio tools open."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kinems.data.stokes import FITS_CODES
from kinems.data.timeline import iso_date
from kinems.io.fits_files import BLOCK
from kinems.io.fits_mosaics import mosaic_table
from kinems.io.fits_parts import part_image
from kinems.io.fits_spectra import TERMS, TERMS_VERSION
from kinems.options.invocation import current_invocation
from kinems.sky.cube import PER_PIXEL, Axes, SkyCube
from kinems.sky.grid import ImageGrid
from kinems.sky.model import renumbered
from kinems.sky.plane_store import plane_by_plane
from kinems.units import DAY, DEGREE, MAS

WorldAxis = tuple[str, float, float, float, str]  # CTYPE, CRPIX, CRVAL, CDELT, CUNIT
RADIO_VELREF = {"LSRK": 257, "BARYCENT": 258, "TOPOCENT": 259}  # as AIPS numbers them
DRAW: WorldAxis = "DRAW", 1, 0, 1, ""
SAME_BEAM = 1.02  # beams whose widths differ by less than this factor


def write_cube(path: Path, cube: SkyCube, cards: Mapping[str, Any] = {}) -> None:
    """Axes are RA, DEC, FREQ, STOKES, and the header takes any further `cards`.

    In place of FREQ a video has TIME or FRAME, and a cube of unevenly spaced planes has CHANNEL.
    Draws take the place of FREQ in a still image, and are otherwise a fifth axis.
    """
    axes, stokes = cube.axes, _consecutive_stokes(cube)
    _write_primary(path, cube, stokes, cards)
    hdus: list[fits.BinTableHDU | fits.ImageHDU] = []
    if cube.beams:
        hdus.append(_beams(cube, len(stokes)))  # CASA looks for it in the first extension only
    if axes.planes:
        lowest, highest = np.transpose(axes.planes)
        ends = dict(zip(("START", "END"), np.transpose(cube.borders), strict=False))
        hdus.append(_table("CHANNELS", "Hz", FREQ=axes.frequencies, LOWEST=lowest, HIGHEST=highest, **ends))
    if axes.frequency_axis is None:
        hdus.append(_frequency_lookup(axes.frequencies))
    if axes.is_video:
        ends = dict(zip(("START", "END"), np.transpose(axes.spans) / DAY, strict=False))
        hdus.append(_table("TIMES", "d", MJD=axes.times / DAY, **ends))
    if axes.shifts:
        hdus.append(_table("SHIFTS", "mas", OFFSET=np.array(axes.shifts) / MAS))
    if cube.terms is not None:
        terms = cube.terms if stokes == axes.stokes else np.insert(cube.terms, [1, 1], 0, axis=2)
        hdus.append(_higher_terms(terms, cube.unit))
    if cube.mosaic:
        hdus.append(mosaic_table(cube.mosaic))
    if hdus:
        with fits.open(path, "append") as file:
            for hdu in hdus:
                file.append(hdu)
    for number, part in enumerate(cube.parts(), 1):  # one at a time, since a cube may have very many
        image = part_image(part, number, axes.stokes, sky_cards(part.sky.grid))
        fits.append(path, image.data, image.header, verify=False)


def _write_primary(path: Path, cube: SkyCube, stokes: tuple[str, ...], cards: Mapping[str, Any]) -> None:
    """One plane at a time, since a cube may be larger than memory.

    Of `stokes` that the cube lacks, a model has none, so they are zero in it. In other images they are
    unknown, and so blank.
    """
    own, values = cube.axes.stokes, cube.values
    if _draw_axis(cube):
        values = np.moveaxis(values, 2, 0) if _draw_axis(cube) == 5 else values[0].swapaxes(0, 1)
    *draws, planes, _, rows, columns = values.shape
    lacking = np.broadcast_to(np.float32(0 if cube.unit == PER_PIXEL else np.nan), (planes, rows, columns))
    whole = np.broadcast_to(lacking, (*draws, len(stokes), *lacking.shape))
    header = fits.PrimaryHDU(whole, _header(replace(cube, axes=replace(cube.axes, stokes=stokes)))).header
    header.update(cards)
    header.set("EXTEND", True, after=f"NAXIS{whole.ndim}")
    with path.open("xb") as file:
        file.write(header.tostring().encode("ascii"))
        for sky, name in product(values if draws else [values], stokes):
            for plane in plane_by_plane(sky[:, own.index(name)] if name in own else lacking):
                file.write(np.ascontiguousarray(plane, ">f4").data)
        file.write(bytes(-file.tell() % BLOCK))


def _draw_axis(cube: SkyCube) -> int:
    """The number of the FITS axis that counts draws, or 0."""
    return cube.draws and (5 if cube.axes.is_video or cube.axes.planes else 3)


def _higher_terms(terms: np.ndarray, unit: str) -> fits.ImageHDU:
    """With the primary image's axes, and a fifth for the term."""
    header = fits.Header({"BUNIT": unit})
    header["TERMSVER"] = TERMS_VERSION, "the format of this extension"
    header.add_comment("The sky at frequency f is the sum over k of x_k * ln(f / f0)**k.")
    header.add_comment("x_0 is the primary image, and f0 its CRVAL3, or FREQ in a video.")
    header.add_comment("Axis 5 here counts x_1, x_2 and so on.")
    return fits.ImageHDU(terms.swapaxes(1, 2).astype(np.float32), header, name=TERMS)


def _consecutive_stokes(cube: SkyCube) -> tuple[str, ...]:
    """IV as IQUV, since eht-imaging takes the planes in that order whatever the header says."""
    return tuple("IQUV") if cube.axes.stokes == ("I", "V") else cube.axes.stokes


def _frequency_lookup(frequencies: np.ndarray) -> fits.BinTableHDU:
    """The coordinate array of a FREQ-TAB axis (FITS WCS paper III, section 6)."""
    count = len(frequencies)
    column = fits.Column("FREQ", f"{count}D", unit="Hz", dim=f"(1,{count})", array=frequencies[None, :, None])
    return fits.BinTableHDU.from_columns([column], name="WCS-TAB")


def _table(name: str, unit: str, **columns: np.ndarray) -> fits.BinTableHDU:
    described = [
        fits.Column(key, f"{array[0].size}D", unit=unit, array=array) for key, array in columns.items()
    ]
    return fits.BinTableHDU.from_columns(described, name=name)


def _beams(cube: SkyCube, stokes: int) -> fits.BinTableHDU:
    """CASA's table of a beam for each plane, whose numbers must be 32 bits wide."""
    planes = len(cube.values)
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
    parts = tuple(cube.parts())
    for frame in range(len(cube.values)):
        one = slice(frame, frame + 1)
        axes = replace(cube.axes, times=cube.axes.times[one], shifts=cube.axes.shifts[one])
        terms = None if cube.terms is None else cube.terms[:, one]
        own = partial(renumbered, parts, {frame: 0})
        still = replace(cube, values=cube.values[one], terms=terms, axes=axes, parts=own)
        write_cube(folder / f"t{frame:04d}-{name}.fits", still)


def _header(cube: SkyCube) -> fits.Header:
    axes, source = cube.axes, cube.axes.source
    header = fits.Header({"BUNIT": cube.unit})
    header.update(_beam_cards(cube))
    third = DRAW if _draw_axis(cube) == 3 else _third_axis(axes)
    header.update(_coordinate_cards(axes, third, *[DRAW] * (_draw_axis(cube) == 5)))
    if axes.frequency_axis is None:
        header.update(_coordinate_cards(axes, ("FREQ-TAB", 1, 1, 1, "Hz"), letter="F"))
        header.update(PS3_0F="WCS-TAB", PS3_1F="FREQ")
    elif axes.velocities is not None and axes.source.spectral_frame in RADIO_VELREF:
        header["VELREF"] = RADIO_VELREF[axes.source.spectral_frame], "radio velocities"
    if axes.stokes[0] not in FITS_CODES:
        header.update({f"PLANE{number}": name for number, name in enumerate(axes.stokes, 1)})
    header.update({"TIMESYS": "UTC", "DATE-OBS": iso_date(axes.times[0]), "MJD-OBS": axes.times[0] / DAY})
    header["MJD"] = header["MJD-OBS"]  # eht-imaging looks for MJD and FREQ
    if header["CTYPE3"] != "FREQ":
        header["FREQ"] = axes.frequency if axes.is_video else axes.frequencies[0]
    if axes.is_video:
        header["MJDREF"] = axes.times[0] / DAY
    header.update(OBJECT=_card_text(source.name), TELESCOP=_card_text(source.telescope))
    header.update(OBSRA=source.observed_centre.ra / DEGREE, OBSDEC=source.observed_centre.dec / DEGREE)
    if source.is_astrometric:
        header["PHASEREF"] = True, "the coordinates hold about any phase centre"
    header["ORIGIN"] = f"kinems {version('kinems')}"
    for text in current_invocation().history():
        header.add_history(text)
    return header


def _beam_cards(cube: SkyCube) -> dict[str, Any]:
    if (beam := cube.beam) is None:
        return {}
    values = {"BMAJ": beam.major / DEGREE, "BMIN": beam.minor / DEGREE, "BPA": beam.angle / DEGREE}
    if not cube.beams:
        return values
    median = {key: (value, "median; BEAMS has each plane's") for key, value in values.items()}
    if cube.axes.frequency_axis is not None:
        return median | {"CASAMBM": True}
    # CASA reads BEAMS only along a FREQ axis. It would measure every plane's flux with the median beam.
    agree = all(max(beam.excess(own), own.excess(beam)) < SAME_BEAM for own in cube.beams)
    return median if agree else {}


def _third_axis(axes: Axes) -> WorldAxis:
    """Uneven planes are numbered, since CASA drops every coordinate if an axis is tabulated."""
    if axes.is_video:
        steps = np.diff(axes.times)
        return ("TIME", 1, 0, steps.mean(), "s") if np.ptp(steps) < 1e-3 else ("FRAME", 1, 0, 1, "")
    even = axes.frequency_axis
    return ("FREQ", 1, *even, "Hz") if even else ("CHANNEL", 1, 0, 1, "")


def _coordinate_cards(axes: Axes, third: WorldAxis, *fifth: WorldAxis, letter: str = "") -> dict[str, Any]:
    """One whole description of the coordinates. An alternative one has a `letter`."""
    # Planes that are not Stokes parameters, such as velocities, are simply numbered.
    fourth = (
        ("STOKES", 1, FITS_CODES[axes.stokes[0]], 1, "")
        if axes.stokes[0] in FITS_CODES
        else ("PLANE", 1, 1, 1, "")
    )
    cards = sky_cards(axes.grid, third, fourth, *fifth)
    if axes.source.spectral_frame:
        cards["SPECSYS"] = axes.source.spectral_frame
    if axes.source.rest_frequency:
        cards["RESTFRQ"] = axes.source.rest_frequency
    return {key + letter: entry for key, entry in cards.items()}


def sky_cards(grid: ImageGrid, *later: WorldAxis) -> dict[str, Any]:
    """The grid's two axes, and any that follow them."""
    x, y = grid.shape[1] // 2 + grid.offset[0] / grid.cell, grid.shape[0] // 2 - grid.offset[1] / grid.cell
    world = (
        ("RA---SIN", x + 1, grid.centre.ra / DEGREE, -grid.cell / DEGREE, "deg"),
        ("DEC--SIN", y + 1, grid.centre.dec / DEGREE, grid.cell / DEGREE, "deg"),
        *later,
    )
    cards: dict[str, Any] = {}
    for number, (kind, pixel, value, step, unit) in enumerate(world, 1):
        axis = {
            "CTYPE": kind,
            "CRPIX": float(pixel),
            "CRVAL": float(value),
            "CDELT": float(step),
            "CUNIT": unit,
        }
        cards |= {f"{key}{number}": entry for key, entry in axis.items()}
    # At the north pole LONPOLE defaults to 0, which would turn the image half round (WCS paper II).
    cards |= {"LONPOLE": 180.0, "RADESYS": grid.centre.frame}
    if grid.centre.frame == "FK5":
        cards["EQUINOX"] = 2000.0
    return cards


def _card_text(text: str) -> str:
    """Printable ASCII that fits one card, even when its quotes are doubled."""
    text = text.encode("unicode_escape").decode("ascii")
    return text[: max(34, 68 - text.count("'"))]
