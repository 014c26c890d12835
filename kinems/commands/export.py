"""`kinems export`: a model as a Difmap file, an AIPS CC table, or a movie for eht-imaging."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy.io import fits

from kinems.errors import InputError
from kinems.imaging.component_lists import DIFMAP_SUFFIXES, on_pixels, read_sky
from kinems.imaging.placement import stated_centre
from kinems.io.clean_tables import write_clean_table
from kinems.io.difmap_models import write_difmap
from kinems.io.fits_models import FitsModel
from kinems.io.output import claimed, output_path
from kinems.options import ExportOptions
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.spectrum import STEEPEST
from kinems.solvers.interface import Progress, no_progress
from kinems.units import MAS

ENDINGS = {"ehtim": ".h5", "difmap": ".mod", "aips": "-cc.fits"}
BY_SUFFIX = {".h5": "ehtim", ".hdf5": "ehtim", ".fits": "aips"} | dict.fromkeys(DIFMAP_SUFFIXES, "difmap")
LEFT_OUT = 1e-4  # the share of the flux in the faintest pixels, which become no components
DRAWN_PIXELS = 256  # a side, of the image that carries a Difmap model's table


@dataclass(frozen=True)
class Export:
    files: list[Path]


def export(model: str | os.PathLike, options: ExportOptions, progress: Progress = no_progress) -> Export:
    """Write a model in another program's format."""
    path = Path(model).expanduser()
    components, image = read_sky(path)
    kind = options.format
    if kind == "auto":
        usual = "aips" if image is None else "difmap" if image.times is None else "ehtim"
        kind = BY_SUFFIX.get(options.output.suffix.lower(), usual) if options.output else usual
    if kind == "ehtim":
        _require_movie(path, image)
    elif components is None and image:
        components = _pixels(image)
    target = output_path(options.output, Path(path.stem + ENDINGS[kind]))
    progress("Exporting", 0, None)
    with claimed(target, options.overwrite, [path]) as output, output.staged() as staging:
        if components and kind == "difmap":
            write_difmap(staging, components)
        elif components and kind == "aips":
            _write_table(staging, components, image)
        elif image:
            from kinems.io.ehtim_movies import write_movie  # h5py is slow to import

            write_movie(staging, image)
    return Export(output.written)


def _require_movie(path: Path, video: FitsModel | None) -> None:
    if video is None or video.times is None:
        raise InputError(f"{path} is a still image", "Load it as it is, with ehtim.image.load_fits")
    if not video.coordinates.is_regular:
        cause = f"{path} is not a SIN projection in J2000 with square pixels and north up, as a movie must be"
        raise InputError(cause, "Regrid the frames")


def _pixels(model: FitsModel) -> Gaussians:
    """Stokes I as points, brightest first, about the phase centre of the data."""
    model.require_intensity()
    if model.images.shape[1] > 1:
        mend = "Extract one plane" if model.times is None else "Export a file of PREFIX-frames/"
        raise InputError(f"{model.path} has several planes, and a list of components holds one", mend)
    if model.restored or not model.is_in_janskys:
        cause = f"{model.path} is in {model.header['BUNIT']}, so its pixels are not components"
        raise InputError(cause, "Give PREFIX-model.fits, or another model in Jy/pixel")
    terms = model.images[:, 0, 0].reshape(len(model.images), -1)
    order = np.argsort(abs(terms[0]))
    total = np.cumsum(abs(terms[0, order]))
    if not total[-1]:
        raise InputError(f"{model.path} holds no flux", "Check its values")
    kept = order[total > LEFT_OUT * total[-1]][::-1]
    y, x = np.unravel_index(kept, model.coordinates.shape)
    centre = stated_centre(model)
    east, north, _ = centre.cosines_of(*model.coordinates.directions(x, y))
    shift = (0.0, 0.0) if model.shifts is None else model.shifts[0]
    points = Gaussians.points(terms[0, kept], east + shift[0], north + shift[1])
    index = (terms[1, kept] / points.flux).clip(-STEEPEST, STEEPEST) if len(terms) > 1 else points.index
    placed = centre if model.coordinates.placed else None
    return replace(points, index=index, frequency=model.basis.reference_frequency, centre=placed)


def _write_table(path: Path, sky: Gaussians, source: FitsModel | None) -> None:
    """On the pixels of the image that the components came from, if they did."""
    if source:
        sky = sky.about(source.coordinates.centre)
        cell, size = float(np.sqrt(source.coordinates.pixel_area)), max(source.coordinates.shape)
    else:
        cell, size = (3 * sky.reach or MAS) / DRAWN_PIXELS, DRAWN_PIXELS
    grid = ImageGrid(size, cell, sky.centre or Direction())
    write_clean_table(path, sky, on_pixels(sky, grid)[0], grid, source.header if source else fits.Header())
