"""Scatter and line plots as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

SIDE = 300  # of the square in which a figure is drawn, in SVG units
COLOURS = (
    "#1f6fb5",
    "#e8590c",
    "#2b8a3e",
    "#c2255c",
    "#6741d9",
    "#a07400",
    "#0c8599",
    "#495057",
    "#82c91e",
    "#f783ac",
)


@dataclass(frozen=True)
class Series:
    x: np.ndarray
    y: np.ndarray
    name: str = ""
    joined: bool = False


@dataclass(frozen=True)
class Scale:
    """An axis from `start`, at the left or bottom, to `end`. A logarithmic one counts in decades."""

    start: float
    end: float
    label: str
    logarithmic: bool = False

    @classmethod
    def around(cls, values: np.ndarray, label: str, logarithmic: bool = False) -> "Scale":
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
        margin = max(0.04 * (high - low), 0.01 * abs(high), 0.1 * logarithmic) or 1.0
        return cls(low - margin, high + margin, label, logarithmic)

    def place(self, values: np.ndarray | float) -> np.ndarray:
        return (np.asarray(values) - self.start) / (self.end - self.start) * SIDE

    def ticks(self) -> list[tuple[float, str]]:
        """Places along the axis, with their text."""
        low, high = sorted((self.start, self.end))
        if self.logarithmic and high - low < 1.5:
            values = np.log10(_round_numbers(10**low, 10**high))
        else:
            values = _round_numbers(low, high, smallest=float(self.logarithmic))
        return [(float(self.place(one)), f"{10**one if self.logarithmic else one + 0:.4g}") for one in values]


def _round_numbers(low: float, high: float, smallest: float = 0.0) -> np.ndarray:
    decade = 10 ** math.floor(math.log10((high - low) / 6))
    step = max(
        smallest, next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / decade / factor <= 6.5)
    )
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)


def figure(title: str, x: Scale, y: Scale, content: str, key: str = "") -> str:
    """`content`, which is SVG that fills SIDE × SIDE, inside labelled axes. `key` is HTML."""
    marks = "".join(f"M{place:.1f} {SIDE}v4" for place, _ in x.ticks())
    marks += "".join(f"M0 {SIDE - place:.1f}h-4" for place, _ in y.ticks())
    texts = [f'<text x="{place:.1f}" y="{SIDE + 16}">{text}</text>' for place, text in x.ticks()]
    texts += [f'<text class="y" x="-6" y="{SIDE - place + 4:.1f}">{text}</text>' for place, text in y.ticks()]
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg role="img" aria-label="{escape(title)}" viewBox="-60 -6 {SIDE + 74} {SIDE + 44}">{content}'
        f'<path class="axes" d="M0 0H{SIDE}V{SIDE}H0Z{marks}"/>{"".join(texts)}'
        f'<text x="{SIDE // 2}" y="{SIDE + 33}">{escape(x.label)}</text>'
        f'<text transform="rotate(-90)" x="{-SIDE // 2}" y="-47">{escape(y.label)}</text></svg>{key}</figure>'
    )


def plot(
    title: str,
    x_label: str,
    y_label: str,
    series: Sequence[Series],
    *,
    logarithmic: bool = False,
    sky: bool = False,
) -> str:
    """With `sky`, both axes have one scale and x grows to the left."""
    heights = [np.log10(np.where(one.y > 0, one.y, np.nan)) if logarithmic else one.y for one in series]
    x = Scale.around(np.concatenate([one.x for one in series]), x_label)
    y = Scale.around(np.concatenate(heights), y_label, logarithmic)
    if sky:
        reach = max(x.end, y.end)
        x, y = Scale(reach, -reach, x_label), Scale(-reach, reach, y_label)
    paths, key = [], []
    width = 2 if sum(map(len, heights)) > 500 else 4
    for number, (one, height) in enumerate(zip(series, heights, strict=True)):
        colour, finite = COLOURS[number % len(COLOURS)], np.isfinite(height)
        places = zip(x.place(one.x[finite]).tolist(), (SIDE - y.place(height[finite])).tolist(), strict=True)
        points = [f"{across:.1f} {down:.1f}" for across, down in places]
        dots = "".join(f"M{point}h0" for point in points)
        paths.append(f'<path stroke="{colour}" stroke-width="{width}" d="{dots}"/>')
        if one.joined and points:
            paths.append(f'<path stroke="{colour}" d="M{"L".join(points)}"/>')
        key += [f'<span style="color:{colour}">●&nbsp;{escape(one.name)}</span>'] * bool(one.name)
    return figure(title, x, y, "".join(paths), f'<div class="key">{" ".join(key)}</div>')
