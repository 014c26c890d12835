"""What `summary.json` says about a run of `image`."""

import logging
from importlib.metadata import version
from typing import Any

from kinems.analysis.rotation_measure import DEPOLARISED
from kinems.data.observation import Observation
from kinems.errors import Failure
from kinems.imaging.solving import Solved
from kinems.sky.cube import Axes
from kinems.units import FREQUENCY

log = logging.getLogger(__name__)

LIBRARIES = ("kinems", "dask-ms", "python-casacore", "ducc0", "jax", "optax", "numpy", "astropy")


def summarise(
    observation: Observation, planes: list[Solved | None], axes: Axes, figures: dict[str, Any]
) -> dict[str, Any]:
    """Everything but the options and the times. `figures` describe the restored images."""
    solved = list(filter(None, planes))
    return {
        "versions": {name: version(name) for name in LIBRARIES},
        "data": _data_summary(observation, solved),
        "primary_beam": observation.primary_beam.name if observation.primary_beam else None,
        **figures,
        **(_cube_summary(planes, axes) if axes.planes else solved[0].reconstruction.fit),
    }


def first_failure(planes: list[Solved | None], axes: Axes, figures: dict[str, Any]) -> Failure | None:
    for plane, frequency in zip(planes, axes.frequencies, strict=True):
        if plane and (failure := plane.reconstruction.failure):
            where = f"At {FREQUENCY.format(frequency, 6)}: " * bool(axes.planes)
            found = figures.get("polarisation", {})
            if found.get("kept_by_rotation", 1) < DEPOLARISED and not found["rotation_undone"]:
                rotation = "Faraday rotation turns Q and U across this band, so image them with --channels"
                failure = failure._replace(mend=f"{rotation}. If the misfit remains: {failure.mend}")
            return failure._replace(cause=where + failure.cause)
    return None


def _data_summary(observation: Observation, planes: list[Solved]) -> dict[str, Any]:
    census, beyond = observation.census, sum(plane.gridded.images.beyond_nyquist for plane in planes)
    if beyond:
        log.warning(f"{beyond:,} samples are too long for pixels of this size, and are left out")
    return {
        "rows": census.rows,
        "rows_used": census.used_rows,
        "samples_used": int(census.samples[0]),
        "samples_dropped": census.dropped,
        "stations": [observation.visibilities.stations[index] for index in census.stations],
        "samples_beyond_nyquist": beyond,
    }


def _cube_summary(planes: list[Solved | None], axes: Axes) -> dict[str, Any]:
    """Each plane's own figures, and the worst of their χ²."""
    fits = [
        plane.reconstruction.fit | {"beam": plane.gridded.beam.describe()} if plane else {}
        for plane in planes
    ]
    summary: dict[str, Any] = {}
    for kind in ("chi2", "chi2_thermal"):
        for name, value in (item for fit in fits for item in fit.get(kind, {}).items()):
            summary.setdefault(kind, {})[name] = max(value, summary.get(kind, {}).get(name, 0))
    frequencies = axes.frequencies.tolist()
    return summary | {
        "planes": [{"frequency_hz": one} | fit for one, fit in zip(frequencies, fits, strict=True)]
    }
