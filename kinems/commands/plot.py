"""`kinems plot`: figures of the data, of a model beside them, and of an image's contours."""

import logging
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from kinems.imaging.contours import contour_figures, restored_beside
from kinems.imaging.inputs import Inputs, observe, open_inputs
from kinems.imaging.inspection import beams_for, compared
from kinems.imaging.products import claimed_prefix
from kinems.io.figures import write_figures
from kinems.io.figures.visibilities import DataFigures
from kinems.io.fits_models import open_sky_in_janskys
from kinems.io.output import output_path, product_path
from kinems.io.read_errors import damage_refused
from kinems.measurement.excerpt import Excerpt
from kinems.options import ImageOptions, PlotOptions, StreamingOptions
from kinems.options.choices import Choices
from kinems.runtime.libraries import running
from kinems.solvers.interface import Progress, no_progress

log = logging.getLogger(__name__)

SHEETS = ("coverage", "baselines", "amplitudes", "phases", "closures", "chi2", "contours")
MOST_POINTS, MOST_PANELS = 8000, 12


@dataclass(frozen=True)
class Plots:
    files: list[Path]
    excerpt: Excerpt  # the numbers that are drawn


def plot(vis: Inputs, options: PlotOptions, progress: Progress = no_progress) -> Plots:
    """Draw the data of one field, with the model if one is given."""
    progress("Reading", 0, None)
    recordings = open_inputs(vis)
    model = open_sky_in_janskys(options.model).read() if options.model else None
    image = options.image or (options.model and restored_beside(options.model))
    prefix = output_path(options.output, Path(f"{recordings[0].path.resolve().stem}-plot"))
    names = {sheet: f"{sheet}.{options.format}" for sheet in SHEETS}
    inputs = [image, *options.input_paths(), *(recording.path for recording in recordings)]
    reading: dict[str, Any] = {spec.name: getattr(options, spec.name) for spec in fields(StreamingOptions)}
    wanted = ImageOptions(
        **reading, data_column=options.data_column, stokes=options.stokes, frames="all", primary_beam="none"
    )
    with claimed_prefix(prefix, options.overwrite, inputs, names.values(), [names["coverage"]]) as output:
        with running(options) as resources, damage_refused(*(one.path for one in recordings)):
            observation = observe(recordings, wanted, Choices(), resources)
            beams = beams_for(model, recordings, options)
            contours = contour_figures(image, model, observation)
            progress("Averaging", 0, None)
            excerpt = compared(observation, model, beams, options, MOST_POINTS)
        progress("Drawing", 0, None)
        data = DataFigures(excerpt, MOST_POINTS)
        in_time = data.against_time(MOST_PANELS)
        sheets = {
            "coverage": [data.coverage()],
            "baselines": data.against_baseline(),
            "amplitudes": [amplitude for amplitude, _ in in_time],
            "phases": [phase for _, phase in in_time],
            "closures": data.closure_phases(MOST_PANELS),
            "chi2": data.chi2(),
            "contours": contours,
        }
        with output.staged() as staging:
            for sheet, figures in sheets.items():
                if figures:
                    write_figures(product_path(staging, names[sheet]), figures)
    return Plots(output.written, excerpt)
