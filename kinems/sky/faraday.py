"""Faraday rotation of a model's linear polarisation.

    (Q + iU)(x, ν) = Σ_k x_k(x) · ln(ν/ν₀)^k · exp(2i · RM(x) · (λ² − λ₀²))

The x_k are the Q and U of a `SkyModel`, and RM is its `rotation`. A Fourier transform takes one image at a
time, so for any few channels this is first rewritten as a plain series in ln ν.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import factorial

import numpy as np

from kinems.sky.model import Basis, Part, SkyModel
from kinems.units import SPEED_OF_LIGHT

LINEAR = slice(1, 3)  # Q and U among the Stokes parameters
ERROR = 2e-5  # of a series, as a share of the polarised intensity
LARGEST_TURN = 2.0  # radians, either side of a run's middle; beyond it the series' terms cancel too much
MOST_TERMS = 10
SLOWEST = 4.0  # radians for each unit of ln ν; it covers the curvature of λ² too


def wavelength_squared(frequency: np.ndarray | float) -> np.ndarray:
    """λ² in m², of frequencies in Hz."""
    return (SPEED_OF_LIGHT / np.asarray(frequency)) ** 2


def phasor(angle: np.ndarray) -> np.ndarray:
    """exp(i · angle) in single precision, in which it is several times as quick."""
    angle = np.asarray(angle, np.float32)
    found = np.empty(angle.shape, np.complex64)
    found.real, found.imag = np.cos(angle), np.sin(angle)
    return found


def turned(linear: np.ndarray, measure: float, frequency: np.ndarray, reference: float) -> np.ndarray:
    """The visibilities of Q and U, (2, row, chan), behind a screen of this rotation `measure` in rad/m²."""
    if not measure:
        return linear
    angle = 2 * measure * (wavelength_squared(frequency) - wavelength_squared(reference))
    (q, u), cos, sin = linear, np.cos(angle).astype(np.float32), np.sin(angle).astype(np.float32)
    return np.array([cos * q - sin * u, sin * q + cos * u])


def linear_at(model: SkyModel, frequency: float) -> np.ndarray:
    """Q + iU of a still at one frequency in Hz, (y, x) in Jy/pixel."""
    q, u = replace(model, images=model.images[:, :, LINEAR]).at(frequency)[0]
    if model.rotation is None:
        return q + 1j * u
    assert model.basis.reference_frequency
    change = wavelength_squared(frequency) - wavelength_squared(model.basis.reference_frequency)
    return (q + 1j * u) * phasor(2 * change * model.rotation)


def behind(model: SkyModel, measure: float) -> SkyModel:
    """What a still would be without a screen of this rotation `measure` in front of all of it."""
    if not measure:
        return model
    own = np.zeros(model.grid.shape, np.float32) if model.rotation is None else model.rotation
    return replace(model, rotation=own - np.float32(measure))


def runs_of(model: SkyModel, frequency: np.ndarray) -> Iterator[slice]:
    """These ascending channels, in runs that are narrow enough for `as_series`."""
    first, turning = 0, _turning(model)
    while first < len(frequency):
        widest = frequency[first] * np.exp(2 * LARGEST_TURN / turning(frequency[first]))
        end = int(frequency.searchsorted(widest, side="right"))
        yield slice(first, end)
        first = end


def as_series(model: SkyModel, frequency: np.ndarray) -> SkyModel:
    """A still's Q and U alone, with no `rotation`, as a series that holds in these ascending channels."""
    if model.rotation is None:
        return replace(model, images=model.images[:, :, LINEAR], parts=())
    middle, half = np.sqrt(frequency[0] * frequency[-1]), np.log(frequency[-1] / frequency[0]) / 2
    turn = _turning(model)(frequency[0]) * half
    count = next((n for n in range(1, MOST_TERMS) if 2 * (turn / 2) ** n / factorial(n) < ERROR), MOST_TERMS)
    nodes = half * np.polynomial.chebyshev.chebpts1(count)
    nodes = np.log(frequency / middle) if len(frequency) <= count else nodes
    powers = np.arange(len(nodes))
    to_terms = np.linalg.inv((nodes[:, None] / (half or 1)) ** powers) / (half or 1) ** powers[:, None]
    terms = np.tensordot(to_terms, [linear_at(model, middle * np.exp(node)) for node in nodes], 1)
    images = np.stack([terms.real, terms.imag], axis=1, dtype=model.images.real.dtype.type)[:, None]
    return replace(model, images=images, basis=Basis(reference_frequency=middle), rotation=None, parts=())


def _turning(model: SkyModel) -> Callable[[float], float]:
    """How fast Q + iU may change at a frequency, in radians for each unit of ln ν.

    A series whose terms grow as r^k / k! changes as one that turns at the rate r.
    """
    largest = 0.0 if model.rotation is None else float(abs(model.rotation).max())
    flux, *higher = abs(model.images[:, 0, LINEAR]).sum(axis=(1, 2, 3), dtype=float)
    rates = [(factorial(k) * one / (flux or 1)) ** (1 / k) for k, one in enumerate(higher, 1)]
    return lambda frequency: float(4 * largest * wavelength_squared(frequency) + max([SLOWEST, *rates]))


def with_rotating(model: SkyModel, rotating: SkyModel) -> SkyModel:
    """A still whose Q and U are those of a `rotating` one.

    Its own images hold them at ν₀. One part takes that out again, and another adds the rotating sky.
    """
    images, middle = model.images.copy(), rotating.images[:1]
    images[:, :, LINEAR] = 0
    images[:1, :, LINEAR] = middle[:, :, LINEAR]
    parts = Part("spectrum", SkyModel(model.grid, -middle), 0), Part("spectrum", rotating, 0)
    return replace(model, images=images, parts=parts)
