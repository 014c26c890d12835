"""The products that hold the primary beam, and the sky divided by it."""

import numpy as np


def corrected_products(products: dict[str, np.ndarray], response: np.ndarray) -> dict[str, np.ndarray]:
    """One plane's pb, and its image-pbcor and model-pbcor if it has a model.

    The beam's `response`, (y, x), is the same for every frame and Stokes parameter.
    """
    divided = {f"{name}-pbcor": products[name] / response for name in ("image", "model") if name in products}
    return {"pb": response[None, None]} | divided
