"""From coordinates and weights to images: the neural field itself.

A network maps (x, y, t) to ln I, to the polarised fractions m, and to the coefficients c_k of a spectrum:

    (I, Q, U, V)(x, y, t, ν) = I(x, y, t) · exp(Σ_k c_k(x, y, t) · ln(ν/ν₀)^k) · (1, m_Q, m_U, m_V)

In a video of a jet it is also given r − v t r/|r|, where r is the offset from the core and v a fitted speed.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kinems.solvers.kine.model.network import Network
from kinems.solvers.kine.model.sampling import Sampling

LOG_GAIN = 3.0  # nats of intensity for each unit of output
SMOOTH_PIXELS = 25.0  # a unit of the plain coordinates
SPECTRAL_REACH = 4.0  # how far a pixel's c_k may lie from a middle value
CORE_RADIUS = 2.0  # pixels; beyond it the stretched coordinates are logarithmic
FLOW_PIXELS = 18.0  # a unit of the coordinates that travel with a jet
SPEED_GAIN = 2.0  # the speed must be found before the network learns to do without it
SLOW_TIME = 0.2  # beside them time counts for less, so that the network prefers motion to other change


class Placement(NamedTuple):
    """Where and when a field is evaluated."""

    sampling: Sampling
    core: Any  # (2,), the pixel (y, x) about which coordinates are stretched
    phase: Any  # (frame,), time from 0 at the segment's first frame to 1 at its last
    steady: Any  # (frame,), the most of each frame's flux that a static field may hold
    spectrum: Any  # (frame, term − 1), each c_k averaged over the image with the intensity as weight


class Frames(NamedTuple):
    """In units of each frame's estimated flux."""

    log_shape: Array  # (frame, y, x), the logarithm of an image that sums to 1
    flux: Array  # (frame,)
    fractions: Array  # (frame, stokes − 1, y, x), polarised over total intensity
    static: Array  # (frame, y, x), the static field's part of that unit sum; 0 without one
    spectrum: Array  # (frame, term − 1, y, x), the coefficients c_k

    def stokes(self) -> Array:
        """At ν₀, (frame, stokes, y, x)."""
        return self._with_polarisation(self._intensity)

    def at(self, log_ratio: Array) -> Array:
        """At the values (frame, node) of ln(ν/ν₀): (frame, node, stokes, y, x)."""
        intensity, factors = self._intensity, jnp.unstack(jnp.exp(self._exponent(log_ratio)), axis=1)
        return jnp.stack([self._with_polarisation(intensity * one) for one in factors], axis=1)

    @property
    def _intensity(self) -> Array:
        return self.flux[:, None, None] * jnp.exp(self.log_shape)

    def _with_polarisation(self, intensity: Array) -> Array:
        """Plane by plane: the gradient of a broadcast is a sum across planes, which XLA does slowly."""
        return jnp.stack([intensity, *(intensity * one for one in jnp.unstack(self.fractions, axis=1))], 1)

    def log_shape_at(self, log_ratio: Array) -> Array:
        """`log_shape` at one value (frame,) of ln(ν/ν₀)."""
        if not self.spectrum.shape[1]:
            return self.log_shape
        return _normalised(self.log_shape + self._exponent(log_ratio[:, None])[:, 0])[0]

    def _exponent(self, log_ratio: Array) -> Array:
        """ln(I(ν) / I(ν₀)), (frame, node, y, x)."""
        exponent = jnp.zeros((*log_ratio.shape, 1, 1))
        for k in range(self.spectrum.shape[1]):
            exponent += log_ratio[..., None, None] ** (k + 1) * self.spectrum[:, None, k]
        return exponent


@dataclass(frozen=True)
class Architecture:
    """`published` selects the paper's coordinates, batch norm and output functions."""

    size: int
    width: int
    depth: int
    polarisation: str = ""  # the Stokes parameters after I
    octaves: int = 0  # of the time encoding
    stretched: bool = False  # adds coordinates that magnify the core
    static: bool = False  # adds a second network, without time
    published: bool = False
    terms: int = 1  # of the spectrum: 1 is flat, 2 a power law
    flowing: bool = False  # adds coordinates that travel out from the core, at a fitted speed

    def initial_variables(self, seed: int, frames: int) -> dict[str, Any]:
        rng, space = np.random.default_rng(seed), 2 + 3 * self.stretched
        dynamic, statistics = self._network().initial(rng, space + 1 + 2 * self.octaves + 2 * self.flowing)
        params = {"dynamic": dynamic, "log_flux": np.zeros((frames, 1), np.float32)}
        if self.terms > 1:
            params["spectrum"] = np.zeros((frames, self.terms - 1), np.float32)
        if self.flowing:
            params["speed"] = np.zeros((1, 1), np.float32)
        if self.static:
            params["static"] = self._static_network().initial(rng, space)[0]
            params["share"] = np.full((1, 1), 0.5, np.float32)
        return {"params": params, "statistics": statistics}

    def outputs(
        self, variables: dict[str, Any], placement: Placement, training: bool = False
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        """Raw outputs at the sampled points, and the batch statistics, which are frozen unless `training`."""
        params = variables["params"]
        space, both = self._coordinates(placement, params.get("speed"))
        values, statistics = self._network().apply(
            params["dynamic"], both.reshape(len(both), -1), None if training else variables.get("statistics")
        )
        outputs = {"dynamic": values.T.reshape(*both.shape[1:], -1), "log_flux": params["log_flux"][:, 0]}
        if self.terms > 1:
            outputs["dynamic"], outputs["spectral"] = jnp.split(
                outputs["dynamic"], [len(values) + 1 - self.terms], axis=-1
            )
        if "log_mask" in variables:
            outputs["log_mask"] = variables["log_mask"]
        if self.static:
            outputs["static"] = self._static_network().apply(params["static"], space)[0][0]
            outputs["share"] = jax.nn.sigmoid(LOG_GAIN * params["share"][0, 0])
        return outputs, statistics

    def moved(self, params: dict[str, Any], pixels: np.ndarray) -> dict[str, Any]:
        """The weights that move a fast field by (y, x) `pixels`, if its core moves too.

        The plain coordinates enter the first layer linearly, so its bias takes up the move.
        """
        first = np.array(params["dynamic"]["first"])
        first[-1] -= pixels / SMOOTH_PIXELS @ first[:2]
        return params | {"dynamic": params["dynamic"] | {"first": first}}

    def log_intensity(self, output: Array) -> Array:
        """Absolute if `published`; otherwise up to a constant, which `frames` removes."""
        return jnp.log(jax.nn.softplus(output - 10) + 1e-30) if self.published else LOG_GAIN * output

    def frames(self, outputs: dict[str, Array], placement: Placement, polarised: bool = True) -> Frames:
        def image(values: Array) -> Array:
            return placement.sampling.expand(values, self.size)

        def log_image(values: Array) -> Array:
            return image(values) + outputs.get("log_mask", 0.0)

        log_shape, log_total = _normalised(
            jax.vmap(log_image)(self.log_intensity(outputs["dynamic"][..., 0]))
        )
        flux = jnp.exp(log_total if self.published else outputs["log_flux"])
        static = jnp.zeros_like(log_shape)
        if self.static:
            share = (outputs["share"] * placement.steady)[:, None, None]
            log_static = jnp.log(share) + _normalised(log_image(LOG_GAIN * outputs["static"]))[0]
            log_shape, static = (
                jnp.logaddexp(log_static, jnp.log1p(1e-6 - share) + log_shape),
                jnp.exp(log_static),
            )
        fractions = jnp.zeros((len(log_shape), 0, self.size, self.size))
        if polarised and self.polarisation:
            fractions = jax.vmap(jax.vmap(image, in_axes=-1))(self._fractions(outputs["dynamic"][..., 1:]))
        spectrum = jnp.zeros((len(log_shape), 0, self.size, self.size))
        if self.terms > 1:
            bounded = SPECTRAL_REACH * jnp.tanh(outputs["spectral"] / SPECTRAL_REACH)
            local = jax.vmap(jax.vmap(image, in_axes=-1))(bounded)
            mean = (local * jnp.exp(log_shape)[:, None]).sum(axis=(2, 3))
            spectrum = local + (placement.spectrum + outputs.get("spectrum", 0.0) - mean)[..., None, None]
        return Frames(log_shape, flux, fractions, static, spectrum)

    def _fractions(self, z: Array) -> Array:
        """Q/I, U/I and V/I as wanted, with Q + iU = I m exp(2iχ)."""
        if not self.published:
            return z * jax.lax.rsqrt(1 + (z**2).sum(axis=-1, keepdims=True))
        direction = jnp.tanh(z[..., 1:3] / 2)  # a sigmoid, moved to span −1 to 1
        linear = (
            jax.nn.sigmoid(z[..., :1] - 3)
            * direction
            * jax.lax.rsqrt((direction**2).sum(-1, keepdims=True) + 1e-6)
        )
        every = jnp.concatenate([linear, jnp.tanh(z[..., 3:] / 20)], axis=-1)
        return every[..., jnp.array(["QUV".index(name) for name in self.polarisation])]

    def _network(self) -> Network:
        extra = 4 if self.published and self.polarisation else len(self.polarisation)
        return Network(self.width, self.depth, extra + self.terms, self.published)

    def _static_network(self) -> Network:
        return Network(32, 5, 1)

    def _coordinates(self, placement: Placement, speed: Array | None) -> tuple[Array, Array]:
        """Inputs of position alone, (input, point), and of position and time, (input, frame, point)."""
        pixels, phase = placement.sampling.pixels.T, placement.phase[None]
        octaves = 2.0 ** np.arange(self.octaves, dtype=np.float32)[:, None]
        if self.published:
            space, time = pixels / (self.size - 1), 0.1 * phase
            angles, strength = time * octaves, np.ones_like(octaves)
        else:
            space, time = (pixels - self.size / 2) / SMOOTH_PIXELS, 2 * phase - 1
            angles, strength = jnp.pi * time * octaves, 0.5 / octaves
        if self.stretched:
            offset = pixels - placement.core[:, None]
            radius = jnp.sqrt(offset[:1] ** 2 + offset[1:] ** 2 + CORE_RADIUS**2)
            stretch = 0.5 * jnp.arcsinh(radius / CORE_RADIUS)
            space = jnp.concatenate([space, offset / radius * stretch, stretch - 1.25])
        travelling = []
        if speed is not None:  # emission that leaves the core at this speed keeps these coordinates
            velocity = SPEED_GAIN * speed * offset / radius
            travelling = [offset[:, None] / FLOW_PIXELS - velocity[:, None] * time[..., None]]
            time = SLOW_TIME * time
        time = jnp.concatenate([time, strength * jnp.sin(angles), strength * jnp.cos(angles)])
        shape = time.shape[1], space.shape[1]
        both = [jnp.broadcast_to(part, (len(part), *shape)) for part in (space[:, None], time[..., None])]
        return space, jnp.concatenate(both + travelling)


def _normalised(log_image: Array) -> tuple[Array, Array]:
    log_total = jax.nn.logsumexp(log_image, axis=(-2, -1))
    return log_image - log_total[..., None, None], log_total
