"""Reconstructing and gridding an observation's planes, here or on a cluster."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from kinems.data.observation import Observation
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.imaging.methods import choose_imager
from kinems.imaging.plane_masks import Blank, mask_of_plane
from kinems.imaging.planes import Planes
from kinems.imaging.restoring import Gridded, Restorer
from kinems.imaging.start_images import Start
from kinems.io.checkpoints import CheckpointFolder
from kinems.io.fits_masks import ImageMask, read_mask
from kinems.io.light_curves import read_light_curve
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.runtime.libraries import configure_jax
from kinems.runtime.memory import image_memory, keeping_freed_memory
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Imager, Job, Progress, Reconstruction, SharesPhases, no_progress


@dataclass(frozen=True)
class Solved:
    """What is kept of one frequency plane's fit."""

    reconstruction: Reconstruction  # without its visibilities
    gridded: Gridded


@dataclass
class Stopwatch:
    progress: Progress = no_progress
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.progress(name.capitalize(), 0, None)
        started = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - started, 3)


@dataclass(frozen=True)
class Solver:
    options: ImageOptions
    restorer: Restorer
    start: Start | None
    job: Job  # with no start, which depends on the plane

    @classmethod
    def of(cls, options: ImageOptions, checkpoints: CheckpointFolder, progress: Progress) -> "Solver":
        """Reads the files that the options name, once for all planes."""
        job = Job(
            Choices(), progress, checkpoints, mask=read_mask(options.mask) if options.mask else None,
            light_curve=read_light_curve(options.light_curve) if options.light_curve else None,
        )  # fmt: skip
        return cls(
            options, Restorer.of(options), None if options.start is None else Start.read(options.start), job
        )

    @property
    def method(self) -> str:
        """Once an imager has been chosen, never auto."""
        return self.job.choices.values.get("method", self.options.method)

    def imager(self, observation: Observation) -> Imager:
        job = self.job
        if self.start:
            job = replace(job, start=partial(self.start.sky, observation), start_has_flux=self.start.has_flux)
        return choose_imager(observation, self.options, job)

    def solve_all(
        self,
        imager: Imager,
        observation: Observation,
        planes: Planes | None,
        grid: ImageGrid,
        watch: Stopwatch,
    ) -> list[Solved | None]:
        """Within the memory that there is. None stands for a plane without data."""
        count = len(planes.edges if planes else observation.frames) * len(observation.visibilities.stokes)
        needed = image_memory(self.options, grid.shape, count, imager.working_memory(observation, grid))
        visibilities = observation.visibilities.without(needed)
        with keeping_freed_memory(visibilities.resources.memory, needed):
            if planes:
                if self.job.mask:
                    self.job.mask(grid)  # refuses one that is empty in every plane
                solver = self._with_shared_phases(imager, observation, planes, grid, watch)
                return solver._solve_planes(visibilities, planes, grid, watch)
            return [self._solve(imager, replace(observation, visibilities=visibilities), grid, watch)]

    def _with_shared_phases(
        self, imager: Imager, observation: Observation, planes: Planes, grid: ImageGrid, watch: Stopwatch
    ) -> "Solver":
        if not isinstance(imager, SharesPhases):
            return self
        with watch.stage("reconstructing"):
            configure_jax(self.options.threads)
            phases = imager.shared_phases(observation, sorted(planes.borders), grid)
        return replace(self, job=replace(self.job, phases=phases))

    def _solve(self, imager: Imager, observation: Observation, grid: ImageGrid, watch: Stopwatch) -> Solved:
        with watch.stage("reconstructing"):
            if self.method != "dirty":
                configure_jax(self.options.threads)
                if cluster := observation.visibilities.resources.cluster:
                    cluster.client.run(configure_jax, on_error="ignore")
            done = imager.reconstruct(observation, grid)
        with watch.stage("gridding"):
            gridded = self.restorer.grid(done)
        fitted = done.observation
        emptied = fitted.with_data(replace(fitted.visibilities, windows=()), fitted.frames)
        return Solved(replace(done, observation=emptied), gridded)

    def _solve_planes(
        self, whole: Visibilities, planes: Planes, grid: ImageGrid, watch: Stopwatch
    ) -> list[Solved | None]:
        """A cluster's workers each take a group of planes."""
        choices, cluster = self.job.choices, whole.resources.cluster
        solver = replace(self, options=replace(self.options, method=self.method))
        groups = [(planes.band(whole, group), group) for group in planes.groups(whole)]
        if cluster is None:
            results = [solver._solve_group(planes, grid, watch, group) for group in groups]
        else:
            with watch.stage("reconstructing"):
                work = partial(solver._solve_group, planes, grid, Stopwatch())
                results = cluster.map(work, groups, lambda part: watch.progress("Planes", part, None))
        choices.adopt([one for _, chosen in results for one in chosen])
        return planes.blank_refused([plane for group, _ in results for plane in group])

    def _solve_group(
        self, planes: Planes, grid: ImageGrid, watch: Stopwatch, group: tuple[Visibilities, list[int]]
    ) -> tuple[list[Solved | InputError | None], list[Choices]]:
        chosen = []

        def solve(part: Observation, borders: tuple[float, float]) -> Solved:
            mask = mask_of_plane(self.job.mask, part, borders)
            if isinstance(mask, ImageMask) and not mask.on_grid(grid).any():
                return self._solve(Blank(self.options, self.job), part, grid, watch)
            job, options = replace(self.job, choices=Choices(for_one_plane=True), mask=mask), self.options
            if options.nterms != "auto":  # a plane has fewer frequencies than the band
                options = replace(
                    options, nterms=str(min(int(options.nterms), part.census.passband.most_terms))
                )
            solver = replace(self, job=job, options=options)
            solved = solver._solve(solver.imager(part), part, grid, watch)
            chosen.append(solver.job.choices)
            return solved

        return planes.solve_each(*group, solve), chosen
