"""Snapshots, whose few independent values can be fitted by false sources as well as by true ones."""

from functools import partial

import numpy as np

from kinems.core.block import Block
from kinems.core.census import Census
from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.imager import Observation
from kinems.core.timeline import Timeline
from kinems.operators.imaging import dirty_images
from kinems.operators.weighting import Weighting

SNAPSHOT_SECONDS = 900.0  # in which the Earth turns under 4°
FEWEST_STATIONS = 5
POINTLIKE = 0.5  # of the power
COHERENT = 0.5  # station phases with an rms of 48° leave this share of the peak
_LOOK = "--method dirty shows the data as they are"


def is_snapshot(census: Census) -> bool:
    times = Timeline(census.stamps).times
    return bool(times[-1] - times[0] < SNAPSHOT_SECONDS)


def require_coverage(census: Census) -> None:
    if is_snapshot(census) and (stations := len(census.stations)) < FEWEST_STATIONS:
        cause = f"A snapshot by {stations} stations measures too few baselines to make an image"
        raise InputError(cause, f"Give more data; {_LOOK}")


def require_calibration(observation: Observation, grid: ImageGrid) -> None:
    """Refuse a connected array's snapshot that station phases make a point of, if its image shows none."""
    visibilities, census = observation.visibilities, observation.census
    if census.is_vlbi or not is_snapshot(census):
        return
    summed, weight = visibilities.reduce(partial(_baseline_sums, len(visibilities.stations)), np.add)
    mean = np.divide(summed, weight, out=np.zeros_like(summed), where=weight != 0)
    gains = np.exp(1j * np.angle(np.linalg.eigh(mean)[1][:, -1]))
    point, power = (
        (gains.conj() @ summed @ gains / weight.sum()).real,
        (np.vdot(mean, summed) / weight.sum()).real,
    )
    if point**2 < POINTLIKE * power:
        return
    whole = observation.with_data(visibilities, Timeline(census.stamps).whole())
    peak = dirty_images(whole, grid, Weighting()).dirty[0, 0].max()
    if peak < COHERENT * point:
        raise unexplained(
            f"station phases make it a point of {point:.2g} Jy, and its image peaks at {peak:.2g}"
        )


def _baseline_sums(stations: int, block: Block) -> np.ndarray:
    """Hermitian matrices over the stations, of weighted Stokes I and of weight."""
    sums = np.zeros((2, stations, stations), complex)
    for matrix, values in zip(sums, (block.weight[0] * block.vis[0], block.weight[0]), strict=True):
        np.add.at(matrix, tuple(block.stations.T), values.sum(axis=1))
    return sums + sums.conj().swapaxes(1, 2)


def unexplained(failure: str) -> InputError:
    """The refusal of a snapshot that no model fits. What the fit made of it would only mislead."""
    return InputError(
        "No sky in the field explains this snapshot, so it is not calibrated, or bright sources lie outside"
        f" the field ({failure.split('. Try ')[0]})",
        f"Calibrate it, or use a larger --size; {_LOOK}",
    )
