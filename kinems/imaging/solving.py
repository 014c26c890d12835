"""Reconstructing and gridding an observation's planes, here or on a cluster."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from kinems.data.chunks import batched
from kinems.data.observation import Observation
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.imaging.methods import choose_imager
from kinems.imaging.plane_masks import Blank, mask_of_plane
from kinems.imaging.planes import Planes
from kinems.imaging.restoring import Gridded, Restorer
from kinems.imaging.rotating_fit import rotating_fit
from kinems.imaging.rotation import check_video, derotated, may_show_rotation, without_rotation
from kinems.imaging.sharing import share_lines
from kinems.imaging.start_images import Start
from kinems.io.checkpoints import CheckpointFolder
from kinems.io.fits_masks import ImageMask, read_mask
from kinems.io.light_curves import read_light_curve
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.runtime.libraries import configure_jax
from kinems.runtime.memory import ROOM_TO_GROW, cube_disk, image_memory, keeping_freed_memory, memory_for_data
from kinems.runtime.resources import Resources
from kinems.runtime.shelf import FEWEST_PIXELS
from kinems.runtime.spreading import TASKS_PER_SLOT, spread
from kinems.sky.grid import ImageGrid
from kinems.sky.plane_store import PlaneStore
from kinems.solvers.interface import Imager, Job, Progress, Reconstruction, SharesPhases, no_progress
from kinems.solvers.learned.networks import NAMES
from kinems.units import MEMORY


@dataclass(frozen=True)
class Solved:
    """What is kept of one frequency plane's fit."""

    reconstruction: Reconstruction  # without its visibilities
    gridded: Gridded

    def kept(self, store: PlaneStore, number: int) -> "Solved":
        """With its images moved into the `store`, as that plane of the cube."""
        gridded = self.gridded.kept(store, number)
        done = replace(self.reconstruction, model=gridded.model, extras=gridded.extras, fitted_field=None)
        if gridded.model and gridded.model.terms == 1:
            for name, values in done.evidence.items():
                store.put(name, number, values)
        return Solved(replace(done, evidence={}), gridded)


Outcome = Solved | InputError | None  # None for a plane without data
Group = tuple[Visibilities, list[int]]  # the numbers of some planes, and the band that holds them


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
    plane_bytes: float = np.inf  # that one more plane of a cube takes, if it is solved at the same time
    plane: float | None = None  # the frequency in Hz of the one plane of a cube that it solves

    @classmethod
    def of(cls, options: ImageOptions, checkpoints: CheckpointFolder, progress: Progress) -> "Solver":
        """Reads the files that the options name, once for all planes."""
        job = Job(
            Choices(), progress, checkpoints, mask=read_mask(options.mask) if options.mask else None,
            light_curve=read_light_curve(options.light_curve) if options.light_curve else None,
            scratch=checkpoints.folder.parent,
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
        if self.plane or not self.options.is_cube:
            job = replace(job, rotate=partial(rotating_fit, self.restorer.weighting, job, self.plane))
        return choose_imager(observation, self.options, job)

    def solve_image(
        self, imager: Imager, observation: Observation, grid: ImageGrid, watch: Stopwatch
    ) -> Solved:
        """A still or a video, within the memory that there is."""
        count = len(observation.frames) * len(observation.visibilities.stokes)
        needed = image_memory(self.options, grid.shape, count, imager.working_memory(observation, grid))
        visibilities = observation.visibilities.without(needed)
        if self.method == "dirty" and len(observation.frames) == 1 and may_show_rotation(observation):
            visibilities = visibilities.held()  # one reading for the band and its sub-bands
        check_video(observation)
        is_lean = self.method in NAMES and grid.area >= FEWEST_PIXELS  # it would gain no speed
        with nullcontext() if is_lean else keeping_freed_memory(visibilities.resources.memory, needed):
            return self._solve(imager, replace(observation, visibilities=visibilities), grid, watch)

    def solve_cube(
        self,
        imager: Imager,
        observation: Observation,
        planes: Planes,
        grid: ImageGrid,
        watch: Stopwatch,
        folder: Path,
    ) -> tuple[list[Solved | None], PlaneStore]:
        """The planes, and the store that holds their images. None stands for a plane without data.

        The store is in the `folder` if it would take over half of the spare memory.
        """
        count, stokes = len(planes.edges), len(observation.visibilities.stokes)
        plane_bytes = image_memory(self.options, grid.shape, stokes)
        needed = image_memory(self.options, grid.shape, stokes, imager.working_memory(observation, grid))
        spare = memory_for_data(self.options, needed)
        # kine shares out the cores itself.
        beside = {"dirty": needed, "kine": np.inf}.get(self.method, ROOM_TO_GROW * needed)
        if count * plane_bytes < spare / 2:
            store, needed = PlaneStore(count), needed + count * plane_bytes
        else:
            _require_disk(folder, cube_disk(self.options, count * stokes * grid.area))
            store = PlaneStore(count, folder)
        whole = observation.visibilities.without(needed)
        with keeping_freed_memory(whole.resources.memory, needed):
            if self.job.mask:
                self.job.mask(grid)  # refuses one that is empty in every plane
            solver = self._with_shared_phases(imager, observation, planes, grid, watch)
            solver = replace(solver, plane_bytes=beside)
            outcomes = solver._outcomes(whole, planes, grid, watch, spare / 2 / plane_bytes)
            kept = [one.kept(store, n) if isinstance(one, Solved) else one for n, one in enumerate(outcomes)]
            solved = planes.blank_refused(kept)
            if not (self.options.passes or self.options.separate_planes):
                solver._share_lines(solved, store, whole, planes, watch)
            return solved, store

    def _share_lines(
        self,
        solved: list[Solved | None],
        store: PlaneStore,
        whole: Visibilities,
        planes: Planes,
        watch: Stopwatch,
    ) -> None:
        """Improves the `solved` planes' models with their neighbours', and grids their residuals again."""
        with watch.stage("reconstructing"):
            changed = set(share_lines(store, np.mean(planes.borders, axis=1)))

        def regrid(part: Observation, number: int) -> Solved:
            plane = solved[number]
            assert plane and plane.reconstruction.model
            model = plane.reconstruction.model
            images = model.images.copy()
            images[0, 0, 0] += store["change"][number]
            done = replace(plane.reconstruction, observation=part, model=replace(model, images=images))
            if "draws" in done.extras:  # which scatter about the model
                draws = done.extras["draws"].copy()
                draws[0, 0] += store["change"][number]
                done = replace(done, extras=done.extras | {"draws": draws})
            return replace(plane, gridded=replace(self, plane=planes.frequency(number))._gridded(done))

        with watch.stage("gridding"):
            for group in planes.groups(whole):
                if group := [number for number in group if number in changed]:
                    band = planes.band(whole, group)
                    found = planes.solve_each(band, group, regrid, self.plane_bytes, logging.DEBUG)
                    for number, plane in zip(group, found, strict=True):
                        if isinstance(plane, InputError):
                            raise plane
                        if plane:
                            solved[number] = plane.kept(store, number)
                        store.release()

    def _with_shared_phases(
        self, imager: Imager, observation: Observation, planes: Planes, grid: ImageGrid, watch: Stopwatch
    ) -> "Solver":
        if self.job.phases or not isinstance(imager, SharesPhases):
            return self
        with watch.stage("reconstructing"):
            configure_jax(self.options.threads)
            phases = imager.shared_phases(observation, sorted(planes.borders), grid)
        return replace(self, job=replace(self.job, phases=phases))

    def _solve(self, imager: Imager, observation: Observation, grid: ImageGrid, watch: Stopwatch) -> Solved:
        with watch.stage("reconstructing"):
            if self.method == "kine":
                configure_jax(self.options.threads)
                if cluster := observation.visibilities.resources.cluster:
                    cluster.client.run(configure_jax, on_error="ignore")
            done = imager.reconstruct(observation, grid)
        with watch.stage("gridding"):
            gridded = self._gridded(done)
        if self.options.draws:
            with watch.stage("drawing"):
                gridded = replace(gridded, extras=gridded.extras | {"draws": self._draws(done, gridded)})
        fitted = done.observation
        emptied = fitted.with_data(replace(fitted.visibilities, windows=()), fitted.frames)
        return Solved(replace(done, observation=emptied), gridded)

    def _gridded(self, done: Reconstruction) -> Gridded:
        gridded = self.restorer.grid(done)
        if self.options.is_cube and not self.plane:  # its continuum
            return gridded
        return gridded.with_rotation(derotated(done, self.restorer.weighting, gridded.beam, self.plane))

    def _draws(self, done: Reconstruction, gridded: Gridded) -> np.ndarray:
        from kinems.imaging.draws import Drawer  # its parts of SciPy are slow to import

        assert done.model is not None
        options, middle = self.options, gridded.passband.middle
        frequency = middle if options.is_cube else done.model.basis.reference_frequency or middle
        rng = np.random.default_rng([options.seed, round(middle)])  # a cube's planes have independent errors
        gain_error = options.gain_error or self.job.choices.values.get("gain_error")
        done = without_rotation(done)
        drawer = Drawer(done, gridded.beam, frequency, options.draws, rng, self.method == "kine", gain_error)
        return drawer.skies(self.job.progress)

    def _outcomes(
        self, whole: Visibilities, planes: Planes, grid: ImageGrid, watch: Stopwatch, most_planes: float
    ) -> Iterator[Outcome]:
        """Of each plane in turn. A cluster's workers each take a group, and return `most_planes` at once."""
        cluster, chosen = whole.resources.cluster, list[Choices]()
        solver = replace(self, options=replace(self.options, method=self.method))

        def solve_group(group: Group, resources: Resources) -> tuple[list[Outcome], list[Choices]]:
            (band, numbers), own = group, list[Choices]()
            return list(solver._solve_group(planes, grid, (band.using(resources), numbers), own)), own

        def on_cluster() -> Iterator[Outcome]:
            assert cluster
            groups = planes.groups(whole, most_planes / cluster.slots / TASKS_PER_SLOT)
            for some in batched(groups, len, most_planes):
                bands = [(planes.band(whole, group), group) for group in some]
                for outcomes, own in spread(solve_group, bands, whole.resources, np.inf, report):
                    chosen.extend(own)
                    yield from outcomes

        def here() -> Iterator[Outcome]:
            for group in planes.groups(whole):
                yield from solver._solve_group(planes, grid, (planes.band(whole, group), group), chosen)

        def report(fraction: float) -> None:
            watch.progress("Planes", fraction, None)

        with watch.stage("reconstructing"):
            for done, outcome in enumerate(on_cluster() if cluster else here(), 1):
                report(done / len(planes.borders))
                yield outcome
        self.job.choices.adopt(chosen)

    def _solve_group(
        self, planes: Planes, grid: ImageGrid, group: Group, chosen: list[Choices]
    ) -> Iterator[Outcome]:
        """What is chosen for each plane is added to `chosen`."""

        def solve(part: Observation, number: int) -> Solved:
            mask, watch = mask_of_plane(self.job.mask, part, planes.borders[number]), Stopwatch()
            if isinstance(mask, ImageMask) and not mask.on_grid(grid).any():
                return self._solve(Blank(self.options, self.job), part, grid, watch)
            job, options = replace(self.job, choices=Choices(for_one_plane=True), mask=mask), self.options
            if part.visibilities.resources.threads != options.threads:  # it runs beside other planes
                job = replace(job, progress=no_progress)
            if options.nterms != "auto":  # a plane has fewer frequencies than the band
                options = replace(
                    options, nterms=str(min(int(options.nterms), part.census.passband.most_terms))
                )
            solver = replace(self, job=job, options=options, plane=planes.frequency(number))
            solved = solver._solve(solver.imager(part), part, grid, watch)
            chosen.append(solver.job.choices)
            return solved

        return planes.solve_each(*group, solve, self.plane_bytes)


def _require_disk(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        cause = (
            f"The cube does not fit in memory, and needs about {MEMORY.format(needed, 2)} in {folder},"
            f" where {MEMORY.format(free, 2)} are free"
        )
        raise InputError(cause, "Put --output on a larger disk, or use a smaller --size or fewer --channels")
