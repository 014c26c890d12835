"""Second differences of images."""

import jax
import jax.numpy as jnp
from jax import Array

Curvature = tuple[Array, Array, Array]


@jax.custom_vjp
def curvature(image: Array) -> Curvature:
    """∂²/∂y², ∂²/∂x² and ∂²/∂x∂y of an image (y, x), per square pixel, at all but its outermost pixels."""
    return _differences(image)


def _differences(image: Array) -> Curvature:
    middle = image[1:-1, 1:-1]
    return (
        image[2:, 1:-1] + image[:-2, 1:-1] - 2 * middle,
        image[1:-1, 2:] + image[1:-1, :-2] - 2 * middle,
        (image[2:, 2:] + image[:-2, :-2] - image[2:, :-2] - image[:-2, 2:]) / 4,
    )


def _transposed(_: None, parts: Curvature) -> tuple[Array]:
    """Each stencil is its own transpose. JAX would pad once for every term, which takes twice as long."""
    up, across, twist = (_differences(jnp.pad(part, 2))[axis] for axis, part in enumerate(parts))
    return (up + across + twist,)


curvature.defvjp(lambda image: (_differences(image), None), _transposed)
