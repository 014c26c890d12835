"""The images, regions and directions that tclean's parameters name, in forms that kinems reads."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from casatasks import makemask
from casatools import measures, msmetadata

from kinems_casa.images import Layout, convert, opened
from kinems_casa.parameters import SELECTIONS, flags
from kinems_casa.program import run

_FIXED_FRAMES = ("B1950", "B1950_VLA", "GALACTIC", "SUPERGAL", "ECLIPTIC")


def is_image(path: str) -> bool:
    # Unlike Path's, these tests allow text that is too long for a path, as a region's may be.
    if os.path.isfile(path):  # noqa: PTH113
        with Path(path).open("rb") as file:
            return file.read(6) == b"SIMPLE"
    return os.path.isdir(path)  # noqa: PTH112


def as_fits(path: str, scratch: Path) -> str:
    """The path of a FITS file, or of a CASA image's copy at `scratch`."""
    if not is_image(path):
        raise ValueError(f"{path!r} is not a CASA or FITS image")
    if Path(path).is_file():
        return path
    with opened(path) as image:
        image.tofits(str(scratch), history=False)
    return str(scratch)


def region_mask(
    regions: list[str],
    command: list[str],
    options: dict[str, Any],
    sets: list[str],
    layout: Layout,
    scratch: Path,
) -> str:
    """A CASA image of the regions, drawn on a dirty image of the same grid."""
    if not {"size", "cell"} <= options.keys():
        raise ValueError(f"The mask {regions!r} is not one image, and a region needs imsize and cell")
    kept = (*SELECTIONS, "size", "height", "cell", "phase_center", "data_column", "stokes")
    grid = {key: options[key] for key in kept if key in options}
    dirty = {"method": "dirty", "frames": "all", "no_report": True, "quiet": True, "output": scratch / "grid"}
    run([*command, "image", *flags({**grid, **dirty}), "--", *sets])
    image, template, mask = (
        str(scratch / name) for name in ("grid-dirty.fits", "grid.image", "regions.mask")
    )
    with opened(image) as file:
        plane = Layout(file.coordsys().stokes()[:1], layout.size, layout.rest_frequency)
    convert([image], template, plane, json.loads((scratch / "grid-summary.json").read_text(encoding="utf-8")))
    makemask(mode="copy", inpimage=template, inpmask=regions, output=mask)
    return mask


def equatorial(centre: str, first_set: str) -> str:
    """A field's number, or a position in another fixed frame, as a J2000 or ICRS position."""
    words, tool, metadata = centre.split(), measures(), msmetadata()
    if not (centre.isdigit() or (len(words) == 3 and words[0].upper() in _FIXED_FRAMES)):
        return centre
    metadata.open(first_set)
    try:
        if words[1:]:
            direction = tool.direction(words[0].upper(), *words[1:])
        elif int(centre) < metadata.nfields():
            direction = metadata.phasecenter(int(centre))
        else:
            raise ValueError(f"phasecenter={centre} is not a field of {first_set}")
        if direction["refer"] in _FIXED_FRAMES:
            tool.doframe(metadata.timerangeforobs(0)["begin"])  # B1950 turns slowly against J2000
            direction = tool.measure(direction, "J2000")
    finally:
        metadata.done()
    return " ".join([direction["refer"], *(f"{direction[axis]['value']:.17g}rad" for axis in ("m0", "m1"))])
