"""Every feature, through each interface, on small and large inputs, beside its peer.

The CASA column needs KINEMS_TEST_PEERS. KINEMS_BENCHMARK_ONLY is a regular expression for the rows to run.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from astropy.io import fits

from tests import peers
from tests.benchmarks import inputs, runs
from tests.clusters import cluster
from tests.sets import column

AS_KINEMS = "-no-small-inversion -padding 1 -weighting-rank-filter 0 -weight briggs 0.5"
TO_THE_NOISE = "-weight briggs 0.5 -niter 1000000 -mgain 0.8 -auto-mask 3 -auto-threshold 0.5"
LONGEST_REPEATED = 10.0  # seconds; start-up is a small part of longer jobs


@dataclass(frozen=True)
class Case:
    feature: str
    input: str
    command: str
    arguments: Callable[[], list] = list
    options: dict = field(default_factory=dict)
    tclean: dict | None = None  # the CASA task's parameters, besides vis and imagename
    peer: tuple[str, Callable[[], runs.Cost]] | None = None
    check: Callable[[], str] = str


def wsclean(sky, options):
    def run():
        grid = f"-size {sky.size} {sky.size} -scale {sky.cell}asec -use-wgridder"
        saving = "" if "-predict" in options else "-no-update-model-required"
        return runs.timed("wsclean", *f"-quiet -name peer {grid} {saving} {options}".split(), sky.path())

    return "WSClean", run


def imaging(feature, sky, peer_options=None, check=str, **options):
    casa = {"imsize": sky.size, "cell": f"{sky.cell}arcsec", "weighting": "briggs", "robust": 0.5}
    grid, peer = {"size": sky.size, "cell": casa["cell"]}, peer_options and wsclean(sky, peer_options)
    return Case(feature, sky.name, "image", lambda: [sky.path()], grid | options, casa | options, peer, check)


def dirty_difference():
    pairs = ((runs.frames(one)[0], fits.getdata(f"peer-{one}.fits")[0, 0]) for one in ("dirty", "psf"))
    return f"differ by {max(abs(ours - theirs).max() / theirs.max() for ours, theirs in pairs):.0e}"


def against_truth(sky):
    def check():
        truth, noise = sky.image(), runs.summary()["thermal_rms"]
        boxes = [np.s_[y - 2 : y + 3, x - 2 : x + 3] for y, x in np.argwhere(sky.points() > 20 * noise)]
        found = []
        for name in ("out", "peer"):
            model, residual = (fits.getdata(f"{name}-{one}.fits")[0, 0] for one in ("model", "residual"))
            close = np.mean([abs(model[box].sum() / truth[box].sum() - 1) < 0.02 for box in boxes])
            found.append((residual.std() / noise, close))
        (rms, close), (peer_rms, peer_close) = found
        return f"residual {rms:.2f}σ ({peer_rms:.2f}); {close:.0%} of points within 2% ({peer_close:.0%})"

    return check


def predicting(sky):
    def peer():
        ours.append(column(sky.path(), "MODEL_DATA"))
        shutil.copy(sky.model(), "peer-model.fits")
        return wsclean(sky, "-predict -no-small-inversion")[1]()

    def check():
        theirs = column(sky.path(), "MODEL_DATA")
        return f"differ by {abs(ours.pop() - theirs).max() / abs(theirs).max():.0e}"

    ours = []
    casa = {"startmodel": str(sky.model_name), "savemodel": "modelcolumn"}
    return Case(
        "predict", sky.name, "predict", lambda: [sky.model(), sky.path()], {}, casa, ("WSClean", peer), check
    )


def cases():
    small, large, longer = inputs.SMALL, inputs.LARGE, inputs.LONGER
    for sky in (small, large):
        yield Case("info", sky.name, "info", lambda sky=sky: [sky.path()])
    for sky in (small, large, longer):
        yield imaging("dirty", sky, f"-make-psf {AS_KINEMS}", dirty_difference, method="dirty")
    floor = (
        "one read, two ducc0 passes",
        lambda: runs.timed(
            sys.executable, Path(__file__).with_name("floor.py"), large.path(), large.size, large.cell
        ),
    )
    grid = {"size": large.size, "cell": f"{large.cell}arcsec", "method": "dirty"}
    yield Case("dirty, against the floor", large.name, "image", lambda: [large.path()], grid, peer=floor)
    yield imaging("dirty, two workers", large, method="dirty", scheduler="")
    for sky in (small, large):
        cube = {"method": "dirty", "channels": 4}
        yield imaging("dirty, 4 planes", sky, f"-make-psf {AS_KINEMS} -channels-out 4", **cube)
        yield imaging("dirty, IQUV", sky, f"-make-psf {AS_KINEMS} -pol IQUV", method="dirty", stokes="IQUV")
    for sky, options in ((small, f"{TO_THE_NOISE} -multiscale"), (large, TO_THE_NOISE)):
        yield imaging("GU-Net", sky, options, against_truth(sky), method="gunet")
    yield imaging("U-Net", small, method="unet")
    yield from map(predicting, (small, large))
    for epochs in (1, 24):
        name, jet = f"VLBA, {epochs} epoch" + "s" * (epochs > 1), lambda epochs=epochs: [inputs.jet(epochs)]
        casa = {"imsize": 64, "cell": "0.08mas", "method": "kine", "frames": "auto", "weighting": "briggs"}
        yield Case("kine", name, "image", jet, {"size": 64, "cell": "0.08mas"}, casa if epochs == 1 else None)
    yield Case("render", "VLBA, 24 epochs", "render", lambda: [inputs.video()], {"every": "10d"})
    yield Case("flow", "VLBA, 24 epochs", "flow", lambda: [inputs.video()])
    yield Case("export", "VLBA, 24 epochs", "export", lambda: [f"{inputs.video()}-model.fits"])
    for sky in (small, large):
        yield Case("simulate", sky.name, "simulate", lambda sky=sky: sky.model() and [], sky.simulation)
    yield Case("train", "50 steps", "train", options={"steps": 50})
    yield Case("demo", "", "demo")


def features():
    casa = peers.Peers(Path().absolute()) if os.environ.get(peers.VARIABLE) else None
    for number, case in enumerate(cases()):
        if re.search(os.environ.get("KINEMS_BENCHMARK_ONLY", ""), f"{case.feature} {case.input}"):
            os.environ["XDG_CACHE_HOME"] = str(Path(f"cache-{number}").absolute())
            with (
                cluster(".") if "scheduler" in case.options else contextlib.nullcontext([None]) as (
                    address,
                    *_,
                )
            ):
                yield _row(case, casa, {"scheduler": address} if address else {})


def _row(case, casa, extra):
    arguments, options = list(map(str, case.arguments())), case.options | extra
    if case.command not in ("info", "predict"):
        options |= {"output": {"image": "out"}.get(case.command, f"out-{case.command}"), "overwrite": True}
    first, command = (runs.kinems_command(case.command, *arguments, quiet=True, **options) for _ in range(2))
    call = f"kinems.{case.command}(*{arguments}, **{options})"
    python, again = runs.python_calls(call, repeated=command.seconds < LONGEST_REPEATED)
    task = None
    if casa and case.tclean is not None:
        for old in Path().glob("task.*"):
            shutil.rmtree(old)
        parameters = case.tclean | extra | {"vis": arguments[-1], "imagename": "task"}
        code = f"from kinems_casa import kinems; kinems(**{parameters})"
        task = runs.timed(
            casa.folder / "bin/python",
            "-c",
            code,
            environment=casa.environment | {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]},
        )
    name, peer = (case.peer[0], case.peer[1]()) if case.peer else ("", None)
    return {
        "Feature": case.feature,
        "Input": case.input,
        **{
            title: f"{cost.seconds:.1f}"
            for title, cost in (("First", first), ("Command", command), ("Python", python))
        },
        "Again": f"{again:.2f}" if again else "",
        "CASA": f"{task.seconds:.1f}" if task else "",
        "GB": f"{command.gigabytes:.1f}",
        "Peer": f"{name}: {peer.seconds:.1f} s, {peer.gigabytes:.1f} GB" if peer else "",
        "Ratio": f"{peer.seconds / command.seconds:.2f}" if peer else "",
        "Ratio again": f"{peer.seconds / again:.1f}" if peer and again else "",
        "Result (peer's)": case.check(),
    }
