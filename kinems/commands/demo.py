"""`kinems demo`: simulate, image and draw."""

from dataclasses import replace
from pathlib import Path

from kinems.commands.image import image
from kinems.commands.simulate import simulate
from kinems.imaging.products import Result
from kinems.io.output import Output, claimed
from kinems.io.pictures import write_panels
from kinems.measurement.resampling import rebin
from kinems.options import DemoOptions, ImageOptions, SimulateOptions
from kinems.solvers.interface import Progress, no_progress


def demo(options: DemoOptions, progress: Progress = no_progress) -> Result:
    """Simulate a jet seen by the VLBA through unknown gains, image it, and draw it beside the truth."""
    with claimed(Path(options.output, "demo.png"), options.overwrite) as picture:
        return _demonstrate(picture, progress)


def _demonstrate(picture: Output, progress: Progress) -> Result:
    folder, overwrite = picture.target.parent, picture.overwrite
    errors = SimulateOptions(output=folder / "demo.ms", gain_error=0.05, phase_error=180, overwrite=overwrite)
    simulation = simulate(errors, progress)
    result = image(simulation.path, ImageOptions(output=folder / "demo", overwrite=overwrite), progress)
    cubes = result.cubes
    assert simulation.truth is not None
    grid = cubes["model"].axes.grid
    truth = replace(cubes["model"], values=rebin(simulation.truth.values, simulation.truth.axes.grid, grid))
    panels = (
        ("True sky", truth),
        ("Dirty image", cubes["dirty"]),
        ("kine model", cubes["model"]),
        ("Restored", cubes["image"]),
    )
    with picture.staged() as staging:
        write_panels(staging, panels)
    return replace(result, files=[*simulation.files, *result.files, *picture.written])
