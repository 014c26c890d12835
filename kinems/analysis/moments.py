"""A line's integrated intensity and mean velocity."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from kinems.data.noise import robust_rms
from kinems.sky.cube import SkyCube
from kinems.units import SPEED_OF_LIGHT

DETECTED, FAINTEST = 5.0, 3.0  # sigmas: emission must reach the first, and is followed down to the second
FASTEST = 0.1 * SPEED_OF_LIGHT  # a cube that reaches further from its rest frequency is not of that line


def moment_maps(image: SkyCube, residual: SkyCube) -> dict[str, SkyCube]:
    """Of Stokes I: Σ I·Δv in Jy/beam km/s, and Σ I·v / Σ I in km/s. None unless this is a line's cube.

    The first sums every plane, so that faint emission counts in full. The second would be swamped by
    noise, and so takes only detected emission. It is NaN where there is none.
    """
    axes, velocities = image.axes, image.axes.velocities
    if (
        velocities is None
        or len(velocities) < 2
        or not axes.frequency_axis
        or abs(velocities).max() > FASTEST
    ):
        return {}
    assert axes.source.rest_frequency
    step = abs(axes.frequency_axis[1]) / axes.source.rest_frequency * SPEED_OF_LIGHT / 1e3
    cube = np.nan_to_num(image.values[:, 0])
    noise = np.array([robust_rms(plane) for plane in np.nan_to_num(residual.values[:, 0])])[:, None, None]
    detected = ndimage.binary_propagation(cube > DETECTED * noise, mask=cube > FAINTEST * noise)
    emission = np.where(detected, cube, 0)
    total = emission.sum(axis=0, dtype=float)
    velocity = np.einsum("p,pyx->yx", velocities / 1e3, emission) / np.where(total > 0, total, np.nan)
    maps = {"moment0": (cube.sum(axis=0) * step, "km.s-1.Jy/beam"), "moment1": (velocity, "km/s")}
    flat = replace(axes, planes=(), shifts=())
    return {
        name: replace(SkyCube.of(values[None, None].astype(np.float32), flat, unit), beam=image.beam)
        for name, (values, unit) in maps.items()
    }
