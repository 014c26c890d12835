"""No deconvolution: the smallest imager, and the template for a new one."""

from dataclasses import dataclass

from kinems.core.grid import ImageGrid
from kinems.core.imager import Job, Observation, Reconstruction
from kinems.operators.resolution import choose_cell, size_to_cover
from kinems.options import ImageOptions


@dataclass(frozen=True)
class Dirty:
    options: ImageOptions
    job: Job

    def choose_grid(self, observation: Observation) -> ImageGrid:
        census, choices = observation.census, self.job.choices
        cell = choose_cell(census, self.options, choices)
        size = self.options.size or choices.record(
            "size",
            size_to_cover(2 / max(census.uv_min, 1.0), cell, 256, 512 if census.is_vlbi else 2048),
            "twice the widest fringe, within the default bounds",
        )
        return ImageGrid(size, cell, observation.visibilities.source.centre)

    def reconstruct(self, observation: Observation, grid: ImageGrid) -> Reconstruction:
        return Reconstruction(grid, observation.frames, observation.visibilities)
