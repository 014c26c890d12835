"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024, arXiv:2409.11321)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array


class _Layer(NamedTuple):
    """For a matrix (..., rows, columns); each pair holds the rows' and then the columns'."""

    momentum: Array
    second_moment: Array  # in the eigenbasis
    covariances: tuple[Array, Array]
    bases: tuple[Array, Array]


class SoapState(NamedTuple):
    steps: Array
    layers: list[_Layer]


def scale_by_soap(b1: float = 0.95, b2: float = 0.99, refresh: int = 10) -> optax.GradientTransformation:
    """Every parameter must be a matrix or a stack of them. Bases are renewed every `refresh` steps."""

    def init(params: Any) -> SoapState:
        def layer(matrix: Array) -> _Layer:
            rows, columns = (
                jnp.broadcast_to(jnp.eye(n), (*matrix.shape[:-2], n, n)) for n in matrix.shape[-2:]
            )
            return _Layer(0 * matrix, 0 * matrix, (0 * rows, 0 * columns), (rows, columns))

        return SoapState(jnp.zeros((), jnp.int32), [layer(matrix) for matrix in jax.tree.leaves(params)])

    def update(gradients: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        count = state.steps + 1
        leaves, structure = jax.tree.flatten(gradients)
        layers = [
            layer._replace(
                momentum=b1 * layer.momentum + (1 - b1) * g,
                covariances=(
                    b2 * layer.covariances[0] + (1 - b2) * g @ g.mT,
                    b2 * layer.covariances[1] + (1 - b2) * g.mT @ g,
                ),
            )
            for layer, g in zip(state.layers, leaves, strict=True)
        ]
        layers = jax.lax.cond(state.steps % refresh == 0, lambda old: list(map(_turn, old)), list, layers)
        steps = []
        for index, (layer, g) in enumerate(zip(layers, leaves, strict=True)):
            left, right = layer.bases
            second_moment = b2 * layer.second_moment + (1 - b2) * (left.mT @ g @ right) ** 2
            step = (left.mT @ layer.momentum @ right) / (jnp.sqrt(second_moment / (1 - b2**count)) + 1e-8)
            steps.append(left @ step @ right.mT / (1 - b1**count))
            layers[index] = layer._replace(second_moment=second_moment)
        return jax.tree.unflatten(structure, steps), SoapState(count, layers)

    return optax.GradientTransformation(init, update)


def _turn(layer: _Layer) -> _Layer:
    """One power iteration on each basis, with the second moments carried into the new one."""
    left, right = (
        jnp.linalg.qr(covariance @ basis + 1e-6 * jnp.abs(covariance).max() * basis + 1e-30 * basis)[0]
        for covariance, basis in zip(layer.covariances, layer.bases, strict=True)
    )
    carried = (left.mT @ layer.bases[0]) ** 2 @ layer.second_moment @ (layer.bases[1].mT @ right) ** 2
    return layer._replace(second_moment=carried, bases=(left, right))
