"""The plan of a fit on a given grid: its flux, alignment, start and priors."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import shift

from kinems.measurement.differentiable import LARGEST_W_PHASE
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.preparation import Prepared, in_units_of, short_baseline_flux
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.model.window import Window, emission_bounds
from kinems.solvers.kine.plan import start
from kinems.solvers.kine.plan.alignment import parse_feature, recentred, track
from kinems.solvers.kine.plan.components import Components
from kinems.solvers.kine.plan.data_choices import DataChooser
from kinems.solvers.kine.plan.first_look import FirstLook, is_bright
from kinems.solvers.kine.training.objective import DataModel
from kinems.solvers.kine.training.position import displacement
from kinems.units import ANGLE, MAS

log = logging.getLogger(__name__)

WITH_FLUX = {"vis", "amp", "logamp"}  # the data products that are not blind to it
COMPACT_START = 0.65  # coherence losses make a source look wider, and a wide prior invites ghosts
SHAPE_ENTROPY = 400.0
IMAGE_ENTROPY = 20.0  # a start made from the same data is weaker evidence than a prior
HAZE = 6.0  # sigmas; a positive model could otherwise absorb calibration errors in a pedestal
THRESHOLD = 2.0  # sigmas; a positive model would otherwise gather every peak of the noise
THRESHOLD_WITH_GAINS = 0.7  # they take part of the noise out of the residual, and of a faint knot too
FULL_PRIOR_SNR, WEAKEST_PRIOR = 150.0, 0.05  # a fainter source's data would lose to priors that broaden it
SOLVABLE = 6.0  # the SNR of a station in a slot, at which a few Gaussians can give its gain
DETECTED = 5.0  # sigmas, in a dirty image
STEADINESS = 1000.0  # one sparse frame fits a ghost as well as the source; frames together do not
ON_PIXEL = 0.05  # pixels


@dataclass(frozen=True)
class Plan:
    prepared: Prepared  # its samples are aligned
    grid: ImageGrid
    window: Window  # the part of the grid that is fitted
    data_model: DataModel
    gains: str  # none, fit or selfcal
    provisional: bool  # no gains, unless the fit shows that they are needed
    flux: np.ndarray  # (frame,), Jy at ν₀
    free_flux: bool
    components: Components | None  # if a few Gaussians explain the data, and so give the flux and gains
    start: np.ndarray  # (frame, y, x), each summing to 1
    entropy: float
    smoothness: float
    haze: float  # the cost of flux that no baseline sees
    threshold: float  # the sigmas of an image's noise that a peak must pass to gain flux
    steadiness: float  # the pull of each frame towards their mean
    core: bool  # one peak dominates
    pin: tuple[int, int] | None  # the pixel (y, x) on which a peak is held, if gains leave it free to drift
    guide: np.ndarray | None  # (frame, y, x), aligned images on which a shapeless start is kept in register
    offsets: np.ndarray  # (frame, 2), where the point now at the centre lay, east and north
    adrift: bool  # neither the data, as they are fitted, nor an alignment gives the position

    @property
    def band(self) -> np.ndarray:
        """ln(ν/ν₀) of the lowest and the highest channel."""
        bands = self.prepared.averaged.unit_gains.bands
        return self.data_model.spectrum.log_ratio(np.array([bands.start[0], bands.end[-1]]))

    @property
    def free_spectrum(self) -> np.ndarray:
        """Which coefficients of the whole source's spectrum the data can give, (frame, term − 1)."""
        bands = np.array([len(np.unique(frame.frequency)) for frame in self.prepared.samples.by_frame()])
        has_amplitudes = bool(WITH_FLUX & set(self.data_model.products))
        return has_amplitudes & (bands[:, None] > np.arange(1, self.data_model.spectrum.terms))

    def unit_samples(self) -> Samples:
        return in_units_of(self.prepared.samples, self.flux)

    def anchored(self, moves: np.ndarray, fitted: np.ndarray) -> "Plan":
        """Held where the recorded phases put the source, `moves` (frame, 2) east and north of a free fit.

        Its images are `fitted`, (frame, y, x). A still may have been moved far from its start already.
        """
        if len(fitted) == 1:
            now, before = (start.centroid(one[0] ** 2, self.grid) for one in (fitted, self.start))
            moves = moves + now - before
        first = np.exp(_centred(np.log(self.start), -moves, self.grid, order=1))
        return replace(
            self,
            data_model=replace(self.data_model, anchored=True),
            start=first / first.sum(axis=(1, 2), keepdims=True),
            window=Window(self.grid.size),
            pin=None,
            adrift=False,
        )


@dataclass(frozen=True)
class Planner:
    look: FirstLook

    def plan(self, grid: ImageGrid, doubt: str | None = None, has_core: bool = False) -> Plan:
        """`doubt` is a reason to solve for gains even if the quick images find none needed.

        With `has_core`, even a sparse array starts from those images.
        """
        prepared, census = self.look.prepare(grid.width), self.look.observation.census
        if doubt is None:
            self.look.explain(prepared)
        epochs = self.look.unit_epochs(prepared)
        sparse, wide = self.look.is_sparse(epochs) and not has_core, self.look.has_wide_band(epochs)
        if self.look.options.gain_error and self.look.options.gains == "auto":
            doubt = "--gain-error is given"
        if self.look.options.solint and self.look.options.gains == "auto":
            doubt = "--solint is given"
        trust = doubt is None and self.look.trusted(epochs) is not None
        # A few Gaussians can mimic a ring, if there are stations enough to image one.
        may_be_simple = not (sparse and start.is_compact(epochs[0])) or epochs[0].has_few_stations
        components = self._components(prepared, grid, trust) if may_be_simple and not wide else None
        unsure = sparse and not components and self.look.trusted(epochs) is None
        doubt = doubt or ("so few stations cannot show that they are calibrated" if unsure else None)
        needless = components or (unsure and self.look.options.align in ("auto", "none") and not wide)
        coarse_grid, coarse = (grid, []) if needless else self.look.image_coarsely(epochs, grid.width, trust)
        chooser = DataChooser(self.look)
        spectrum = chooser.spectrum(prepared, coarse)
        if may_be_simple and wide and spectrum.terms == 1:
            components = self._components(prepared, grid, trust)
        if components:
            log.info(str(components))
            coarse_grid, coarse, sparse, unsure = grid, [components.as_coarse_image()], False, False
        data_model, gains = chooser.choose(prepared, [] if unsure else coarse, sparse, doubt, spectrum)
        flux, free_flux = (
            (np.array([components.flux]), False)
            if components
            else self._flux(prepared.without(spectrum.power_law), data_model.products, sparse)
        )
        fast = self.look.options.recipe == "fast"
        faint = fast and free_flux and gains == "none" and not prepared.rapid and not is_bright(epochs)
        cautious = fast and (free_flux or components is not None)
        if faint:
            flux = np.minimum(flux, [_most_flux(epoch, grid) for epoch in prepared.by_epoch()])
        fringe = 1 / prepared.samples.length.max()
        video = np.array([start.softened(one.image, coarse_grid, grid, fringe) for one in coarse])
        core = not sparse and all(map(start.has_core, epochs))
        offsets = self._offsets(len(epochs), video, grid, core)
        if offsets.any():
            video = np.exp(_centred(np.log(video), offsets, grid, order=1))
        if components:
            video = components.image()[None]
            prepared, grid = _about(prepared, grid, components.core_offset)
        elif gains != "none" and core and coarse[0].coherent and self._may_move(prepared):
            between = _between_pixels(prepared.samples, grid)
            video = np.exp(_centred(np.log(video), between[None], grid, order=1))
            prepared, grid = _about(prepared, grid, between)
        located = gains == "none" and "vis" in data_model.products
        aligned = bool(offsets.any()) and not sparse
        first, entropy, from_coarse = self._start(prepared, epochs, grid, video, sparse, located or aligned)
        guided = aligned and not (located or from_coarse or self.look.job.start)
        if from_coarse and not components:
            log.info("The fit starts from a quick sparse image, blurred")
        adrift = not located and not offsets.any() and not components
        anchored = adrift and from_coarse and all(one.coherent for one in coarse)
        window, pin = Window(grid.size), None
        if (
            from_coarse
            and len(epochs) > 1
            and grid.w_phase(census.w_max) < LARGEST_W_PHASE
            and not self.look.job.mask
        ):
            images = _centred(np.array([one.image for one in coarse]), offsets, coarse_grid, order=0)
            window = Window.around(emission_bounds(images, coarse_grid), grid, fringe)
        loose = from_coarse and gains != "none" and not anchored and not components
        if loose and core and (offsets.any() or len(first) == 1):
            pin = (grid.size // 2,) * 2 if offsets.any() else divmod(int(first.argmax()), grid.size)
        offsets, strength = offsets[prepared.epoch], _prior_strength(epochs)
        weakening = strength if from_coarse else 1
        return Plan(
            prepared=replace(prepared, samples=recentred(prepared.samples, offsets)),
            grid=grid,
            window=window,
            data_model=replace(data_model, anchored=anchored),
            gains=gains,
            provisional=gains == "none" and self.look.could_calibrate(epochs),
            flux=flux,
            free_flux=free_flux,
            components=components,
            start=first / first.sum(axis=(1, 2), keepdims=True),
            entropy=self._given("entropy", components.entropy if components else entropy * weakening),
            smoothness=self._given("smoothness", fast * strength),
            haze=HAZE * cautious,
            threshold=(THRESHOLD if gains == "none" else THRESHOLD_WITH_GAINS)
            * (cautious and not prepared.rapid),
            steadiness=STEADINESS * (sparse and fast),
            core=core,
            pin=pin,
            guide=video[prepared.epoch] if guided else None,
            offsets=offsets,
            adrift=adrift and not anchored,
        )

    def _may_move(self, prepared: Prepared) -> bool:
        """Whether this is a VLBI still whose start and place are left to kinems."""
        options, job = self.look.options, self.look.job
        if any((options.start, job.start, job.mask, options.is_cube)) or options.recipe != "fast":
            return False
        is_still = len(prepared.frames) == 1 and options.align in ("auto", "none")
        return is_still and self.look.observation.census.is_vlbi

    def _components(self, prepared: Prepared, grid: ImageGrid, trust: bool) -> Components | None:
        """Those of a VLBI still, if its start, flux, place and data products are all left to kinems."""
        options = self.look.options
        if options.flux or options.light_curve or not self._may_move(prepared):
            return None
        if options.data_products not in (None, "vis") or options.gains == "selfcal":
            return None
        samples = prepared.samples
        is_solvable = options.gains == "auto" and np.nanmedian(samples.station_power) > SOLVABLE**2
        return Components.of(samples, options.noise_budget, grid, not trust or bool(is_solvable))

    def _given(self, option: str, default: float) -> float:
        value = getattr(self.look.options, option)
        return self.look.job.choices.record(option, default if value is None else value)

    def _flux(self, prepared: Prepared, products: tuple[str, ...], sparse: bool) -> tuple[np.ndarray, bool]:
        """Each frame's flux in Jy, and whether the fit may change it."""
        times, record = prepared.frames.middle, self.look.job.choices.record
        if self.look.job.light_curve is not None:
            return self.look.job.light_curve(times), False
        if given := self.look.options.quantity("flux"):
            return np.full(len(times), given), False
        if prepared.rapid and len(np.unique(prepared.within_sites.frame)) > len(times) / 2:
            frames = prepared.within_sites.by_frame()
            measured = [np.average(one.amplitude, weights=one.sigma[:, 0] ** -2.0) for one in frames]
            flux = np.interp(times, times[[one.frame[0] for one in frames]], measured)
            log.info(f"The flux follows baselines within a site; its median is {np.median(flux):.3g} Jy")
            return flux, False
        flux = np.array([short_baseline_flux(epoch) for epoch in prepared.by_epoch()])[prepared.epoch]
        flux = flux * (start.UNSEEN_FLUX if sparse else 1)
        free = bool(WITH_FLUX & set(products)) and not self.look.options.static
        typical = float(f"{np.median(flux):.3g}")
        if not free and not np.ptp(flux):
            return np.full(len(times), record("flux", typical, "from the shortest baselines")), False
        log.info(f"The shortest baselines give a flux of {typical:g} Jy" + ", which is then fitted" * free)
        return flux, free

    def _offsets(self, epochs: int, video: np.ndarray, grid: ImageGrid, core: bool) -> np.ndarray:
        """Each epoch's offset from the feature on which the video is aligned."""
        align = self.look.options.align.strip().lower()
        if align == "auto":
            why = "each epoch has its own origin" if core else "no one peak dominates"
            align = self.look.job.choices.record(
                "align", "core" if core and epochs > 1 else "none", why if epochs > 1 else None
            )
        return np.zeros((epochs, 2)) if align == "none" else track(video, grid, parse_feature(align))

    def _start(
        self,
        prepared: Prepared,
        epochs: list[Samples],
        grid: ImageGrid,
        video: np.ndarray,
        sparse: bool,
        located: bool,
    ) -> tuple[np.ndarray, float, bool]:
        """The start of every frame, the default pull towards it, and whether it is the coarse images.

        If the source is `located`, the data or an alignment fix its position.
        """
        options, count = self.look.options, len(prepared.frames)
        shape_pull, image_pull = (0.0, 0.0) if options.recipe == "paper" else (SHAPE_ENTROPY, IMAGE_ENTROPY)
        if self.look.job.start is not None:
            sky = self.look.job.start(grid, prepared.frames.middle).at(self.look.observation.census.band[0])
            return np.array([start.floored(one) for one in sky[:, 0]]), image_pull, False
        centre = start.centroid(video.mean(axis=0) ** 2, grid) if located else (0.0, 0.0)
        if options.start is not None:
            image = start.gaussian(grid, max(ANGLE.parse(options.start, "--start"), grid.cell), centre)
        elif options.recipe == "paper":
            width = 1.3 * self.look.source_width(epochs) if sparse else grid.width / 4
            image, shape = start.blurred_disc(grid, width, centre), "blurred disc"
            if not sparse and all(map(start.has_core, epochs)):
                # A disc has no power on long baselines, so the fit would get some by lighting a corner.
                core = start.gaussian(grid, max(0.5 / prepared.samples.length.max(), grid.cell), centre)
                image, shape = (image + core) / 2, "blurred disc with a core"
            log.info(f"The fit starts from a {shape}, {ANGLE.format(width, 2)} across")
        elif sparse:
            fwhm = ANGLE.format(COMPACT_START * self.look.source_width(epochs), 3)
            self.look.job.choices.record("start", fwhm, "a Gaussian, narrower than the amplitudes imply")
            width = ANGLE.parse(fwhm, "--start")
            image = start.gaussian(grid, max(width, grid.cell), centre)
        else:
            return video[prepared.epoch], image_pull, True
        return np.broadcast_to(image, (count, *grid.shape)), shape_pull, False


def _between_pixels(samples: Samples, grid: ImageGrid) -> np.ndarray:
    """Radians east and north from the nearest pixel to a core that rules the recorded phases; or zeros.

    Positive pixels cannot show a sharp core between them, so fitted gains would move it onto one.
    """
    place = displacement(samples, np.ones(len(samples), complex), grid)
    offset = np.zeros(2) if place is None else place - grid.cell * np.round(place / grid.cell)
    return offset * (abs(offset).max() > ON_PIXEL * grid.cell)


def _about(prepared: Prepared, grid: ImageGrid, offset: np.ndarray) -> tuple[Prepared, ImageGrid]:
    """With the phase centre moved by `offset`, in radians east and north."""
    if not offset.any():
        return prepared, grid
    east, north = offset / MAS
    log.info(f"To put the core on a pixel, the centre moves {east:.2g} mas east and {north:.2g} north")
    samples = recentred(prepared.samples, offset[None])
    return replace(prepared, samples=samples), replace(grid, centre=grid.centre.offset(*offset))


def _prior_strength(epochs: list[Samples]) -> float:
    """1 for a bright source. For a faint one it follows the χ² that the source itself is worth."""
    signal = np.median([np.sum(epoch.snr**2 - 2) for epoch in epochs])
    return round(float(np.clip(signal / FULL_PRIOR_SNR**2, WEAKEST_PRIOR, 1)), 2)


def _most_flux(samples: Samples, grid: ImageGrid) -> float:
    """The Jy to start from at most. If the dirty image shows nothing, the amplitudes are only noise."""
    noise, weighted = samples.image_noise, samples.vis[:, 0] / samples.sigma[:, 0] ** 2
    peak = WGridder.of_wavelengths(grid, samples.uvw, 1).adjoint(weighted).max() * noise**2
    return np.inf if peak > DETECTED * noise else noise


def _centred(video: np.ndarray, offsets: np.ndarray, grid: ImageGrid, order: int) -> np.ndarray:
    """With the point at each frame's offset moved to the centre, by a spline of this `order`."""
    moves = offsets[:, ::-1] / [-grid.cell, grid.cell]
    return np.array([shift(*pair, order=order, mode="nearest") for pair in zip(video, moves, strict=True)])
