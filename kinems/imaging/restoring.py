"""From a reconstruction to the images that users look at."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinems.analysis.beam import common_beam, convolve, fit_beam, smooth, typical_beam
from kinems.analysis.beam_correction import BeamCorrection
from kinems.analysis.plateau import has_plateau, in_beam_units
from kinems.analysis.polarisation import polarisation_products
from kinems.analysis.spectral_index import mean_and_slope, spectral_index
from kinems.data.noise import robust_rms
from kinems.errors import InputError
from kinems.imaging.corrected import corrected_products, slope_correction
from kinems.imaging.rotation import Derotated
from kinems.measurement.imaging import DirtyImages, dirty_images
from kinems.measurement.weighting import Weighting
from kinems.options import ImageOptions
from kinems.sky.cube import PER_BEAM, PER_PIXEL, Axes, Beam, SkyCube
from kinems.sky.faraday import LINEAR
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Part, SkyModel
from kinems.sky.mosaic import Mosaic, MosaicMap
from kinems.sky.plane_store import PlaneStore, plane_by_plane
from kinems.sky.primary_beam import PrimaryBeam
from kinems.sky.spectrum import Passband
from kinems.solvers.interface import Reconstruction
from kinems.units import ANGLE, BASELINE, DAY

log = logging.getLogger(__name__)

STORED_CELLS = 1_000_000  # of the excerpts of all planes


@dataclass(frozen=True)
class Gridded:
    """One frequency plane's frames, each (frame, stokes, y, x)."""

    model: SkyModel | None
    extras: dict[str, np.ndarray]  # more cubes like the model's
    passband: Passband
    images: DirtyImages
    beam: Beam  # fitted to the PSF
    derotated: Derotated | None = None  # of a still with Q and U, or a plane within which they turn

    def with_rotation(self, derotated: Derotated | None) -> "Gridded":
        """A rotating model's residual in Q and U comes from the sub-bands."""
        if derotated and (linear := derotated.linear) is not None and self.images.residual is not None:
            self.images.residual[0, LINEAR] = linear
        return replace(self, derotated=derotated)

    def kept(self, store: PlaneStore, number: int) -> "Gridded":
        """With its images moved into the `store`, as that plane of the cube."""

        def put(name: str, values: np.ndarray) -> np.ndarray:
            return store.put(name, number, values)

        def kept_part(place: int, part: Part) -> Part:
            sky = replace(part.sky, images=put(f"part {place}, {part.sky.terms} terms", part.sky.images))
            rotation = None if sky.rotation is None else put("model's rotation", sky.rotation)
            return replace(part, sky=replace(sky, rotation=rotation))

        model, images = self.model, self.images
        if model and model.terms == 1:
            model = replace(model, images=put("model", model.images[0])[None])
        elif model:
            model = replace(model, images=put(f"{model.terms} terms", model.images))
        if model and model.parts:
            model = replace(model, parts=tuple(kept_part(*one) for one in enumerate(model.parts)))
        images = replace(
            images,
            dirty=put("dirty", images.dirty),
            psf=put("psf", images.psf),
            residual=None if images.residual is None else put("residual", images.residual),
            excerpt=images.excerpt.thinned(STORED_CELLS // store.count),
            residual_slope=None,
        )
        extras = {name: put(name, values) for name, values in self.extras.items()}
        derotated = self.derotated and self.derotated.kept(put)
        return replace(self, model=model, extras=extras, images=images, derotated=derotated)


@dataclass(frozen=True)
class Restorer:
    weighting: Weighting
    beam: Beam | None  # the user's
    common: bool  # one beam for every plane of a cube
    pblimit: float

    @classmethod
    def of(cls, options: ImageOptions) -> "Restorer":
        taper, text = options.uvtaper, options.restoring_beam
        common = text is not None and text.strip().lower() == "common"
        return cls(
            Weighting(options.weighting, options.robust, None if taper is None else _taper(taper)),
            None if text is None or common else Beam.parse(text, "--restoring-beam"),
            common,
            options.pblimit,
        )

    def check(self, grid: ImageGrid) -> None:
        for option, beam in (("--restoring-beam", self.beam), ("--uvtaper", self.weighting.uv_taper)):
            if beam is not None and beam.major > grid.width / 2:
                cause = f"{option} is wider than half the field of {ANGLE.format(grid.width, 3)}"
                raise InputError(cause, "Check its unit, or use a larger --size")
        if self.beam is not None and self.beam.minor < grid.cell:
            cause = f"--restoring-beam is narrower than a pixel of {ANGLE.format(grid.cell, 3)}"
            raise InputError(cause, "Check its unit, or use a smaller --cell")

    def grid(self, done: Reconstruction) -> Gridded:
        models = () if done.model is None else (done.model, *done.outside)
        images = dirty_images(done.observation, done.grid, self.weighting, models, done.measurement)
        if done.model and done.model.rotating and (reweighting := done.measurement.reweighting):
            # Q and U were compared with a model that stands still, and so passed for outliers.
            measurement = replace(done.measurement, reweighting=reweighting.without_limits())
            plain = dirty_images(done.observation, done.grid, self.weighting, (), measurement)
            for name in ("dirty", "psf", "noise"):
                getattr(images, name)[:, LINEAR] = getattr(plain, name)[:, LINEAR]
        excerpt = images.excerpt.with_noise(done.sample_noise)
        images = replace(images, noise=done.noise_scale * images.noise, excerpt=excerpt)
        beams = [fit_beam(psf, done.grid.cell) for psf in images.psf[:, 0] if np.isfinite(psf).all()]
        return Gridded(done.model, done.extras, done.observation.census.passband, images, typical_beam(beams))

    def restore(
        self,
        planes: Sequence[Gridded | None],
        axes: Axes,
        primary: PrimaryBeam | None = None,
        store: PlaneStore | None = None,
    ) -> tuple[dict[str, SkyCube], dict[str, Any]]:
        """Every cube by its product's name, and figures about them. A plane that is None becomes NaN.

        The cubes' values are put in the `store`, one plane at a time.
        """
        present = [plane for plane in planes if plane is not None]
        fitted = [plane.beam for plane in present]
        wanted = self.beam or (common_beam(fitted) if self.common else None)
        correction = BeamCorrection(primary.on(axes.grid), self.pblimit) if primary else None
        stacks = _stacks(planes, axes, wanted, correction, store or PlaneStore(len(planes)))
        typical = typical_beam(fitted)
        beams = tuple(plane.beam if plane else typical for plane in planes) if planes[1:] else ()
        cubes = {}
        for name, values in stacks.items():
            if name == "pb":
                cubes[name] = SkyCube(np.broadcast_to(values, stacks["dirty"].shape), axes, "")
            elif name in ("model", "model-pbcor", *present[0].extras):
                cubes[name] = SkyCube.of(values, axes, PER_PIXEL)
            elif wanted and name in ("image", "image-pbcor", "error"):
                cubes[name] = SkyCube(values, axes, PER_BEAM, wanted)
            else:
                cubes[name] = SkyCube(values, axes, PER_BEAM, typical, beams)
        if "model" in cubes and isinstance(primary, Mosaic):
            cubes["model"] = replace(cubes["model"], mosaic=primary)
        if (model := present[0].model) and model.terms > 1 and not axes.planes:
            cubes["model"] = replace(cubes["model"], terms=model.images[1:])
            cubes |= _index_maps(present[0], wanted, axes, correction)
        noise = [plane.images.noise if plane else present[0].images.noise * np.nan for plane in planes]
        figures = _figures(cubes, np.concatenate(noise)[:, 0])
        within = {number: plane.derotated for number, plane in enumerate(planes) if plane and plane.derotated}
        linear = {number: one.linear for number, one in within.items() if "model" not in cubes}
        rotations = [one.rotation for one in within.values()]
        maps, totals = polarisation_products(cubes, np.concatenate(noise), store, linear, rotations)
        if (derotated := within.get(0)) and not axes.planes:
            rotation, is_undone = derotated.rotation, derotated.linear is not None
            totals["polarisation"] |= rotation.report(present[0].passband, is_undone)
            maps |= rotation.cubes(axes, typical)
        return cubes | maps, figures | totals


def _taper(text: str) -> Beam:
    """The Gaussian on the sky whose transform is the taper."""
    if "lambda" in text.lower() or "λ" in text:
        fwhm = 2 * np.log(2) / np.pi / BASELINE.parse(text, "--uvtaper")
        return Beam(fwhm, fwhm, 0.0)
    return Beam.parse(text, "--uvtaper")


def _stacks(
    planes: Sequence[Gridded | None],
    axes: Axes,
    beam: Beam | None,
    correction: BeamCorrection | None,
    store: PlaneStore,
) -> dict[str, np.ndarray]:
    """Each product's values, (plane, stokes, y, x)."""
    products: dict[str, np.ndarray] = {}
    for number, (plane, frequency) in enumerate(zip(planes, axes.frequencies, strict=True)):
        if plane:
            products = _products(plane, frequency, beam, axes.grid.cell)
            if correction:
                response = correction.response(
                    plane.passband, plane.model.terms if plane.model else 1, frequency
                )
                products |= corrected_products(products, response)
                if plane.model and isinstance(correction.beam, MosaicMap):
                    products["image-pbcor"] += slope_correction(
                        products["model"], response, beam or plane.beam, axes.grid.cell
                    )
            for name, values in products.items():
                store.put(name, number, values)
            store.release()
    for number in (number for number, plane in enumerate(planes) if not plane):
        for name, values in products.items():
            store.put(name, number, np.full_like(values, np.nan))
    if correction and all(np.isnan(response).all() for response in plane_by_plane(store["pb"])):
        log.warning("The primary beam is below --pblimit in the whole image, so nothing is corrected for it")
    return {name: store[name].reshape(-1, *values.shape[1:]) for name, values in products.items()}


def _products(plane: Gridded, frequency: float, beam: Beam | None, cell: float) -> dict[str, np.ndarray]:
    """With the model at `frequency` in Hz."""
    products, residual = {"dirty": plane.images.dirty, "psf": plane.images.psf}, plane.images.residual
    if plane.model is None or residual is None:
        return products
    if beam is not None and not beam.encloses(plane.beam):
        log.info("The restoring beam is finer than the PSF, so the residual is added at its own resolution")
    model = plane.model.at(frequency)
    added = residual
    if plateaus := [
        one for one in np.ndindex(model.shape[:2]) if has_plateau(plane.images.psf[one], plane.beam, cell)
    ]:
        added = residual.copy()
        for one in plateaus:
            added[one] = in_beam_units(residual[one], plane.images.psf[one], plane.beam, cell)
    image = convolve(model, beam or plane.beam, cell) + _at_resolution(added, plane.beam, beam, cell)
    if (draws := plane.extras.get("draws")) is not None:
        spreads = [
            convolve(one, beam or plane.beam, cell).std(axis=0, ddof=1) for one in np.concatenate(draws)
        ]
        products["error"] = np.reshape(spreads, model.shape)
    return {"model": model} | plane.extras | products | {"image": image, "residual": residual}


def _at_resolution(residual: np.ndarray, own: Beam, beam: Beam | None, cell: float) -> np.ndarray:
    """A residual smoothed from its `own` beam to the restoring one, if that is wider."""
    return smooth(residual, own, beam, cell) if beam is not None and beam.encloses(own) else residual


def _index_maps(
    plane: Gridded, beam: Beam | None, axes: Axes, correction: BeamCorrection | None
) -> dict[str, SkyCube]:
    """The spectral index and its error, from the mean and the slope of the spectrum, each restored."""
    images, cell = plane.images, axes.grid.cell
    assert plane.model and images.residual is not None and images.residual_slope is not None
    residual = _at_resolution(
        np.array([images.residual[:, 0], images.residual_slope]), plane.beam, beam, cell
    )
    restored = convolve(mean_and_slope(plane.model, plane.passband), beam or plane.beam, cell) + residual
    noise = np.array([list(map(robust_rms, term)) for term in residual])
    if beam is None:  # a fit takes some of the noise out of the residual
        noise = np.maximum(noise, np.minimum(images.noise[:, 0], 2 * noise))
    if correction:
        restored[..., np.isnan(correction.response(plane.passband, plane.model.terms, axes.frequency))] = (
            np.nan
        )
    indices = spectral_index(restored, noise, plane.passband, correction)
    maps = zip(("alpha", "alpha-error"), indices, strict=True)
    return {name: replace(SkyCube.of(one[:, None], axes, ""), beam=beam or plane.beam) for name, one in maps}


def _figures(cubes: dict[str, SkyCube], noise: np.ndarray) -> dict[str, Any]:
    image, residual = (cubes.get(name, cubes["dirty"]) for name in ("image", "residual"))
    assert image.beam is not None
    figures = {"beam": image.beam.describe(), "mjd": (image.axes.times / DAY).tolist()}
    if "model" in cubes:
        flux = cubes["model"].fluxes()
        figures |= {"flux": float(np.nanmedian(flux))}
        figures |= {"flux_by_plane" if image.axes.planes else "flux_by_frame": flux.tolist()}
    if "draws" in cubes:
        totals = [one.sum(axis=(1, 2), dtype=float) for one in plane_by_plane(cubes["draws"].values[:, 0])]
        errors = np.std(totals, axis=1, ddof=1)
        figures |= {"flux_error": float(np.nanmedian(errors))}
        figures |= {"flux_error_by_plane" if image.axes.planes else "flux_error_by_frame": errors.tolist()}
    squares = [np.mean(plane**2, dtype=float) for plane in plane_by_plane(residual.values[:, 0])]
    rms, each = float(np.sqrt(np.nanmean(squares))), np.sqrt(squares)
    thermal = float(np.sqrt(np.nanmean(noise**2)))
    if "model" in cubes:  # noise that a fit takes out of the residual is in the model, and so in the image
        figures, rms, each = figures | {"residual_rms": rms}, max(rms, thermal), np.maximum(each, noise)
    if len(each) > 1:
        figures |= {"rms_by_plane" if image.axes.planes else "rms_by_frame": each.tolist()}
    figures |= {"peak": float(np.nanmax(image.peaks())), "rms": rms, "thermal_rms": thermal}
    return figures | ({"rms_over_thermal": rms / thermal} if "model" in cubes else {})
