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

from kinems.measurement.wgridder import WGridder
from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid

LARGEST_W_PHASE = 1e-3  # radians that the DFT may neglect at the field's corner
LARGEST_DFT = 1e8  # multiplications a frame beyond which gridding is cheaper


class Operator(ABC):
    """Φ for one frame: Jy/pixel (y, x) to Jy (sample,). Map it over frames with `jax.vmap`."""

    def forward(self, image: Array) -> Array:
        return _apply(True, self, image)

    def adjoint(self, vis: Array) -> Array:
        """Re Φ* vis."""
        return _apply(False, self, vis)

    def normal(self, image: Array, weight: Array) -> Array:
        """Re Φ* W Φ image."""
        return self.adjoint(weight * self.forward(image))

    def workers(self, threads: int | None) -> int:
        """How many Python threads may use operators of this kind at once."""
        return thread_count(threads)

    @abstractmethod
    def _compute(self, forward: bool, values: Array) -> Array: ...


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply(forward: bool, operator: Operator, values: Array) -> Array:
    return operator._compute(forward, values)


def _pull_back(forward: bool, operator: Operator, cotangent: Array) -> tuple[None, Array]:
    """JAX wants the transpose, which is the adjoint with complex values conjugated."""
    return None, _apply(not forward, operator, cotangent.conj()).conj()


_apply.defvjp(lambda forward, operator, values: (_apply(forward, operator, values), operator), _pull_back)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SeparableDFT(Operator):
    """The direct sum with w neglected, as small matrices for each image axis.

    Pixels finer than the fringes leave those matrices with a low rank, so the image is first
    projected on bases of the cosines and of the sines that the coverage spans.
    """

    x_basis: Array  # (2 × rank, x): for cosines and then for sines, about the middle of the axis
    y_basis: Array  # (2 × rank, y)
    x_fringes: tuple[Array, Array]  # (rank, sample): each sample's cosine and its sine in those bases
    y_fringes: tuple[Array, Array]
    phasor: Array  # (sample,), the fringe at the middle of the image

    @classmethod
    def of(cls, grid: ImageGrid, uvw: np.ndarray) -> "SeparableDFT":
        """`uvw` is (..., sample, 3) in wavelengths; leading axes become leading axes of every leaf."""
        u, v = uvw[..., 0], uvw[..., 1]
        (x_basis, x_fringes), (y_basis, y_fringes) = _axis(u, grid.east), _axis(v, grid.north)
        phasor = np.exp(2j * np.pi * (u * grid.east.mean() + v * grid.north.mean())).astype(np.complex64)
        return cls(x_basis, y_basis, x_fringes, y_fringes, phasor)  # type: ignore[arg-type]

    def _compute(self, forward: bool, values: Array) -> Array:
        """Each term is a cosine or sine of y times a cosine or sine of x."""
        (y_cos, y_sin), rank = self.y_fringes, len(self.y_basis) // 2
        if forward:
            bands = jnp.hsplit(_product(self.y_basis, _product(values, self.x_basis.T)), 2)
            # Each is (2 × rank of y, sample). XLA would merge these products with the sums, which is slower.
            x_cos, x_sin = jax.lax.optimization_barrier(list(map(_product, bands, self.x_fringes)))
            real = (x_cos[:rank] * y_cos - x_sin[rank:] * y_sin).sum(axis=0)
            imaginary = (x_sin[:rank] * y_cos + x_cos[rank:] * y_sin).sum(axis=0)
            return self.phasor * jax.lax.complex(real, imaginary)
        vis = values * self.phasor.conj()
        # Dividing by 1 makes XLA store these; it would otherwise form them anew for each rank.
        real, imaginary = vis.real / abs(self.phasor), vis.imag / abs(self.phasor)
        x_cos = jnp.vstack([real * y_cos, imaginary * y_sin])
        x_sin = jnp.vstack([imaginary * y_cos, -real * y_sin])
        bands = [_product(part, x.T) for part, x in zip((x_cos, x_sin), self.x_fringes, strict=True)]
        return _product(_product(self.y_basis.T, jnp.hstack(bands)), self.x_basis)


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")  # accelerators otherwise round to 10 bits


def _axis(frequency: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Bases of the cosines and sines up to the highest spatial `frequency`, and each fringe in them."""
    offsets = offsets - offsets.mean()
    band = 2 * np.pi * np.outer(np.linspace(0, abs(frequency).max(), len(offsets)), offsets)
    strength, vectors = np.linalg.svd([np.cos(band), np.sin(band)])[1:]
    rank = -(-np.count_nonzero(strength > 1e-6 * strength.max(), axis=1).max() // 4) * 4
    basis = vectors[:, :rank].astype(np.float32)

    def project(frequencies: np.ndarray) -> np.ndarray:
        turns = np.outer(offsets, frequencies)
        phase = (2 * np.pi * (turns - np.round(turns))).astype(np.float32)
        return basis @ np.stack([np.cos(phase), np.sin(phase)])

    projected = np.array([project(row) for row in frequency.reshape(-1, frequency.shape[-1])])
    frames = frequency.shape[:-1]
    bases = np.broadcast_to(basis.reshape(2 * rank, -1), (*frames, 2 * rank, len(offsets)))
    return bases, tuple(part.reshape(*frames, rank, -1) for part in projected.swapaxes(0, 1))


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
        bits = np.ascontiguousarray(uvw, np.float64).view(np.uint32)
        return cls(bits, ImageGrid(grid.size, grid.cell), threads)  # type: ignore[arg-type]

    def workers(self, threads: int | None) -> int:
        """A callback waits on JAX's thread pool while holding one of its threads, so several can deadlock."""
        return 1

    def _compute(self, forward: bool, values: Array) -> Array:
        grid, threads = self.grid, self.threads

        def call(bits: np.ndarray, values: np.ndarray) -> np.ndarray:
            uvw = np.ascontiguousarray(bits).view(np.float64)
            if forward:
                return WGridder.of_wavelengths(grid, uvw, threads).forward(np.array(values))
            # On one thread the rounding repeats, so that one seed gives one image.
            return WGridder.of_wavelengths(grid, uvw, 1).adjoint(np.array(values))

        shape, dtype = (self.uvw_bits.shape[:1], jnp.complex64) if forward else (grid.shape, jnp.float32)
        return jax.pure_callback(
            call, jax.ShapeDtypeStruct(shape, dtype), self.uvw_bits, values, vmap_method="sequential"
        )


def fastest_operator(grid: ImageGrid, uvw: np.ndarray, threads: int | None = None) -> Operator:
    """The DFT where it is exact enough and cheaper, else the wgridder."""
    fringes = 2 * abs(uvw[..., :2]).reshape(-1, 2).max(axis=0) * grid.width
    cost = uvw.shape[-2] * np.minimum(fringes + 12, grid.size).prod()
    flat = grid.w_phase(abs(uvw[..., 2]).max()) < LARGEST_W_PHASE
    return (
        SeparableDFT.of(grid, uvw) if flat and cost < LARGEST_DFT else GriddedOperator.of(grid, uvw, threads)
    )
