"""The visibilities of a job, with what is known of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import NoneType

import numpy as np

from kinems.data.census import Census
from kinems.data.correlations import Correlations
from kinems.data.visibilities import Visibilities
from kinems.sky.primary_beam import PrimaryBeam
from kinems.sky.spans import Spans


@dataclass(frozen=True)
class Observation:
    visibilities: Visibilities
    census: Census
    frames: Spans
    densities: dict[tuple[int, float], dict[int, np.ndarray]] = field(
        default_factory=dict
    )  # by size and cell
    primary_beam: PrimaryBeam | None = None
    hands: Callable[[], list[Visibilities]] = (
        list  # reads the two that make up Stokes I, if it alone is imaged
    )
    correlations: Callable[[], Correlations | None] = NoneType  # reads those behind the Stokes parameters

    def with_data(self, visibilities: Visibilities, frames: Spans) -> "Observation":
        return Observation(visibilities, self.census, frames, primary_beam=self.primary_beam)
