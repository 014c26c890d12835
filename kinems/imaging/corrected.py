"""The products that hold the primary beam, and the sky divided by it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kinems.analysis.beam_correction import BeamCorrection
from kinems.sky.cube import SkyCube

if TYPE_CHECKING:
    from kinems.imaging.restoring import Gridded

log = logging.getLogger(__name__)


def corrected_cubes(
    cubes: dict[str, SkyCube], planes: Sequence["Gridded | None"], correction: BeamCorrection
) -> dict[str, SkyCube]:
    """pb, and image-pbcor and model-pbcor if there is a model. Every Stokes parameter has the same beam."""
    dirty = cubes["dirty"]
    response = np.full((len(planes), 1, *dirty.axes.grid.shape), np.nan, np.float32)
    for own, plane, frequency in zip(response, planes, dirty.axes.frequencies, strict=True):
        if plane:
            own[0] = correction.response(plane.passband, plane.model.terms if plane.model else 1, frequency)
    if np.isnan(response).all():
        log.warning("The primary beam is below --pblimit in the whole image, so nothing is corrected for it")
    made = {"pb": SkyCube(np.broadcast_to(response, dirty.values.shape), dirty.axes, "")}
    for name in ("image", "model"):
        if name in cubes:
            made[f"{name}-pbcor"] = replace(cubes[name], values=cubes[name].values / response)
    return made
