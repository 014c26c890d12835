"""The result of `image`, and the files that hold it."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from kinems.io.fits_images import write_cube, write_frames
from kinems.io.output import Output, claimed, product_path
from kinems.io.output.ownership import SUMMARY
from kinems.io.pictures import write_animation
from kinems.options import ImageOptions
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import SkyCube

# To add a product, list it here: a cube in CUBES, and any other file in SUFFIXES.
CUBES = (
    "model",
    "image",
    "residual",
    "dirty",
    "psf",
    "draws",
    "error",
    "static",
    "dynamic",
    "alpha",
    "alpha-error",
    "polarised-intensity",
    "polarised-fraction",
    "polarisation-angle",
    "rm",
    "rm-error",
    "continuum",
    "continuum-pbcor",
    "moment0",
    "moment0-pbcor",
    "moment1",
    "pb",
    "image-pbcor",
    "model-pbcor",
)
FIELD, REPORT = "field.safetensors", "report.html"
SOURCES = "sources.csv"
GAINS, CALTABLE, LEAKAGE = "gains.csv", "gains.cal", "leakage.csv"
CALIBRATED = "calibrated"  # a folder for several inputs; for one, a name that takes the input's suffix
COPIES = (CALIBRATED, f"{CALIBRATED}.ms", f"{CALIBRATED}.uvfits")
ANIMATION, FRAMES = "video.gif", "frames"
SKY = (*(f"{name}.fits" for name in CUBES), ANIMATION, FRAMES)  # all that `write_sky` can write
RETIRED = ("spread.fits",)  # of earlier releases, which --overwrite must not leave beside a new model
SUFFIXES = (*SKY, *RETIRED, FIELD, SOURCES, GAINS, CALTABLE, LEAKAGE, *COPIES, SUMMARY, REPORT)


def foreseen(options: ImageOptions) -> list[str]:
    """The products that these options call for whatever the data, so that an obstacle is found early."""
    is_certain = {
        ("dirty.fits", "psf.fits", SUMMARY): True,
        (REPORT,): not options.no_report,
        ("model.fits", "image.fits", "residual.fits"): options.method != "dirty",
        ("static.fits", "dynamic.fits"): options.static,
        ("continuum.fits",): options.subtracts_continuum,
        ("pb.fits",): options.primary_beam_file is not None,
        ("draws.fits", "error.fits"): options.draws > 0,
        (FIELD,): options.method == "kine" and not options.is_cube,
        (GAINS,): options.gains in ("fit", "selfcal"),
    }
    return [suffix for suffixes, certain in is_certain.items() if certain for suffix in suffixes]


def claimed_prefix(
    prefix: Path,
    overwrite: bool,
    inputs: Iterable[Path | None],
    possible: Iterable[str],
    certain: Iterable[str],
) -> AbstractContextManager[Output]:
    """`claimed`, for products that are named by their suffixes."""
    paths = ([product_path(prefix, suffix) for suffix in suffixes] for suffixes in (possible, certain))
    return claimed(prefix, overwrite, inputs, *paths)


def _cube_property(name: str) -> Any:
    def get(result: "Result") -> xr.DataArray | None:
        return result.cubes[name].to_xarray() if name in result.cubes else None

    return property(get, doc=f"The {name} cube, (time, frequency, stokes, north, east); None if not made.")


@dataclass(frozen=True, repr=False)
class Result:
    cubes: dict[str, SkyCube]
    files: list[Path]
    summary: dict[str, Any]
    gains: Arrays | None = None
    sources: Arrays | None = None

    def __repr__(self) -> str:
        return f"<kinems.Result with {', '.join(self.cubes)}>"


for _name in CUBES:
    setattr(Result, _name.replace("-", "_"), _cube_property(_name))


def write_sky(prefix: Path, cubes: dict[str, SkyCube]) -> None:
    """Every cube; for a video also the model and image frame by frame, and an animation."""
    for name, cube in cubes.items():
        cards = {"PBCOR": (True, "divided by the primary beam")} if name.endswith("-pbcor") else {}
        write_cube(product_path(prefix, f"{name}.fits"), cube, cards)
        if cube.axes.is_video and (name in ("model", "image") or "model" not in cubes):
            write_frames(product_path(prefix, FRAMES), name, cube)
    if "model" in cubes and cubes["model"].axes.is_video:
        write_animation(product_path(prefix, ANIMATION), cubes["model"])


def field_path(prefix: Path) -> Path:
    """The saved field that a prefix, or the file's own path, names."""
    return prefix if prefix.is_file() or not prefix.name else product_path(prefix, FIELD)
