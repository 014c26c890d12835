"""What a fit minimises."""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.measurement.differentiable import Operator, fastest_operator
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.data_products import FLOOR, Terms, measure, misfit
from kinems.solvers.kine.data.gains import (
    GainProblem,
    gain_misfit,
    gain_problem,
    log_misfit,
    prior_misfit,
    solve_gains,
)
from kinems.solvers.kine.data.padding import stacked
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.model.architecture import Frames
from kinems.solvers.kine.model.spectrum import Spectrum
from kinems.solvers.kine.training.position import Anchor
from kinems.solvers.kine.training.prior import Prior

MOST_SMOOTHING = 5.0
SHORT_SHARE = 0.05  # of the samples


class FitData(NamedTuple):
    """Some frames' data, in units of each one's estimated flux. Every leaf starts with a frame axis."""

    operator: Operator
    nodes: Any  # (node,), the values of ln(ν/ν₀) at which the field is evaluated
    interpolation: Any  # (node, sample), the weight of each of those images in a sample
    terms: dict[str, Terms]
    gains: GainProblem | None  # if gains are fitted with the image
    anchor: Anchor | None  # if the recorded phases must hold the position that gains leave free
    polarised: list[Terms]  # the complex visibilities of each Stokes parameter after I
    short: Any  # (sample,), the squared SNR of the shortest baselines, and 0 for the others
    thermal: Any  # the reduced χ² that thermal noise alone would give, with the noise budget in the errors

    def excess(self, chi2: Array) -> Array:
        """Each frame's χ² over what thermal noise would give."""
        return chi2 / self.thermal


@dataclass(frozen=True)
class DataModel:
    """Which data products are fitted, and with what errors."""

    products: tuple[str, ...]
    fit_gains: bool
    gain_error: float
    noise_budget: tuple[float, ...]  # for each Stokes parameter
    spectrum: Spectrum
    steady_share: float = 0.0  # of the gains' variance, common to a station's whole frame
    polarised: bool = False
    anchored: bool = False  # gains leave the position free, but the recorded phases give it

    def fit_data(self, versions: list[Samples], grid: ImageGrid, threads: int | None) -> list[FitData]:
        """For versions of the samples that differ only in their weights. One compiled step fits them all."""
        frames = versions[0].by_frame()
        operator = fastest_operator(grid, stacked([frame.uvw for frame in frames], single=False), threads)
        whole = stacked(
            [self._measurements(frame, grid.cell) for one in versions for frame in one.by_frame()]
        )
        return [
            FitData(operator, *jax.tree.map(itemgetter(slice(start, start + len(frames))), whole))
            for start in range(0, len(versions) * len(frames), len(frames))
        ]

    def _measurements(self, thermal: Samples, cell: float) -> tuple:
        samples = thermal.with_noise_budget(self.noise_budget)
        others = range(1, samples.vis.shape[1]) if self.polarised else ()
        interpolation = self.spectrum.interpolation(samples.frequency)
        # Each band has shortest baselines of its own, and can hide flux from them.
        length = samples.length / samples.frequency if self.spectrum.terms > 1 else samples.length
        used = np.isfinite(samples.sigma[:, 0])
        return (
            np.array(self.spectrum.nodes),
            interpolation,
            {name: measure(name, samples, self.gain_error) for name in self.products},
            gain_problem(samples, self.gain_error, self.steady_share) if self.fit_gains else None,
            Anchor.of(samples, cell, self.spectrum.powers(samples.frequency)) if self.anchored else None,
            [measure("vis", samples, 0.0, stokes) for stokes in others],
            samples.snr**2 * (length <= np.quantile(length, SHORT_SHARE)),
            np.mean((thermal.sigma[used, 0] / samples.sigma[used, 0]) ** 2),
        )


class Misfit(NamedTuple):
    """Summed χ² and degrees of freedom, each (frame,), by data product."""

    chi2: dict[str, Array]
    freedom: dict[str, Array]
    gains: Array  # (frame,), the χ² of their prior
    unseen: Array  # (frame,), ln of the flux over the shortest baselines' amplitude, times their SNR
    displaced: Array  # (frame,), the cost of lying away from where the recorded phases put the source

    def by_frame(self) -> Array:
        return sum(self.chi2.values()) / jnp.maximum(sum(self.freedom.values()), 1)

    def reduced(self, name: str) -> Array:
        return (self.chi2[name] + self.gains * (name == "vis")).sum() / jnp.maximum(
            self.freedom[name].sum(), 1
        )


def compare(images: Array, data: FitData, log_gains: Array, gain_steps: int = 2) -> tuple[Misfit, Array]:
    """Images (frame, node, stokes, y, x) against the data; also the gains, improved if they are fitted."""
    return jax.vmap(partial(_compare_frame, gain_steps))(images, data, log_gains)


def _compare_frame(gain_steps: int, images: Array, data: FitData, log_gains: Array) -> tuple[Misfit, Array]:
    def seen(at_nodes: Array) -> Array:
        return (data.interpolation * jnp.array(list(map(data.operator.forward, at_nodes)))).sum(axis=0)

    model, *polarised = map(seen, images.swapaxes(0, 1))
    found = {name: misfit(name, terms, model) for name, terms in data.terms.items()}
    strain = jnp.zeros(())
    if data.gains is not None:
        ratio = log_misfit(data.gains, model)
        # χ² is stationary in the solved gains, so no gradient need pass through them.
        log_gains = solve_gains(data.gains, jax.lax.stop_gradient(ratio), log_gains, gain_steps)
        found["vis"] = gain_misfit(data.gains, ratio, log_gains)
        strain = prior_misfit(data.gains, log_gains)
    if data.polarised:
        parts = [misfit("vis", terms, vis) for terms, vis in zip(data.polarised, polarised, strict=True)]
        found["polarised vis"] = jax.tree.map(lambda *sums: sum(sums), *parts)
    chi2, freedom = ({name: pair[part] for name, pair in found.items()} for part in (0, 1))
    power = data.short.sum() + FLOOR
    flux = jnp.maximum(images[:, 0].sum(axis=(1, 2)) @ data.interpolation, 1e-6)  # at each sample's frequency
    unseen = (
        -0.5
        * jnp.sqrt(power)
        * jnp.log(data.short @ ((model.real**2 + model.imag**2) / flux**2) / power + FLOOR)
    )
    displaced = jnp.zeros(()) if data.anchor is None else data.anchor.cost(model)
    return Misfit(chi2, freedom, strain, unseen, displaced), log_gains


def loss(frames: Frames, fit: Misfit, data: FitData, prior: Prior, published: bool) -> Array:
    """Data products count equally. Unless `published`, χ² enters by its logarithm: its scale is unknown."""
    # A misfit above the thermal noise is systematic. It does not average down, so it must not shape the sky.
    excess = jax.lax.stop_gradient(data.excess(fit.by_frame())).clip(1, MOST_SMOOTHING)
    total = sum(map(fit.reduced, fit.chi2))
    # Beside ln χ², a cost weighs χ² times as much. That of haze would then put out real emission, which
    # the shortest baselines resolve, before the fit had found that the data demand it.
    settled = 1 / jax.lax.stop_gradient(jnp.maximum(total / len(fit.chi2), 1))
    freedom = jnp.array(list(fit.freedom.values())).sum()
    if prior.knots is not None:  # so would a jet's roughness, which stalls the fit while its knots sharpen
        excess *= settled
    penalty = prior.penalty(frames, freedom, excess, settled * fit.unseen, data.nodes)
    scatter = jax.lax.stop_gradient(jnp.maximum(fit.by_frame(), data.thermal))
    penalty += prior.undetected(frames, scatter) / freedom
    penalty += fit.displaced.mean() * (jax.lax.stop_gradient(total) if published else 1)
    if published:
        return total + penalty + ((1 - prior.free_flux) * (frames.flux - 1) ** 2).mean()
    # Without the floor, sparse data would reward fitting the noise without bound.
    return jnp.log(total / len(fit.chi2) + 0.3 * data.thermal.mean()) + penalty
