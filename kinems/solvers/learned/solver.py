"""A network as a solver: passes on the PSF, between the loop's exact residuals."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import set_workers

from kinems.measurement.convolution import FLAT_FIELD, PsfConvolution
from kinems.measurement.hessian import Hessian
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.runtime.libraries import configure_jax
from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import SkyFit
from kinems.solvers.learned.islands import SIGNIFICANT, refitted
from kinems.solvers.learned.networks import CYCLE_PASSES, Network
from kinems.solvers.learned.problem import Estimate, Problem
from kinems.solvers.spectral_terms import SpectralTerms

PEAK = 1e3  # the dirty image's, in the units that the network is given
PATCH, RESTING = 16, 0.01  # pixels, and the share of their flux that a pass may move in a sky at rest
POINT_SHARE = 0.2  # of a patch's flux, in one pixel
WANDERING = 15.0  # sigmas; a faint point's place within the beam is uncertain, so its flux keeps moving


@dataclass(frozen=True, repr=False)
class NetworkSolvers:
    """A SolverMaker."""

    network: Network
    jax_threads: int | None = None  # all the job's, which JAX fixes once

    def __call__(
        self,
        hessian: Hessian,
        grid: ImageGrid,
        mask: np.ndarray,
        peak: float,
        signed: bool,
        threads: int | None,
    ) -> "NetworkSolver":
        if self.network.needs_jax(grid.area):
            configure_jax(self.jax_threads)
        settings = hessian.noise, mask, signed, grid.w_phase(hessian.typical_w)
        with set_workers(thread_count(threads)):
            problem = Problem.of_spectra(
                hessian.convolution,
                map(hessian.psf, (NATURAL, FLAT)),
                *(np.asarray(one, np.float32) for one in settings),
            )
        spectra = SpectralTerms(hessian, grid) if hessian.terms > 1 else None
        return NetworkSolver(self.network, problem, spectra, np.float32(peak / PEAK), threads)

    def __repr__(self) -> str:
        """It tells these weights from any others, for the names of checkpoints."""
        return self.network.fingerprint


@dataclass(frozen=True)
class NetworkSolver:
    """For one grid and one set of baselines."""

    network: Network
    problem: Problem
    spectra: SpectralTerms | None
    unit: np.float32  # Jy, in which the network works
    threads: int | None = None

    cycle_passes = CYCLE_PASSES
    reaches_noise = True

    @property
    def psf_is_exact(self) -> bool:
        return float(self.problem.w_phase) < FLAT_FIELD

    def step(
        self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray, passes: int
    ) -> tuple[SkyFit, np.ndarray]:
        problem = self.problem._replace(noise=(noise / self.unit).astype(np.float32))
        memory = np.zeros((3, *residual.shape[1:]), np.float32) if fit.memory is None else fit.memory
        estimate = Estimate(fit.images[0] / self.unit, residual[:2] / self.unit, memory)
        if (spectra := self.spectra) is None:
            for _ in range(passes):
                estimate = self.network.deconvolve(estimate, problem, self.threads)
            mean, residual, memory = map(np.asarray, estimate)
            return SkyFit(mean[None] * self.unit, memory), residual * self.unit

        images, maps = fit.images / self.unit, spectra.unknown() if fit.ratios is None else fit.ratios
        residual = residual / self.unit
        with set_workers(thread_count(self.threads)):
            for _ in range(passes):
                mean, _, memory = map(np.asarray, self.network.deconvolve(estimate, problem, self.threads))
                residual = residual - spectra.hessian.response((moved := spectra.images(mean, maps)) - images)
                # Errors in y_0 reach the other terms too, so those are fitted no deeper than it is.
                maps = spectra.fit(mean, maps, residual, max(noise[FLAT] / self.unit, residual[FLAT].std()))
                residual = residual - spectra.hessian.response((images := spectra.images(mean, maps)) - moved)
                estimate = Estimate(mean, residual[:2], memory)
        return SkyFit(images * self.unit, memory, maps), residual * self.unit

    def is_at_rest(self, fit: SkyFit, noise: float) -> bool:
        """By the flux that the last pass moved within each patch. The data may be blind to such a move."""
        if fit.memory is None:
            return False
        moved, sky = (
            abs(one).reshape(len(one) // PATCH, PATCH, -1, PATCH) for one in (fit.memory[0], fit.images[0])
        )
        flux = sky.sum(axis=1).sum(axis=2)
        is_point = sky.max(axis=1).max(axis=2) > POINT_SHARE * flux
        allowed = np.where(is_point, WANDERING, SIGNIFICANT) * noise + RESTING * flux
        return bool((moved.sum(axis=1).sum(axis=2) * self.unit < allowed).all())

    def polished(self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray) -> SkyFit:
        natural = PsfConvolution(self.problem.psf.spectrum[NATURAL])
        with set_workers(thread_count(self.threads)):
            mean = refitted(fit.images[0], residual[NATURAL], natural, noise[NATURAL])
        if self.spectra is None or fit.ratios is None:
            return replace(fit, images=mean[None])
        return replace(fit, images=self.spectra.images(mean, fit.ratios))
