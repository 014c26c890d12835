"""Everything that kine decides from the data before it fits: grid, gains, products, flux and start."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import shift

from kinems.core.errors import InputError
from kinems.core.grid import ImageGrid
from kinems.core.imager import Job
from kinems.core.units import ANGLE
from kinems.imagers.kine import start
from kinems.imagers.kine.alignment import parse_feature, recentred, track
from kinems.imagers.kine.data_products import PRODUCTS, measure
from kinems.imagers.kine.objective import DataModel
from kinems.imagers.kine.preparation import Prepared, Preparer, in_units_of, short_baseline_flux
from kinems.imagers.kine.samples import Samples
from kinems.imagers.kine.survey import Sketch, survey
from kinems.imagers.kine.window import Window, emission_bounds
from kinems.operators.differentiable import LARGEST_W_PHASE
from kinems.operators.resolution import PIXELS_PER_FRINGE, choose_cell, size_to_cover
from kinems.options import DATA_PRODUCTS, ImageOptions

SKETCH_PIXELS_PER_FRINGE = 2.5
WIDEST_SEARCH = 64  # fringes
SMALLEST_DEFAULT_SIZE, LARGEST_DEFAULT_SIZE = 48, 320
SEARCHED_EPOCHS = 6
UNSEEN_FLUX = 1.4  # a resolved source's flux over its short-baseline amplitude, as a first guess
COMPACT_START = (
    0.65  # pointing and coherence losses make a source look wider, and a wide prior invites ghosts
)
SHAPE_ENTROPY = 400.0
IMAGE_ENTROPY = 20.0  # a start made from the same data is weaker evidence than a prior
HAZE = 6.0  # sigmas; a positive model could otherwise absorb calibration errors in a pedestal
STEADINESS = 1000.0  # one sparse frame fits a ghost as well as the source; frames together do not
WEAKEST_FOR_GAINS = 3.0  # median SNR; below it, self-calibration makes a source out of noise


@dataclass(frozen=True)
class Plan:
    prepared: Prepared  # its samples are aligned
    grid: ImageGrid
    window: Window  # the part of the grid that is fitted
    data_model: DataModel
    gains: str  # none, fit or selfcal
    provisional: bool  # no gains, but only because quick images found none needed
    flux: np.ndarray  # (frame,), Jy
    free_flux: bool
    start: np.ndarray  # (frame, y, x), each summing to 1
    entropy: float
    smoothness: float
    haze: float  # the cost of flux that no baseline sees
    steadiness: float  # the pull of each frame towards their mean
    core: bool  # one peak dominates
    pin: tuple[int, int] | None  # the pixel (y, x) on which a peak is held, if gains leave it free to drift
    offsets: np.ndarray  # (frame, 2), where the point now at the centre lay, east and north

    def unit_samples(self) -> Samples:
        return in_units_of(self.prepared.samples, self.flux)


@dataclass(frozen=True)
class Planner:
    preparer: Preparer
    options: ImageOptions
    job: Job

    def choose_grid(self) -> ImageGrid:
        census, centre = (
            self.preparer.observation.census,
            self.preparer.observation.visibilities.source.centre,
        )
        options, choices = self.options, self.job.choices
        if options.size:
            return ImageGrid(options.size, choose_cell(census, options, choices), centre)
        width = min(WIDEST_SEARCH / census.uv_max, 1.0)
        prepared = self.preparer.prepare(width / 2)  # a search can bear more smearing
        epochs = self._unit_epochs(prepared)
        if self._is_blob(epochs):
            wanted, why = 2.5 * self._blob_width(epochs), "2.5 times the source's width on short baselines"
        else:
            width = min(width, max(3 / np.quantile(prepared.samples.length, 0.02), 16 / census.uv_max))
            searched = [
                epochs[int(i)] for i in np.unique(np.linspace(0, len(epochs) - 1, SEARCHED_EPOCHS).round())
            ]
            coarse, sketches = self._survey(searched, width)
            farthest = abs(emission_bounds(np.array([sketch.image for sketch in sketches]), coarse)).max()
            wanted = 3.2 * farthest + 6 / census.uv_max
            why = f"a quick image finds emission out to {ANGLE.format(farthest, 2)}"
        # A field only a few fringes wide can afford finer pixels.
        per_fringe = int(np.clip(SMALLEST_DEFAULT_SIZE / (wanted * census.uv_max), PIXELS_PER_FRINGE, 10))
        cell = choose_cell(census, options, choices, per_fringe)
        size = choices.record(
            "size", size_to_cover(wanted, cell, SMALLEST_DEFAULT_SIZE, LARGEST_DEFAULT_SIZE), why
        )
        return ImageGrid(size, cell, centre)

    def plan(self, grid: ImageGrid, doubt: str | None = None) -> Plan:
        """`doubt` is a reason to solve for gains even if the quick images find none needed."""
        prepared, census = self.preparer.prepare(grid.width), self.preparer.observation.census
        if doubt is None:
            self.preparer.explain(prepared)
        epochs = self._unit_epochs(prepared)
        blob = self._is_blob(epochs)
        if unsure := blob and self._trusted(epochs) is None:
            doubt = "so few stations cannot show that they are calibrated"
        if self.options.gain_error and self.options.gains == "auto":
            doubt = "--gain-error is given"
        needless = unsure and self.options.align in ("auto", "none")
        coarse, sketches = (grid, []) if needless else self._survey(epochs, grid.width)
        data_model, gains = self._data_model(prepared, sketches, blob, doubt)
        flux, free_flux = self._flux(prepared, data_model.products, blob)
        fringe = 1 / prepared.samples.length.max()
        video = np.array([start.softened(sketch.image, coarse, grid, fringe) for sketch in sketches])
        core = not blob and all(map(start.has_core, epochs))
        offsets = self._offsets(len(epochs), video, grid, core)
        if offsets.any():
            video = np.exp(_centred(np.log(video), offsets, grid, order=1))
        anchored = gains == "none" and "vis" in data_model.products
        first, entropy, surveyed = self._start(prepared, epochs, grid, video, blob, anchored)
        window, pin = Window(grid.size), None
        if (
            surveyed
            and len(epochs) > 1
            and grid.w_phase(census.w_max) < LARGEST_W_PHASE
            and not self.job.mask
        ):
            images = _centred(np.array([sketch.image for sketch in sketches]), offsets, coarse, order=0)
            window = Window.around(emission_bounds(images, coarse), grid, fringe)
        if surveyed and core and gains != "none" and (offsets.any() or len(first) == 1):
            pin = (grid.size // 2,) * 2 if offsets.any() else divmod(int(first.argmax()), grid.size)
        offsets, fast = offsets[prepared.epoch], self.options.recipe == "fast"
        return Plan(
            prepared=replace(prepared, samples=recentred(prepared.samples, offsets)),
            grid=grid,
            window=window,
            data_model=data_model,
            gains=gains,
            provisional=gains == "none" and self._trusted(epochs) is None,
            flux=flux,
            free_flux=free_flux,
            start=first / first.sum(axis=(1, 2), keepdims=True),
            entropy=self._given("entropy", entropy),
            smoothness=self._given("smoothness", float(fast)),
            haze=HAZE * (fast and free_flux and not blob),
            steadiness=STEADINESS * (blob and fast),
            core=core,
            pin=pin,
            offsets=offsets,
        )

    def _given(self, option: str, default: float) -> float:
        value = getattr(self.options, option)
        return self.job.choices.record(option, default if value is None else value)

    def _data_model(
        self, prepared: Prepared, sketches: list[Sketch], blob: bool, doubt: str | None
    ) -> tuple[DataModel, str]:
        """And how gains are treated."""
        products, gains = self._products_and_gains(prepared.samples, sketches, doubt)
        _require_terms(products, gains, prepared)
        if self.options.gain_error and gains == "none" and not {"amp", "logamp"} & set(products):
            cause = f"With --gains none, {','.join(products)} would ignore --gain-error"
            raise InputError(cause, "Leave one of them out, or add amp to --data-products")
        gain_error, budget = self._gain_error(sketches, blob, gains), self._noise_budget(prepared.samples)
        return DataModel(products, gains == "fit", gain_error, budget, _steady_share(sketches)), gains

    def _unit_epochs(self, prepared: Prepared) -> list[Samples]:
        return [in_units_of(epoch, short_baseline_flux(epoch)) for epoch in prepared.by_epoch()]

    def _is_blob(self, epochs: list[Samples]) -> bool:
        vlbi = self.preparer.observation.census.is_vlbi
        return vlbi and np.mean([start.is_sparse_and_resolved(epoch) for epoch in epochs]).item() >= 0.5

    def _blob_width(self, epochs: list[Samples]) -> float:
        return float(np.median([start.gaussian_width(in_units_of(epoch, UNSEEN_FLUX)) for epoch in epochs]))

    def _survey(self, epochs: list[Samples], width: float) -> tuple[ImageGrid, list[Sketch]]:
        self.job.progress("Surveying", 0, None)
        fringes = width * max(epoch.length.max() for epoch in epochs)
        size = max(16, 8 * round(fringes * SKETCH_PIXELS_PER_FRINGE / 8))
        coarse = ImageGrid(size, width / size)
        return coarse, survey(epochs, coarse, self._trusted(epochs) is not None, self.options.threads)

    def _trusted(self, epochs: list[Samples]) -> str | None:
        """Why the data are taken as calibrated without a test, if they are."""
        if self.options.gains != "auto":
            return "as asked" if self.options.gains == "none" else None
        if not self.preparer.observation.census.is_vlbi:
            return "a connected array is taken as calibrated"
        if np.median(np.concatenate([epoch.snr for epoch in epochs])) < WEAKEST_FOR_GAINS:
            return "the source is too faint to solve for gains"
        return None

    def _products_and_gains(
        self, samples: Samples, sketches: list[Sketch], doubt: str | None
    ) -> tuple[tuple[str, ...], str]:
        options, choices = self.options, self.job.choices
        products = parse_products(options.data_products) if options.data_products else None
        gains = options.gains
        if gains == "auto":
            unsound = sum(not sketch.calibrated for sketch in sketches)
            where = f" in {unsound} of {len(sketches)} epochs" * (len(sketches) > 1)
            why = self._trusted([samples]) or "station gains would explain no more than noise"
            if unsound:
                lost = not all(sketch.coherent for sketch in sketches)
                why = (
                    "the phases are not calibrated"
                    if lost
                    else f"station gains explain much of the misfit{where}"
                )
            joint = "vis" in products if products else options.recipe == "fast"
            gains = choices.record(
                "gains", ("fit" if joint else "selfcal") if unsound or doubt else "none", doubt or why
            )
        if products is None:
            products = ("cphase", "logcamp", "logamp") if gains == "selfcal" else ("vis",)
            why = "closures are blind to the gains, and amplitudes set the size"
            choices.record(
                "data_products",
                ",".join(products),
                why if gains == "selfcal" else "they hold all the information",
            )
        if gains == "fit" and "vis" not in products:
            raise InputError(
                "--gains fit needs complex visibilities", "Add vis to --data-products, or use --gains selfcal"
            )
        return products, gains

    def _gain_error(self, sketches: list[Sketch], blob: bool, gains: str) -> float:
        if self.options.gain_error is not None:
            return self.options.gain_error
        if gains == "none":
            return self.job.choices.record("gain_error", 0.0)
        if blob:
            return self.job.choices.record("gain_error", 0.15, "too few stations to measure it")
        scatter = np.clip(np.sqrt(np.mean([sketch.gain_scatter**2 for sketch in sketches])), 0.01, 0.3)
        return self.job.choices.record(
            "gain_error", round(float(scatter), 3), "the scatter in a quick self-calibration"
        )

    def _noise_budget(self, samples: Samples) -> tuple[float, ...]:
        """Stokes V also carries the scatter of V/I, which unequal gains of the two hands dominate."""
        stokes = self.preparer.observation.visibilities.stokes
        budgets = dict.fromkeys(stokes, self.options.noise_budget)
        strong = samples[(samples.snr > 10) & np.isfinite(samples.sigma[:, -1])]
        if "V" in stokes and len(strong):
            ratio = strong.vis[:, -1] / strong.vis[:, 0]
            excess = np.var(ratio) / 2 - np.mean((strong.sigma[:, -1] / strong.amplitude) ** 2)
            budgets["V"] = float(np.sqrt(budgets["V"] ** 2 + max(excess, 0)))
        return tuple(budgets.values())

    def _flux(self, prepared: Prepared, products: tuple[str, ...], blob: bool) -> tuple[np.ndarray, bool]:
        """Each frame's flux in Jy, and whether the fit may change it."""
        times, record = prepared.frames.middle, self.job.choices.record
        if self.job.light_curve is not None:
            return self.job.light_curve(times), False
        if given := self.options.quantity("flux"):
            return np.full(len(times), given), False
        if prepared.rapid and len(np.unique(prepared.short.frame)) > len(times) / 2:
            frames = prepared.short.by_frame()
            measured = [np.average(one.amplitude, weights=one.sigma[:, 0] ** -2.0) for one in frames]
            flux = np.interp(times, times[[one.frame[0] for one in frames]], measured)
            record(
                "flux",
                float(f"{np.median(flux):.3g}"),
                "the median of a light curve from baselines within a site",
            )
            return flux, False
        flux = np.array([short_baseline_flux(epoch) for epoch in prepared.by_epoch()])[prepared.epoch]
        flux = flux * (UNSEEN_FLUX if blob else 1)
        free = bool({"vis", "amp", "logamp"} & set(products)) and not self.options.static
        record(
            "flux", float(f"{np.median(flux):.3g}"), "from the shortest baselines" + ", then fitted" * free
        )
        return flux, free

    def _offsets(self, epochs: int, video: np.ndarray, grid: ImageGrid, core: bool) -> np.ndarray:
        """Each epoch's offset from the feature on which the video is aligned."""
        align = self.options.align.strip().lower()
        if align == "auto":
            why = "each epoch has its own origin" if core else "no one peak dominates"
            align = self.job.choices.record(
                "align", "core" if core and epochs > 1 else "none", why if epochs > 1 else None
            )
        return np.zeros((epochs, 2)) if align == "none" else track(video, grid, parse_feature(align))

    def _start(
        self,
        prepared: Prepared,
        epochs: list[Samples],
        grid: ImageGrid,
        video: np.ndarray,
        blob: bool,
        anchored: bool,
    ) -> tuple[np.ndarray, float, bool]:
        """The start of every frame, the default pull towards it, and whether it is the survey's.

        `anchored` data fix the position.
        """
        options, count = self.options, len(prepared.frames)
        shape_pull, image_pull = (0.0, 0.0) if options.recipe == "paper" else (SHAPE_ENTROPY, IMAGE_ENTROPY)
        if self.job.start is not None:
            return (
                np.array([start.floored(one) for one in self.job.start(grid, prepared.frames.middle)]),
                image_pull,
                False,
            )
        centre = start.centroid(video.mean(axis=0) ** 2, grid) if anchored else (0.0, 0.0)
        if options.start is not None:
            image = start.gaussian(grid, max(ANGLE.parse(options.start, "--start"), grid.cell), centre)
        elif options.recipe == "paper":
            width = 1.3 * self._blob_width(epochs) if blob else grid.width / 4
            self.job.choices.record(
                "start", "disc", f"the paper's blurred disc, {ANGLE.format(width, 2)} across"
            )
            image = start.blurred_disc(grid, width, centre)
        elif blob:
            width = COMPACT_START * self._blob_width(epochs)
            self.job.choices.record(
                "start", ANGLE.format(width, 2), "a Gaussian, narrower than the amplitudes imply"
            )
            image = start.gaussian(grid, max(width, grid.cell), centre)
        else:
            self.job.choices.record("start", "survey", "a quick sparse image, blurred")
            return video[prepared.epoch], image_pull, True
        return np.broadcast_to(image, (count, *grid.shape)), shape_pull, False


def _steady_share(sketches: list[Sketch]) -> float:
    """The share of the gains' variance that holds for a whole epoch."""
    total, drift = sum(one.gain_scatter**2 for one in sketches), sum(one.gain_drift**2 for one in sketches)
    return round(float(np.clip(1 - drift / total, 0, 0.97)), 2) if total else 0.0


def _centred(video: np.ndarray, offsets: np.ndarray, grid: ImageGrid, order: int) -> np.ndarray:
    """With the point at each frame's offset moved to the centre, by a spline of this `order`."""
    moves = offsets[:, ::-1] / [-grid.cell, grid.cell]
    return np.array([shift(*pair, order=order, mode="nearest") for pair in zip(video, moves, strict=True)])


def parse_products(text: str) -> tuple[str, ...]:
    names = text.lower().replace(",", " ").split()
    if not names or not set(names) <= set(DATA_PRODUCTS):
        raise InputError(f"--data-products {text!r} is not known", f"Choose any of {','.join(DATA_PRODUCTS)}")
    return tuple(name for name in DATA_PRODUCTS if name in names)


def _require_terms(products: tuple[str, ...], gains: str, prepared: Prepared) -> None:
    """Refuse a product, or a gain solution, that the data cannot give."""
    frames = prepared.samples.by_frame()
    for name in dict.fromkeys((*products, *["cphase"] * (gains == "fit"))):
        if not any(len(measure(name, frame, 0.0).value) for frame in frames):
            closure = PRODUCTS[name].closure
            need = f"{closure.stations} stations detecting the source at once" if closure else "detections"
            if name in products:
                raise InputError(
                    f"{name} needs {need}, and these data never have that", "Use other --data-products"
                )
            cause = f"The gains are unknown, and solving them needs {need}, which these data never have"
            raise InputError(cause, "Calibrate the data; if they are calibrated, use --gains none")
