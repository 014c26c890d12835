"""Scatter and line plots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinems.io.figures.axes import KEY_TOP, LINE, SIDE, Scale, figure, note, plain
from kinems.units import DAY

COLOURS = (
    "#1f6fb5",
    "#e8590c",
    "#2b8a3e",
    "#c2255c",
    "#6741d9",
    "#a07400",
    "#0c8599",
    "#212529",
    "#82c91e",
    "#f783ac",
)
GREY = "#adb5bd"
KEY_LETTERS = 48  # in a line


@dataclass(frozen=True)
class Series:
    x: np.ndarray
    y: np.ndarray
    name: str = ""
    joined: bool = False
    error: np.ndarray | None = None  # of y, drawn as bars
    colour: str | None = None  # by default, the next of COLOURS
    size: float = 1.0  # of its dots, over the usual


def time_axis(times: np.ndarray) -> tuple[float, float, str]:
    """For UTC seconds since MJD 0: the origin and the unit in seconds, and the label."""
    day = np.floor(times.min() / DAY)
    unit, name = (3600.0, "hours") if np.ptp(times) < 2 * DAY else (DAY, "days")
    return day * DAY, unit, f"{name} from MJD {day:.0f}"


def plot(
    title: str,
    x_label: str,
    y: str | Scale,
    series: Sequence[Series],
    words: str = "",
    *,
    logarithmic: bool = False,
    sky: bool = False,
    frames: np.ndarray | None = None,
) -> str:
    """`y` is a label or a whole scale, and `words` go in the key.

    With `sky`, both axes have one scale and x grows to the left. `frames` has the x of each frame of the
    report's player, which a line then marks.
    """
    heights = [np.log10(np.where(one.y > 0, one.y, np.nan)) if logarithmic else one.y for one in series]
    x = Scale.around(np.concatenate([one.x for one in series]), x_label)
    y = Scale.around(np.concatenate(heights), y, logarithmic) if isinstance(y, str) else y
    if sky:
        reach = max(x.end, y.end)
        x, y = Scale(reach, -reach, x_label), Scale(-reach, reach, y.label)
    paths = [
        f'<path data-frame="{number}" stroke="{GREY}" d="M{place:.1f} 0V{SIDE}"/>'
        for number, place in enumerate([] if frames is None else x.place(frames).tolist())
    ]
    width, names = 2.5 if sum(map(len, heights)) > 500 else 5, []
    for number, (one, height) in enumerate(zip(series, heights, strict=True)):
        colour, finite = one.colour or COLOURS[number % len(COLOURS)], np.isfinite(height)
        across, down = x.place(one.x[finite]), SIDE - y.place(height[finite])
        points = [f"{a:.1f} {b:.1f}" for a, b in zip(across.tolist(), down.tolist(), strict=True)]
        if one.error is not None:
            half = one.error[finite] * SIDE / (y.end - y.start)
            ends = np.transpose([across, down - half, down + half]).clip(0, SIDE).tolist()
            bars = "".join("M{:.1f} {:.1f}V{:.1f}".format(*bar) for bar in ends)
            paths.append(f'<path stroke="{colour}" stroke-width="0.6" d="{bars}"/>')
        dots = "".join(f"M{point}h.01" for point in points)
        paths.append(f'<path stroke="{colour}" stroke-width="{width * one.size:g}" d="{dots}"/>')
        if one.joined and points:
            paths.append(f'<path fill="none" stroke="{colour}" d="M{"L".join(points)}"/>')
        names += [(one.name, colour)] * bool(one.name)
    return figure(title, x, y, "".join(paths), _key(names, words))


def _key(names: list[tuple[str, str]], words: str) -> str:
    """Each name in its colour."""
    lines: list[str] = []
    letters = KEY_LETTERS
    for name, colour in names:
        if letters + len(name) + 3 > KEY_LETTERS:
            lines, letters = [*lines, ""], 0
        lines[-1] += f'<tspan fill="{colour}">● {plain(name)}\u00a0\u00a0</tspan>'
        letters += len(name) + 3
    legend = (
        f'<text x="{SIDE // 2}" y="{KEY_TOP + LINE * n + 5}">{line}</text>' for n, line in enumerate(lines)
    )
    return "".join(legend) + note(words, KEY_TOP + LINE * len(lines))
