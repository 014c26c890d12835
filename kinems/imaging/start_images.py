"""What `--start` names, as an image for each frame."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.imaging.placement import tangent_point
from kinems.imaging.products import field_path
from kinems.imaging.saved_fields import SavedField
from kinems.io.centres import CATALOGUE_DRIFT
from kinems.io.fits_models import FitsModel, read_model
from kinems.io.output import product_path
from kinems.io.paths import require_reachable
from kinems.measurement.resampling import reproject
from kinems.sky.grid import Direction, ImageGrid
from kinems.units import ANGLE, DEGREE

log = logging.getLogger(__name__)

ANOTHER_SOURCE = DEGREE  # a start this far beyond the field is a template, whose position means nothing


@dataclass(frozen=True)
class Start:
    path: Path
    source: SavedField | FitsModel

    @staticmethod
    def find(start: str) -> Path | None:
        """The file that `start` names; None if it is an angle."""
        with suppress(InputError):
            ANGLE.parse(start, "--start")
            return None
        prefix = Path(start).expanduser()
        candidates = (field_path(prefix), product_path(prefix, "model.fits")) if prefix.name else ()
        for candidate in (prefix, *candidates):
            require_reachable(candidate)
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            cause = f"--start {start!r} is neither a file nor an angle"
            raise InputError(cause, "Give a FITS image, an earlier run's prefix or a FWHM")
        return path

    @classmethod
    def read(cls, start: str) -> "Start | None":
        if (path := cls.find(start)) is None:
            return None
        return cls(
            path, SavedField.read(path) if path.suffix == ".safetensors" else read_model(path, cubes=True)
        )

    @property
    def has_flux(self) -> bool:
        return isinstance(self.source, SavedField) or self.source.is_in_janskys

    def images(self, observation: Observation, grid: ImageGrid, times: np.ndarray) -> np.ndarray:
        """Stokes I in Jy/pixel, (frame, y, x), at its place in the sky of `observation`."""
        source, vlbi = self.source, observation.census.is_vlbi
        observed = observation.visibilities.source.observed_centre
        if isinstance(source, SavedField):
            fitted, made_about = source.axes.grid, source.axes.source.observed_centre
            drifted = vlbi and made_about.separation(observed) <= CATALOGUE_DRIFT
            centre = observed.offset(*made_about.cosines(fitted.centre)) if drifted else fitted.centre
            centre = self._near(centre, fitted, grid)
            own = grid if centre.separation(grid.centre) < 0.01 * grid.cell else fitted
            frames = source.render(times.clip(*source.axes.times[[0, -1]]), own)["model"].values[:, 0]
        else:
            own = source.grid
            centre = self._near(tangent_point(self.path, source, observed, drifts=vlbi), own, grid)
            plane = source.bands.index(np.array(observation.census.band[0])) if source.bands else 0
            frames = source.values[
                source.frames.index(times) if source.frames else np.full(len(times), plane), 0
            ]
        frames = reproject(frames, replace(own, centre=centre), grid)
        if not (frames.max(axis=(1, 2)) > 0).all():
            raise InputError(
                f"{self.path} has no emission inside the field", "Check its pixel size and position"
            )
        return frames

    def _near(self, centre: Direction, own: ImageGrid, grid: ImageGrid) -> Direction:
        if centre.separation(grid.centre) < own.width + grid.width + ANOTHER_SOURCE:
            return centre
        log.warning(f"{self.path} shows another part of the sky, and is put at the image's centre")
        return grid.centre
