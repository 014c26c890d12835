"""Pictures of images and videos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from PIL import Image, ImageDraw

from kinems.data.timeline import iso_date
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import SkyCube
from kinems.sky.grid import ImageGrid
from kinems.units import ANGLE, DEGREE

COLOURS = "inferno"
ANIMATION_PIXELS = 400


def stretch(values: np.ndarray) -> Normalize:
    """Near linear for an even source, and logarithmic down to where a peaked one has 95% of its flux."""
    ordered = np.sort(np.nan_to_num(values).clip(min=0), axis=None)
    peak = max(float(ordered[-1]), 1e-30)
    faint = ordered[np.searchsorted(np.cumsum(ordered, dtype=float), 0.05 * ordered.sum(dtype=float))]
    return AsinhNorm(max(peak * min(1.0, 50 * (faint / peak) ** 1.5), 1e-4 * peak), 0, peak)


def draw(
    panel: Axes,
    image: np.ndarray,
    grid: ImageGrid,
    title: str,
    norm: Normalize | None = None,
    colours: str = COLOURS,
) -> float:
    """Show a (y, x) image with east to the left. Gives the unit of the axes in radians."""
    name = ANGLE.unit_for(grid.width / 2)
    unit, half = ANGLE.units[name], grid.cell / 2
    edges = np.array([grid.east[0] + half, grid.east[-1] - half, grid.north[0] - half, grid.north[-1] + half])
    panel.imshow(image, origin="lower", extent=tuple(edges / unit), cmap=colours, norm=norm or stretch(image))
    panel.set(xlabel=f"east ({name})", ylabel=f"north ({name})", title=title)
    return unit


def write_panels(path: Path, cubes: Sequence[tuple[str, SkyCube]]) -> None:
    """The first frame's Stokes I of each cube, side by side."""
    figure = Figure((4.2 * len(cubes), 3.7), layout="constrained")
    for panel, (title, cube) in zip(figure.subplots(1, len(cubes), squeeze=False)[0], cubes, strict=True):
        image, grid = cube.values[0, 0], cube.axes.grid
        signed = -image.min() > 0.1 * image.max()
        unit = draw(panel, image, grid, title, Normalize() if signed else None)
        figure.colorbar(
            panel.images[0],
            label=cube.unit,
            shrink=0.8,
            format="%.2g",
            ticks=panel.images[0].norm.inverse(np.linspace(0, 1, 5)),
        )
        if beam := cube.beam:
            corner = 0.38 * grid.width / unit
            shape = beam.minor / unit, beam.major / unit
            panel.add_patch(Ellipse((corner, -corner), *shape, angle=-beam.angle / DEGREE, color="white"))
    figure.savefig(path, dpi=100)


def write_animation(path: Path, cube: SkyCube) -> None:
    """A GIF of Stokes I, each frame dated, on one colour scale."""
    norm, palette = stretch(cube.values[:, 0]), colormaps[COLOURS](np.arange(256), bytes=True)[:, :3]
    pictures = []
    for image, time in zip(cube.values[:, 0], cube.axes.times, strict=True):
        levels = Image.fromarray((255 * np.asarray(norm(image[::-1])).clip(0, 1)).astype(np.uint8))
        picture = levels.resize((ANIMATION_PIXELS,) * 2, Image.Resampling.BILINEAR)
        ImageDraw.Draw(picture).text((8, 6), iso_date(time)[:16].replace("T", " "), fill=255)
        picture.putpalette(palette.tobytes())
        pictures.append(picture)
    milliseconds = int(np.clip(6000 / len(pictures), 40, 500))
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0)


def write_flow(path: Path, video: np.ndarray, velocity: SkyCube, tracks: Arrays) -> None:
    """The mean image with its brightness-weighted velocity, and each component's distance against time."""
    figure, grid = Figure((11, 4.6), layout="constrained"), velocity.axes.grid
    sky, history = figure.subplots(1, 2)
    weight = np.where(np.isfinite(velocity.values[:, 0]), video, 0)
    measured = np.count_nonzero(weight, axis=0) > 0.1 * len(video)
    east, north = (np.nan_to_num(velocity.values[:, :2]) * weight[:, None]).sum(axis=0) / (
        weight.sum(axis=0) + 1e-30
    )
    unit = draw(sky, video.mean(axis=0), grid, "Mean image and velocity", colours="gray")
    y, x = np.nonzero(measured)
    if len(y):
        extent = int(np.ptp([y, x], axis=1).max()) + 8
        for limit, offsets, pixels, sign in (
            (sky.set_xlim, grid.east, x, 1),
            (sky.set_ylim, grid.north, y, -1),
        ):
            middle, half = offsets[[pixels.min(), pixels.max()]].mean(), sign * 0.55 * extent * grid.cell
            limit((middle + half) / unit, (middle - half) / unit)
        shown = (y % max(1, extent // 24) == 0) & (x % max(1, extent // 24) == 0)
        y, x = y[shown], x[shown]
        speed = np.hypot(east[y, x], north[y, x]) + 1e-30
        arrows = sky.quiver(
            grid.east[x] / unit,
            grid.north[y] / unit,
            -east[y, x],
            north[y, x],
            speed,
            cmap="spring",
            pivot="middle",
        )
        figure.colorbar(arrows, label=f"speed ({velocity.unit or 'c'})")
    for number in np.unique(tracks["component"]):
        rows = tracks["component"] == number
        history.plot(
            tracks["mjd"][rows], np.hypot(tracks["east_mas"], tracks["north_mas"])[rows], ".-", markersize=3
        )
    history.set(xlabel="MJD", ylabel="distance from the centre (mas)", title="Components")
    figure.savefig(path, dpi=100)
