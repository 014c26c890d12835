"""Values as colours: pictures, and the bars that explain them."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from kinems.io.figures.axes import KEY_TOP, SIDE, note, text

GLOW = ((0, 0, 8), (52, 16, 98), (140, 36, 110), (220, 80, 58), (250, 166, 22), (255, 252, 190))
SIGNED = ((20, 60, 140), (110, 165, 215), (248, 248, 248), (235, 140, 105), (150, 15, 35))
GREYS = ((0, 0, 0), (255, 255, 255))
WATER = ((4, 8, 24), (16, 60, 110), (24, 130, 150), (120, 200, 150))


@dataclass(frozen=True)
class Stretch:
    """Values from `low` to `high` as colours: linear or, with a `knee`, logarithmic beyond ± that."""

    low: float
    high: float
    knee: float | None
    colours: tuple[tuple[int, int, int], ...]

    def levels(self, values: np.ndarray) -> np.ndarray:
        low, high = self._bent(np.array([self.low, self.high]))
        scaled = (self._bent(np.nan_to_num(values)) - low) * (255 / (high - low))
        return (scaled + 0.5).clip(0, 255).astype(np.uint8)

    def palette(self) -> bytes:
        stops = np.linspace(0, 255, len(self.colours))
        ramps = [np.interp(np.arange(256), stops, channel) for channel in np.transpose(self.colours)]
        return np.transpose(ramps).astype(np.uint8).tobytes()

    def picture(self, values: np.ndarray, x: float, y: float, width: float, height: float) -> str:
        """An embedded PNG of `values` (y, x), whose first row is at the bottom."""
        picture, encoded = Image.fromarray(self.levels(values[::-1])), io.BytesIO()
        picture.putpalette(self.palette())
        picture.save(encoded, "PNG", compress_level=2)
        return (
            f'<image x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" preserveAspectRatio="none"'
            ' image-rendering="optimizeSpeed"'
            f' href="data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"/>'
        )

    def key(self, words: str, labels: tuple[str, ...] = ()) -> str:
        """A colour bar with five values, or with these `labels`, and `words` under it."""
        low, high = self._bent(np.array([self.low, self.high]))
        even = np.linspace(low, high, 257)
        ramp = self.knee * np.sinh(even) if self.knee else even
        ramp[abs(ramp) < 1e-9 * abs(ramp).max()] = 0
        labels = labels or tuple(f"{float(f'{one:.2g}'):g}" for one in ramp[::64])
        places = zip(labels, np.linspace(0, SIDE, len(labels)).tolist(), strict=True)
        values = "".join(text(label, place, KEY_TOP + 18, 'font-size="10"') for label, place in places)
        return self.picture(ramp[None], 0, KEY_TOP - 3, SIDE, 9) + values + note(words, KEY_TOP + 22)

    def _bent(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.knee) if self.knee else values
