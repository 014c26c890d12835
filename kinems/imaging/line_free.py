"""The line-free ranges of `--continuum`: as given, or found in a coarse dirty cube."""

import re
from dataclasses import replace

import numpy as np

from kinems.analysis.line_search import line_planes
from kinems.data.observation import Observation
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.imaging.planes import Planes, channels_of, common_channels, divided, overlapping
from kinems.imaging.spectral_axis import CHANNEL, SpectralAxis, SpectralValue
from kinems.measurement.regridding import plane_of, widest_average
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans
from kinems.units import FREQUENCY, NUMBER

MOST_PLANES, MOST_PIXELS = 128, 384  # of the cube in which one band's lines are sought
ACCURACY = 1e-4


def parse_ranges(text: str) -> list[tuple[SpectralValue, SpectralValue]]:
    """From LOW~HIGH,LOW~HIGH. As in CASA, the second value's unit may serve for both."""
    ranges = []
    for part in re.split("[,;]", text):
        if part.count("~") != 1:
            mend = "Give none, auto, or ranges such as -20~-8km/s,8~20km/s or 0~15,48~63"
            raise InputError(f"--continuum {part.strip()!r} is not a range", mend)
        low, high = (end.strip() for end in part.split("~"))
        if re.fullmatch(f"[+-]?{NUMBER}", low):
            low += re.sub(f"^[+-]?{NUMBER}", "", high)
        ranges.append((SpectralValue.parse(low, "--continuum"), SpectralValue.parse(high, "--continuum")))
    return ranges


def line_free_spans(text: str, axis: SpectralAxis) -> Spans:
    """In Hz. A channel counts as line-free while its middle lies in one of them."""
    ranges = []
    for ends in parse_ranges(text):
        margin = abs(axis.tuning.channel_step) / 2 * (ends[0].kind == CHANNEL)
        low, high = sorted(map(axis.frequency, ends))
        ranges.append((low - margin, high + margin))
    start, end = np.transpose(sorted(ranges))
    end = np.maximum.accumulate(end)
    apart = start[1:] > end[:-1]
    return Spans(start[np.r_[True, apart]], end[np.r_[apart, True]])


def found_ranges(observation: Observation, grid: ImageGrid) -> str:
    """As `--continuum` takes them."""
    whole, uv_max = observation.visibilities, observation.census.uv_max
    size = int(np.clip(2 * uv_max * grid.width, 16, MOST_PIXELS))
    coarse, ranges = replace(grid, size=size, cell=grid.width / size), []
    for band in overlapping(list(map(channels_of, whole.windows))):
        borders = divided(band, min(len(common_channels(band)), MOST_PLANES))[0]
        planes, images = Planes(borders, borders, widest_average(min(uv_max, 1 / coarse.cell), grid)), []
        for group in planes.groups(whole):
            part = planes.band(whole, group).held()
            images += [_dirty(plane_of(part, *borders[n], planes.widest_average), coarse) for n in group]
        cube, weights = map(np.array, zip(*images, strict=True))
        free = ~line_planes(cube, weights)
        starts, ends = np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2).T
        ranges += [
            (borders[first][0], borders[last - 1][1]) for first, last in zip(starts, ends, strict=True)
        ]
    if not ranges:
        raise InputError("--continuum auto finds a line in every channel", "Give the line-free ranges")
    return ",".join("~".join(FREQUENCY.format(end, 11) for end in ends) for ends in ranges)


def _dirty(plane: Visibilities, grid: ImageGrid) -> tuple[np.ndarray, float]:
    """The naturally weighted image of the baselines that the grid can hold, and their weight."""
    image, total = np.zeros(grid.shape, np.float32), 0.0
    for block in plane.blocks():
        uvw = np.stack([block.wavelengths(axis) for axis in range(3)], axis=-1)
        used = (block.weight[0] > 0) & (abs(uvw[..., :2]).max(axis=-1) < 0.5 / grid.cell)
        if used.any():
            gridder = WGridder.of_wavelengths(grid, uvw[used], plane.resources.threads)
            image += gridder.adjoint((block.weight[0] * block.vis[0])[used], ACCURACY)
            total += float(block.weight[0][used].sum(dtype=float))
    return image / (total or 1.0), total
