"""The result of `image`, and the files that hold it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from kinems.io.fits_images import write_cube, write_frames
from kinems.io.output import product_path
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import SkyCube

CUBES = ("model", "image", "residual", "dirty", "psf", "spread", "static", "dynamic", "alpha", "alpha-error")
FIELD, SUMMARY, REPORT = "field.safetensors", "summary.json", "report.html"
GAINS, CALTABLE = "gains.csv", "gains.cal"
ANIMATION, FRAMES = "video.gif", "frames"
RENDERED = ("model.fits", "spread.fits", "static.fits", "dynamic.fits", ANIMATION, FRAMES)
SUFFIXES = (*(f"{name}.fits" for name in CUBES), ANIMATION, FRAMES, FIELD, GAINS, CALTABLE, SUMMARY, REPORT)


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

    model, image, residual, dirty, psf, spread, static, dynamic, alpha, alpha_error = map(
        _cube_property, CUBES
    )

    def __repr__(self) -> str:
        return f"<kinems.Result with {', '.join(self.cubes)}>"


def write_sky(prefix: Path, cubes: dict[str, SkyCube]) -> None:
    """Every cube; for a video also the model and image frame by frame, and an animation."""
    for name, cube in cubes.items():
        write_cube(product_path(prefix, f"{name}.fits"), cube)
        if cube.axes.is_video and (name in ("model", "image") or "model" not in cubes):
            write_frames(product_path(prefix, FRAMES), name, cube)
    if "model" in cubes and cubes["model"].axes.is_video:
        from kinems.io.pictures import write_animation  # matplotlib is slow to import

        write_animation(product_path(prefix, ANIMATION), cubes["model"])


def field_path(prefix: Path) -> Path:
    """The saved field that a prefix, or the file's own path, names."""
    return prefix if prefix.is_file() else product_path(prefix, FIELD)
