"""What `--start` names, as an image for each frame."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.imaging.component_lists import on_pixels, read_sky
from kinems.imaging.placement import ANOTHER_SOURCE, Observer, Placement
from kinems.imaging.products import field_path
from kinems.imaging.saved_fields import SavedField
from kinems.io.centres import CATALOGUE_DRIFT
from kinems.io.fits_models import FitsModel
from kinems.io.output import product_path
from kinems.io.paths import require_reachable
from kinems.measurement.resampling import reproject
from kinems.sky.gaussians import Gaussians
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import Basis, SkyModel
from kinems.sky.spans import Spans
from kinems.units import ANGLE

log = logging.getLogger(__name__)

SPECTRAL_TERMS = 3  # for components that have spectral indices


@dataclass(frozen=True)
class Start:
    path: Path
    source: SavedField | FitsModel | Gaussians

    @staticmethod
    def find(start: str) -> Path | None:
        """The file that `start` names; None if it is an angle."""
        with suppress(InputError):
            ANGLE.parse(start, "--start")
            return None
        prefix = Path(start).expanduser()
        require_reachable(prefix)
        candidates = (field_path(prefix), product_path(prefix, "model.fits")) if prefix.name else ()
        for candidate in candidates:
            require_reachable(candidate)
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            cause = f"--start {start!r} is neither a file nor an angle"
            raise InputError(cause, "Give a FITS image, a Difmap model, an earlier run's prefix or a FWHM")
        return path

    @classmethod
    def read(cls, start: str) -> "Start | None":
        if (path := cls.find(start)) is None:
            return None
        if path.suffix == ".safetensors":
            return cls(path, SavedField.read(path))
        components, image = read_sky(path)
        return cls(path, cast(FitsModel, image) if components is None else components)

    @property
    def has_flux(self) -> bool:
        return not isinstance(self.source, FitsModel) or self.source.is_in_janskys

    def components(self, observation: Observation) -> Gaussians | None:
        """About the centre of the observation, if the start is a list of them."""
        if not isinstance(sky := self.source, Gaussians):
            return None
        source = observation.visibilities.source
        distance = sky.centre.separation(source.observed_centre) if sky.centre else 0.0
        if distance > sky.reach + ANOTHER_SOURCE:
            log.warning(f"{self.path} shows another part of the sky, and is put at the image's centre")
            return replace(sky, centre=source.centre)
        if sky.centre is None or (_centre_drifts(observation) and distance <= CATALOGUE_DRIFT):
            sky = replace(sky, centre=source.observed_centre)
        return sky.about(source.centre)

    def sky(self, observation: Observation, grid: ImageGrid, times: np.ndarray) -> SkyModel:
        """Stokes I with its spectral terms and a plane for each time, at its place in the observation."""
        if isinstance(self.source, SavedField):
            terms, reference = self._rendered(self.source, observation, grid, times)[None], None
        elif isinstance(self.source, Gaussians):
            reference = observation.census.passband.middle
            sky = cast(Gaussians, self.components(observation)).about(grid.centre).at(reference)
            images = on_pixels(sky, grid, SPECTRAL_TERMS if sky.index.any() else 1)
            terms = np.repeat(images[:, None], len(times), axis=1)
        else:
            terms = self._resampled(self.source, observation, grid, times)
            reference = self.source.basis.reference_frequency
        if not (terms[0].max(axis=(1, 2)) > 0).all():
            cause = f"{self.path} has no emission inside the field"
            raise InputError(cause, "Check its pixel size and position")
        return SkyModel(grid, terms[:, :, None], Basis(Spans(times, times), reference_frequency=reference))

    def _rendered(
        self, field: SavedField, observation: Observation, grid: ImageGrid, times: np.ndarray
    ) -> np.ndarray:
        observed = observation.visibilities.source.observed_centre
        fitted, made_about = field.axes.grid, field.axes.source.observed_centre
        drifts = _centre_drifts(observation) and not field.axes.source.is_astrometric
        drifted = drifts and made_about.separation(observed) <= CATALOGUE_DRIFT
        centre = observed.offset(*made_about.cosines(fitted.centre)) if drifted else fitted.centre
        centre = self._near(centre, fitted.width, grid)
        own = grid if centre.separation(grid.centre) < 0.01 * grid.cell else fitted
        frames = field.render(times.clip(*field.axes.times[[0, -1]]), own)["model"].values[:, 0]
        return reproject(frames, replace(own, centre=centre), grid)

    def _resampled(
        self, model: FitsModel, observation: Observation, grid: ImageGrid, times: np.ndarray
    ) -> np.ndarray:
        """(term, frame, y, x)."""
        visibilities, census = observation.visibilities, observation.census
        observer = Observer(
            visibilities.source.observed_centre, times[0], visibilities.positions, census.is_vlbi
        )
        placement = Placement.of(model, observer, drifts=_centre_drifts(observation))
        placement = placement.moved_to(self._near(placement.centre, model.coordinates.width, grid))
        planes = np.zeros(len(times), int)
        basis = placement.basis(visibilities.source.spectral_frame)
        nearest = replace(basis, bands=basis.bands and basis.bands.filling(0, np.inf))
        for plane, frames, _ in nearest.planes(times, np.array([census.band[0]])):
            planes[frames] = plane
        used, of_frame = np.unique(planes, return_inverse=True)
        return placement.on_grid(model.images[:, :, 0][:, used], grid)[:, of_frame]

    def _near(self, centre: Direction, width: float, grid: ImageGrid) -> Direction:
        """A start far beyond the field is a template, whose position means nothing."""
        if centre.separation(grid.centre) < width + grid.width + ANOTHER_SOURCE:
            return centre
        log.warning(f"{self.path} shows another part of the sky, and is put at the image's centre")
        return grid.centre


def _centre_drifts(observation: Observation) -> bool:
    """Whether the data's centre may stand for the source, wherever the catalogue put that."""
    return observation.census.is_vlbi and not observation.visibilities.source.is_astrometric
