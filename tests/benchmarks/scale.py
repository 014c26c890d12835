"""kine's cost: against the paper's network, and as the data grow."""

import time

import jax
import numpy as np

from kinems.solvers.kine.model.architecture import Architecture, Placement
from kinems.solvers.kine.model.sampling import Sampling
from tests.benchmarks import jets, runs

SMALL_GRID = {"size": 64, "cell": "80uas"}
SMALL_JET = {"fwhm": "100uas", "length": "2.4mas"}


def paper_step(size, frames):
    """Seconds for one gradient of the 4 × 256 batch-normalised network over every pixel of every frame."""
    few = min(frames, 100_000 // size**2)
    architecture = Architecture(size, 256, 4, octaves=4, published=True)
    phase = np.linspace(0, 1, few, dtype=np.float32)
    placement = Placement(Sampling.dense(size), np.zeros(2), phase, phase, np.zeros((few, 0)))
    variables = architecture.initial_variables(0, few)

    def total(params, placement):
        return (
            architecture.outputs(variables | {"params": params}, placement, True)[0]["dynamic"] ** 2
        ).sum()

    gradient, seconds = jax.jit(jax.grad(total)), []
    for _ in range(4):
        started = time.perf_counter()
        jax.block_until_ready(gradient(variables["params"], placement))
        seconds.append(time.perf_counter() - started)
    return min(seconds) * frames / few


def speed():
    simulation, step = jets.monitor(116, "knots", seed=1), paper_step(200, 116)
    cost = runs.image(simulation.path, cold=True, **jets.PAPER_GRID)
    found, grid = jets.means(jets.scores(simulation.sky)), jets.fitted_grid()
    pairs = zip(jets.fitted_times(), runs.frames(), strict=True)
    errors = np.concatenate([jets.knot_errors(simulation.sky, grid, *pair) for pair in pairs])
    yield {
        "Case": "116 × 200², fast",
        "Time": f"{cost.seconds:.0f} s",
        "Paper steps": f"{cost.seconds / step:.1f} of {step:.2g} s",
        "Memory": f"{cost.gigabytes:.1f} GB",
        "Worst χ²": f"{max(runs.summary()['chi2_thermal_by_frame']):.3g}",
        "SNR / log-SNR": f"{found['snr']:.1f} / {found['log_snr']:.1f} dB",
        "log₁₀ range": f"{found['log_range']:.1f}",
        "Knots found": f"{np.mean(errors[:, 2] < 0.25):.0%}",
    }


def scaling():
    for epochs, scans in ((12, 12), (120, 12), (12, 120)):
        path = jets.monitor(epochs, scans=scans, **SMALL_JET).path
        cost = runs.image(path, steps=1000, **SMALL_GRID)
        yield {
            "Frames": epochs,
            "Samples": f"{runs.summary()['samples']:,}",
            "Time": f"{cost.seconds:.0f} s",
            "Memory": f"{cost.gigabytes:.1f} GB",
        }
