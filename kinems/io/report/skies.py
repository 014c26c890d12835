"""Sky images as figures, with an embedded PNG for each frame."""

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from PIL import Image

from kinems.data.noise import robust_rms
from kinems.io.report.plots import SIDE, Scale, figure
from kinems.sky.cube import PER_PIXEL, SkyCube
from kinems.sky.plane_store import plane_by_plane
from kinems.units import ANGLE, DEGREE

MOST_SIDE = 512  # pixels of a still picture
MOST_PIXELS = 2_500_000  # of all frames of one figure
TICKS_A_SIDE = 28
SIGNIFICANT = 4.0  # sigmas of polarised intensity
GLOW = ((0, 0, 8), (52, 16, 98), (140, 36, 110), (220, 80, 58), (250, 166, 22), (255, 252, 190))
SIGNED = ((20, 60, 140), (110, 165, 215), (248, 248, 248), (235, 140, 105), (150, 15, 35))


@dataclass(frozen=True)
class Stretch:
    """Values from `low` to `high` as colours: linear or, with a `knee`, logarithmic beyond ± that."""

    low: float
    high: float
    knee: float | None
    colours: tuple[tuple[int, int, int], ...]

    def levels(self, values: np.ndarray) -> np.ndarray:
        low, high = self._bent(np.array([self.low, self.high]))
        return (
            ((self._bent(np.nan_to_num(values)) - low) * (255 / (high - low)) + 0.5)
            .clip(0, 255)
            .astype(np.uint8)
        )

    def palette(self) -> bytes:
        stops = np.linspace(0, 255, len(self.colours))
        ramps = [np.interp(np.arange(256), stops, channel) for channel in np.transpose(self.colours)]
        return np.transpose(ramps).astype(np.uint8).tobytes()

    def key(self, unit: str) -> str:
        low, high = self._bent(np.array([self.low, self.high]))
        even = low + (high - low) * np.arange(5) / 4
        labels = "".join(
            f"<span>{one:.2g}</span>" for one in (self.knee * np.sinh(even) if self.knee else even)
        )
        ramp = ",".join(f"rgb{colour}" for colour in self.colours)
        bar = f'<div class="bar" style="background:linear-gradient(90deg,{ramp})"></div>'
        return f'<div class="key">{bar}<div class="levels">{labels}</div>{unit}</div>'

    def _bent(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.knee) if self.knee else values


def sky_panel(cube: SkyCube, shown: np.ndarray, title: str, logarithmic: bool, rms: float) -> str:
    """The first Stokes plane of the `shown` frames, all on one scale."""
    caption = f"{title}, {'log' if logarithmic else 'linear'} scale"
    return _panel(cube, shown, caption, logarithmic, rms, signed=title == "Residual")


def still_panel(cube: SkyCube, title: str, rms: float) -> str:
    return _panel(cube, np.zeros(1, int), title, False, rms, signed=False)


def velocity_panel(cube: SkyCube) -> str:
    """Blue approaches and red recedes, about the median. Pixels without a velocity are white."""
    if np.isnan(cube.values).all():
        return ""
    middle = round(float(np.nanmedian(cube.values)), 2)
    offsets = replace(cube, values=cube.values - middle)
    return _panel(offsets, np.zeros(1, int), f"Mean velocity, from {middle:g} km/s", False, 1.0, signed=True)


def polarisation_panel(cubes: dict[str, SkyCube], shown: np.ndarray) -> str:
    """Stokes I with ticks along the electric vector, where the polarised intensity stands out."""
    cube, noise = (cubes.get(name, cubes["dirty"]) for name in ("image", "residual"))
    grid = cube.axes.grid
    square = grid.with_shape(grid.size, grid.size)
    size, step = grid.size, math.ceil(grid.size / TICKS_A_SIDE)

    def linear_frames() -> Iterator[np.ndarray]:
        """Q + iU, one frame at a time."""
        for q, u in plane_by_plane(cube.values[:, 1:3], shown):
            yield grid.padded(np.nan_to_num(q + 1j * u), square)

    brightest = reduce(np.maximum, map(abs, linear_frames()))
    residuals = plane_by_plane(noise.values[:, 1:3], shown)
    rms = float(np.median([robust_rms(frame) for frame in residuals if np.isfinite(frame).any()]))
    floor = max(SIGNIFICANT * rms, 0.03 * brightest.max())
    step = max(1, min(step, round(math.sqrt((brightest > floor).sum() / 80))))
    peak = np.unravel_index(brightest.argmax(), brightest.shape)
    y, x = np.mgrid[peak[0] % step : size : step, peak[1] % step : size : step]
    overlays, length = [], max(step * SIDE / size, 6)
    for frame in (whole[y, x] for whole in linear_frames()):
        seen = abs(frame) > floor
        half = length * (0.2 + 0.5 * abs(frame[seen]) / brightest.max())
        # The angle runs from north, which is up, through east, which is left.
        across, down = -half * np.sin(np.angle(frame[seen]) / 2), -half * np.cos(np.angle(frame[seen]) / 2)
        left, top = (x[seen] + 0.5) * SIDE / size - across, SIDE - (y[seen] + 0.5) * SIDE / size - down
        ticks = (
            "M{:.2f} {:.2f}l{:.2f} {:.2f}".format(*one)
            for one in zip(left, top, 2 * across, 2 * down, strict=True)
        )
        overlays.append(f'<path class="ticks" d="{"".join(ticks)}"/>')
    caption = f"Electric vectors, P > {floor:.2g}"
    return _panel(cube, shown, caption, True, rms, signed=False, overlays=overlays)


def _panel(
    cube: SkyCube,
    shown: np.ndarray,
    title: str,
    logarithmic: bool,
    rms: float,
    *,
    signed: bool,
    overlays: list[str] | None = None,
) -> str:
    grid = cube.axes.grid.with_shape(cube.axes.grid.size, cube.axes.grid.size)  # every panel is square
    factor = math.ceil(grid.size / min(MOST_SIDE, math.sqrt(MOST_PIXELS / len(shown))))
    frames = np.array(
        [
            _shrunk(cube.axes.grid.padded(frame, grid), factor)
            for frame in plane_by_plane(cube.values[:, 0], shown)
        ]
    )
    low, high = min(float(frames.min()), 0.0), float(frames.max())
    reach = max(high, -low) or 1.0
    knee = 1e-4 * reach if cube.unit == PER_PIXEL else min(max(rms, 1e-5 * reach), 0.05 * reach)
    limits = (-reach, reach) if signed else (max(low, -knee) if logarithmic else low, max(high, 1e-3 * reach))
    stretch = Stretch(*limits, knee if logarithmic else None, SIGNED if signed else GLOW)
    # The player shows each marked frame in turn. A map of one plane is always in view.
    marks = [f' data-frame="{number}"' * (len(cube.values) > 1) for number in range(len(frames))]
    content = [
        f'<g{marks[number]}><image width="{SIDE}" height="{SIDE}" href="{_png(frame, stretch)}"/>'
        f"{overlays[number] if overlays else ''}{_beam(cube, shown[number])}</g>"
        for number, frame in enumerate(frames)
    ]
    unit = ANGLE.unit_for(grid.width / 2)
    south, north = (grid.north[[0, -1]] + np.array([-0.5, 0.5]) * grid.cell) / ANGLE.units[unit]
    scales = Scale(-south, -north, f"east ({unit})"), Scale(south, north, f"north ({unit})")
    return figure(title, *scales, "".join(content), stretch.key(cube.unit))


def _shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    """Each block's most extreme pixel, so that no point source or artefact is lost."""
    padded = np.pad(image, (0, -len(image) % factor), mode="edge") if len(image) % factor else image
    high, low = (
        reduce(extreme, (rows[:, n::factor] for n in range(factor)))
        for extreme in (np.maximum, np.minimum)
        for rows in [extreme.reduce(padded.reshape(-1, factor, len(padded)), axis=1)]
    )
    return np.nan_to_num(np.where(high >= -low, high, low))


def _png(image: np.ndarray, stretch: Stretch) -> str:
    picture, encoded = Image.fromarray(stretch.levels(image[::-1])), io.BytesIO()
    picture.putpalette(stretch.palette())
    picture.save(encoded, "PNG", compress_level=2)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()


def _beam(cube: SkyCube, plane: int) -> str:
    if (beam := cube.beams[plane] if cube.beams else cube.beam) is None:
        return ""
    major, minor = (width / cube.axes.grid.width * SIDE / 2 for width in (beam.major, beam.minor))
    place = f"translate({major + 6:.1f} {SIDE - major - 6:.1f}) rotate({-beam.angle / DEGREE:.1f})"
    return f'<ellipse rx="{minor:.2f}" ry="{major:.2f}" transform="{place}"/>'
