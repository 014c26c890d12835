"""The pictures that `demo`, `flow` and a video write."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kinems.data.timeline import iso_date
from kinems.io.figures import write_figures
from kinems.io.figures.axes import SIDE
from kinems.io.figures.charts import Series, plot, time_axis
from kinems.io.figures.colours import GLOW, GREYS, Stretch
from kinems.io.figures.skies import TICKS_A_SIDE, View, sky_figure
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import PER_PIXEL, SkyCube
from kinems.units import DAY

ANIMATION_PIXELS = 400


def _stretch(values: np.ndarray, colours: tuple[tuple[int, int, int], ...] = GLOW) -> Stretch:
    """Near linear for an even source, and logarithmic down to where a peaked one has 95% of its flux."""
    ordered = np.sort(np.nan_to_num(values).clip(min=0), axis=None)
    peak = max(float(ordered[-1]), 1e-30)
    faint = float(ordered[np.searchsorted(np.cumsum(ordered, dtype=float), 0.05 * ordered.sum(dtype=float))])
    return Stretch(0, peak, max(peak * min(1.0, 50 * (faint / peak) ** 1.5), 1e-4 * peak), colours)


def write_panels(path: Path, cubes: Sequence[tuple[str, SkyCube]]) -> None:
    """The first frame's Stokes I of each cube, side by side."""
    figures = []
    for title, cube in cubes:
        image = cube.values[0, 0]
        knee = None if -image.min() > 0.1 * image.max() else _stretch(image).knee
        figures.append(sky_figure(cube, title, View.whole(cube.axes.grid), knee=knee))
    write_figures(path, figures, len(figures))


def write_animation(path: Path, cube: SkyCube) -> None:
    """A GIF of Stokes I, each frame dated, on one colour scale."""
    stretch, grid, pictures = _stretch(cube.values[:, 0]), cube.axes.grid, []
    height, width = (round(ANIMATION_PIXELS * length / grid.size) for length in grid.shape)
    for image, time in zip(cube.values[:, 0], cube.axes.times, strict=True):
        picture = Image.fromarray(stretch.levels(image[::-1])).resize(
            (width, height), Image.Resampling.BILINEAR
        )
        ImageDraw.Draw(picture).text((8, 6), iso_date(time)[:16].replace("T", " "), fill=255)
        picture.putpalette(stretch.palette())
        pictures.append(picture)
    milliseconds = int(np.clip(6000 / len(pictures), 40, 500))
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0)


def write_flow(path: Path, video: np.ndarray, velocity: SkyCube, tracks: Arrays) -> None:
    """The mean image with its brightness-weighted velocity, and each component's distance against time."""
    weight, grid, mean = (
        np.where(np.isfinite(velocity.values[:, 0]), video, 0),
        velocity.axes.grid,
        video.mean(axis=0),
    )
    east, north = (np.nan_to_num(velocity.values[:, :2]) * weight[:, None]).sum(axis=0) / (
        weight.sum(axis=0) + 1e-30
    )
    motion = np.where(np.count_nonzero(weight, axis=0) > 0.1 * len(video), -east - 1j * north, 0)
    view = View.around(grid, (motion != 0) | (mean > 0.01 * mean.max()))
    stretch, words = _stretch(mean, GREYS), "No motion stands out."
    if motion.any():
        words = f"The longest arrow is {abs(motion).max():.2g} {velocity.unit or 'c'}."
    content = stretch.picture(mean, 0, 0, *grid.shape[::-1]) + _arrows(motion[::-1], view)
    figures = [view.figure("Mean image and velocity", grid, content, stretch.key(f"{PER_PIXEL}. {words}"))]
    if len(numbers := np.unique(tracks["component"])):
        origin, unit, label = time_axis(tracks["mjd"] * DAY)
        time, distance = (
            (tracks["mjd"] * DAY - origin) / unit,
            np.hypot(tracks["east_mas"], tracks["north_mas"]),
        )
        rows = [tracks["component"] == number for number in numbers]
        series = [
            Series(time[own], distance[own], str(number), joined=True)
            for number, own in zip(numbers, rows, strict=True)
        ]
        figures.append(plot("Components", label, "distance (mas)", series))
    write_figures(path, figures)


def _arrows(motion: np.ndarray, view: View) -> str:
    """`motion` is (y, x) from the top left corner; its real part points right, and its imaginary down."""
    step = max(1, round(view.side / TICKS_A_SIDE))
    down, across = np.nonzero(motion[::step, ::step])
    shaft = 1.5 * step * motion[step * down, step * across] / (abs(motion).max() or 1)
    tip = step * (across + 1j * down) + 0.5 + 0.5j + shaft / 2
    strokes = (
        f"M{end.real:.2f} {end.imag:.2f}l{back.real:.2f} {back.imag:.2f}"
        for turn in (1, 0.3 + 0.15j, 0.3 - 0.15j)
        for end, back in zip(tip.tolist(), (-turn * shaft).tolist(), strict=True)
    )
    return f'<path stroke="#ff2fb3" stroke-width="{view.side / SIDE:.3g}" d="{"".join(strokes)}"/>'
