"""Every picture that kinems draws. A figure is a string of SVG, of one size, that needs no style sheet.

The report puts figures in its page, and `write_figures` converts them to PNG or PDF. They are drawn here
because a report comes with every run, and a plotting library would add over a second to each.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from kinems.io.figures.axes import HEIGHT, WIDTH

PNG_SCALE = 2


def write_figures(path: Path, figures: Sequence[str], columns: int = 3) -> None:
    """Side by side on one sheet, as SVG, PDF or PNG according to the path's suffix."""
    import vl_convert

    columns = min(columns, len(figures))
    width, height = columns * WIDTH, math.ceil(len(figures) / columns) * HEIGHT
    placed = "".join(
        f'<g transform="translate({place % columns * WIDTH} {place // columns * HEIGHT})">{figure}</g>'
        for place, figure in enumerate(figures)
    )
    sheet = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">'
        f'<rect width="{width}" height="{height}" fill="white"/>{placed}</svg>'
    )
    if path.suffix == ".svg":
        path.write_text(sheet, encoding="utf-8")
    elif path.suffix == ".pdf":
        path.write_bytes(vl_convert.svg_to_pdf(sheet))
    else:
        path.write_bytes(vl_convert.svg_to_png(sheet, PNG_SCALE))
