"""A sparse, non-negative fit of images to visibilities, on coarse pixels.

It minimises Σ w |V − Σ_k p_k(ln ν) · F y_k|² / 2 + τ Σ y_0, with y_0 ≥ 0. The p_k are a `Passband`'s
polynomials, so y_0 is the mean over the band.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinems.measurement.convolution import FLAT_FIELD, PsfConvolution, cropped_image, padded_spectrum
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid

ITERATIONS = 40
LARGEST_TERM = 2.0  # of y_k over y_0, which confines the spectrum to where there is emission


@dataclass(frozen=True)
class SparseFit:
    grid: ImageGrid
    uvw: np.ndarray  # (sample, 3), wavelengths
    weight: np.ndarray
    spectral: np.ndarray  # (term, sample), the polynomials p_k; images are (term, y, x)

    @cached_property
    def gridder(self) -> WGridder:
        return WGridder.of_wavelengths(self.grid, self.uvw, 1)

    def forward(self, image: np.ndarray) -> np.ndarray:
        return (self.spectral * [self.gridder.forward(term) for term in image]).sum(axis=0)

    def largest_eigenvalue(self) -> float:
        image = np.full((len(self.spectral), *self.grid.shape), 0.1, np.float32)
        image[:, self.grid.size // 2, self.grid.size // 2] = 1
        for _ in range(15):
            image = self._normal(image) / np.linalg.norm(image)
        return float(np.linalg.norm(image))

    def improved(self, start: np.ndarray, left: np.ndarray, ceiling: np.ndarray, step: float) -> np.ndarray:
        """FISTA, thresholded at 3.5 times the residual's rms or `ceiling`. `start` leaves `left`."""
        pull, image, ahead = self._adjoint(left), start, start
        pull[0] -= np.minimum(3.5 * pull[0].std(), ceiling)
        for count in range(ITERATIONS):
            better = ahead + step * (pull - self._normal(ahead - start))
            better[0] = np.maximum(better[0], 0)
            better[1:] = better[1:].clip(-LARGEST_TERM * better[0], LARGEST_TERM * better[0])
            image, ahead = better, better + count / (count + 3) * (better - image)
        return image

    def _adjoint(self, vis: np.ndarray) -> np.ndarray:
        return np.array(
            [self.gridder.adjoint(one) for one in (self.spectral * self.weight * vis).astype(np.complex64)]
        )

    def _normal(self, image: np.ndarray) -> np.ndarray:
        if self._psf is None:
            return self._adjoint(self.forward(image))
        return cropped_image((self._psf.spectrum * padded_spectrum(image)).sum(axis=1))

    @cached_property
    def _psf(self) -> PsfConvolution | None:
        """One for each pair of terms, where that is exact."""
        if self.grid.w_phase(abs(self.uvw[:, 2]).max()) > FLAT_FIELD:
            return None
        doubled = WGridder.of_wavelengths(
            ImageGrid(2 * self.grid.size, self.grid.cell), self.uvw * [1, 1, 0], 1
        )
        pairs = (self.spectral[:, None] * self.spectral * self.weight).astype(np.complex64)
        return PsfConvolution.of(np.array([[doubled.adjoint(pair) for pair in row] for row in pairs]))
