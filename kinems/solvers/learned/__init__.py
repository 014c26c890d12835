"""Imaging with a trained network: the GU-Net, or a U-Net."""

from dataclasses import dataclass

from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.measurement.resolution import widest_grid
from kinems.options import ImageOptions
from kinems.runtime.libraries import configure_jax
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Job, SolverMaker
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.solver import NetworkSolvers

SIZE_STEP = 16  # the sizes that a network takes are multiples of this
LARGEST_SIZE = 8192
RUNTIME_BYTES = 0.3e9
TILED_BYTES, WHOLE_BYTES = 100, 450  # for each pixel; only the default network runs in tiles
MOST_PIXELS_PER_FRINGE = 25  # twice what training shows; finer pixels leave sources in the residual


@dataclass(frozen=True)
class Learned:
    options: ImageOptions
    job: Job
    network: Network

    def choose_grid(self, observation: Observation) -> ImageGrid:
        grid, name = widest_grid(observation, self.options, self.job.choices), self.network.name
        if grid.size > LARGEST_SIZE:
            cause = f"--size {grid.size} is past {name}'s limit of {LARGEST_SIZE}"
            raise InputError(cause, "Use a smaller --size, or --method dirty")
        if (per_fringe := 1 / (grid.cell * observation.census.uv_max)) > MOST_PIXELS_PER_FRINGE:
            cause = f"--cell puts {per_fringe:.0f} pixels across the finest fringe, past {name}'s limit"
            raise InputError(f"{cause} of {MOST_PIXELS_PER_FRINGE}", "Use a larger --cell, or leave it out")
        return grid

    def working_memory(self, observation: Observation, grid: ImageGrid) -> float:
        return RUNTIME_BYTES + (TILED_BYTES if self.network.name == "gunet" else WHOLE_BYTES) * grid.area

    def solver(self) -> SolverMaker:
        if self.options.weights:
            configure_jax(self.options.threads)
            self.network.checked()
        return NetworkSolvers(self.network, self.options.threads)
