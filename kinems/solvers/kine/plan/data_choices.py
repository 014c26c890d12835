"""Choosing the data products, the treatment of gains and the errors of a fit."""

import logging
from dataclasses import dataclass

import numpy as np

from kinems.errors import InputError
from kinems.solvers.kine.data.data_products import PRODUCTS, measure, parse_products
from kinems.solvers.kine.data.preparation import Prepared
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.model.spectrum import Spectrum
from kinems.solvers.kine.plan.coarse_images import CoarseImage
from kinems.solvers.kine.plan.first_look import FirstLook
from kinems.solvers.kine.plan.spectral_terms import terms_that_matter
from kinems.solvers.kine.training.objective import DataModel
from kinems.units import FREQUENCY

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataChooser:
    look: FirstLook

    def choose(
        self,
        prepared: Prepared,
        coarse: list[CoarseImage],
        sparse: bool,
        doubt: str | None,
        spectrum: Spectrum,
    ) -> tuple[DataModel, str]:
        """The data model, and how gains are treated."""
        products, gains = self._products_and_gains(prepared.samples, coarse, doubt)
        _require_terms(products, gains, prepared)
        if self.look.options.gain_error and gains == "none" and not {"amp", "logamp"} & set(products):
            cause = f"With --gains none, {','.join(products)} would ignore --gain-error"
            raise InputError(cause, "Leave one of them out, or add amp to --data-products")
        gain_error, budget = self._gain_error(coarse, sparse, gains), self._noise_budget(prepared.samples)
        return DataModel(products, gains == "fit", gain_error, budget, spectrum, _steady_share(coarse)), gains

    def spectrum(self, prepared: Prepared, coarse: list[CoarseImage]) -> Spectrum:
        """With the terms that the user gave, or else those that any epoch shows."""
        options, choices, terms = self.look.options, self.look.job.choices, self.look.terms
        indices = [one.index for one in coarse if one.index is not None]
        most = max(len(np.unique(frame.frequency)) for frame in prepared.samples.by_frame())
        if terms is None:
            terms = min(most, max((one.terms for one in coarse), default=1))
            why = f"a quick image shows {'a spectrum' if terms > 1 else 'no spectrum'} across the band"
            choices.record("nterms", terms, why if indices else None)
        elif terms > most:
            cause = (
                f"--nterms {terms} needs as many frequencies in one frame, and no frame has more than {most}"
            )
            raise InputError(cause, "Lower --nterms, or join bands from several days with --frames all")
        wide = terms_that_matter(self.look.observation.census.passband) > 1
        if (
            wide
            and self.look.terms is None
            and len(prepared.frames) > 1
            and not self.look.has_wide_band(prepared.by_epoch())
        ):
            log.warning("The frames are at different frequencies; --frames all would join them in a spectrum")
        reference = options.reffreq or FREQUENCY.format(self.look.observation.census.passband.middle, 6)
        if terms > 1 and options.reffreq is None:
            choices.record("reffreq", reference, "the band's weighted middle")
        index = float(np.median(indices)) if indices and terms > 1 else 0.0
        return Spectrum.across(
            prepared.samples.frequency, terms, FREQUENCY.parse(reference, "--reffreq"), index
        )

    def _products_and_gains(
        self, samples: Samples, coarse: list[CoarseImage], doubt: str | None
    ) -> tuple[tuple[str, ...], str]:
        options, choices = self.look.options, self.look.job.choices
        products = parse_products(options.data_products) if options.data_products else None
        gains = options.gains
        if gains == "auto":
            unsound = sum(not one.calibrated for one in coarse)
            where = f" in {unsound} of {len(coarse)} epochs" * (len(coarse) > 1)
            why = self.look.trusted([samples]) or "station gains would explain no more than noise"
            if unsound:
                lost = not all(one.coherent for one in coarse)
                why = (
                    "the phases are not calibrated"
                    if lost
                    else f"station gains explain much of the misfit{where}"
                )
            joint = "vis" in products if products else options.recipe == "fast"
            gains = ("fit" if joint else "selfcal") if unsound or doubt else "none"
            if not self.look.phases:  # with a cube's shared phases, no other value would repeat the run
                choices.record("gains", gains, doubt or why)
        if products is None:
            products = parse_products("cphase,logcamp,logamp" if gains == "selfcal" else "vis")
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

    def _gain_error(self, coarse: list[CoarseImage], sparse: bool, gains: str) -> float:
        if self.look.options.gain_error is not None:
            return self.look.options.gain_error
        if gains == "none":
            return self.look.job.choices.record("gain_error", 0.0)
        if sparse:
            return self.look.job.choices.record("gain_error", 0.15, "too few stations to measure it")
        scatter = np.clip(np.sqrt(np.mean([one.gain_scatter**2 for one in coarse])), 0.01, 0.3)
        return self.look.job.choices.record(
            "gain_error", round(float(scatter), 3), "the scatter in a quick self-calibration"
        )

    def _noise_budget(self, samples: Samples) -> tuple[float, ...]:
        """Stokes V also carries the scatter of V/I, which unequal gains of the two hands dominate."""
        stokes = self.look.observation.visibilities.stokes
        budgets = dict.fromkeys(stokes, self.look.options.noise_budget)
        strong = samples[(samples.snr > 10) & np.isfinite(samples.sigma[:, -1])]
        if "V" in stokes and len(strong):
            ratio = strong.vis[:, -1] / strong.vis[:, 0]
            excess = np.var(ratio) / 2 - np.mean((strong.sigma[:, -1] / strong.amplitude) ** 2)
            budgets["V"] = float(np.sqrt(budgets["V"] ** 2 + max(excess, 0)))
        return tuple(budgets.values())


def _steady_share(coarse: list[CoarseImage]) -> float:
    """The share of the gains' variance that holds for a whole epoch."""
    total, drift = sum(one.gain_scatter**2 for one in coarse), sum(one.gain_drift**2 for one in coarse)
    return round(float(np.clip(1 - drift / total, 0, 0.97)), 2) if total else 0.0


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
