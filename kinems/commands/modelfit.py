"""`kinems modelfit`: points and Gaussians fitted to each epoch's visibilities."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kinems.data.observation import Observation
from kinems.data.timeline import iso_date
from kinems.errors import Failure, FitError, InputError
from kinems.gaussian_fit.epoch import Epoch
from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.model import IN_DIFMAP, PLUS, SHAPE, VARIANCE, Model
from kinems.gaussian_fit.quantities import component_table
from kinems.gaussian_fit.search import Search
from kinems.imaging.epochs import averaged_epochs, reading_options
from kinems.imaging.inputs import Inputs, observe, open_inputs
from kinems.imaging.products import claimed_prefix
from kinems.imaging.start_images import Start
from kinems.io.difmap_models import write_difmap
from kinems.io.output import output_path, product_path
from kinems.io.tables import joined_tables, write_table
from kinems.options import MOST_COMPONENTS, ModelfitOptions
from kinems.options.choices import Choices
from kinems.runtime.checkpoints import Arrays
from kinems.runtime.libraries import running
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Progress, no_progress
from kinems.units import ANGLE, DAY

log = logging.getLogger(__name__)

SUFFIXES = TABLE, DIFMAP, DIFMAP_FOLDER = "components.csv", "components.mod", "components"
USUAL_COMPONENTS = 10
RADIUS, WIDEST = 32, 1000  # fringes of the longest baseline
START_PIXELS = 1024  # a side, at most, for a start image
POOR_CHI2 = 2.0
UNEXPLAINED = 0.05  # the share of the data's power that a model may leave


@dataclass(frozen=True)
class ModelFit:
    components: Arrays  # the table's columns
    models: list[Gaussians]  # for each epoch
    files: list[Path]
    summary: dict[str, Any]


def modelfit(vis: Inputs, options: ModelfitOptions, progress: Progress = no_progress) -> ModelFit:
    """Fit components to each epoch, and write their table and their Difmap models."""
    recordings = open_inputs(vis)
    paths = [recording.path for recording in recordings]
    prefix = output_path(options.output, Path(paths[0].resolve().stem))
    if options.gain_error is not None and options.gains in ("none", "closures"):
        raise InputError(f"--gains {options.gains} would ignore --gain-error", "Leave one of them out")
    start = None if options.start is None else Start.read(options.start)
    if options.start is not None and start is None:
        raise InputError("--start is an angle", "Give a Difmap model, a FITS image or the prefix of a run")
    with claimed_prefix(
        prefix, options.overwrite, [start.path if start else None, *paths], SUFFIXES, [TABLE]
    ) as output:
        with running(options) as resources:
            observation = observe(recordings, reading_options(asdict(options)), Choices(), resources)
            fits = _fit_all(observation, start, options, progress)
        source = observation.visibilities.source
        models = [
            replace(fit.model.sky(fit.epoch.middle_frequency), centre=source.centre).about(
                source.observed_centre
            )
            for fit in fits
        ]
        table = joined_tables([component_table(fit, options.redshift) for fit in fits])
        with output.staged() as staging:
            write_table(product_path(staging, TABLE), table)
            _write_models(staging, models, fits)
    result = ModelFit(table, models, output.written, _summary(fits, table))
    if failure := next(filter(None, map(_failure, fits)), None):
        raise FitError(str(failure), result)
    return result


def _fit_all(
    observation: Observation, start: Start | None, options: ModelfitOptions, progress: Progress
) -> list[Fit]:
    fringe, listed = 1 / observation.census.uv_max, start.components(observation) if start else None
    radius = options.quantity("radius") or max(RADIUS * fringe, listed.reach if listed else 0)
    if radius > WIDEST * fringe:
        cause = f"A radius of {ANGLE.format(radius, 3)} is over {WIDEST} fringes of the longest baseline"
        raise InputError(cause, "Put --phase-center on the source, and use a smaller --radius or --start")
    log.info(f"Components are sought within {ANGLE.format(radius, 3)} of the centre")
    is_kept = listed is not None and len(listed) <= MOST_COMPONENTS
    most = options.components or (len(listed) if listed and is_kept else USUAL_COMPONENTS)
    shape = "round" if options.shape == "auto" else options.shape

    fits: list[Fit] = []
    for epoch in averaged_epochs(observation, radius, options.quantity("solint")):
        progress("Fitting components", len(fits) / len(observation.frames), None)
        search, first = Search(epoch, most, shape, options.gains, options.gain_error), None
        if listed and is_kept:
            first = _listed(listed.at(epoch.middle_frequency), search, options.shape)
        elif start:
            first = search.describing(*_start_image(start, observation, epoch))
        fits.append(search.run(first, keep=is_kept))
        _report(fits[-1])
    if not fits:
        raise InputError("No epoch has enough samples to fit", "Select more data, or use longer --frames")
    return fits


def _listed(sky: Gaussians, search: Search, shape: str) -> Model:
    """With the parameters free that the file marks, or all that it uses if it marks none."""
    free = np.tile(search.free, (len(sky), 1))
    if shape == "auto":
        free[:, SHAPE] = (sky.minor < sky.major)[:, None]
    if sky.varied is not None:
        marked = sky.varied[:, IN_DIFMAP]
        marked[:, VARIANCE] |= (sky.major == 0) & marked[:, 0]  # so that a point gets a limit on its size
        free = marked if shape == "auto" else np.hstack([marked[:, :PLUS] & free[:, :PLUS], free[:, PLUS:]])
    if shape in ("point", "round"):
        width = np.sqrt(sky.major * sky.minor) * (shape == "round")
        sky = replace(sky, major=width, minor=width)
    return Model.of(sky, free)


def _start_image(start: Start, observation: Observation, epoch: Epoch) -> tuple[np.ndarray, ImageGrid]:
    size = min(2 * int(8 * epoch.radius / epoch.fringe) + 16, START_PIXELS)
    grid = ImageGrid(size, 2 * epoch.radius / size, observation.visibilities.source.centre)
    return start.sky(observation, grid, np.array([epoch.time])).images[0, 0, 0], grid


def _report(fit: Fit) -> None:
    gains = "with gains" if fit.stations else "without gains"
    said = f"{iso_date(fit.epoch.time)[:10]}: {len(fit.model)} components {gains}, χ² {fit.reduced_chi2:.3g}"
    if fit.reduced_chi2 > POOR_CHI2:
        log.warning(f"{said}; the errors are widened {np.sqrt(fit.inflation):.2g} times for that misfit")
    else:
        log.info(said)


def _failure(fit: Fit) -> Failure | None:
    date, mend = iso_date(fit.epoch.time)[:10], "Check --phase-center, --radius and --gains, or give --start"
    if not len(fit.model):
        return Failure(f"No component is detected on {date}", mend)
    if fit.reduced_chi2 > POOR_CHI2 and fit.unexplained > UNEXPLAINED:
        return Failure(
            f"The components do not describe the data of {date}: χ² is {fit.reduced_chi2:.3g}", mend
        )
    return None


def _write_models(prefix: Path, models: list[Gaussians], fits: list[Fit]) -> None:
    if len(models) == 1:
        write_difmap(product_path(prefix, DIFMAP), models[0])
        return
    (folder := product_path(prefix, DIFMAP_FOLDER)).mkdir()
    for number, (model, fit) in enumerate(zip(models, fits, strict=True)):
        write_difmap(folder / f"t{number:04d}-{iso_date(fit.epoch.time)[:10]}.mod", model)


def _summary(fits: list[Fit], table: Arrays) -> dict[str, Any]:
    epochs = [
        {
            "mjd": fit.epoch.time / DAY,
            "components": len(fit.model),
            "gains": fit.stations is not None,
            "chi2": float(fit.reduced_chi2),
            "error_scale": float(np.sqrt(fit.inflation)),
        }
        for fit in fits
    ]
    shown = ("component", "flux_jy", "radius_mas", "position_angle_deg", "fwhm_mas", "tb_k")
    rows = [{name: _cell(table, name, row) for name in shown} for row in range(len(table["mjd"]))]
    return {"epochs": epochs, "components": rows if len(fits) == 1 else []}


def _cell(table: Arrays, name: str, row: int) -> str:
    """A value with its error, or its limit, for the terminal."""
    sign, limit = {"fwhm_mas": ("<", "fwhm_limit_mas"), "tb_k": (">", "tb_limit_k")}.get(name, ("", ""))
    if limit and np.isfinite(table[limit][row]):
        return f"{sign} {table[limit][row]:.2g}"
    value, errors = table[name][row], table.get(f"{name}_error")
    return "" if np.isnan(value) else f"{value:.4g}" + ("" if errors is None else f" ± {errors[row]:.2g}")
