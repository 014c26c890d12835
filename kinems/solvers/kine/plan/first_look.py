"""A first look at the data: whether they are sparse or calibrated, and how wide the sky is."""

import numpy as np

from kinems.measurement.resolution import PIXELS_PER_FRINGE, choose_cell, size_to_cover
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.preparation import Prepared, Preparer, in_units_of, short_baseline_flux
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.model.window import emission_bounds
from kinems.solvers.kine.plan import start
from kinems.solvers.kine.plan.coarse_images import CoarseImage, coarse_images
from kinems.solvers.kine.plan.spectral_terms import passband_of, terms_that_matter
from kinems.units import ANGLE

COARSE_PIXELS_PER_FRINGE = 2.5
WIDEST_SEARCH = 64  # fringes
SMALLEST_DEFAULT_SIZE, LARGEST_DEFAULT_SIZE = 48, 320
SEARCHED_EPOCHS = 6
WEAKEST_FOR_GAINS = 3.0  # median SNR; below it, self-calibration makes a source out of noise


class FirstLook(Preparer):
    def choose_grid(self) -> ImageGrid:
        census, centre = self.observation.census, self.observation.visibilities.source.centre
        options, choices = self.options, self.job.choices
        if options.size:
            return ImageGrid(options.size, choose_cell(census, options, choices), centre)
        width = min(WIDEST_SEARCH / census.uv_max, 1.0)
        prepared = self.prepare(width / 2)  # a search can bear more smearing
        epochs = self.unit_epochs(prepared)
        if self.is_sparse(epochs):
            wanted, why = 2.5 * self.source_width(epochs), "2.5 times the source's width on short baselines"
        else:
            width = min(width, max(3 / np.quantile(prepared.samples.length, 0.02), 16 / census.uv_max))
            searched = [
                epochs[int(i)] for i in np.unique(np.linspace(0, len(epochs) - 1, SEARCHED_EPOCHS).round())
            ]
            coarse_grid, coarse = self.image_coarsely(searched, width, self.trusted(searched) is not None)
            farthest = abs(emission_bounds(np.array([one.image for one in coarse]), coarse_grid)).max()
            wanted = 3.2 * farthest + 6 / census.uv_max
            why = f"a quick image finds emission out to {ANGLE.format(farthest, 2)}"
        # A field only a few fringes wide can afford finer pixels.
        per_fringe = int(np.clip(SMALLEST_DEFAULT_SIZE / (wanted * census.uv_max), PIXELS_PER_FRINGE, 10))
        cell = choose_cell(census, options, choices, per_fringe)
        size = choices.record(
            "size", size_to_cover(wanted, cell, SMALLEST_DEFAULT_SIZE, LARGEST_DEFAULT_SIZE), why
        )
        return ImageGrid(size, cell, centre)

    def unit_epochs(self, prepared: Prepared) -> list[Samples]:
        return [in_units_of(epoch, short_baseline_flux(epoch)) for epoch in prepared.by_epoch()]

    def is_sparse(self, epochs: list[Samples]) -> bool:
        """Whether most epochs have few stations and no core. A wide band is judged by its upper half."""
        if not self.observation.census.is_vlbi:
            return False
        if self.has_wide_band(epochs):
            upper = [
                one[one.frequency >= np.sqrt(one.frequency.min() * one.frequency.max())] for one in epochs
            ]
            epochs = [in_units_of(one, short_baseline_flux(one)) for one in upper]
        return np.mean([start.is_sparse_and_resolved(epoch) for epoch in epochs]).item() >= 0.5

    def source_width(self, epochs: list[Samples]) -> float:
        return float(np.median([start.gaussian_width(epoch) for epoch in epochs]))

    def image_coarsely(
        self, epochs: list[Samples], width: float, trust: bool
    ) -> tuple[ImageGrid, list[CoarseImage]]:
        self.job.progress("Making coarse images", 0, None)
        fringes = width * max(epoch.length.max() for epoch in epochs)
        size = max(16, 8 * round(fringes * COARSE_PIXELS_PER_FRINGE / 8))
        coarse = ImageGrid(size, width / size)
        return coarse, coarse_images(epochs, coarse, trust, self.terms, self.options.threads)

    def has_wide_band(self, epochs: list[Samples]) -> bool:
        """Whether a spectrum is asked for, or could matter."""
        passbands = (passband_of(epoch, epoch.sigma[:, 0] ** -2.0) for epoch in epochs)
        return (self.terms or max(map(terms_that_matter, passbands))) > 1

    def trusted(self, epochs: list[Samples]) -> str | None:
        """Why the data are taken as calibrated without a test, if they are."""
        if self.options.gains != "auto":
            return "as asked" if self.options.gains == "none" else None
        if not self.observation.census.is_vlbi:
            return "a connected array is taken as calibrated"
        return None if is_bright(epochs) else "the source is too faint to solve for gains"

    def could_calibrate(self, epochs: list[Samples]) -> bool:
        """Whether gains may be tried if a fit without them fails."""
        census = self.observation.census
        return (
            self.options.gains == "auto" and is_bright(epochs) and (census.is_vlbi or not census.is_snapshot)
        )


def is_bright(epochs: list[Samples]) -> bool:
    return bool(np.median(np.concatenate([epoch.snr for epoch in epochs])) >= WEAKEST_FOR_GAINS)
