"""A solver that works within a clean box, at a cost that follows the box's area and not the image's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import set_workers

from kinems.measurement.hessian import Hessian
from kinems.runtime.resources import thread_count
from kinems.sky.box import Box
from kinems.solvers.interface import SkyFit, Solver


@dataclass(frozen=True)
class BoxedSolver:
    """A Solver. The sky's images and the residuals span the whole grid, and the sky is empty outside."""

    inner: Solver  # for the box's own grid
    box: Box
    hessian: Hessian  # of the whole grid
    threads: int | None

    @property
    def cycle_passes(self) -> int:
        return self.inner.cycle_passes

    @property
    def reaches_noise(self) -> bool:
        return self.inner.reaches_noise

    @property
    def psf_is_exact(self) -> bool:
        return self.inner.psf_is_exact

    def step(
        self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray, passes: int
    ) -> tuple[SkyFit, np.ndarray]:
        own, _ = self.inner.step(self._cropped(fit), residual[:, *self.box.pixels], noise, passes)
        after = self._padded(own, fit)
        with set_workers(thread_count(self.threads)):
            return after, residual - self.hessian.response(after.images - fit.images)

    def is_at_rest(self, fit: SkyFit, noise: float) -> bool:
        return self.inner.is_at_rest(self._cropped(fit), noise)

    def polished(self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray) -> SkyFit:
        own = self.inner.polished(self._cropped(fit), residual[:, *self.box.pixels], noise)
        return self._padded(own, fit)

    def _cropped(self, fit: SkyFit) -> SkyFit:
        return replace(fit, images=fit.images[:, *self.box.pixels])

    def _padded(self, own: SkyFit, like: SkyFit) -> SkyFit:
        images = np.zeros(like.images.shape, np.float32)
        images[:, *self.box.pixels] = own.images
        return replace(own, images=images)
