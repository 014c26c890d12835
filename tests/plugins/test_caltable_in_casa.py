import shutil

import numpy as np
import pytest

import kinems
from kinems.imaging.inputs import observe
from kinems.io.reader import open_recording
from kinems.options import ImageOptions
from kinems.solvers.kine import Kine
from kinems.solvers.kine.plan.alignment import recentred
from tests.troubled import CELL, SIZE, Observation

pytestmark = pytest.mark.peers


def applied_against_own(peers, path, monkeypatch, interp, **options):
    """The largest difference between kine's calibrated samples and applycal's data, averaged alike."""
    fits, reconstruct = [], Kine.reconstruct

    def spy(imager, observation, grid):
        done = reconstruct(imager, observation, grid)
        fits.append((imager, done))
        return done

    monkeypatch.setattr(Kine, "reconstruct", spy)
    kinems.image(path, method="kine", output="out", steps=300, **options)
    peers.python(
        "import casatasks; casatasks.applycal(vis, gaintable='out-gains.cal', interp=interp, calwt=False)",
        vis=str(path), interp=interp,
    )  # fmt: skip
    ((imager, done),) = fits
    (own,) = done.observation.visibilities.blocks()
    preparer = imager._look
    corrected = observe([open_recording(path)], ImageOptions(), imager.job.choices)
    averaged = type(preparer)(corrected, preparer.options, preparer.job).prepare(done.grid.width).samples
    moved = corrected.visibilities.source.centre.cosines(done.grid.centre)  # to put a pixel on the core
    averaged = recentred(averaged, np.array([moved]))
    assert corrected.census.samples[0] == preparer.observation.census.samples[0]
    assert len(averaged) == len(own.time)
    return abs(averaged.vis[:, 0] - own.vis[0, :, 0]).max() / abs(own.vis).mean()


@pytest.mark.parametrize(
    ("options", "kind", "interp"),
    [({"average": "25s"}, "G Jones", "linear"), ({"average": "15s", "smearing": 2e-4}, "B Jones", "nearest")],
)
def test_applycal_gives_the_data_that_kine_calibrated(peers, monkeypatch, capsys, options, kind, interp):
    path = kinems.simulate(channels=4, integrations=5, scans=8, gain_error=0.1, phase_error=180).path
    error = applied_against_own(peers, path, monkeypatch, interp, size=64, **options)
    assert kind in (path.parent / "out-gains.cal/table.info").read_text()
    with capsys.disabled():
        print(f"\napplycal against kine, {kind}: {error:.1e}")
    assert error < 1e-5


def test_on_a_real_set_of_eight_windows(peers, real, monkeypatch, capsys, tmp_path):
    path = shutil.copytree(real.ms("mojave_0506_2010_07_12"), tmp_path / "real.ms")
    error = applied_against_own(peers, path, monkeypatch, "linear", gains="fit", average="70s", size=96)
    with capsys.disabled():
        print(f"\napplycal against kine, MOJAVE: {error:.1e}")
    assert error < 1e-5


@pytest.mark.parametrize("hands_differ", [False, True])
def test_applycal_leaves_nothing_for_the_loop_to_solve(peers, hands_differ):
    data = Observation()
    sky = data.vis.copy()
    data.corrupt(0.05, 20)
    if hands_differ:
        right, data.vis = data.vis, sky
        data.corrupt(0.05, 20)
        data.vis, data.difference = (right + data.vis) / 2, (right - data.vis) / 2
    first = data.image().summary
    peers.python("import casatasks; casatasks.applycal('obs.ms', gaintable='obs-gains.cal')")
    again = kinems.image(
        "obs.ms", size=SIZE, cell=f"{CELL}arcsec", weighting="natural", output="again"
    ).summary
    assert first["self_calibration"] and not again["self_calibration"]
    assert again["peak"] == pytest.approx(first["peak"], rel=0.002) and again["rms_over_thermal"] < 1.15
