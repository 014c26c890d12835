"""Masks that are drawn as CRTF or DS9 regions."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from kinems.errors import InputError
from kinems.io.fits_images import sky_cards
from kinems.sky.grid import ImageGrid
from kinems.units import ANGLE, ARCSEC, NUMBER

HAIR = 1e-6  # pixels; as in CASA, a pixel on a region's edge is inside it
_HEADINGS = {b"#CRTF": "crtf", b"# Region file format: DS9": "ds9"}
_SUFFIXES = {".crtf": "crtf", ".reg": "ds9", ".ds9": "ds9"}


def region_format(path: Path) -> str | None:
    """By the file's first line, or else its suffix; None if it holds no regions."""
    try:
        with path.open("rb") as file:
            start = file.read(80)
    except OSError:
        return None
    named = (kind for heading, kind in _HEADINGS.items() if start.startswith(heading))
    return next(named, _SUFFIXES.get(path.suffix.lower()))


@dataclass(frozen=True)
class RegionMask:
    """The regions are added and taken away in their order. Pixels are those of the image being made."""

    path: Path
    kind: str  # crtf or ds9
    text: str

    @classmethod
    def read(cls, path: Path, kind: str) -> "RegionMask":
        return cls(path, kind, path.read_text("utf-8", "replace"))

    def __call__(self, grid: ImageGrid) -> np.ndarray:
        from astropy.wcs import WCS  # both are slow to import
        from regions import PixCoord, SkyRegion

        regions, wcs, (y, x) = self._regions(grid), WCS(sky_cards(grid)), np.indices(grid.shape)
        mask = np.full(grid.shape, bool(regions) and not regions[0].meta.get("include", True))
        for region in regions:
            shape = (region.to_pixel(wcs) if isinstance(region, SkyRegion) else region).copy(meta={})
            for right, up in product((-HAIR, HAIR), repeat=2):
                mask[shape.contains(PixCoord(x + right, y + up))] = region.meta.get("include", True)
        if not mask.any():
            cause = f"The regions of {self.path} hold no pixel of the field"
            raise InputError(cause, "Check their coordinates, and --field")
        return mask

    def _regions(self, grid: ImageGrid) -> list[Any]:
        from regions import Regions

        texts = _crtf_regions(self.text, grid) if self.kind == "crtf" else [self.text]
        try:
            # The library only warns of a line that it cannot read, and would leave its region out.
            with warnings.catch_warnings(action="error", category=UserWarning):
                regions = [region for text in texts for region in Regions.parse(text, format=self.kind)]
        except Exception as error:  # its parsers raise many kinds
            cause = f"{self.path} is not a readable {self.kind.upper()} region file ({str(error).strip()})"
            raise InputError(cause, "Correct it, or give the mask as an image") from error
        return [region for region in regions if region.meta.get("type") != "ann"]


def _crtf_regions(text: str, grid: ImageGrid) -> Iterator[str]:
    """Each region as a file of its own, with its frame stated and its sizes in the units of its centre.

    CASA takes a position without a frame to be in the image's, and lets pixels and angles mix. The library
    would take all of those numbers for pixels.
    """

    def in_pixels(angle: re.Match) -> str:
        is_turned = "ellipse" in angle.string or "rotbox" in angle.string
        if is_turned and angle.string[: angle.start()].rstrip(" ,+-").endswith("]"):
            return angle[0]  # the position angle
        return f"{ANGLE.parse(angle[0], '--mask', positive=False) / grid.cell:f}pix"

    def in_arcseconds(pixels: re.Match) -> str:
        return f"{float(pixels[1]) * grid.cell / ARCSEC:.12f}arcsec"

    settings = [f"global coord={'ICRS' if grid.centre.frame == 'ICRS' else 'J2000'}"]
    for line in map(str.strip, text.splitlines()):
        if line.startswith("global"):
            settings.append(line)
        elif re.search(rf"\[\s*[+-]?{NUMBER}\s*pix", line.partition(",")[0]):
            shape = re.sub(rf"{NUMBER}\s*(arcsec|arcmin|deg|rad)", in_pixels, line)
            yield "\n".join(["#CRTFv0", *settings, "global coord=image", shape])
        elif line and not line.startswith("#"):
            yield "\n".join(["#CRTFv0", *settings, re.sub(rf"({NUMBER})\s*pix", in_arcseconds, line)])
