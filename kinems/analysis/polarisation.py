"""Maps and totals of linear polarisation, from Stokes I, Q and U."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kinems.analysis.rotation_measure import Rotation, rotation_measure_maps
from kinems.data.noise import robust_rms
from kinems.sky.cube import PER_BEAM, SkyCube
from kinems.sky.plane_store import PlaneStore, plane_by_plane

FAINTEST = 5.0  # sigmas that the intensities must reach for a fraction and an angle
UNITS = {"polarised-intensity": PER_BEAM, "polarised-fraction": "", "polarisation-angle": "deg"}


def polarisation_products(
    cubes: dict[str, SkyCube],
    thermal: np.ndarray,
    store: PlaneStore | None,
    linear: Mapping[int, np.ndarray | None],
    within: Sequence[Rotation],
) -> tuple[dict[str, SkyCube], dict[str, Any]]:
    """The maps by their products' names, and figures for the summary; neither without Q and U.

    `thermal` is the noise (plane, stokes) in Jy/beam. A cube's maps are put in its `store`.
    `linear` has some dirty planes' Q and U with the Faraday rotation undone, and `within` the
    rotation that single planes show.
    """
    image = cubes.get("image", cubes["dirty"])
    if "U" not in image.axes.stokes:
        return {}, {}
    noise = np.sqrt(np.mean(thermal[:, 1:3] ** 2, axis=1))
    if "residual" in cubes:  # a fit takes some of the noise out of it, and errors add to it
        left = [robust_rms(np.nan_to_num(one[1:3])) for one in plane_by_plane(cubes["residual"].values)]
        noise = np.maximum(noise, left)
    store = store or PlaneStore(len(image.values))
    for plane, values in enumerate(plane_by_plane(image.values)):
        stokes = values if (own := linear.get(plane)) is None else np.array([values[0], *own])
        for name, one in zip(UNITS, _maps(stokes, noise[plane], thermal[plane, 0]), strict=True):
            store.put(name, plane, one[None].astype(np.float32))
    axes = replace(image.axes, stokes=("I",))
    maps = {name: SkyCube(store[name], axes, unit, image.beam, image.beams) for name, unit in UNITS.items()}
    peaks = [np.nan_to_num(one).max() for one in plane_by_plane(store["polarised-intensity"])]
    figures = {"peak": float(max(peaks)), "rms": float(np.nanmedian(noise))}
    if "model" in cubes:
        figures |= _totals(cubes)
    return maps | rotation_measure_maps(image, noise, linear, within), {"polarisation": figures}


def debiased(intensity: np.ndarray, noise: float) -> np.ndarray:
    """√(P² − σ²), or 0 below σ: noise in Q and U can only raise P = √(Q² + U²)."""
    return np.sqrt((intensity**2 - noise**2).clip(min=0))


def _maps(stokes: np.ndarray, noise: float, total_noise: float) -> tuple[np.ndarray, ...]:
    i, q, u = stokes[:3]
    intensity = debiased(np.hypot(q, u), noise)
    seen = intensity > FAINTEST * noise
    fraction = intensity / np.where(seen & (i > FAINTEST * total_noise), i, np.nan)
    return intensity, fraction, np.where(seen, np.degrees(np.arctan2(u, q)) / 2, np.nan)


def _totals(cubes: dict[str, SkyCube]) -> dict[str, Any]:
    """Of the model, as a single dish would see it: the median over any planes, and each one's own."""
    model = cubes["model"]
    i, q, u, *v = np.transpose([one.sum(axis=(1, 2), dtype=float) for one in plane_by_plane(model.values)])
    total = np.where(i > 0, i, np.nan)
    totals = {"flux": np.hypot(q, u), "fraction": np.hypot(q, u) / total}
    totals |= {"circular_fraction": v[0] / total} if v else {}
    figures: dict[str, Any] = {
        name: float(np.nanmedian(one)) if np.isfinite(one).any() else None for name, one in totals.items()
    }
    figures["angle_deg"] = float(np.angle(np.nansum(q + 1j * u), deg=True) / 2)
    if len(i) > 1:
        totals["angle_deg"] = np.angle(q + 1j * u, deg=True) / 2
        each = "plane" if model.axes.planes else "frame"
        figures |= {f"{name}_by_{each}": one.tolist() for name, one in totals.items()}
    return figures
