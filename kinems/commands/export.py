"""`kinems export`: a FITS video as a movie for eht-imaging."""

import os
from dataclasses import dataclass
from pathlib import Path

from kinems.errors import InputError
from kinems.io.ehtim_movies import write_movie
from kinems.io.fits_models import read_model
from kinems.io.output import claimed, output_path
from kinems.options import ExportOptions
from kinems.solvers.interface import Progress, no_progress


@dataclass(frozen=True)
class Export:
    files: list[Path]


def export(model: str | os.PathLike, options: ExportOptions, progress: Progress = no_progress) -> Export:
    """Write the frames in Jy/pixel, with their times and Stokes parameters, as HDF5."""
    path = Path(model).expanduser()
    video = read_model(path)
    if video.times is None:
        raise InputError(f"{path} is a still image", "Load it as it is, with ehtim.image.load_fits")
    if not video.coordinates.is_regular:
        cause = f"{path} is not a SIN projection in J2000 with square pixels and north up, as a movie must be"
        raise InputError(cause, "Regrid the frames")
    target = output_path(options.output, Path(f"{path.stem}.h5"))
    progress("Exporting", 0, None)
    with claimed(target, options.overwrite, [path]) as output, output.staged() as staging:
        write_movie(staging, video)
    return Export(output.written)
