"""The quantities that kine can fit, each with its value and its error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kinems.errors import InputError
from kinems.options import DATA_PRODUCTS
from kinems.solvers.kine.data.closures import QUADRANGLE, TRIANGLE, ClosureKind, independent_closures
from kinems.solvers.kine.data.samples import Samples

WEAKEST_SNR = 2.0  # below it, phases and logarithms are far from Gaussian
FLOOR = 1e-12  # on |V|², for fluxes near 1: a smooth start image underflows on long baselines


def _power(vis: Any) -> Any:
    return vis.real**2 + vis.imag**2 + FLOOR


def _log_amplitude(vis: Any, members: Any) -> Any:
    """The signed sum of log amplitudes over one baseline, or over a quadrangle's four."""
    xp = vis.__array_namespace__()
    signs = np.array(QUADRANGLE.signs[: members.shape[-1]], np.float32)
    return (0.5 * xp.log(_power(vis)))[members] @ signs


def _amplitude(vis: Any, members: Any) -> Any:
    return vis.__array_namespace__().exp(_log_amplitude(vis, members))


def phasor(vis: Any) -> Any:
    """V / |V|, or 0 where V vanishes."""
    return vis * _power(vis) ** -0.5


def _closure_phasor(vis: Any, members: Any) -> Any:
    """exp(i × closure phase). The squared distance between two of them is 2(1 − cos Δ)."""
    unit = phasor(vis)[members]
    return unit[:, 0] * unit[:, 1] * unit[:, 2].conj()


@dataclass(frozen=True)
class DataProduct:
    """`value` maps visibilities (sample,) and members (term, baseline) to (term,), in NumPy or JAX."""

    value: Callable[[Any, Any], Any]
    closure: ClosureKind | None = None
    relative: bool = True  # its error is that of ln V, not multiplied by the value
    degrees: int = 1  # of freedom in each term


PRODUCTS = {
    "vis": DataProduct(lambda vis, members: vis[members[:, 0]], relative=False, degrees=2),
    "amp": DataProduct(_amplitude, relative=False),
    "logamp": DataProduct(_log_amplitude),
    "cphase": DataProduct(_closure_phasor, TRIANGLE),
    "camp": DataProduct(_amplitude, QUADRANGLE, relative=False),
    "logcamp": DataProduct(_log_amplitude, QUADRANGLE),
}


def parse_products(text: str) -> tuple[str, ...]:
    names = text.lower().replace(",", " ").split()
    if not names or not set(names) <= set(DATA_PRODUCTS):
        raise InputError(f"--data-products {text!r} is not known", f"Choose any of {','.join(DATA_PRODUCTS)}")
    return tuple(name for name in DATA_PRODUCTS if name in names)


class Terms(NamedTuple):
    """One frame's measurements of one data product. Padding has zero precision."""

    members: Any  # (term, baseline), indices of samples
    value: Any  # (term,)
    precision: Any  # (term,), 1/σ²


def measure(name: str, samples: Samples, gain_error: float, stokes: int = 0) -> Terms:
    """The terms of one frame. Amplitudes also carry `gain_error` for each of two stations."""
    product, vis, sigma = PRODUCTS[name], samples.vis[:, stokes], samples.sigma[:, stokes]
    if name == "vis":
        return Terms(np.arange(len(vis))[:, None], vis, sigma**-2.0)
    if name == "amp":
        amplitude = np.sqrt(np.maximum(abs(vis) ** 2 - sigma**2, 0))  # less the noise's bias
        return Terms(
            np.arange(len(vis))[:, None], amplitude, 1 / (sigma**2 + 2 * (gain_error * amplitude) ** 2)
        )
    strong = samples.snr > WEAKEST_SNR
    if product.closure is None:
        members, variance = np.flatnonzero(strong)[:, None], 2 * gain_error**2
    else:
        members, variance = independent_closures(samples, product.closure, strong), 0.0
    value = product.value(vis, members)
    variance = variance + (samples.snr[members] ** -2.0).sum(axis=1)
    return Terms(members, value, 1 / (variance if product.relative else variance * value**2))


def misfit(name: str, terms: Terms, model: Any) -> tuple[Any, Any]:
    """One frame's summed χ² against the model's visibilities, and its degrees of freedom."""
    product = PRODUCTS[name]
    residual = product.value(model, terms.members) - terms.value
    total = (terms.precision * (residual.real**2 + residual.imag**2)).sum()
    return total, product.degrees * (terms.precision > 0).sum().astype(total.dtype)
