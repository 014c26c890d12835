"""kine: a neural field fitted to VLBI data, for images and videos."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from kinems.calibration.jones import Jones
from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.measurement.snapshots import require_source
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Job, Reconstruction
from kinems.solvers.kine.data.data_products import parse_products
from kinems.solvers.kine.data.shared_phases import brightest_plane
from kinems.solvers.kine.plan.alignment import parse_feature
from kinems.solvers.kine.plan.first_look import FirstLook
from kinems.validation.held_out import FEWEST_STATIONS

log = logging.getLogger(__name__)

LARGEST_SIZE = 1024
MOST_PIXELS = 2**27  # frames × Stokes parameters × size²
MOST_STATIONS = 128
RUNTIME_BYTES, PIXEL_BYTES, PAPER_PIXEL_BYTES = 0.5e9, 1000, 20_000  # pixels are those of each running fit


class Kine:
    def __init__(self, options: ImageOptions, job: Job) -> None:
        self.options, self.job = options, job
        self._look: FirstLook | None = None
        parse_feature(options.align)
        if options.data_products is not None:
            parse_products(options.data_products)
        if options.flux and options.light_curve:
            raise InputError("--flux and --light-curve both set the flux", "Give one of them")
        if options.height and options.height != options.size:
            raise InputError(
                "kine's field is square", "Leave out --height, and use --mask for a narrower one"
            )
        if options.size and options.size > LARGEST_SIZE:
            cause = f"--size {options.size} is past kine's limit of {LARGEST_SIZE}"
            raise InputError(cause, "Use a smaller --size, or --method dirty")

    def choose_grid(self, observation: Observation) -> ImageGrid:
        if (stations := len(observation.census.stations)) > MOST_STATIONS:
            raise InputError(
                f"{stations} stations are past kine's limit of {MOST_STATIONS}", "Use --method dirty"
            )
        return self._first_look(observation).choose_grid()

    def working_memory(self, observation: Observation, grid: ImageGrid) -> float:
        fits = min(thread_count(self.options.threads), len(observation.frames))
        per_pixel = PAPER_PIXEL_BYTES if self.options.recipe == "paper" else PIXEL_BYTES
        return RUNTIME_BYTES + fits * per_pixel * grid.size**2

    def reconstruct(self, observation: Observation, grid: ImageGrid) -> Reconstruction:
        from kinems.solvers.kine.reconstruction import Reconstructor  # JAX is slow to import

        return Reconstructor(self._first_look(observation)).run(grid)

    def shared_phases(
        self, observation: Observation, edges: Sequence[tuple[float, float]], grid: ImageGrid
    ) -> Jones | None:
        from kinems.solvers.kine.reconstruction import Reconstructor  # JAX is slow to import

        if self.options.gains == "none":
            return None
        job = replace(self.job, choices=Choices(for_one_plane=True))
        log.info("The brightest plane shows whether the planes need common station phases")
        try:
            return Reconstructor(
                FirstLook(brightest_plane(observation, edges), self.options, job)
            ).station_phases(grid)
        except InputError:
            return None  # that plane's own fit reports it

    def check(self, observation: Observation, grid: ImageGrid) -> None:
        options, frames = self.options, len(observation.frames)
        if frames * len(observation.visibilities.stokes) * grid.size**2 > MOST_PIXELS:
            cause = f"{frames} frames of {grid.size}² pixels are past kine's limit of {MOST_PIXELS:,} values"
            raise InputError(cause, "Use a smaller --size or longer --frames")
        if options.static and frames == 1:
            raise InputError(
                "--static needs a video, and there is one frame", "Set --frames, such as --frames 60s"
            )
        if (fringes := grid.cell * observation.census.uv_max) > 0.5 + 1e-6:
            cause = f"--cell is {2 * fringes:.2g} times too coarse for the longest baseline"
            raise InputError(cause, "Use a smaller --cell, or leave it out")
        stations = len(observation.census.stations)
        holds_out = options.recipe == "fast" and frames == 1 and stations >= FEWEST_STATIONS
        if options.gains in ("auto", "none") and not holds_out:
            require_source(observation, grid, "kine")

    def _first_look(self, observation: Observation) -> FirstLook:
        self._look = self._look or FirstLook(observation, self.options, self.job)
        return self._look
