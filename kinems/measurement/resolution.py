"""The pixels that a coverage calls for."""

import math

from kinems.data.census import Census
from kinems.data.observation import Observation
from kinems.measurement.fourier import quick_length
from kinems.options import LARGEST_SIZE, ImageOptions
from kinems.options.choices import Choices
from kinems.sky.grid import ImageGrid
from kinems.sky.mosaic import Mosaic
from kinems.units import ANGLE

PIXELS_PER_FRINGE = 5
LARGEST_DEFAULT_SIZE = 2048
BEAM_EDGE = 0.02  # of the primary beam's peak; a default field need not reach farther
MOSAIC_EDGE = 0.1  # and the same for a mosaic, whose edge is a smaller part of it
ONE_FIELD = 0.2  # of the radius at half power


def choose_cell(
    census: Census, options: ImageOptions, choices: Choices, per_fringe: int = PIXELS_PER_FRINGE
) -> float:
    """The pixel size in radians: the user's, or a round number near a fraction of the finest fringe."""
    if cell := options.quantity("cell"):
        return cell
    fringe = 1 / census.uv_max
    text = ANGLE.format(min(fringe / per_fringe, 0.02), 2)
    choices.record("cell", text, f"{per_fringe} pixels to the finest fringe of {ANGLE.format(fringe, 3)}")
    return ANGLE.parse(text, "--cell")


def widest_grid(observation: Observation, options: ImageOptions, choices: Choices) -> ImageGrid:
    """The user's grid, or by default one as wide as the baselines and the dishes can see."""
    census = observation.census
    cell = choose_cell(census, options, choices)
    centre = observation.visibilities.source.centre
    if (mosaic := observation.visibilities.mosaic) and not options.size and not _is_one_field(mosaic):
        level = min(options.pblimit, MOSAIC_EDGE)
        rows, columns = (
            size_to_cover(2 * half, cell, 128, LARGEST_SIZE) for half in mosaic.extent(centre, level)
        )
        why = f"every pointing's beam down to {100 * level:g}%"
        columns = choices.record("size", columns, why)
        return ImageGrid(1, cell, centre).with_shape(
            options.height or choices.record("height", rows, why), columns
        )
    size = options.size or choices.record("size", *_default_size(observation, cell, options.pblimit))
    return ImageGrid(size, cell, centre).with_shape(options.height or size, size)


def _is_one_field(mosaic: Mosaic) -> bool:
    """Whether like dishes pointed at almost one place, so that the user need not want all of their beam."""
    first = mosaic.pointings[0]
    near = ONE_FIELD * first.beam.reach(first.direction, mosaic.band[1], 0.5)
    return all(
        one.beam.name == first.beam.name and one.direction.separation(first.direction) < near
        for one in mosaic.pointings
    )


def _default_size(observation: Observation, cell: float, pblimit: float) -> tuple[int, str]:
    """Pixels a side, and the reason."""
    census, centre = observation.census, observation.visibilities.source.centre
    largest = 512 if census.is_vlbi else LARGEST_DEFAULT_SIZE
    size = size_to_cover(2 / max(census.uv_min, 1.0), cell, 256, largest)
    if beam := observation.primary_beam:
        level = min(pblimit, BEAM_EDGE)
        width = 2 * beam.reach(centre, census.passband.frequency.min(), level)
        if (within_beam := size_to_cover(min(width, size * cell), cell, 128, size)) < size:
            return within_beam, f"the primary beam down to {100 * level:g}%"
    return size, "twice the widest fringe, within the default bounds"


def size_to_cover(width: float, cell: float, smallest: int, largest: int) -> int:
    """A `quick_length` in pixels that spans `width` radians, within these bounds and the horizon."""
    within_horizon = max(16, int(1.4 / cell) // 16 * 16)
    pixels = quick_length(min(math.ceil(width / cell), largest), 16)
    return min(max(smallest, pixels), largest, within_horizon)
