"""The optimisers of the two recipes. Each turns a gradient into the step for a learning rate of 1."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

TILE = 33, 32  # a hidden layer of the fast network, with its bias


class SoapState(NamedTuple):
    """For a stack of tiles (tile, rows, columns); each pair holds the rows' and then the columns'.

    The averages are kept in the eigenbasis, where single precision still resolves the weakest directions.
    """

    steps: Any
    momentum: Any
    second_moment: Any
    covariances: tuple[Any, Any]
    bases: tuple[Any, Any]


@dataclass(frozen=True)
class Soap:
    """Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024, arXiv:2409.11321).

    Every parameter must be a matrix or a stack of them, with at most a tile's columns. All are cut or
    padded to tiles of one shape, so that the arithmetic is compiled once.
    """

    b1: float = 0.95
    b2: float = 0.99
    refresh: int = 10  # steps between renewals of the bases

    def initial(self, params: Any) -> SoapState:
        count = sum(_tile_count(leaf.shape) for leaf in jax.tree.leaves(params))
        rows, columns = (np.tile(np.eye(side, dtype=np.float32), (count, 1, 1)) for side in TILE)
        zeros = np.zeros((count, *TILE), np.float32)
        return SoapState(np.int32(0), zeros, zeros, (0 * rows, 0 * columns), (rows, columns))

    def update(self, gradient: Any, state: SoapState) -> tuple[Any, SoapState]:
        b1, b2, (left, right), (rows, columns) = self.b1, self.b2, state.bases, state.covariances
        g, count = left.mT @ _tiled(gradient) @ right, state.steps + 1
        state = SoapState(
            count,
            b1 * state.momentum + (1 - b1) * g,
            b2 * state.second_moment + (1 - b2) * g**2,
            (b2 * rows + (1 - b2) * (g @ g.mT), b2 * columns + (1 - b2) * (g.mT @ g)),
            state.bases,
        )
        step = state.momentum / (1 - b1**count) / (jnp.sqrt(state.second_moment / (1 - b2**count)) + 1e-8)
        state = jax.lax.cond((count - 1) % self.refresh == 0, _turned, lambda same: same, state)
        return _untiled(left @ step @ right.mT, gradient), state


def _orthonormal(matrices: Array) -> Array:
    """Q of each matrix's QR decomposition.

    On a CPU, JAX's QR of a whole stack waits for the other threads of its pool. When every thread is in one,
    as when segments are fitted side by side, they wait for ever. So there the matrices take turns.
    """
    if jax.default_backend() == "cpu":
        return jax.lax.map(lambda matrix: jnp.linalg.qr(matrix)[0], matrices)
    return multiplied_reflections(*jnp.linalg.qr(matrices, mode="raw"))


def multiplied_reflections(packed: Array, scales: Array) -> Array:
    """Q = Π (1 − τ v vᵀ), from a raw QR. JAX's own product takes a GPU's matrices one at a time.

    With the vectors v as the columns of V, Q = 1 − V T Vᵀ, where (1 + τ U) T = τ and U is the part of VᵀV
    above the diagonal (Schreiber and Van Loan 1989).
    """
    unit = jnp.eye(packed.shape[-1], dtype=packed.dtype)
    rows, scales = jnp.triu(packed, 1) + unit, scales[..., None]  # Vᵀ
    system = unit + scales * jnp.triu(rows @ rows.mT, 1)
    return unit - rows.mT @ solve_triangular(system, scales * rows, unit_diagonal=True)


def _turned(state: SoapState) -> SoapState:
    """With each basis turned by one power iteration, and the averages carried into the new ones."""
    rows, columns = state.covariances
    u, v = (
        _orthonormal(one + (1e-9 * one.max((1, 2), keepdims=True) + 1e-30) * np.eye(side, dtype="f"))
        for one, side in zip(state.covariances, TILE, strict=True)
    )
    return SoapState(
        state.steps,
        u.mT @ state.momentum @ v,
        u.mT**2 @ state.second_moment @ v**2,
        (u.mT @ rows @ u, v.mT @ columns @ v),
        (state.bases[0] @ u, state.bases[1] @ v),
    )


def _tile_count(shape: tuple[int, ...]) -> int:
    return -(-int(np.prod(shape[:-1])) // TILE[0])


def _tiled(tree: Any) -> Array:
    parts = []
    for leaf in jax.tree.leaves(tree):
        rows = leaf.reshape(-1, leaf.shape[-1])
        gaps = (0, -len(rows) % TILE[0], 0), (0, TILE[1] - rows.shape[1], 0)
        parts.append(jax.lax.pad(rows, 0.0, gaps))
    return jnp.concatenate(parts).reshape(-1, *TILE)


def _untiled(tiles: Array, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    rows, first, parts = tiles.reshape(-1, TILE[1]), 0, []
    for leaf in leaves:
        parts.append(rows[first : first + leaf.size // leaf.shape[-1], : leaf.shape[-1]].reshape(leaf.shape))
        first += TILE[0] * _tile_count(leaf.shape)
    return jax.tree.unflatten(structure, parts)


class AdamaxState(NamedTuple):
    steps: Any
    momentum: Any
    largest: Any  # the fading maximum of each |gradient|


@dataclass(frozen=True)
class Adamax:
    """Kingma and Ba 2015, arXiv:1412.6980, algorithm 2."""

    b1: float = 0.9
    b2: float = 0.999

    def initial(self, params: Any) -> AdamaxState:
        zeros = jax.tree.map(np.zeros_like, params)
        return AdamaxState(np.int32(0), zeros, zeros)

    def update(self, gradient: Any, state: AdamaxState) -> tuple[Any, AdamaxState]:
        count = state.steps + 1
        momentum = jax.tree.map(lambda old, g: self.b1 * old + (1 - self.b1) * g, state.momentum, gradient)
        largest = jax.tree.map(
            lambda old, g: jnp.maximum(self.b2 * old, abs(g) + 1e-8), state.largest, gradient
        )
        step = jax.tree.map(lambda mean, top: mean / top / (1 - self.b1**count), momentum, largest)
        return step, AdamaxState(count, momentum, largest)
