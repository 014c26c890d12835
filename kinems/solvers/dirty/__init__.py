"""No deconvolution: the smallest imager, and the template for a new one."""

from dataclasses import dataclass

from kinems.data.observation import Observation
from kinems.measurement.resolution import widest_grid
from kinems.options import ImageOptions
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Job, Reconstruction


@dataclass(frozen=True)
class Dirty:
    options: ImageOptions
    job: Job

    def choose_grid(self, observation: Observation) -> ImageGrid:
        return widest_grid(observation, self.options, self.job.choices)

    def check(self, observation: Observation, grid: ImageGrid) -> None:
        """Any data have a dirty image."""

    def working_memory(self, observation: Observation, grid: ImageGrid) -> float:
        return 0.0

    def reconstruct(self, observation: Observation, grid: ImageGrid) -> Reconstruction:
        return Reconstruction(grid, observation)
