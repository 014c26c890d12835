"""The frame of a figure: its title, its scales, and the room for a key below them."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

SIDE = 300  # of the square in which a figure is drawn, in SVG units
WIDTH, HEIGHT = SIDE + 84, SIDE + 124  # of the whole figure
KEY_TOP, LINE = SIDE + 44, 13
LINE_LETTERS = 68


@dataclass(frozen=True)
class Scale:
    """An axis from `start`, at the left or bottom, to `end`. A logarithmic one counts in decades."""

    start: float
    end: float
    label: str
    logarithmic: bool = False
    named: Sequence[tuple[float, str]] = ()  # values with their text, in place of round numbers

    @classmethod
    def around(cls, values: np.ndarray, label: str, logarithmic: bool = False) -> "Scale":
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        margin = max(0.04 * (high - low), 1e-3 * abs(high), 0.1 * logarithmic) or 1.0
        return cls(low - margin, high + margin, label, logarithmic)

    def place(self, values: np.ndarray | float) -> np.ndarray:
        return (np.asarray(values) - self.start) / (self.end - self.start) * SIDE

    def ticks(self) -> list[tuple[float, str]]:
        """Places along the axis, with their text."""
        if self.named:
            return [(float(self.place(value)), name) for value, name in self.named]
        low, high = sorted((self.start, self.end))
        if self.logarithmic and high - low < 1.5:
            values = np.log10(_round_numbers(10**low, 10**high))
        else:
            values = _round_numbers(low, high, smallest=float(self.logarithmic))
        return [
            (float(self.place(one)), f"{10.0**one if self.logarithmic else one + 0:.5g}") for one in values
        ]


def _round_numbers(low: float, high: float, smallest: float = 0.0) -> np.ndarray:
    decade = 10 ** math.floor(math.log10((high - low) / 6))
    step = max(
        smallest, next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / decade / factor <= 6.5)
    )
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)


def plain(words: str) -> str:
    """A name from the data as mere text. XML has no place for control characters."""
    return escape("".join(letter if letter.isprintable() else "?" for letter in words))


def text(words: str, x: float, y: float, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{plain(words)}</text>'


def note(words: str, top: float = KEY_TOP) -> str:
    """Lines of explanation in a figure's key."""
    lines = enumerate(textwrap.wrap(words, LINE_LETTERS), 1)
    return "".join(text(line + " ", SIDE / 2 - 15, top + LINE * n - 4, 'font-size="10"') for n, line in lines)


def figure(title: str, x: Scale, y: Scale, content: str, key: str = "") -> str:
    """`content`, which is SVG that fills SIDE × SIDE, inside labelled axes. `key` is SVG below KEY_TOP."""
    across, up = x.ticks(), y.ticks()
    marks = "".join(f"M{place:.1f} {SIDE}v4" for place, _ in across)
    marks += "".join(f"M0 {SIDE - place:.1f}h-4" for place, _ in up)
    at_left = f'text-anchor="end" font-size="{min(11, SIDE / max(len(up), 1)):.3g}"'
    labels = [text(words, place, SIDE + 16) for place, words in across]
    labels += [text(words, -6, SIDE - place + 4, at_left) for place, words in up]
    return (
        f'<svg class="figure" role="img" aria-label="{plain(title)}" width="{WIDTH}" height="{HEIGHT}"'
        f' viewBox="-64 -26 {WIDTH} {HEIGHT}" font-family="Liberation Sans, Arial, sans-serif" font-size="11"'
        f' text-anchor="middle" stroke-linecap="round">'
        + text(title, SIDE / 2, -9, 'font-size="13" font-weight="bold"')
        + f'{content}<rect width="{SIDE}" height="{SIDE}" fill="none" stroke="black"/>'
        f'<g class="scales"><path stroke="black" d="{marks}"/>{"".join(labels)}</g>'
        + text(x.label, SIDE / 2, SIDE + 32)
        + text(y.label, -SIDE / 2, -51, 'transform="rotate(-90)"')
        + f"{key}</svg>"
    )
