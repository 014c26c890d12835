"""The U-Net and the GU-Net of Mars et al., "Learned radio interferometric imaging for varying visibility
coverage"."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from kinems.measurement.convolution import PsfConvolution, cropped_image, low_frequencies, padded_spectrum
from kinems.measurement.weighting import FLAT
from kinems.solvers.learned.networks import modules as nn
from kinems.solvers.learned.networks.data_steps import MOMENTUM, fitted, remembered
from kinems.solvers.learned.networks.layers import BATCH, Layers, u_shape
from kinems.solvers.learned.problem import Estimate, Problem

WIDTHS = (16, 32, 64, 128, 256)
NOISE_PEAK = 5.0  # sigmas; added to the residual's peak, so that a network can tell noise from a faint sky
DEPTH = 30.0  # a model is seen by its logarithm, down to this many times below the residual's peak
REACH = 0.25  # the power of the model's brightness by which a correction grows


@dataclass(frozen=True)
class PaperNetwork(nn.Module):
    """A residual U-Net on the dirty image; with `gradients`, it is also shown the data at every scale.

    A pass images the residual of the estimate. Alone, the first pass is the paper's reconstruction. In a
    `series`, the first layer also sees the model, as in R2D2, and each pass ends by fitting the data.
    """

    library: Layers
    gradients: bool
    series: bool
    training: bool = False

    def __call__(self, estimate: Estimate, problem: Problem) -> Estimate:
        if self.series:
            return self._series_pass(estimate, problem)
        peak = abs(estimate.residual[FLAT]).max() + 1e-6 * problem.noise[FLAT]
        dirty = estimate.residual[FLAT] / peak
        image = dirty + self._layers(dirty[..., None], problem)
        return estimate.moved(problem.mask * problem.fill[FLAT] * peak * image, problem)

    def _series_pass(self, before: Estimate, problem: Problem) -> Estimate:
        estimate = before.moved(MOMENTUM * before.memory[0], problem)
        peak = jax.lax.stop_gradient(abs(estimate.residual[FLAT]).max()) + NOISE_PEAK * problem.noise[FLAT]
        unit = problem.fill[FLAT] * peak  # Jy/pixel
        dirty, model = estimate.residual[FLAT] / peak, estimate.model / unit
        correction = self.library.tamed(
            self._layers(jnp.dstack([dirty, jnp.arcsinh(DEPTH * model) / 3]), problem)
        )
        step = problem.mask * unit * (dirty + correction * (1 + abs(model)) ** REACH)
        return remembered(before, fitted(self.library, estimate.moved(step, problem), problem))

    def _layers(self, images: Array, problem: Problem) -> Array:
        """What is added to the dirty image, which is the first of `images`: (y, x, channel) to (y, x)."""
        dirty, psf = images[..., 0], PsfConvolution(problem.fill[FLAT] * problem.psf.spectrum[FLAT])
        fixed = self.series or not self.training  # a few passes at unlike stages make a poor batch

        def informed(features: Array, level: int) -> Array:
            if not self.gradients:
                return features
            data = data_gradient(features[..., 0], dirty, psf, 2**level)
            return nn.relu(nn.Conv(features.shape[-1], (3, 3))(jnp.dstack([*data, features])))

        def block(features: Array, level: int) -> Array:
            for _ in range(2):
                features = nn.relu(nn.Conv(WIDTHS[level], (3, 3))(features))
                features = nn.BatchNorm(fixed, momentum=0.97, axis_name=BATCH)(features)
            return features

        def down(features: Array, level: int) -> Array:
            return informed(nn.max_pool(features), level)

        def join(features: Array, skipped: Array, level: int) -> Array:
            return jnp.dstack(
                [informed(nn.ConvTranspose(WIDTHS[level], (3, 3), (2, 2))(features), level), skipped]
            )

        features = informed(nn.Conv(WIDTHS[0], (3, 3))(images), 0)
        features = u_shape(features, len(WIDTHS), block, down, join)
        return nn.Conv(1, (1, 1), kernel_init=nn.initializers.zeros)(features)[..., 0]


def data_gradient(image: Array, dirty: Array, psf: PsfConvolution, factor: int) -> tuple[Array, Array]:
    """The gradient of χ² for an `image` on pixels `factor` times as wide, and the dirty image on them."""
    coarse = cropped_image(low_frequencies(padded_spectrum(dirty), factor)) / factor**2
    return psf.coarser(factor).normal(image) - coarse, coarse
