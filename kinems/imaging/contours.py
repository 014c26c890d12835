"""The contour figures of `kinems plot`, from a restored image or from a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from kinems.analysis.beam import convolve, fit_beam
from kinems.data.noise import robust_rms
from kinems.data.observation import Observation
from kinems.data.timeline import iso_date
from kinems.errors import InputError
from kinems.imaging.inspection import placed
from kinems.io.figures.skies import SOURCE_SIGMAS, View, contour_figure
from kinems.io.fits_models import FitsModel, read_model
from kinems.measurement.imaging import dirty_images
from kinems.measurement.weighting import Weighting
from kinems.sky.cube import PER_BEAM, Axes, Beam, SkyCube
from kinems.sky.grid import ImageGrid
from kinems.units import FREQUENCY

MOST_PANELS = 12
BEAM_PIXELS, PIXELS_PER_FRINGE = 128, 4  # of the PSF to which a beam is fitted


def restored_beside(model: Path) -> Path | None:
    """PREFIX-image.fits for PREFIX-model.fits, as kinems and WSClean name them."""
    image = model.with_name(model.name.removesuffix("model.fits") + "image.fits")
    return image if model.name.endswith("-model.fits") and image.is_file() else None


def contour_figures(image: Path | None, model: FitsModel | None, observation: Observation) -> list[str]:
    """One for each frame of a video or plane of a cube, or for some of them."""
    sky = read_model(image) if image else model
    if sky is None:
        return []
    if image and not sky.restored:
        raise InputError(f"{image} is not in Jy/beam, or states no beam", "Give --image a restored image")
    count, placement = sky.images.shape[1], placed(sky, observation)
    planes = np.unique(np.linspace(0, count - 1, min(count, MOST_PANELS)).round().astype(int))
    cell = float(np.sqrt(sky.coordinates.pixel_area))
    grid = ImageGrid(max(sky.coordinates.shape), cell, placement.centre)
    values = placement.on_grid(sky.images[0, planes], grid)
    if image:
        beams, words = [sky.beams[plane] for plane in planes], ""
        values = values * np.reshape([beam.area for beam in beams], (-1, 1, 1, 1)) / cell**2
        # Emission may fill the image, but only noise is negative.
        noise = [robust_rms(one[one < 0]) if (one < 0).any() else 0.0 for one in values[:, 0]]
    else:
        beam, thermal = _beam_and_noise(observation)
        values, beams, noise = convolve(values, beam, cell), [beam] * len(planes), [thermal] * len(planes)
        words = "This is the model convolved with the beam, without residuals."
    source = observation.visibilities.source
    axes = Axes(
        grid, observation.frames.middle, tuple("IQUV"[: values.shape[1]]), *observation.census.band, source
    )
    cube = SkyCube(values, axes, PER_BEAM, beams[0], tuple(beams))
    floor = max(SOURCE_SIGMAS * max(noise), 1e-3 * values[:, 0].max())
    view = View.on_source(replace(cube, beams=()), np.arange(len(planes)), floor)
    return [
        contour_figure(cube, place, f"{source.name}, {_label(sky, plane, axes)}", view, noise[place], words)
        for place, plane in enumerate(planes.tolist())
    ]


def _beam_and_noise(observation: Observation) -> tuple[Beam, float]:
    """Under the weighting that `image` has by default; the noise is in Jy/beam."""
    grid = ImageGrid(BEAM_PIXELS, 1 / (PIXELS_PER_FRINGE * observation.census.uv_max))
    images = dirty_images(observation, grid, Weighting("briggs", 0.5))
    return fit_beam(images.psf[0, 0], grid.cell), float(images.noise[0, 0])


def _label(sky: FitsModel, plane: int, axes: Axes) -> str:
    if bands := sky.basis.bands:
        return FREQUENCY.format(bands.middle[plane], 9)
    if sky.times is not None:
        return iso_date(sky.times[plane])[:16].replace("T", " ")
    return f"{FREQUENCY.format(axes.frequency, 3)}, {iso_date(axes.times[0])[:10]}"
