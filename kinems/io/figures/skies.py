"""Sky images as figures, with an embedded PNG for each frame.

The sky is drawn in its own pixels, from the top left corner, and a `View` chooses what is seen of it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kinems.data.noise import robust_rms
from kinems.io.figures.axes import SIDE, Scale, figure, note
from kinems.io.figures.colours import GLOW, SIGNED, WATER, Stretch
from kinems.sky.cube import Beam, SkyCube
from kinems.sky.grid import ImageGrid
from kinems.sky.plane_store import plane_by_plane
from kinems.units import ANGLE, DEGREE

MOST_SIDE = 512  # pixels of a still picture
MOST_PIXELS = 2_500_000  # of all frames of one picture
TICKS_A_SIDE = 24
SIGNIFICANT = 4.0  # sigmas of polarised intensity
SOURCE_SIGMAS, FEWEST_BEAMS = 6.0, 6.0  # what a view holds
STILL = np.zeros(1, int)  # the frames of an image that has one


@dataclass(frozen=True)
class View:
    """A square of the sky, in pixels from the image's top left corner."""

    left: float
    top: float
    side: float

    @classmethod
    def on_source(cls, cube: SkyCube, shown: np.ndarray, floor: float) -> "View":
        """Around all that is brighter than `floor` in any of the `shown` frames; else the whole image."""
        grid, frames = cube.axes.grid, plane_by_plane(cube.values[:, 0], shown)
        bright = reduce(np.logical_or, (one > floor for one in frames))
        return (
            cls.around(grid, bright, cube.beam.major / grid.cell) if cube.beam else cls.around(grid, bright)
        )

    @classmethod
    def whole(cls, grid: ImageGrid) -> "View":
        return cls((grid.shape[1] - grid.size) / 2, (grid.shape[0] - grid.size) / 2, grid.size)

    @classmethod
    def around(cls, grid: ImageGrid, bright: np.ndarray, beam: float = 3.0) -> "View":
        """With a margin about the `bright` pixels (y, x), for a `beam` of so many pixels."""
        if not bright.any():
            return cls.whole(grid)
        ends = [np.flatnonzero(bright[::-1].any(axis=axis)) for axis in (0, 1)]
        lengths = np.array(grid.shape[::-1])
        first, last = np.transpose([one[[0, -1]] for one in ends])
        side = min(max(1.2 * (last - first).max() + 2 * beam, FEWEST_BEAMS * beam), grid.size)
        corner = ((first + last + 1 - side) / 2).clip(0, lengths - side)
        left, top = np.where(lengths < side, (lengths - side) / 2, corner).tolist()
        return cls(left, top, float(side))

    def figure(self, title: str, grid: ImageGrid, content: str, key: str) -> str:
        """Around `content`, which is SVG in pixels. The attributes let the report's script move the view."""
        name = ANGLE.unit_for(self.side * grid.cell / 2)
        cell = grid.cell / ANGLE.units[name]
        east, north = (one / ANGLE.units[name] + cell / 2 for one in (grid.east[0], grid.north[-1]))
        name = name.replace("uas", "µas")
        x = Scale(east - self.left * cell, east - (self.left + self.side) * cell, f"east ({name})")
        y = Scale(north - (self.top + self.side) * cell, north - self.top * cell, f"north ({name})")
        sky = (
            f'<svg class="sky" width="{SIDE}" height="{SIDE}" data-origin="{east:.9g} {north:.9g} {cell:.9g}"'
            f' data-shape="{grid.shape[1]} {grid.shape[0]}" stroke-width="{self.side / SIDE:.4g}"'
            f' viewBox="{self.left:g} {self.top:g} {self.side:g} {self.side:g}">{content}</svg>'
        )
        return figure(title, x, y, sky, key)

    def beam(self, beam: Beam | None, cell: float) -> str:
        """In the lower left corner."""
        if beam is None:
            return ""
        major, minor = beam.major / cell / 2, beam.minor / cell / 2
        inset = major + 0.02 * self.side
        return (
            f'<g class="beam" transform="translate({self.left:g} {self.top + self.side:g})">'
            f'<ellipse rx="{minor:.3g}" ry="{major:.3g}" fill="#ddd" stroke="black"'
            f' transform="translate({inset:.3g} {-inset:.3g}) rotate({-beam.angle / DEGREE:.1f})"/></g>'
        )


def sky_figure(
    cube: SkyCube,
    title: str,
    view: View,
    shown: np.ndarray = STILL,
    *,
    knee: float | None = None,
    signed: bool = False,
) -> str:
    """The first Stokes plane of the `shown` frames, all on one scale: logarithmic above `knee`, or linear."""
    layers = _Layers(plane_by_plane(cube.values[:, 0], shown), len(shown), cube.axes.grid, view)
    low, high = min(layers.low, 0.0), layers.high
    reach = max(high, -low) or 1.0
    knee = None if knee is None else max(knee, 1e-5 * reach)
    limits = (-reach, reach) if signed else (max(low, -knee) if knee else low, max(high, 1e-3 * reach))
    stretch = Stretch(*limits, knee, SIGNED if signed else GLOW)
    content = _frames(cube, shown, view, layers.pictures(stretch), ())
    return view.figure(title, cube.axes.grid, content, stretch.key(cube.unit))


def velocity_figure(cube: SkyCube, view: View) -> str:
    """Blue approaches and red recedes, about the median. Pixels without a velocity are white."""
    middle = round(float(np.nanmedian(cube.values)), 2)
    offsets = replace(cube, values=cube.values - middle)
    return sky_figure(offsets, f"Mean velocity, from {middle:g} km/s", view, signed=True)


def polarisation_figure(cube: SkyCube, residual: SkyCube, view: View, shown: np.ndarray) -> str:
    """The polarised intensity, with ticks along the electric vector where it stands out."""
    grid = cube.axes.grid

    def linear() -> Iterator[np.ndarray]:
        return (np.nan_to_num(q + 1j * u) for q, u in plane_by_plane(cube.values[:, 1:3], shown))

    layers = _Layers(map(abs, linear()), len(shown), grid, view)
    noise = [
        robust_rms(one) for one in plane_by_plane(residual.values[:, 1:3], shown) if np.isfinite(one).any()
    ]
    peak = layers.high or 1.0
    floor, stretch = (
        max(SIGNIFICANT * float(np.median(noise or [0])), 0.03 * peak),
        Stretch(0, peak, None, WATER),
    )
    ticks = [_ticks(frame, view, floor, peak, "white") for frame in linear()]
    key = stretch.key(
        f"P = √(Q² + U²) in {cube.unit}. White ticks follow the electric vector where"
        f" P > {floor:.2g} {cube.unit}, and are longer where P is higher."
    )
    return view.figure(
        "Linear polarisation", grid, _frames(cube, shown, view, layers.pictures(stretch), ticks), key
    )


def contour_figure(cube: SkyCube, plane: int, title: str, view: View, rms: float, words: str = "") -> str:
    """Contours that double from three times `rms`, with the beam and any electric vectors."""
    from contourpy import contour_generator  # slow to import

    grid, values = cube.axes.grid, np.nan_to_num(cube.values[plane])
    peak, image = float(values[0].max()), values[0, ::-1]
    lowest = float(f"{max(3 * rms, 1e-4 * abs(image).max(), 1e-30):.2g}")
    levels = lowest * 2.0 ** np.arange(max(1, math.ceil(math.log2(max(peak / lowest, 1)))))
    top, left = (max(0, int(one) - 1) for one in (view.top, view.left))
    part, content = image[top : top + int(view.side) + 4, left : left + int(view.side) + 4], ""
    contours = contour_generator(z=part, line_type="Separate")
    for level in (-lowest, *levels):
        lines = (
            "M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in (line + np.array([left, top]) + 0.5).tolist())
            for line in contours.lines(level)
        )
        dashes = f' stroke-dasharray="{view.side / 150:.3g}"' * bool(level < 0)
        content += (
            f'<path class="contour" fill="none" stroke="black" stroke-width="{0.6 * view.side / SIDE:.3g}"'
            f'{dashes} d="{"".join(lines)}"/>'
        )
    words = f"Peak {peak:.3g} {cube.unit}. Contours at {lowest:g} {cube.unit} × (−1, 1, 2, 4, …). {words}"
    if beam := cube.beam_of(plane):
        words += f" Beam {beam_words(beam)}."
    if cube.axes.stokes[1:3] == ("Q", "U") and (linear := values[1] + 1j * values[2]).any():
        floor = max(SIGNIFICANT * robust_rms(values[1:3]), 0.03 * abs(linear).max())
        content += _ticks(linear, view, floor, abs(linear).max(), "#c92a2a")
        words += f" Ticks: electric vectors, for P from {floor:.2g} to {abs(linear).max():.2g} {cube.unit}."
    return view.figure(title, grid, content + view.beam(beam, grid.cell), note(words))


def beam_words(beam: Beam) -> str:
    unit = ANGLE.unit_for(beam.major)
    major, minor = (width / ANGLE.units[unit] for width in (beam.major, beam.minor))
    return f"{major:.3g} × {minor:.3g} {unit.replace('uas', 'µas')} at {beam.angle / DEGREE:.0f}°"


class _Layers:
    """Each frame, shrunk to fit a page. If that blurs it, the part in view is also kept as finely as fits."""

    def __init__(self, frames: Iterator[np.ndarray], count: int, grid: ImageGrid, view: View) -> None:
        most = min(MOST_SIDE, math.sqrt(MOST_PIXELS / count))
        self.rows, self.windows = grid.shape[0], [(0, 0, math.ceil(grid.size / most), grid.size)]
        side = math.ceil(view.side) + 2
        if math.ceil(side / most) < self.windows[0][2]:
            bottom, left = (max(0, int(one)) for one in (self.rows - view.top - view.side, view.left))
            self.windows.append((bottom, left, math.ceil(side / most), side))
        self.frames = [
            [_shrunk(frame[y : y + side, x : x + side], factor) for y, x, factor, side in self.windows]
            for frame in frames
        ]
        self.low = min(float(one[0].min()) for one in self.frames)
        self.high = max(float(one[0].max()) for one in self.frames)

    def pictures(self, stretch: Stretch) -> list[str]:
        def picture(values: np.ndarray, window: tuple[int, int, int, int]) -> str:
            bottom, left, factor, _ = window
            height, width = (factor * length for length in values.shape)
            return stretch.picture(values, left, self.rows - bottom - height, width, height)

        return ["".join(map(picture, frame, self.windows)) for frame in self.frames]


def _frames(
    cube: SkyCube, shown: np.ndarray, view: View, pictures: list[str], overlays: Sequence[str]
) -> str:
    """The player shows each marked frame in turn. A single picture is always in view."""
    groups = []
    for number, (plane, picture) in enumerate(zip(shown.tolist(), pictures, strict=True)):
        mark = f' data-frame="{number}"' * (len(shown) > 1)
        beam = view.beam(cube.beam_of(plane), cube.axes.grid.cell)
        groups.append(f"<g{mark}>{picture}{overlays[number] if overlays else ''}{beam}</g>")
    return "".join(groups)


def _ticks(linear: np.ndarray, view: View, floor: float, peak: float, colour: str) -> str:
    """Along the electric vector of Q + iU (y, x), on a lattice that passes through its brightest pixel."""
    step = math.ceil(view.side / TICKS_A_SIDE)
    step = max(1, min(step, round(math.sqrt(np.count_nonzero(abs(linear) > floor) / 80))))
    bottom, left = (int(one) % step for one in np.unravel_index(abs(linear).argmax(), linear.shape))
    lattice = linear[bottom::step, left::step]
    y, x = np.nonzero(abs(lattice) > floor)
    half = max(step, view.side / 40) * (0.2 + 0.5 * abs(lattice[y, x]) / peak)
    # The angle runs from north, which is up, through east, which is left.
    across, down = (-half * part(np.angle(lattice[y, x]) / 2) for part in (np.sin, np.cos))
    starts = left + step * x + 0.5 - across, len(linear) - bottom - step * y - 0.5 - down
    ticks = (
        "M{:.3f} {:.3f}l{:.3f} {:.3f}".format(*one) for one in zip(*starts, 2 * across, 2 * down, strict=True)
    )
    return f'<path class="ticks" stroke="{colour}" d="{"".join(ticks)}"/>'


def _shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    """Each block's most extreme pixel, so that no point source or artefact is lost."""
    margins = [(0, -length % factor) for length in image.shape]
    padded = np.pad(image, margins, mode="edge") if np.any(margins) else image
    high, low = (
        reduce(extreme, (rows[:, n::factor] for n in range(factor)))
        for extreme in (np.maximum, np.minimum)
        for rows in [extreme.reduce(padded.reshape(-1, factor, padded.shape[1]), axis=1)]
    )
    return np.nan_to_num(np.where(high >= -low, high, low))
