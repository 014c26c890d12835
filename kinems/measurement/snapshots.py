"""Snapshots, whose few independent values can be fitted by false sources as well as by true ones."""

from dataclasses import replace

from kinems.data.census import Census
from kinems.data.noise import robust_rms
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.errors import InputError
from kinems.measurement.imaging import dirty_images
from kinems.measurement.resolution import size_to_cover
from kinems.measurement.weighting import Weighting
from kinems.sky.grid import ImageGrid

FEWEST_STATIONS = 5
SPECKLE = 10.0  # times the rms; random station phases make peaks nearly this high
_LOOK = "--method dirty shows the data as they are"


def require_coverage(census: Census) -> None:
    if census.is_snapshot and (stations := len(census.stations)) < FEWEST_STATIONS:
        cause = f"A snapshot by {stations} stations measures too few baselines to make an image"
        raise InputError(cause, f"Give more data; {_LOOK}")


def require_source(observation: Observation, grid: ImageGrid, method: str) -> None:
    """Refuse a connected array's snapshot that shows only speckles, for a method that can fit them."""
    census = observation.census
    if census.is_vlbi or not census.is_snapshot:
        return
    whole = observation.with_data(observation.visibilities, Timeline(census.stamps).whole())
    wide = replace(grid, size=max(grid.size, size_to_cover(0, grid.cell, 256, 256)))
    image = dirty_images(whole, wide, Weighting("briggs")).dirty[0, 0]
    if image.max() < SPECKLE * robust_rms(image):
        cause = (
            f"This snapshot shows no source above what random phases would give, and {method} would fit those"
        )
        raise InputError(cause, f"Calibrate it, or use --method gunet; {_LOOK}")
