"""The default GU-Net. Each pass, a U-Net corrects the model and says how free each pixel is to change;
a few conjugate-gradient steps then fit the data with that freedom.

It is written once for JAX and for NumPy: `nn` gives either's layers, and `xp` its array functions.
"""

from functools import partial
from typing import Any

from kinems.measurement.convolution import Array, PsfConvolution
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.solvers.learned.networks.layers import Layers, folded, u_shape, unfolded
from kinems.solvers.learned.problem import Estimate, Problem

WIDTHS = (32, 64, 96, 96)  # from half the image's size down
SOLVER_STEPS = 6
FAINT = 0.03  # of the noise in a pixel; brighter emission is seen by its logarithm
NOISE_PEAK = 5.0  # sigmas
OUTPUTS = 10
TRUST = 3.0  # times the residual
SMALL, TINY = 0.1, 1e-3  # the variances with which some layers' weights start, over the usual


def gunet_pass(nn: Layers, estimate: Estimate, problem: Problem) -> Estimate:
    xp = nn.xp
    pixels, context = _describe(nn, estimate, problem)
    context = nn.silu(nn.dense(64)(nn.silu(nn.dense(64)(context))))
    *corrections, log_freedom, compactness = nn.tamed(_u_net(nn, pixels, context))
    proposal = _corrected(nn, estimate, problem, corrections) - estimate.model

    share = nn.sigmoid(nn.tamed(nn.dense(1, start=0)(context)[0]) - 1)
    mix = xp.stack([share, 1 - share]) * problem.fill
    psf = PsfConvolution(_mixed(mix, problem.psf.spectrum))
    gradient, response = _mixed(mix, estimate.residual), psf.normal(proposal)
    # A proposal may change the residual by only so much, so that no run of passes can blow up.
    allowed = TRUST**2 * (xp.mean(gradient**2) + (mix @ problem.noise) ** 2)
    trusted = xp.maximum(xp.mean(response**2) / allowed, 1) ** -0.5
    proposal, gradient = trusted * proposal, gradient - trusted * response
    log_freedom = 12 * xp.tanh(log_freedom / 3)
    stiffness = xp.exp(-log_freedom)
    scaling = problem.mask / (stiffness + mix.sum() ** nn.sigmoid(compactness))
    fitted = _solve(nn, psf, stiffness, scaling, gradient)

    step = proposal + fitted
    return estimate.moved(step, problem)._replace(memory=xp.stack([step, fitted, log_freedom]))


def _u_net(nn: Layers, pixels: Array, context: Array) -> Array:
    """(output, y, x). Only the first and last layers work on single pixels."""
    dense, convolution = partial(nn.dense, dtype=nn.inner_type), partial(nn.convolution, dtype=nn.inner_type)

    def block(features: Array, level: int) -> Array:
        width = WIDTHS[level]
        gain, shift = dense(2 * width, start=SMALL)(context).reshape(2, -1)
        inner = convolution(width, 3, bias=False)(features) * (1 + gain) + shift
        return features + convolution(width, 3, start=SMALL)(nn.silu(inner))

    def down(features: Array, level: int) -> Array:
        return dense(WIDTHS[level])(folded(features))

    def join(features: Array, skipped: Array, level: int) -> Array:
        return skipped + unfolded(dense(4 * WIDTHS[level], start=SMALL)(features))

    features = nn.convolution(WIDTHS[0], 4, stride=2)(pixels) + nn.dense(WIDTHS[0])(context)
    features = u_shape(nn.silu(features).astype(nn.inner_type), len(WIDTHS), block, down, join)
    fine = nn.silu(unfolded(dense(4 * 16)(features)) + nn.dense(16)(pixels))
    return nn.xp.moveaxis(nn.dense(OUTPUTS, start=TINY)(fine), -1, 0)


def _mixed(mix: Array, pair: Array) -> Array:
    return mix[NATURAL] * pair[NATURAL] + mix[FLAT] * pair[FLAT]  # XLA sums over a first axis slowly


def _faint(problem: Problem) -> Array:
    return FAINT * problem.fill[FLAT] * problem.noise[FLAT]


def _describe(nn: Layers, estimate: Estimate, problem: Problem) -> tuple[Array, Array]:
    """Inputs that are free of units: (y, x, channel) for each pixel, and a vector for the whole image."""
    xp, model, (step, fitted, log_freedom) = nn.xp, estimate.model, estimate.memory
    sigmas = estimate.residual / problem.noise[:, None, None]
    level = xp.hypot(1, abs(sigmas * problem.mask).max(axis=(1, 2)) / NOISE_PEAK)
    level, typical = nn.constant((level, abs(sigmas).mean(axis=(1, 2))))
    spent = nn.sigmoid(log_freedom + xp.log(problem.fill[FLAT])).mean() / problem.fill[FLAT]  # of the data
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
        xp.arcsinh(fitted / local) / 2,
        log_freedom / 6,
        problem.mask,
    ]  # fmt: skip
    context = [
        xp.log(level) / 3,
        xp.arcsinh(typical) / 3,
        xp.log(problem.fill) / 3 + 1,
        xp.log(problem.noise[FLAT] / problem.noise[NATURAL])[None],
        problem.profile / 4 + 0.5,
        xp.stack(
            [
                problem.signed,
                xp.log1p(problem.w_phase),
                abs(brightness).max() / 6 - 1,
                xp.log(spent + 1e-3) / 3,
            ]
        ),
    ]
    return xp.stack(pixels, axis=-1), nn.constant(xp.concatenate(context))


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


def _solve(nn: Layers, psf: PsfConvolution, stiffness: Array, scaling: Array, gradient: Array) -> Array:
    """Conjugate gradients on (PSF + stiffness) x = gradient, preconditioned by `scaling`."""
    unit = nn.constant(abs(gradient).max()) + 1e-30

    def step(carried: Any) -> Any:
        solution, left, direction, size = carried
        response = psf.normal(direction) + stiffness * direction
        length = size / (abs((direction * response).sum()) + 1e-10)
        left = left - length * response
        new_size = (scaling * left**2).sum()
        turned = scaling * left + new_size / (size + 1e-10) * direction
        return solution + length * direction, left, turned, new_size

    left = gradient / unit
    start = nn.xp.zeros_like(left), left, scaling * left, (scaling * left**2).sum()
    return unit * nn.repeated(step, start, SOLVER_STEPS)[0]
