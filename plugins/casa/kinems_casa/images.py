"""CASA images laid out as tclean's are, from kinems's FITS files."""

from __future__ import annotations

import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterator  # noqa: UP035

import numpy as np
from casatasks import casalog, imsmooth
from casatools import coordsys, regionmanager
from casatools import image as ImageTool

from kinems_casa.fits_parts import primary_header, spectral_terms, taylor_term

_FRAMES = {"TOPOCENT": "TOPO", "BARYCENT": "BARY", "GEOCENTR": "GEO", "GALACTOC": "GALACTO", "SOURCE": "REST"}


@dataclass(frozen=True)
class Layout:
    """What a tclean call asks of every image."""

    stokes: list[str]  # empty for all that the files hold
    size: list[int]  # pixels along RA and Dec; empty for the whole image
    rest_frequency: str  # empty for the data's own


@contextmanager
def opened(path: str | Path) -> Iterator[Any]:
    image = ImageTool()
    image.open(str(path))
    try:
        yield image
    finally:
        image.done()


def convert(sources: list[str], target: str, layout: Layout, summary: dict[str, Any], term: int = 0) -> None:
    """Write the wanted Stokes planes of the FITS `sources` with the axes RA, Dec, Stokes and frequency.

    A `term` above 0 asks for that Taylor coefficient of a wide-band model.
    """
    with ExitStack() as stack:
        files = {source: stack.enter_context(opened(source)) for source in sources}
        first = files[sources[0]]
        system = first.coordsys()
        if "Frequency" not in system.names() and "planes" not in summary:  # a video has no form in tclean
            first.subimage(target).done()
            return
        places = {
            name: (source, file, index)
            for source, file in files.items()
            for index, name in enumerate(file.coordsys().stokes())
        }
        layout = replace(layout, stokes=layout.stokes or list(places))
        columns, rows, channels = map(int, first.shape()[:3])
        width, height = (layout.size * 2)[:2] or (columns, rows)
        x, y = columns // 2 - width // 2, rows // 2 - height // 2
        system = _coordinates(system, layout, channels, summary, sources[0])
        system.setreferencepixel([width // 2, height // 2], "direction")

        image = ImageTool()
        stack.callback(image.done)
        image.fromshape(target, [width, height, len(layout.stokes), channels], system.torecord(), log=False)
        image.setbrightnessunit(first.brightnessunit())
        image.setmiscinfo({"ORIGIN": primary_header(sources[0])["ORIGIN"]})
        beams = {}
        for stokes, channel in np.ndindex(len(layout.stokes), channels):
            source, file, index = places[layout.stokes[stokes]]
            if term:
                pixels = taylor_term(spectral_terms(source)[:, index, channel], term).T
            else:
                pixels = file.getchunk([0, 0, channel, index], [-1, -1, channel, index])[:, :, 0, 0]
            _put_plane(image, pixels[x : x + width, y : y + height], stokes, channel)
            beams[channel, stokes] = file.restoringbeam(channel, index)
        if first.brightnessunit() == "Jy/beam" or all(beams.values()):
            _set_beams(image, beams, summary)


def smooth(path: str, beam: str) -> None:
    """Bring an image to a beam: 'common', a FWHM, MAJOR,MINOR,ANGLE, or nothing for its own."""
    with opened(path) as image:
        if not beam or (beam == "common" and "beams" not in image.restoringbeam()):
            return
    major, minor, angle = beam.split(",") if "," in beam else (beam, beam, "0deg")
    target = {"major": major, "minor": minor, "pa": angle, "targetres": True}
    try:
        imsmooth(path, outfile=f"{path}.smooth", **({"kernel": "commonbeam"} if beam == "common" else target))
    except RuntimeError as error:
        casalog.post(f"The dirty image keeps its own beam. {error}", "WARN", "kinems")
    else:
        shutil.rmtree(path)
        Path(f"{path}.smooth").rename(path)


def divide(path: Path, divisor: Path, target: str) -> None:
    """Write one image over another of the same shape, masked wherever either is."""
    with opened(path) as image:
        image.subimage(target).done()
    with opened(target) as image, opened(divisor) as other:
        for stokes, channel in np.ndindex(*image.shape()[2:]):
            box = [0, 0, stokes, channel], [-1, -1, stokes, channel]
            above, below = (
                np.where(one.getchunk(*box, getmask=True), one.getchunk(*box), np.nan)[:, :, 0, 0]
                for one in (image, other)
            )
            _put_plane(image, above / below, stokes, channel)


def _coordinates(source: Any, layout: Layout, channels: int, summary: dict[str, Any], path: str) -> Any:
    system = coordsys().newcoordsys(direction=True, stokes=layout.stokes, spectral=True)
    system.replace(source.torecord(), 0, 0)
    system.settelescope(source.telescope())
    system.setepoch(source.epoch())
    if "Spectral" in source.coordinatetype():
        system.replace(source.torecord(), source.coordinatetype().index("Spectral"), 2)
        rest = source.restfrequency()["value"][0]
        middle = source.toworld([0, 0, (channels - 1) / 2, 0])["numeric"][2]
    else:  # planes across a gap, which a CASA image can tabulate
        frequencies = [plane["frequency_hz"] for plane in summary["planes"]]
        cards = primary_header(path)
        frame = cards.get("SPECSYS", "Undefined")
        system.setspectral(
            refcode=_FRAMES.get(frame, frame), frequencies={"value": frequencies, "unit": "Hz"}
        )
        rest, middle = float(cards.get("RESTFRQ", 0)), (frequencies[0] + frequencies[-1]) / 2
    system.setrestfrequency(layout.rest_frequency or f"{rest or middle}Hz")  # tclean's order of preference
    return system


def _put_plane(image: Any, pixels: np.ndarray, stokes: int, channel: int) -> None:
    """Blank pixels become zeros under a mask, as in tclean."""
    corner, valid = [0, 0, stokes, channel], np.isfinite(pixels)
    if valid.all():
        image.putchunk(pixels, corner)
    else:
        box = regionmanager().box(corner, [pixels.shape[0] - 1, pixels.shape[1] - 1, stokes, channel])
        image.putregion(np.where(valid, pixels, 0), valid, box, usemask=False)


def _set_beams(image: Any, beams: dict[tuple[int, int], dict[str, Any]], summary: dict[str, Any]) -> None:
    """`beams` are by channel and Stokes plane. The summary has those that CASA did not find."""
    if not all(beams.values()):
        for channel, stokes in beams:
            major, minor, angle = summary["planes"][channel].get("beam", summary["beam"]).values()
            beams[channel, stokes] = {
                "major": {"value": major, "unit": "arcsec"},
                "minor": {"value": minor, "unit": "arcsec"},
                "positionangle": {"value": angle, "unit": "deg"},
            }
    if all(beam == beams[0, 0] for beam in beams.values()):
        image.setrestoringbeam(beam=beams[0, 0], log=False)
        return
    for (channel, stokes), beam in beams.items():
        image.setrestoringbeam(beam=beam, channel=channel, polarization=stokes, log=False)
