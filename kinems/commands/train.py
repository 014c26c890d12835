"""`kinems train`: a network's weights, from simulated observations."""

import logging
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from kinems.data.census import Census
from kinems.errors import InputError
from kinems.io.checkpoints import CheckpointFolder
from kinems.io.fits_files import read_planes
from kinems.io.output import Output, claimed, output_path
from kinems.io.reader import open_recording, read
from kinems.io.weights import read_weights, shipped_weights, write_weights
from kinems.measurement.resolution import choose_cell
from kinems.options import ImageOptions, ResourceOptions, TrainOptions
from kinems.options.choices import Choices
from kinems.runtime.libraries import configure_jax
from kinems.runtime.memory import memory_for_data
from kinems.simulation.arrays import ARRAYS, Schedule, tracks
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Job, Progress, no_progress
from kinems.solvers.learned import SIZE_STEP
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.training.coverages import Coverage, measured_coverage
from kinems.solvers.learned.training.examples import DISTRIBUTION, TRUE, Simulator
from kinems.solvers.learned.training.steps import COHORTS, Regime
from kinems.solvers.learned.training.trainer import Budget, Trainer

log = logging.getLogger(__name__)

EXAMPLE_PIXEL_BYTES = 10_000
DEFAULT_STEPS = 2000
ARRAY_SCHEDULE = Schedule(epochs=1, cadence=0.0, duration=8 * 3600.0, scans=120, integrations=1)
MOST_SKY_PIXELS = 2**28


@dataclass(frozen=True)
class Training:
    files: list[Path]
    summary: dict[str, Any]


def train(options: TrainOptions, progress: Progress = no_progress) -> Training:
    """Train or fine-tune a network, and write its weights."""
    path = output_path(options.output, TrainOptions.output)
    if path.is_dir():
        raise InputError(f"{path} is a folder", f"Give -o the name of a file, or {path}/ to write in it")
    with claimed(path, options.overwrite, options.input_paths()) as output:
        return _train(options, output, progress)


def _train(options: TrainOptions, output: Output, progress: Progress) -> Training:
    started, path = time.monotonic(), output.target
    configure_jax()
    _check(options)
    paper = options.recipe == "paper"
    images = None if options.skies is None else _skies(options.skies, options.size)
    simulator = Simulator(options.size, options.array == "gauss", paper, _coverage(options), images)
    network = _first_network(options)
    checkpoints = CheckpointFolder.of(path.with_suffix(""))
    budget = Budget(options.steps or (None if options.time else DEFAULT_STEPS), options.quantity("time"))
    trainer = Trainer(
        Regime(network.name, paper, options.batch), simulator, options.strategy, budget, options.seed,
        Job(progress=progress, checkpoints=checkpoints),
    )  # fmt: skip
    network, steps = trainer.train(network, tuning=options.weights is not None)
    summary: dict[str, Any] = {"options": asdict(options) | {"network": network.name}, "steps": steps}
    for name, which in (("unseen", DISTRIBUTION), ("true", TRUE)):
        snr, log_snr = trainer.validate(network, which)
        summary[f"{name}_coverage"] = {"snr_db": snr, "log_snr_db": log_snr}
        log.info(f"After {steps:,} steps, on {name} coverage: SNR {snr:.1f} dB, log-SNR {log_snr:.1f} dB")
    summary["seconds"] = round(time.monotonic() - started)
    recorded = {
        name: value.name if isinstance(value, Path) else value for name, value in summary["options"].items()
    }
    with output.staged() as staging:
        write_weights(staging, network.name, network.stored(), summary | {"options": recorded})
    checkpoints.clear()
    return Training([path], summary)


def _check(options: TrainOptions) -> None:
    for name, step in (("size", SIZE_STEP), ("batch", COHORTS)):
        if (value := getattr(options, name)) % step:
            raise InputError(f"--{name} {value} is not a multiple of {step}", f"Try {value + -value % step}")
    if jax.default_backend() == "cpu":
        needed = EXAMPLE_PIXEL_BYTES * options.batch * options.size**2
        memory_for_data(ResourceOptions(), needed, "Training", "a smaller --batch or --size")
    if options.like and options.array:
        raise InputError("--like and --array both set the coverage", "Give one of them")
    if options.field and not options.like:
        raise InputError("--field chooses a field of the --like set", "Give --like, or leave --field out")
    if options.cell and not (options.like or options.array in ARRAYS):
        raise InputError(
            "--cell needs a real array's coverage", "Give --like or --array, or leave --cell out"
        )


def _first_network(options: TrainOptions) -> Network:
    if options.weights is None:
        return Network.untrained(options.network or "gunet", options.seed, series=options.recipe != "paper")
    path = (
        shipped_weights(options.network or "gunet") if options.weights == Path("shipped") else options.weights
    )
    network = Network.restored(*read_weights(path)).checked()
    if options.network not in (None, network.name):
        raise InputError(
            f"{options.weights} holds {network.name}, not {options.network}", "Leave --network out"
        )
    return network


def _coverage(options: TrainOptions) -> Coverage | None:
    """The true coverage, if it is a real array's."""
    if options.like:
        like = read([open_recording(options.like)], Choices(), field=options.field).held()
        census, blocks = Census.of(like), like.blocks()
        census.require_data(like.stokes)
    elif array := ARRAYS.get(options.array or ""):
        scans = list(tracks(array.stations()[1], array.target, np.array([array.frequency]), ARRAY_SCHEDULE))
        census, blocks = Census.of_blocks(scans), iter(scans)  # type: ignore[assignment]
    else:
        return None
    cell = choose_cell(census, ImageOptions(cell=options.cell), Choices())
    return measured_coverage(blocks, ImageGrid(options.size, cell))


def _skies(folder: Path, size: int) -> np.ndarray:
    """Every plane of every FITS image in `folder`, peaking at 1 and padded to one size: (image, y, x)."""
    paths = sorted(path for path in folder.glob("*") if ".fit" in path.name.lower() and path.name[0] != ".")
    planes = [plane.clip(0) / plane.max() for path in paths for plane in read_planes(path) if plane.max() > 0]
    if not planes:
        raise InputError(f"{folder} holds no FITS image with emission", "Give a folder of .fits files")
    side = max(size, *(max(plane.shape) for plane in planes))
    if len(planes) * side**2 > MOST_SKY_PIXELS:
        cause = (
            f"{len(planes)} images of up to {side}² pixels are past the limit of {MOST_SKY_PIXELS:,} pixels"
        )
        raise InputError(cause, "Use fewer images, or cut the largest down")
    gaps = [side - np.array(plane.shape) for plane in planes]
    return np.array(
        [np.pad(plane, np.c_[gap // 2, gap - gap // 2]) for plane, gap in zip(planes, gaps, strict=True)],
        np.float32,
    )
