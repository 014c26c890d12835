"""The products that hold the primary beam, and the sky divided by it."""

import numpy as np

from kinems.analysis.beam import convolve
from kinems.sky.cube import Beam


def corrected_products(products: dict[str, np.ndarray], response: np.ndarray) -> dict[str, np.ndarray]:
    """One plane's pb, and its image-pbcor and model-pbcor if it has a model.

    The beam's `response`, (y, x), is the same for every frame and Stokes parameter.
    """
    divided = {f"{name}-pbcor": products[name] / response for name in ("image", "model") if name in products}
    return {"pb": response[None, None]} | divided


def slope_correction(model: np.ndarray, response: np.ndarray, beam: Beam, cell: float) -> np.ndarray:
    """What makes a corrected image that of the corrected model: beam ∗ (model / pb) − (beam ∗ model) / pb.

    Division alone raises a source's outer side more than its inner one, and so moves it outwards.
    """
    known = np.nan_to_num(response, nan=np.fmin.reduce(response, axis=None, initial=1))
    return convolve(model / known, beam, cell) - convolve(model, beam, cell) / known
