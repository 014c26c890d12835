"""Where a FITS model lies in the sky and in the spectrum of an observation."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from kinems.errors import InputError
from kinems.io.centres import CATALOGUE_DRIFT
from kinems.io.fits_coordinates import SkyCoordinates
from kinems.io.fits_models import FitsModel, on_image_grid
from kinems.measurement.doppler import FRAMES, Doppler, observatory
from kinems.measurement.resampling import deposit, reproject
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import ROUNDING, Basis, SkyModel
from kinems.units import ANGLE, DEGREE, FREQUENCY, MAS

log = logging.getLogger(__name__)

ANOTHER_SOURCE = DEGREE  # a model this far beyond its own width from the data is not theirs
SAME_NUMBERS = MAS
DOPPLER_DRIFT = 2e-4  # of a frequency, as the Earth goes round the Sun


@dataclass(frozen=True)
class Observer:
    """What of an observation decides where a model lies in it."""

    centre: Direction  # the phase centre
    time: float  # seconds since MJD 0
    positions: np.ndarray  # (station, 3), metres
    is_vlbi: bool


@dataclass(frozen=True)
class Placement:
    """A model seen by one observer."""

    model: FitsModel  # with its coordinates in the data's frame
    observer: Observer
    centre: Direction  # where the centre of those coordinates is put
    distance: float  # radians from the data's centre to that, or to the model's own data's if nearer

    @classmethod
    def of(cls, model: FitsModel, observer: Observer, *, drifts: bool | None = None) -> "Placement":
        """At the model's own coordinates; at the data's centre, if it has none.

        If the centre `drifts`, as VLBI catalogue positions do, the model moves with it. By default, only
        models that kinems made do. One that was made from data with absolute positions never does.
        """
        header, here = model.header, observer.centre
        coordinates = _in_frame_of(observer, model.coordinates, stated_centre(model))
        model = replace(model, coordinates=coordinates)
        if not coordinates.placed:
            return cls(model, observer, here, 0.0)
        centre, observed = coordinates.centre, coordinates.reference
        if coordinates.native is None:
            observed = stated_centre(model)
        if drifts is None:
            drifts = observer.is_vlbi and str(header.get("ORIGIN", "")).startswith("kinems")
        drifts = drifts and header.get("PHASEREF") is not True
        if drifts and (drift := observed.separation(here)) <= CATALOGUE_DRIFT:
            if drift > 0.01 * np.sqrt(coordinates.pixel_area):
                moved = f"was made about a centre {ANGLE.format(drift, 3)} away, and is moved to this one"
                log.warning(f"{model.path} {moved}")
            centre = here.offset(*observed.cosines(centre))
        return cls(model, observer, centre, min(here.separation(centre), here.separation(observed)))

    @property
    def is_elsewhere(self) -> bool:
        return self.distance > max(self.model.coordinates.width, ANOTHER_SOURCE)

    def moved_to(self, centre: Direction) -> "Placement":
        return replace(self, centre=centre, distance=0.0)

    def sky(self) -> SkyModel:
        """With frequencies as the file has them; see `basis`."""
        sky = self.model.sky()
        parts = tuple(replace(part, sky=self._moved(part.sky)) for part in sky.parts)
        return replace(sky, grid=replace(sky.grid, centre=self.centre), parts=parts)

    def _moved(self, part: SkyModel) -> SkyModel:
        """With the primary image. Their centres differ if that was cropped."""
        own = self.model.coordinates.centre
        centre = (
            self.centre if part.grid.centre == own else self.centre.offset(*own.cosines(part.grid.centre))
        )
        return replace(part, grid=replace(part.grid, centre=centre))

    def on_grid(self, images: np.ndarray, grid: ImageGrid) -> np.ndarray:
        """Some of the model's `images` (..., y, x), resampled to `grid` with their flux conserved."""
        coordinates = self.model.coordinates
        if coordinates.is_regular:
            own, padded = on_image_grid(images, coordinates)
            centred = ImageGrid(own.size, own.cell, self.centre.offset(*own.offset))
            flat = reproject(padded.reshape(-1, *own.shape), centred, grid)
            return flat.reshape(*images.shape[:-2], *grid.shape)

        def pixels(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            east, north, _ = coordinates.centre.cosines_of(*coordinates.directions(x, y))
            return grid.pixels(*grid.centre.cosines_of(*self.centre.offsets(east, north))[:2])

        # Pixels near the grid are cut into parts of at most half of its own.
        side = np.hypot(*coordinates.steps).max() / grid.cell
        y, x = np.nonzero(images.reshape(-1, *coordinates.shape).any(axis=0))
        near = abs(np.array(pixels(x, y)) - grid.size / 2).max(axis=0) < grid.size / 2 + side + 1
        parts = int(np.ceil(2 * side))
        up, across = (np.indices((parts, parts)).reshape(2, -1) + 0.5) / parts - 0.5
        y, x = y[near, None], x[near, None]
        flux = np.repeat(images[..., y[:, 0], x[:, 0]], parts**2, axis=-1) / parts**2
        return deposit(flux, *pixels((x + across).ravel(), (y + up).ravel()), grid.shape)

    def basis(self, frame: str) -> Basis:
        """The model's, for data whose frequencies are in `frame`. A cube that names none is in that one."""
        own = self.model.spectral_frame
        if own is None or own == frame or not frame:
            return self.model.basis
        if not {own, frame} <= set(FRAMES):
            cause = f"{self.model.path} has SPECSYS {own}, which cannot be converted to the data's {frame}"
            raise InputError(cause, "Regrid the cube or the data to LSRK")
        site = observatory(self.observer.positions, self.observer.is_vlbi)
        doppler = Doppler(frame, own, self.observer.centre, site)
        return replace(self.model.basis, doppler=doppler)


def in_frame(basis: Basis, frequency: np.ndarray, time: float) -> np.ndarray:
    """The data's frequencies in Hz, as a cube's frame has them at this time."""
    return frequency * basis.doppler(np.array([time])) if basis.doppler else frequency


def check_band(model: FitsModel, frequency: np.ndarray) -> None:
    """Refuse a cube that is far from all these channels, in its own frame, and tell of any that it misses."""
    if not (bands := model.basis.bands):
        return
    nearest = bands.index(frequency)
    beyond = np.maximum(bands.start[nearest] - frequency, frequency - bands.end[nearest]) / frequency
    has_continuum = any(part.plane is None for part in model.parts)
    ends = (
        FREQUENCY.format(end, 7) for end in (bands.start[0], bands.end[-1], frequency.min(), frequency.max())
    )
    cause = "The planes of {} lie between {} and {}, and the data between {} and {}".format(model.path, *ends)
    if beyond.min() > DOPPLER_DRIFT and not has_continuum:
        raise InputError(cause, "Give a cube of these frequencies, or one plane for all of them")
    if missed := np.count_nonzero(beyond > ROUNDING):
        given = "the continuum alone" if has_continuum else "zero"
        level = logging.INFO if has_continuum else logging.WARNING
        log.log(level, f"{cause}. {missed:,} of {len(frequency):,} channels are in no plane, and get {given}")


def stated_centre(model: FitsModel) -> Direction:
    """The phase centre of the data from which the model was made."""
    header = model.header
    if all(isinstance(header.get(key), int | float) for key in ("OBSRA", "OBSDEC")):
        return Direction(header["OBSRA"] * DEGREE, header["OBSDEC"] * DEGREE, model.coordinates.frame)
    return model.coordinates.reference


def _in_frame_of(observer: Observer, coordinates: SkyCoordinates, made_about: Direction) -> SkyCoordinates:
    """J2000 often stands for ICRS: always in VLBI, and in the images that WSClean makes of ICRS data.

    So the two are not told apart there, nor where the model was made about the data's very RA and Dec.
    """
    centre, coordinates = observer.centre, coordinates.dated(observer.time)
    is_loose = observer.is_vlbi or made_about.separation(centre) < SAME_NUMBERS
    if is_loose or not (coordinates.placed and coordinates.states_frame):
        return coordinates.labelled(centre.frame)
    return coordinates.converted(centre.frame)
