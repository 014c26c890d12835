"""From a reconstruction to the images that users look at."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinems.analysis.beam import common_beam, convolve, fit_beam, smooth, typical_beam
from kinems.errors import InputError
from kinems.measurement.imaging import DirtyImages, dirty_images
from kinems.measurement.weighting import Weighting
from kinems.options import ImageOptions
from kinems.sky.cube import PER_BEAM, PER_PIXEL, Axes, Beam, SkyCube
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Reconstruction
from kinems.units import ANGLE, BASELINE, DAY

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gridded:
    """One frequency plane's frames, each (frame, stokes, y, x)."""

    per_pixel: dict[str, np.ndarray]  # the model and its like
    images: DirtyImages
    beam: Beam  # fitted to the PSF


@dataclass(frozen=True)
class Restorer:
    weighting: Weighting
    beam: Beam | None  # the user's
    common: bool  # one beam for every plane of a cube

    @classmethod
    def of(cls, options: ImageOptions) -> "Restorer":
        taper, text = options.uvtaper, options.restoring_beam
        common = text is not None and text.strip().lower() == "common"
        return cls(
            Weighting(options.weighting, options.robust, None if taper is None else _taper(taper)),
            None if text is None or common else Beam.parse(text, "--restoring-beam"),
            common,
        )

    def check(self, grid: ImageGrid) -> None:
        for option, beam in (("--restoring-beam", self.beam), ("--uvtaper", self.weighting.uv_taper)):
            if beam is not None and beam.major > grid.width / 2:
                cause = f"{option} is wider than half the field of {ANGLE.format(grid.width, 3)}"
                raise InputError(cause, "Check its unit, or use a larger --size")
        if self.beam is not None and self.beam.minor < grid.cell:
            cause = f"--restoring-beam is narrower than a pixel of {ANGLE.format(grid.cell, 3)}"
            raise InputError(cause, "Check its unit, or use a smaller --cell")

    def grid(self, done: Reconstruction) -> Gridded:
        images = dirty_images(done.observation, done.grid, self.weighting, done.model)
        beams = [fit_beam(psf, done.grid.cell) for psf in images.psf[:, 0] if np.isfinite(psf).all()]
        per_pixel = {} if done.model is None else {"model": done.model} | done.extras
        return Gridded(per_pixel, images, typical_beam(beams))

    def restore(
        self, planes: Sequence[Gridded | None], axes: Axes
    ) -> tuple[dict[str, SkyCube], dict[str, Any]]:
        """Every cube by its product's name, and figures about them. A plane that is None becomes NaN."""
        present, cell = [plane for plane in planes if plane is not None], axes.grid.cell
        fitted = [plane.beam for plane in present]
        wanted = self.beam or (common_beam(fitted) if self.common else None)
        stacks = [None if plane is None else _products(plane, wanted, cell) for plane in planes]
        first = next(filter(None, stacks))
        beams = tuple(plane.beam if plane else typical_beam(fitted) for plane in planes) if planes[1:] else ()
        cubes = {}
        for name, example in first.items():
            parts = [stack[name] if stack else np.full_like(example, np.nan) for stack in stacks]
            values = np.concatenate(parts) if parts[1:] else parts[0]
            if name in present[0].per_pixel:
                cubes[name] = SkyCube.of(values, axes, PER_PIXEL)
            else:
                cubes[name] = SkyCube(values, axes, PER_BEAM, typical_beam(fitted), beams)
        if wanted and "image" in cubes:
            cubes["image"] = replace(cubes["image"], beam=wanted, beams=())
        return cubes, _figures(cubes, np.concatenate([plane.images.noise[:, 0] for plane in present]))


def _taper(text: str) -> Beam:
    """The Gaussian on the sky whose transform is the taper."""
    if "lambda" in text.lower() or "λ" in text:
        fwhm = 2 * np.log(2) / np.pi / BASELINE.parse(text, "--uvtaper")
        return Beam(fwhm, fwhm, 0.0)
    return Beam.parse(text, "--uvtaper")


def _products(plane: Gridded, beam: Beam | None, cell: float) -> dict[str, np.ndarray]:
    products, residual = (
        plane.per_pixel | {"dirty": plane.images.dirty, "psf": plane.images.psf},
        plane.images.residual,
    )
    if residual is not None:
        added = residual
        if beam is not None and beam.encloses(plane.beam):
            added = smooth(residual, plane.beam, beam, cell)
        elif beam is not None:
            log.info(
                "The restoring beam is finer than the PSF, so the residual is added at its own resolution"
            )
        products |= {
            "image": convolve(products["model"], beam or plane.beam, cell) + added,
            "residual": residual,
        }
    return products


def _figures(cubes: dict[str, SkyCube], noise: np.ndarray) -> dict[str, Any]:
    image, residual = (cubes.get(name, cubes["dirty"]) for name in ("image", "residual"))
    assert image.beam is not None
    figures = {"beam": image.beam.describe(), "mjd": (image.axes.times / DAY).tolist()}
    if "model" in cubes:
        flux = cubes["model"].values[:, 0].sum(axis=(1, 2), dtype=float)
        figures |= {"flux": float(np.nanmedian(flux))}
        figures |= {"flux_by_plane" if image.axes.planes else "flux_by_frame": flux.tolist()}
    return figures | {
        "peak": float(np.nanmax(image.values[:, 0])),
        "rms": float(np.sqrt(np.nanmean(residual.values[:, 0] ** 2, dtype=float))),
        "thermal_rms": float(np.sqrt(np.nanmean(noise**2))),
    }
