"""What a fit minimises."""

from dataclasses import dataclass
from functools import partial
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
from kinems.solvers.kine.training.prior import Prior

MOST_SMOOTHING = 5.0
SHORT_SHARE = 0.05  # of the samples


class Evidence(NamedTuple):
    """Some frames' data, in units of each one's estimated flux. Every leaf starts with a frame axis."""

    operator: Operator
    terms: dict[str, Terms]
    gains: GainProblem | None  # if gains are fitted with the image
    polarised: list[Terms]  # the complex visibilities of each Stokes parameter after I
    short: Any  # (sample,), the squared SNR of the shortest baselines, and 0 for the others
    thermal: Any  # the reduced χ² that thermal noise alone would give, with the noise budget in the errors

    def excess(self, chi2: Array) -> Array:
        """Each frame's χ² over what thermal noise would give."""
        return chi2 / self.thermal


@dataclass(frozen=True)
class DataModel:
    """How samples become evidence."""

    products: tuple[str, ...]
    fit_gains: bool
    gain_error: float
    noise_budget: tuple[float, ...]  # for each Stokes parameter
    steady_share: float = 0.0  # of the gains' variance, common to a station's whole frame
    polarised: bool = False

    def evidence(self, frames: list[Samples], grid: ImageGrid, threads: int | None) -> Evidence:
        operator = fastest_operator(grid, stacked([frame.uvw for frame in frames], single=False), threads)
        return Evidence(operator, *stacked([self._measurements(frame) for frame in frames]))

    def _measurements(self, thermal: Samples) -> tuple:
        samples = thermal.with_noise_budget(self.noise_budget)
        others = range(1, samples.vis.shape[1]) if self.polarised else ()

        return (
            {name: measure(name, samples, self.gain_error) for name in self.products},
            gain_problem(samples, self.gain_error, self.steady_share) if self.fit_gains else None,
            [measure("vis", samples, 0.0, stokes) for stokes in others],
            samples.snr**2 * (samples.length <= np.quantile(samples.length, SHORT_SHARE)),
            np.mean((thermal.sigma[:, 0] / samples.sigma[:, 0]) ** 2),
        )


class Misfit(NamedTuple):
    """Summed χ² and degrees of freedom, each (frame,), by data product."""

    chi2: dict[str, Array]
    freedom: dict[str, Array]
    gains: Array  # (frame,), the χ² of their prior
    unseen: Array  # (frame,), ln of the flux over the shortest baselines' amplitude, times their SNR

    def by_frame(self) -> Array:
        return sum(self.chi2.values()) / jnp.maximum(sum(self.freedom.values()), 1)

    def reduced(self, name: str) -> Array:
        return (self.chi2[name] + self.gains * (name == "vis")).sum() / jnp.maximum(
            self.freedom[name].sum(), 1
        )


def compare(images: Array, evidence: Evidence, log_gains: Array, gain_steps: int = 2) -> tuple[Misfit, Array]:
    """Images (frame, stokes, y, x) against the evidence; also the gains, improved if they are fitted."""
    return jax.vmap(partial(_compare_frame, gain_steps))(images, evidence, log_gains)


def _compare_frame(
    gain_steps: int, images: Array, evidence: Evidence, log_gains: Array
) -> tuple[Misfit, Array]:
    model, *polarised = map(evidence.operator.forward, images)
    found = {name: misfit(name, terms, model) for name, terms in evidence.terms.items()}
    strain = jnp.zeros(())
    if evidence.gains is not None:
        ratio = log_misfit(evidence.gains, model)
        # χ² is stationary in the solved gains, so no gradient need pass through them.
        log_gains = solve_gains(evidence.gains, jax.lax.stop_gradient(ratio), log_gains, gain_steps)
        found["vis"] = gain_misfit(evidence.gains, ratio, log_gains)
        strain = prior_misfit(evidence.gains, log_gains)
    if evidence.polarised:
        parts = [misfit("vis", terms, vis) for terms, vis in zip(evidence.polarised, polarised, strict=True)]
        found["polarised vis"] = jax.tree.map(lambda *sums: sum(sums), *parts)
    chi2, freedom = ({name: pair[part] for name, pair in found.items()} for part in (0, 1))
    power = evidence.short.sum() + FLOOR
    seen = evidence.short @ (model.real**2 + model.imag**2) / power + FLOOR
    return Misfit(
        chi2, freedom, strain, jnp.sqrt(power) * jnp.log(images[0].sum() / jnp.sqrt(seen))
    ), log_gains


def loss(frames: Frames, fit: Misfit, evidence: Evidence, prior: Prior, published: bool) -> Array:
    """Data products count equally. Unless `published`, χ² enters by its logarithm: its scale is unknown."""
    # A misfit above the thermal noise is systematic. It does not average down, so it must not shape the sky.
    excess = jax.lax.stop_gradient(evidence.excess(fit.by_frame())).clip(1, MOST_SMOOTHING)
    penalty = prior.penalty(frames, jnp.array(list(fit.freedom.values())).sum(), excess, fit.unseen)
    total = sum(map(fit.reduced, fit.chi2))
    if published:
        return total + penalty + ((1 - prior.free_flux) * (frames.flux - 1) ** 2).mean()
    # Without the floor, sparse data would reward fitting the noise without bound.
    return jnp.log(total / len(fit.chi2) + 0.3 * evidence.thermal.mean()) + penalty
