"""A line's integrated intensity and mean velocity. The cube is read one plane at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage, sparse

from kinems.data.noise import robust_rms
from kinems.sky.cube import SkyCube
from kinems.sky.plane_store import plane_by_plane
from kinems.units import SPEED_OF_LIGHT

DETECTED, FAINTEST = 5.0, 3.0  # sigmas: emission must reach the first, and is followed down to the second
FASTEST = 0.1 * SPEED_OF_LIGHT  # a cube that reaches further from its rest frequency is not of that line
INTENSITY = "km.s-1.Jy/beam"


def moment_maps(image: SkyCube, residual: SkyCube, corrected: SkyCube | None = None) -> dict[str, SkyCube]:
    """Of Stokes I: Σ I·Δv in Jy/beam km/s, and Σ I·v / Σ I in km/s. None unless this is a line's cube.

    The first sums every plane, so that faint emission counts in full. The second would be swamped by
    noise, and so takes only detected emission. It is NaN where there is none. The image that is `corrected`
    for the primary beam gives a first map of its own. The beam cancels in the second.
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
    noise = [robust_rms(np.nan_to_num(plane)) for plane in plane_by_plane(residual.values[:, 0])]
    shares, moments = _shares(np.isfinite(image.peaks()), velocities / 1e3)
    total, weighted = np.zeros((2, *axes.grid.shape))
    for share, moment, emission in zip(shares, moments, _emission(image.values[:, 0], noise), strict=True):
        total += share * emission
        weighted += moment * emission
    maps = {
        "moment0": (_summed(image, shares) * step, INTENSITY),
        "moment1": (weighted / np.where(total > 0, total, np.nan), "km/s"),
    }
    if corrected:
        maps["moment0-pbcor"] = _summed(corrected, shares) * step, INTENSITY
    flat = replace(axes, planes=(), shifts=())
    return {
        name: replace(SkyCube.of(values[None, None].astype(np.float32), flat, unit), beam=image.beam)
        for name, (values, unit) in maps.items()
    }


def _shares(has_data: np.ndarray, velocities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each plane's factor in Σ I and in Σ I·v, with blank planes interpolated from their neighbours."""
    live, shares = np.flatnonzero(has_data), np.array([has_data, has_data * velocities])
    for below, above in pairwise(live):
        for blank in range(below + 1, above):
            part = (blank - below) / (above - below)
            shares[:, [below, above]] += np.outer([1, velocities[blank]], [1 - part, part])
    return shares[0], shares[1]


def _summed(cube: SkyCube, shares: np.ndarray) -> np.ndarray:
    """Over the planes that have a share. It is NaN wherever one of those is."""
    live = np.flatnonzero(shares)
    return sum(
        map(np.multiply, shares[live], plane_by_plane(cube.values[:, 0], live)),
        np.zeros(cube.axes.grid.shape),
    )


def _emission(cube: np.ndarray, noise: list[float]) -> Iterator[np.ndarray]:
    """Each plane, zero except in islands that reach DETECTED in it or in a plane that they join."""
    links, seeds, below, count = [], [], np.zeros(cube.shape[1:], np.int64), 0
    for rms, (plane, islands) in zip(noise, _islands(cube, noise), strict=True):
        touching = (below > 0) & (islands > 0)
        links.append(np.unique([below[touching], islands[touching]], axis=1))
        seeds.append(np.unique(islands[plane > DETECTED * rms]))
        below, count = islands, max(count, islands.max())
    lower, upper = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(lower), bool), (lower, upper)), shape=(count + 1,) * 2)
    cloud = sparse.csgraph.connected_components(graph, directed=False)[1]
    is_detected = np.isin(cloud, cloud[np.concatenate(seeds)])
    return (np.where(is_detected[islands], plane, 0) for plane, islands in _islands(cube, noise))


def _islands(cube: np.ndarray, noise: list[float]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each plane with its islands above FAINTEST. They are numbered from 1 through the whole cube."""
    earlier = 0
    for plane, rms in zip(plane_by_plane(cube), noise, strict=True):
        islands, count = ndimage.label(plane > FAINTEST * rms, output=np.int64)
        yield plane, np.where(islands, islands + earlier, 0)
        earlier += count
