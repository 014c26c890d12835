"""The default GU-Net. Each pass, a U-Net corrects the model and says how free each pixel is to change;
a few conjugate-gradient steps then fit the data with that freedom.

It is written once for JAX and for NumPy: `nn` gives either's layers, and `xp` its array functions.
"""

from typing import Any, NamedTuple

from kinems.measurement.convolution import Array, PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.solvers.learned.networks.layers import Layer, Layers, folded, unfolded
from kinems.solvers.learned.problem import Estimate, Problem

WIDTHS = (32, 64, 96, 96)  # from half the image's size down
SOLVER_STEPS = 6
FAINT = 0.03  # of the noise in a pixel; brighter emission is seen by its logarithm
NOISE_PEAK = 5.0  # sigmas
OUTPUTS = 10
TRUST = 3.0  # times the residual
SMALL, TINY = 0.1, 1e-3  # the variances with which some layers' weights start, over the usual


class Proposal(NamedTuple):
    """What the U-Net says of each pixel, all (y, x)."""

    step: Array  # Jy/pixel
    log_freedom: Array
    compactness: Array  # from 0 to 1; it preconditions the fit


def gunet_pass(nn: Layers, estimate: Estimate, problem: Problem) -> Estimate:
    network = UNet(nn)
    level, figures = survey(nn, estimate, problem)
    pixels, context = inputs(nn, estimate, problem, level), network.context(figures)
    half, quarter = network.descend(pixels, context)
    outputs = network.ascend(pixels, half, quarter, network.coarse(quarter, context), context=context)
    return fitted(nn, estimate, problem, proposed(nn, estimate, problem, outputs), network.share(context))


class _Block(NamedTuple):
    """Two convolutions, added to their input, and the layer that leads to them."""

    entry: Layer
    modulation: Layer
    first: Layer
    second: Layer


class UNet:
    """Features are (y, x, channel), and named for their size beside the image's.

    Its three stages can be run over tiles. Only the first and last layers work on single pixels.
    """

    def __init__(self, nn: Layers):
        """The order in which the layers are made names their weights."""

        def block(entry: Layer, width: int) -> _Block:
            modulation = nn.dense(2 * width, SMALL, nn.inner_type)
            first = nn.convolution(width, 3, bias=False, dtype=nn.inner_type)
            return _Block(
                entry, modulation, first, nn.convolution(width, 3, start=SMALL, dtype=nn.inner_type)
            )

        self.nn = nn
        self._context_out, self._context_in = nn.dense(64), nn.dense(64)
        self._stem = nn.convolution(WIDTHS[0], 4, stride=2)
        self._down = [block(nn.dense(WIDTHS[0]), WIDTHS[0])]
        self._down += [block(nn.dense(width, dtype=nn.inner_type), width) for width in WIDTHS[1:]]
        self._up = [block(nn.dense(4 * width, SMALL, nn.inner_type), width) for width in WIDTHS[-2::-1]][::-1]
        self._to_pixels, self._from_pixels = nn.dense(4 * 16, dtype=nn.inner_type), nn.dense(16)
        self._outputs, self._share = nn.dense(OUTPUTS, start=TINY), nn.dense(1, start=0)

    def context(self, figures: Array) -> Array:
        """The vector that every level is given, from the `survey` of the whole image."""
        return self.nn.silu(self._context_out(self.nn.silu(self._context_in(figures))))

    def share(self, context: Array) -> Array:
        """Of the natural weights in the fit to the data; the rest are flat."""
        return self.nn.sigmoid(self.nn.tamed(self._share(context)[0]) - 1)

    def descend(self, pixels: Array, context: Array) -> tuple[Array, Array]:
        """The features of a half and of a quarter of the size. They see 16 pixels beyond their own."""
        stem = self.nn.silu(self._stem(pixels) + self._down[0].entry(context)).astype(self.nn.inner_type)
        half = self._refined(self._down[0], stem, context)
        return half, self._halved(1, half, context)

    def coarse(self, quarter: Array, context: Array) -> Array:
        """The features of an eighth of the size, on the way up. They see 64 pixels beyond their own."""
        eighth = self._halved(2, quarter, context)
        return self._doubled(2, self._halved(3, eighth, context), eighth, context)

    def ascend(self, pixels: Array, *features: Array, context: Array) -> Array:
        """(output, y, x), from the `features` of both other stages. They see 12 pixels beyond their own."""
        nn, (half, quarter, eighth) = self.nn, features
        half = self._doubled(0, self._doubled(1, eighth, quarter, context), half, context)
        fine = nn.silu(unfolded(self._to_pixels(half)) + self._from_pixels(pixels))
        return nn.xp.moveaxis(self._outputs(fine), -1, 0)

    def _halved(self, level: int, finer: Array, context: Array) -> Array:
        return self._refined(self._down[level], self._down[level].entry(folded(finer)), context)

    def _doubled(self, level: int, coarser: Array, skipped: Array, context: Array) -> Array:
        return self._refined(self._up[level], skipped + unfolded(self._up[level].entry(coarser)), context)

    def _refined(self, block: _Block, features: Array, context: Array) -> Array:
        gain, shift = block.modulation(context).reshape(2, -1)
        return features + block.second(self.nn.silu(block.first(features) * (1 + gain) + shift))


def proposed(nn: Layers, estimate: Estimate, problem: Problem, outputs: Array) -> Proposal:
    """From the U-Net's `outputs`."""
    *corrections, log_freedom, compactness = nn.tamed(outputs)
    step = _corrected(nn, estimate, problem, corrections) - estimate.model
    return Proposal(step, 12 * nn.xp.tanh(log_freedom / 3), nn.sigmoid(compactness))


def fitted(nn: Layers, estimate: Estimate, problem: Problem, proposal: Proposal, share: Array) -> Estimate:
    """After the proposed step and a fit to the data. To save memory, NumPy's `proposal` is overwritten."""
    step, refinement = _steps(nn, estimate, problem, proposal, share)
    step += refinement
    moved = estimate.moved(step, problem)
    return moved._replace(memory=nn.xp.stack([step, refinement, proposal.log_freedom]))


def _steps(
    nn: Layers, estimate: Estimate, problem: Problem, proposal: Proposal, share: Array
) -> tuple[Array, Array]:
    """As much of the proposed step as is trusted, and the further one that fits the data."""
    xp, (step, log_freedom, compactness) = nn.xp, proposal
    mix = xp.stack([share, 1 - share]) * problem.fill
    psf = PsfConvolution(mixed(mix, problem.psf.spectrum))
    gradient, response = mixed(mix, estimate.residual), psf.normal(step)
    # A proposal may change the residual by only so much, so that no run of passes can blow up.
    allowed = TRUST**2 * (xp.mean(gradient**2) + (mix @ problem.noise) ** 2)
    trusted = xp.maximum(xp.mean(response**2) / allowed, 1) ** -0.5
    step *= trusted
    gradient -= trusted * response
    del response
    stiffness = xp.exp(-log_freedom)
    scaling = problem.mask / (stiffness + mix.sum() ** compactness)
    return step, solve(nn, psf, stiffness, scaling, gradient)


def mixed(mix: Array, pair: Array) -> Array:
    return mix[NATURAL] * pair[NATURAL] + mix[FLAT] * pair[FLAT]  # XLA sums over a first axis slowly


def _faint(problem: Problem) -> Array:
    return FAINT * problem.fill[FLAT] * problem.noise[FLAT]


def survey(nn: Layers, estimate: Estimate, problem: Problem) -> tuple[Array, Array]:
    """Of the whole image: the level of each residual's peak over the noise's, and figures free of units."""
    xp, log_freedom = nn.xp, estimate.memory[2]
    sizes = abs(estimate.residual)
    level = xp.hypot(1, (sizes * problem.mask).max(axis=(1, 2)) / problem.noise / NOISE_PEAK)
    spent = nn.sigmoid(log_freedom + xp.log(problem.fill[FLAT])).mean() / problem.fill[FLAT]  # of the data
    brightest = xp.arcsinh(abs(estimate.model).max() / _faint(problem))
    figures = [
        xp.log(level) / 3,
        xp.arcsinh(sizes.mean(axis=(1, 2)) / problem.noise) / 3,
        xp.log(problem.fill) / 3 + 1,
        xp.log(problem.noise[FLAT] / problem.noise[NATURAL])[None],
        problem.profile / 4 + 0.5,
        xp.stack([problem.signed, xp.log1p(problem.w_phase), brightest / 6 - 1, xp.log(spent + 1e-3) / 3]),
    ]
    return nn.constant((level, xp.concatenate(figures)))


def inputs(nn: Layers, estimate: Estimate, problem: Problem, level: Array) -> Array:
    """What the U-Net is told of each pixel, (y, x, channel), free of units."""
    xp, model, (step, refinement, log_freedom) = nn.xp, estimate.model, estimate.memory
    sigmas = estimate.residual / problem.noise[:, None, None]
    pixel_noise = _faint(problem) / FAINT
    brightness = xp.arcsinh(model / _faint(problem))
    edged = xp.pad(brightness, 1, mode="edge")
    around = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
    local = 0.3 * pixel_noise + 0.03 * abs(model)
    pixels = [
        brightness / 5,
        xp.arcsinh(4 * brightness - around),
        xp.arcsinh(model / (pixel_noise * level[FLAT])) / 3,
        *xp.arcsinh(sigmas / 2) / 1.5,
        *sigmas / level[:, None, None] / 2,
        xp.arcsinh(sigmas[FLAT] * pixel_noise / local) / 2,
        xp.arcsinh(step / local) / 2,
        xp.arcsinh(refinement / local) / 2,
        log_freedom / 6,
        problem.mask,
    ]  # fmt: skip
    return xp.stack(pixels, axis=-1)


def _corrected(nn: Layers, estimate: Estimate, problem: Problem, outputs: list[Array]) -> Array:
    """The model after gated steps along the data's gradients and the last step, and a free correction."""
    natural, extended, momentum, free = map(nn.xp.tanh, outputs[:4])
    compact, reach, erase, rectify = outputs[4:]
    model, residual, faint = estimate.model, estimate.residual, _faint(problem)
    model = model + (
        natural * problem.fill[NATURAL] * residual[NATURAL]
        + (extended * problem.fill[FLAT] + nn.sigmoid(4 * compact - 5)) * residual[FLAT]
        + momentum * estimate.memory[0]
        + free * 5 * faint * (1 + abs(model) / (10 * faint)) ** nn.sigmoid(2 * reach + 1)
    )
    kept = nn.sigmoid(5 - 4 * erase) * nn.xp.where(model < 0, nn.sigmoid(3 * problem.signed - 4 * rectify), 1)
    return problem.mask * kept * model


def solve(nn: Layers, psf: PsfConvolution, stiffness: Array, scaling: Array, gradient: Array) -> Array:
    """Conjugate gradients on (PSF + stiffness) x = gradient, preconditioned by `scaling`.

    NumPy's arrays are updated in place, and its `gradient` is overwritten.
    """
    unit = nn.constant(abs(gradient).max()) + 1e-30

    def step(carried: Any) -> Any:
        solution, left, direction, size = carried
        response = psf.normal(direction)
        response += stiffness * direction
        length = size / (abs((direction * response).sum()) + 1e-10)
        solution += length * direction
        response *= length
        left -= response
        turned = scaling * left
        new_size = (turned * left).sum()
        direction *= new_size / (size + 1e-10)
        direction += turned
        return solution, left, direction, new_size

    gradient /= unit
    start = nn.xp.zeros_like(gradient), gradient, scaling * gradient, (scaling * gradient**2).sum()
    return unit * nn.repeated(step, start, SOLVER_STEPS)[0]
