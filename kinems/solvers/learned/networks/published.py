"""The U-Net and the GU-Net of Mars et al., "Learned radio interferometric imaging for varying visibility
coverage"."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from kinems.measurement.convolution import PsfConvolution, cropped_image, low_frequencies, padded_spectrum
from kinems.measurement.weighting import FLAT
from kinems.solvers.learned.networks import modules as nn
from kinems.solvers.learned.networks.layers import BATCH, u_shape
from kinems.solvers.learned.problem import Estimate, Problem

WIDTHS = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class PaperNetwork(nn.Module):
    """A residual U-Net on the dirty image; with `gradients`, it is also shown the data at every scale.

    A pass images the residual of the estimate, so the first pass is the paper's reconstruction.
    """

    gradients: bool
    training: bool = False

    def __call__(self, estimate: Estimate, problem: Problem) -> Estimate:
        fill, residual = problem.fill[FLAT], estimate.residual[FLAT]
        peak = abs(residual).max() + 1e-6 * problem.noise[FLAT]
        dirty, psf = residual / peak, PsfConvolution(fill * problem.psf.spectrum[FLAT])

        def informed(features: Array, level: int) -> Array:
            if not self.gradients:
                return features
            data = data_gradient(features[..., 0], dirty, psf, 2**level)
            return nn.relu(nn.Conv(features.shape[-1], (3, 3))(jnp.dstack([*data, features])))

        def block(features: Array, level: int) -> Array:
            for _ in range(2):
                features = nn.relu(nn.Conv(WIDTHS[level], (3, 3))(features))
                features = nn.BatchNorm(not self.training, momentum=0.97, axis_name=BATCH)(features)
            return features

        def down(features: Array, level: int) -> Array:
            return informed(nn.max_pool(features, (2, 2), (2, 2)), level)

        def join(features: Array, skipped: Array, level: int) -> Array:
            return jnp.dstack(
                [informed(nn.ConvTranspose(WIDTHS[level], (3, 3), (2, 2))(features), level), skipped]
            )

        features = informed(nn.Conv(WIDTHS[0], (3, 3))(dirty[..., None]), 0)
        features = u_shape(features, len(WIDTHS), block, down, join)
        image = dirty + nn.Conv(1, (1, 1), kernel_init=nn.initializers.zeros)(features)[..., 0]
        return estimate.moved(problem.mask * fill * peak * image, problem)


def data_gradient(image: Array, dirty: Array, psf: PsfConvolution, factor: int) -> tuple[Array, Array]:
    """The gradient of χ² for an `image` on pixels `factor` times as wide, and the dirty image on them."""
    coarse = cropped_image(low_frequencies(padded_spectrum(dirty), factor)) / factor**2
    return psf.coarser(factor).normal(image) - coarse, coarse
