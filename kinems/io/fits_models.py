"""Reading a sky from a FITS image, whatever degenerate axes it has."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy import units
from astropy.io import fits

from kinems.data.stokes import FITS_CODES, PARALLEL_HANDS
from kinems.errors import InputError
from kinems.io.fits_coordinates import SkyCoordinates
from kinems.io.fits_files import mapped, without_blanks
from kinems.io.fits_mosaics import read_mosaic
from kinems.io.fits_parts import read_parts
from kinems.io.fits_restoring_beams import read_beams
from kinems.io.fits_spectra import TERMS, TERMS_VERSION, Spectrum, plane_borders, read_spectrum, table_spans
from kinems.sky.cube import Beam
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Basis, Part, SkyModel, renumbered
from kinems.sky.mosaic import Mosaic
from kinems.sky.plane_store import release
from kinems.sky.spans import Spans
from kinems.units import DAY, MAS

_STOKES = {code: name for name, code in FITS_CODES.items()}


@dataclass(frozen=True)
class FitsModel:
    """A file's pixels as it stores them, and what its header says of them."""

    path: Path
    images: np.ndarray  # (term, plane, I or IQUV, y, x), Jy/pixel; a lone polarisation counts as I
    coordinates: SkyCoordinates
    basis: Basis
    spectral_frame: str | None  # of a cube's frequencies, if the file names one
    shifts: np.ndarray | None  # (plane, 2), radians by which each lies east and north of its coordinates
    times: np.ndarray | None  # UTC seconds since MJD 0, for a video
    is_in_janskys: bool  # else the values are as stored, since the unit gives no flux
    restored: bool  # the file was in Jy/beam, so its sky is blurred
    header: fits.Header
    stokes: tuple[str, ...]  # those in the file
    beams: tuple[Beam, ...] = ()  # of a restored image, for each plane
    mosaic: Callable[[], Mosaic] | None = None  # whose beam the sky is multiplied by
    parts: tuple[Part, ...] = ()  # as `read_parts` gives them

    def require_intensity(self) -> None:
        if not {"I", *PARALLEL_HANDS} & set(self.stokes):
            cause = f"{self.path} holds {', '.join(self.stokes)} but no Stokes I"
            raise InputError(cause, "Put all of them in one file")

    def scaled(self, factor: float) -> "FitsModel":
        parts = (replace(one, sky=replace(one.sky, images=factor * one.sky.images)) for one in self.parts)
        return replace(self, images=factor * self.images, parts=tuple(parts))

    def sky(self) -> SkyModel:
        """About the centre of its coordinates, in their frame. No pixel is resampled."""
        parts = tuple(replace(part, sky=self._beside(part.sky)) for part in self.parts)
        return replace(self._primary(), parts=parts)

    def _primary(self) -> SkyModel:
        if self.coordinates.is_regular:
            grid, images = on_image_grid(self.images, self.coordinates)
            if 2 * grid.reach**2 < 1:  # its corners are above the horizon
                return SkyModel(grid, images, self.basis, self.shifts)
        centre, shape = self.coordinates.centre, self.coordinates.shape
        y, x = np.nonzero(self.images.any(axis=(0, 1, 2)))
        east, north, towards = centre.cosines_of(*self.coordinates.directions(x, y))
        if not (towards > 0).all():
            cause = f"{self.path} has emission beyond the horizon"
            raise InputError(cause, "Check its pixel size, or blank the pixels that are off the sky")
        places = np.zeros((2, *shape))
        places[:, y, x] = east, north
        grid = ImageGrid(max(shape), float(np.sqrt(self.coordinates.pixel_area)), centre)
        return SkyModel(grid, self.images, self.basis, self.shifts, places)

    def _beside(self, sky: SkyModel) -> SkyModel:
        """A stored part, in the frame and the precision of the primary image."""
        coordinates, images = self.coordinates, without_blanks(sky.images, self.images.dtype.type)
        release(sky.images)
        if coordinates.native is None:
            return replace(sky, grid=replace(sky.grid, centre=coordinates.reference), images=images)
        directions = coordinates.about_reference(*np.broadcast_arrays(*sky.grid.offsets()))
        places = np.array(coordinates.centre.cosines_of(*directions)[:2])
        grid = ImageGrid(sky.grid.size, sky.grid.cell, coordinates.centre)
        return replace(sky, grid=grid, images=images, places=places)


@dataclass(frozen=True)
class ModelFile:
    """A model whose planes are read only when they are wanted, so that it may be larger than memory."""

    outline: FitsModel  # with no planes in its images
    terms: Sequence[np.ndarray]  # each (plane, stokes, y, x), as stored
    janskys: np.ndarray  # (plane, stokes), of a stored value

    def __len__(self) -> int:
        return len(self.terms[0])

    def images(self, planes: slice = slice(None)) -> np.ndarray:
        """As in `FitsModel`, and in the precision of the outline's."""
        blank, stokes = self.outline.images, self.outline.stokes
        images = np.zeros((len(blank), len(self.terms[0][planes]), *blank.shape[2:]), blank.dtype)
        places = ["IQUV".index(name) for name in stokes] if stokes[1:] else [0]
        for term, stored in zip(images, self.terms, strict=True):
            for plane, values, scales in zip(term, stored[planes], self.janskys[planes], strict=True):
                for place, image, scale in zip(places, values, scales.tolist(), strict=True):
                    np.multiply(without_blanks(image, blank.dtype.type), scale, out=plane[place])
                release(stored)
        return images

    def only(self, part: str) -> "ModelFile":
        """The "image", all that was "subtracted" beside it, or "all"."""
        kinds = {"image": ["spectrum"], "subtracted": ["continuum", "outside"]}.get(part)
        parts = tuple(one for one in self.outline.parts if kinds is None or one.kind in kinds)
        if part == "subtracted" and not parts:
            cause = f"{self.outline.path} holds no continuum, and no source outside its field"
            raise InputError(cause, "Leave out --part")
        janskys = np.zeros_like(self.janskys) if part == "subtracted" else self.janskys
        return replace(self, outline=replace(self.outline, parts=parts), janskys=janskys)

    def read(self) -> FitsModel:
        return replace(self.outline, images=self.images())


def read_model(path: Path) -> FitsModel:
    return open_model(path).read()


def open_model(path: Path) -> ModelFile:
    """A still image, a video or a frequency cube, with its spectral terms."""
    with mapped(path) as (header, values, hdus):
        coordinates = SkyCoordinates.of(path, header)
        times = np.array(hdus["TIMES"].data["MJD"], float) * DAY if "TIMES" in hdus else None
        frames = None
        if times is not None:
            frames = table_spans(hdus, "TIMES", ("START", "END"), DAY) or Spans(times, times)
        spectrum = read_spectrum(path, header, hdus)
        terms = [values, *_higher_terms(path, hdus, values.shape, spectrum)]
        shifts = np.array(hdus["SHIFTS"].data["OFFSET"], float) * MAS if "SHIFTS" in hdus else None
        unit, mosaic = _brightness_unit(header), read_mosaic(path, hdus, coordinates.frame)
        terms, stokes = _planes_and_stokes(path, terms, header, len(frames or spectrum.bands or [0]))
        shape = terms[0].shape[:2]
        beams = read_beams(path, header, hdus, shape) if unit.is_equivalent("Jy/beam") else []
        borders, parts = plane_borders(hdus), read_parts(path, hdus)

    if bands := spectrum.bands:
        order = slice(None, None, -1 if bands.start[0] > bands.start[-1] else 1)
        terms, beams = [term[order] for term in terms], beams[order]
        parts = renumbered(parts, {None: None} | dict(enumerate(range(len(bands))[order])))
        bands = Spans(borders.start[order], borders.end[order]) if borders else _widened(bands, order)
    basis = Basis(frames, bands, spectrum.reference_frequency)
    if shifts is not None:
        shifts = np.broadcast_to(shifts, (len(terms[0]), 2))
    janskys = _janskys(unit, coordinates.pixel_area, beams)
    images = np.empty((len(terms), 0, 4 if stokes[1:] else 1, *values.shape[-2:]))
    outline = FitsModel(
        path, images, coordinates, basis, spectrum.frame, shifts, times, janskys is not None, bool(beams),
        header, stokes, tuple(plane[0] for plane in beams), mosaic, parts,
    )  # fmt: skip
    return ModelFile(outline, terms, np.broadcast_to(1.0 if janskys is None else janskys, shape))


def _widened(bands: Spans, order: slice) -> Spans:
    """Planes in this ascending `order`, with no gaps, and reaching half a step beyond the outermost."""
    start, end = bands.start[order], bands.end[order]
    return Spans(start, end).filling(start[0] - (start[1] - end[0]) / 2, end[-1] + (start[-1] - end[-2]) / 2)


def open_sky_in_janskys(path: Path) -> ModelFile:
    """A model from which visibilities can be predicted, in single precision."""
    model = (file := open_model(path)).outline
    if model.restored or not model.is_in_janskys:
        mend = "Give the model, not the restored image, with a BUNIT such as Jy/pixel or mJy/pixel"
        raise InputError(f"{path} is in {str(model.header.get('BUNIT', '')).strip()}, not Jy/pixel", mend)
    if model.header.get("PBCOR") is True:
        cause = f"{path} is corrected for the primary beam, through which the data were taken"
        raise InputError(cause, "Give the model that is not corrected, PREFIX-model.fits")
    model.require_intensity()
    return replace(file, outline=replace(model, images=model.images.astype(np.float32)))


def on_image_grid(images: np.ndarray, coordinates: SkyCoordinates) -> tuple[ImageGrid, np.ndarray]:
    """Regular (..., y, x), mirrored to have east on the left and padded to centre the reference point."""
    across, up = np.diag(coordinates.steps)
    reference, shape = coordinates.reference_pixel[::-1], np.array(coordinates.shape)
    for axis in np.flatnonzero([up < 0, across > 0]).tolist():
        images = np.flip(images, axis - 2)
        reference[axis] = shape[axis] - 1 - reference[axis]
    middle = np.round(reference + 0.25).astype(int)
    half = int(max(*middle, *(shape - middle)))
    margins = zip(half - middle, half + middle - shape, strict=True)
    cell = float(abs(across))
    north, west = ((middle - reference) * cell).tolist()
    grid = ImageGrid(2 * half, cell, coordinates.reference, (-west, north))
    return grid, np.pad(images, [(0, 0)] * (images.ndim - 2) + list(margins))


def _higher_terms(path: Path, hdus: fits.HDUList, shape: tuple[int, ...], spectrum: Spectrum) -> np.ndarray:
    """The spectral terms from 1 up, each of the first one's `shape`."""
    if TERMS not in hdus:
        return np.empty((0, *shape))
    terms = hdus[TERMS]
    if (version := terms.header.get("TERMSVER")) != TERMS_VERSION:
        cause = f"The {TERMS} extension of {path} has format {version}, and this kinems reads {TERMS_VERSION}"
        raise InputError(cause, "Upgrade kinems")
    if terms.shape[1:] != shape or spectrum.reference_frequency is None:
        cause = f"The {TERMS} extension of {path} does not match its image's size, or that has no frequency"
        raise InputError(cause, "Cut both alike, or remove the extension for a flat spectrum")
    return terms.data


def _brightness_unit(header: fits.Header) -> units.UnitBase:
    """Many programs write units in capitals. MJY could then be either of two, and stays unknown."""
    text = str(header.get("BUNIT", "")).strip() or "Jy"
    if not text.startswith("MJY"):
        text = "M" * text.startswith("M") + text.removeprefix("M").lower()
        text = re.sub("px|pixels?", "pix", text).replace("jy", "Jy")
    return units.Unit(text, parse_strict="silent")


def _janskys(unit: units.UnitBase, pixel_area: float, beams: list[list[Beam]]) -> np.ndarray | float | None:
    """The flux of a pixel whose value is 1, for each of any `beams`; None if the unit gives none."""
    if beams:
        areas = np.array([[beam.area for beam in plane] for plane in beams])
        return unit.to("Jy/beam") * pixel_area / areas
    sizes = {"Jy": 1.0, "Jy/pix": 1.0, "Jy/sr": pixel_area}
    return next((unit.to(name) * size for name, size in sizes.items() if unit.is_equivalent(name)), None)


def _planes_and_stokes(
    path: Path, terms: list[np.ndarray], header: fits.Header, planes: int
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Views of each term as (plane, stokes, y, x), and the polarisations that the file has."""
    stokes: tuple[str, ...] = ("I",)
    for axis in range(3, max(header["NAXIS"], 4) + 1):  # a header may describe axes that the array lacks
        if str(header.get(f"CTYPE{axis}", "")).strip().upper() == "STOKES":
            pixels = np.arange(header.get(f"NAXIS{axis}", 1)) + 1 - header.get(f"CRPIX{axis}", 1)
            codes = header.get(f"CRVAL{axis}", 1) + pixels * header.get(f"CDELT{axis}", 1)
            stokes = tuple(_STOKES.get(round(code), "unknown") for code in codes)
            terms = [np.moveaxis(term, -axis, -3) for term in terms] if stokes[1:] else terms
    terms = [term.reshape(-1, len(stokes), *term.shape[-2:]) for term in terms]
    if len(terms[0]) != planes or (stokes[1:] and not set(stokes) <= set("IQUV")):
        cause = f"{path} has planes that are not Stokes parameters, frequencies or frames with a TIMES table"
        raise InputError(cause, "Extract the one plane that you want")
    return terms, stokes
