"""The operators that work inside `jax.jit` and `jax.grad`.

Each is a pytree whose coverage is a leaf, so a new coverage of the same length needs no compiling.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.core.grid import ImageGrid
from kinems.core.threads import thread_count
from kinems.core.units import SPEED_OF_LIGHT
from kinems.operators.wgridder import WGridder

EXACT = jax.lax.Precision.HIGHEST  # accelerators otherwise round products to 10 bits
LARGEST_W_PHASE = 1e-3  # radians that the DFT may neglect at the field's corner
LARGEST_DFT = 2e7  # multiplications a frame beyond which gridding is cheaper


class Operator(ABC):
    """Φ for one frame: Jy/pixel (y, x) to Jy (sample,). Map it over frames with `jax.vmap`."""

    @abstractmethod
    def forward(self, image: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, vis: Array) -> Array:
        """Re Φ* vis."""

    def workers(self, threads: int | None) -> int:
        """How many Python threads may use operators of this kind at once."""
        return thread_count(threads)

    def normal(self, image: Array, weight: Array) -> Array:
        """Re Φ* W Φ image."""
        return self.adjoint(weight * self.forward(image))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SeparableDFT(Operator):
    """The direct sum with w neglected, as one small matrix for each image axis.

    Pixels finer than the fringes leave those matrices with a low rank, so the image is first
    projected on a basis of the band that the coverage spans.
    """

    x_basis: Array  # (x, rank)
    y_basis: Array  # (y, rank)
    x_fringes: Array  # (2, sample, rank): real and imaginary parts
    y_fringes: Array

    @classmethod
    def of(cls, grid: ImageGrid, uvw: np.ndarray) -> "SeparableDFT":
        """`uvw` is (..., sample, 3) in wavelengths; leading axes become leading axes of every leaf."""
        (x_basis, x_fringes), (y_basis, y_fringes) = _axis(uvw[..., 0], grid.east), _axis(uvw[..., 1], grid.north)
        return cls(*map(jnp.asarray, (x_basis, y_basis, x_fringes, y_fringes)))

    def forward(self, image: Array) -> Array:
        band = jnp.matmul(jnp.matmul(self.y_basis.T, image, precision=EXACT), self.x_basis, precision=EXACT)
        real, imaginary = jnp.einsum("pkx,yx->pky", self.x_fringes, band, precision=EXACT)
        cos, sin = self.y_fringes
        return jax.lax.complex((real * cos - imaginary * sin).sum(-1), (real * sin + imaginary * cos).sum(-1))

    def adjoint(self, vis: Array) -> Array:
        image = jax.ShapeDtypeStruct((len(self.y_basis), len(self.x_basis)), jnp.float32)
        return jax.linear_transpose(self.forward, image)(vis.conj())[0]


def _axis(frequency: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A real basis of the fringes up to the highest spatial `frequency`, and each fringe in that basis."""
    band = 2 * np.pi * np.outer(np.linspace(0, abs(frequency).max(), 2 * len(offsets)), offsets)
    fringes = np.concatenate([np.cos(band), np.sin(band)])
    power, vectors = np.linalg.eigh(fringes.T @ fringes)
    rank = -(-np.count_nonzero(power > 1e-12 * power[-1]) // 8) * 8
    basis = vectors[:, -rank:].astype(np.float32)

    def project(frequencies: np.ndarray) -> np.ndarray:
        turns = np.outer(frequencies, offsets)
        phase = (2 * np.pi * (turns - np.round(turns))).astype(np.float32)
        return np.stack([np.cos(phase) @ basis, np.sin(phase) @ basis])

    projected = np.array([project(row) for row in frequency.reshape(-1, frequency.shape[-1])])
    frames = frequency.shape[:-1]
    return np.broadcast_to(basis, frames + basis.shape), projected.reshape(frames + projected.shape[1:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GriddedOperator(Operator):
    """The wgridder, called from compiled code."""

    uvw_bits: Array  # (sample, 6): float64 wavelengths as 32-bit words, which JAX will not round
    grid: ImageGrid = field(metadata={"static": True})
    threads: int | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, grid: ImageGrid, uvw: np.ndarray, threads: int | None = None) -> "GriddedOperator":
        """`uvw` is (..., sample, 3) in wavelengths."""
        return cls(jnp.asarray(np.ascontiguousarray(uvw, np.float64).view(np.uint32)), grid, threads)

    def workers(self, threads: int | None) -> int:
        """A callback waits on JAX's thread pool while holding one of its threads, so several can deadlock."""
        return 1

    def forward(self, image: Array) -> Array:
        return _grid(True, self, image)

    def adjoint(self, vis: Array) -> Array:
        return _grid(False, self, vis)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _grid(forward: bool, operator: GriddedOperator, values: Array) -> Array:
    def call(bits: np.ndarray, values: np.ndarray) -> np.ndarray:
        uvw = np.ascontiguousarray(bits).view(np.float64)
        gridder = WGridder(operator.grid, uvw, np.array([SPEED_OF_LIGHT]), operator.threads)
        return gridder.forward(np.asarray(values))[:, 0] if forward else gridder.adjoint(np.array(values)[:, None])

    shape, dtype = (operator.uvw_bits.shape[:1], jnp.complex64) if forward else (operator.grid.shape, jnp.float32)
    result = jax.ShapeDtypeStruct(shape, dtype)
    return jax.pure_callback(call, result, operator.uvw_bits, values, vmap_method="sequential")


def _grid_cotangent(forward: bool, operator: GriddedOperator, cotangent: Array) -> tuple[None, Array]:
    """JAX wants the transpose, which is the adjoint with complex values conjugated."""
    return None, _grid(not forward, operator, cotangent.conj()).conj()


_grid.defvjp(lambda forward, operator, values: (_grid(forward, operator, values), operator), _grid_cotangent)


def fastest_operator(grid: ImageGrid, uvw: np.ndarray, threads: int | None = None) -> Operator:
    """The DFT where it is exact enough and cheaper, else the wgridder."""
    fringes = 2 * abs(uvw[..., :2]).reshape(-1, 2).max(axis=0) * grid.width
    cost = uvw.shape[-2] * np.minimum(fringes + 12, grid.size).prod()
    flat = grid.w_phase(abs(uvw[..., 2]).max()) < LARGEST_W_PHASE
    return SeparableDFT.of(grid, uvw) if flat and cost < LARGEST_DFT else GriddedOperator.of(grid, uvw, threads)
