import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import mosaics
from tests.commands.test_lines import execution
from tests.peers import ROOT
from tests.sets import add_feeds, cells, column, edit

pytestmark = pytest.mark.peers

(LOOP,) = re.findall(
    r"```python\n(from casatasks import applycal.*?)```", (ROOT / "docs/casa.md").read_text(), re.S
)
WITH_TCLEAN = """
from casatasks import tclean
def kinems(**parameters):
    tclean(**parameters, pblimit=-0.1, **extra)
    if "savemodel" in parameters:  # tclean may stop without saving it
        tclean(**parameters | {"niter": 0}, pblimit=-0.1, **extra, calcres=False, calcpsf=False)
"""
MEASURE = """
import casatools, numpy as np
def pixels(name):
    image = casatools.image()
    image.open(name)
    values = image.getchunk().squeeze()
    image.done()
    return values
empty = np.hypot(*np.indices((256, 256)) - 128) > 90
result = [
    (pixels(f"{name}.image").max() / np.sqrt(np.mean(noise**2)))
    for name in ("first", "second")
    for noise in (pixels(f"{name}.image")[empty], pixels(f"{name}.residual"))
] + [pixels("second.model").sum()]
"""


def test_the_documented_loop_does_at_least_as_well_as_with_tclean(peers, vla, capsys, monkeypatch):
    rival = LOOP.replace("from kinems_casa import kinems", WITH_TCLEAN).replace("niter=", "nsigma=3, niter=")
    runs = {
        "kinems": (LOOP, {}),
        "tclean hogbom": (rival, {}),
        "tclean multiscale": (rival, {"deconvolver": "multiscale", "scales": [0, 5, 15]}),
    }
    figures = {}
    for name, (script, extra) in runs.items():
        monkeypatch.chdir(shutil.copytree(vla, vla.parent / name / "vla.ms").parent)
        figures[name] = peers.python(script + MEASURE, extra=extra)
    with capsys.disabled():
        print("\nPeak over off-source rms and over residual rms, before and after; model flux")
        for name, values in figures.items():
            print(name, *(f"{value:.5g}" for value in values))
    ours = figures.pop("kinems")
    assert ours[4] == pytest.approx(1.8, rel=0.03)
    assert ours[2] >= max(theirs[2] for theirs in figures.values())


def test_dirty_images_are_tclean_s(peers, vla):
    cases = [
        {
            "weighting": "briggs",
            "robust": 0,
            "spw": "0:0;2~3,1:1~4",
            "antenna": "!ea05",
            "uvrange": ">2klambda",
        },
        {"uvtaper": ["12arcsec", "6arcsec", "30deg"], "stokes": "IQUV"},
        {"uvtaper": ["15klambda"], "phasecenter": "J2000 13h31m09.6 +30d29m45"},
        {"specmode": "cubedata", "spw": "1"},
        {"specmode": "cubedata", "spw": "1", "nchan": 2, "start": 1, "width": 2, "restfreq": "5.1GHz"},
        {"uvtaper": ["18klambda", "7klambda", "30deg"], "stokes": "IV", "selectdata": False, "spw": "0"},
        {"stokes": "RRLL", "phasecenter": 1, "imsize": [96, 128], "restoringbeam": "9arcsec"},
        {"stokes": "QU", "spw": "0:0"},
        {"stokes": "Q", "spw": "0:0", "phasecenter": "B1950 13h28m49.6 +30d45m30"},
    ]
    script = """
        import casatools, numpy as np
        from casatasks import tclean
        from kinems_casa import kinems
        image, result = casatools.image(), []
        for number, case in enumerate(cases):
            found = []
            for task in (tclean, kinems):
                name = f"{number}-{len(found)}"
                task(**dict(vis="vla.ms", imagename=name, field="1", imsize=128, cell=1, pblimit=-1) | case)
                image.open(name + ".image")
                system = image.coordsys()
                system.setconversiontype(direction="J2000")
                found.append({
                    "peak": image.getchunk().max(), "axes": (system.names(), system.stokes()),
                    "world": system.toworld([*(image.shape()[:2] // 2), 0, image.shape()[3] - 1])["numeric"],
                    "step": system.increment()["numeric"][:2], "rest": system.restfrequency()["value"][0],
                    "beam": image.restoringbeam(0, 0)["major"]["value"],
                })
                image.open(name + ".residual")
                found[-1]["pixels"] = image.getchunk()
                image.done()
            result.append(found)
    """
    for case, (theirs, ours) in zip(cases, peers.python(script, cases=cases), strict=True):
        assert (ours["axes"], ours["pixels"].shape) == (theirs["axes"], theirs["pixels"].shape), case
        if "B1950" not in str(case):  # tclean's pixels are then turned to B1950's north
            assert ours["peak"] == pytest.approx(theirs["peak"], rel=0.05), case
            np.testing.assert_allclose(
                ours["pixels"], theirs["pixels"], atol=5e-3 * theirs["pixels"].max() + 2e-5, err_msg=str(case)
            )
        turn = np.angle(np.exp(1j * (ours["world"][:3] - theirs["world"][:3])))
        assert abs(turn).max() < (1e-6 if "B1950" in str(case) else 1e-9), case  # B1950 depends on the date
        assert ours["step"] == pytest.approx(theirs["step"])
        # tclean labels an mfs image in LSRK.
        assert ours["world"][3] == pytest.approx(theirs["world"][3], rel=2e-4), case
        if "restfreq" in case:
            assert ours["rest"] == pytest.approx(theirs["rest"])
        assert ours["beam"] == pytest.approx(theirs["beam"], rel=0.05)


def test_a_cube_has_tclean_s_planes_and_casa_reads_their_velocities(peers):
    for path in execution("up.ms", hours=0.2), execution("down.ms", day=90, step=0.25, hours=0.2):
        add_feeds(path)
    cases = [
        {"vis": ["up.ms", "down.ms"], "start": "-1km/s", "width": "0.5km/s", "nchan": 5},
        {"start": "1km/s", "width": "-0.5km/s", "nchan": 4},
        {"start": "1419.997MHz", "width": "2.4kHz", "nchan": 3},
        {"start": "-1km/s", "nchan": 4},
        {"start": 20, "width": 2, "nchan": 4, "outframe": "BARY"},
        {"vis": "down.ms", "start": 20, "width": 2, "nchan": 4},
        {"vis": "down.ms", "nchan": 4},
    ]
    script = """
        import casatools
        from casatasks import tclean
        from kinems_casa import kinems
        image, result = casatools.image(), []
        common = dict(vis="up.ms", imsize=64, cell=60, pblimit=-1e-9, specmode="cube", restfreq="1.42GHz")
        for number, case in enumerate(cases):
            found = []
            for task, suffix in (tclean, ".residual"), (kinems, ".residual"), (None, "-dirty.fits"):
                if task:
                    task(imagename=(name := f"{number}-{len(found)}"), **common | case)
                image.open(name + suffix)
                system = image.coordsys()
                axis = system.names().index("Frequency")
                planes = [[0, 0, n * (axis == 2), n * (axis == 3)] for n in range(case["nchan"])]
                frequencies = [system.toworld(plane)["numeric"][axis] for plane in planes]
                velocities = system.frequencytovelocity(frequencies, "Hz", "radio", "km/s")
                found.append((velocities, system.referencecode("spectral"), image.getchunk()[14, 21].ravel()))
                image.done()
            result.append(found)
    """
    for case, (theirs, *ours) in zip(cases, peers.python(script, cases=cases), strict=True):
        for velocities, frame, spectrum in ours:
            assert velocities == pytest.approx(theirs[0], abs=0.005) and frame == theirs[1], case
            assert spectrum == pytest.approx(theirs[2], abs=0.03), case


def test_a_cube_across_a_gap_has_each_plane_s_frequency_and_beam(peers, vla):
    script = """
        import casatools
        from casatasks import flagdata
        from kinems_casa import kinems
        flagdata("vla.ms", spw="0:1", flagbackup=False)
        summary = kinems(vis="vla.ms", imagename="a", field="1", imsize=64, cell=1.0, specmode="cubedata")
        image = casatools.image()
        image.open("a.image")
        result = (
            [image.toworld([0, 0, 0, plane])["numeric"][3] for plane in range(10)],
            image.restoringbeam(9, 0)["major"]["value"] / summary["planes"][9]["beam"]["major_arcsec"],
            image.getchunk(getmask=True).all(axis=(0, 1, 2)), image.coordsys().referencecode("spectral"),
        )
    """
    frequencies, beam, valid, frame = peers.python(script)
    assert frequencies == pytest.approx(np.r_[4.9e9 + 16e6 * np.arange(4), 5.1e9 + 16e6 * np.arange(6)])
    assert (beam, np.flatnonzero(~valid).tolist(), frame) == (pytest.approx(1), [1], ["TOPO"])


def test_only_the_task_s_own_images_are_replaced(peers, vla):
    script = """
        import os, shutil
        from casatasks import tclean
        from kinems_casa import kinems
        common = dict(vis="vla.ms", field="1", spw="0:0", imsize=64, cell=1.0)
        tclean(**common, imagename="theirs", restoration=False)
        kinems(**common, imagename="ours")
        kinems(**common, imagename="ours")
        kinems(**common, imagename="ours", restart=False)
        shutil.copytree("ours.image", "copy.image")
        os.mkdir("notes.psf")
        result = []
        for case in ("theirs", "copy", "notes", "ours"):
            try:
                kinems(**common, imagename=case, niter=1, mask="ours.image")
            except ValueError as error:
                result.append(str(error))
    """
    *foreign, an_input = peers.python(script)
    assert len(foreign) == 3 and all("not written by this task" in message for message in foreign)
    assert "is an input" in an_input and Path("ours_2.image").is_dir()


def test_a_script_masks_resumes_and_saves_the_model_as_with_tclean(peers, vla):
    shutil.copytree(vla, "ft.ms")
    script = """
        import casatools
        from casatasks import ft
        from kinems_casa import kinems
        target = dict(vis="vla.ms", imagename="a", field="1")
        fit = dict(imsize=[128, 128], cell=["1arcsec"], niter=2000, mask="box[[15pix,30pix],[110pix,105pix]]")
        kinems(**target, **fit)
        summary = kinems(**target, **fit, restoringbeam="5arcsec")
        kinems(**target, savemodel="modelcolumn", calcres=False, calcpsf=False)
        ft("ft.ms", field="1", model="a.model", usescratch=True)
        image = casatools.image()
        image.open("a.model")
        result = image.getchunk().squeeze(), summary
    """
    model, summary = peers.python(script)
    assert model[15:111, 30:106].sum() == pytest.approx(model.sum(), rel=1e-5)
    assert summary["options"]["start"].endswith("start.fits")
    assert summary["beam"]["major_arcsec"] == pytest.approx(5)
    both = zip(cells("vla.ms", "MODEL_DATA"), cells("ft.ms", "MODEL_DATA"), strict=True)
    assert max(abs(ours - theirs).max() for ours, theirs in both) < 0.01
    assert re.search(r"INFO\s+kinems.*usable samples", Path("casa.log").read_text())


def test_mtmfs_writes_the_taylor_terms_that_ft_takes(peers, vla):
    frequencies = cells("vla.ms/SPECTRAL_WINDOW", "CHAN_FREQ")
    with edit("vla.ms") as table:
        for window, frequency in enumerate(frequencies):
            with table.query(f"DATA_DESC_ID == {window}") as rows:
                rows.putcol("DATA", rows.getcol("DATA") * (frequency[:, None] / 5e9) ** -2)
    shutil.copytree(vla, "ft.ms")
    script = """
        import casatools
        from casatasks import ft
        from kinems_casa import kinems
        target = dict(vis="vla.ms", imagename="a", field="1", deconvolver="mtmfs", nterms=2)
        kinems(**target, imsize=128, cell=1.0, niter=600, reffreq="5GHz")
        kinems(**target, savemodel="modelcolumn")
        ft("ft.ms", field="1", nterms=2, model=["a.model.tt0", "a.model.tt1"], usescratch=True)
        image = casatools.image()
        image.open("a.alpha")
        result = image.getchunk()[64, 64, 0, 0], image.toworld([0, 0, 0, 0])["numeric"][3]
    """
    alpha, reference = peers.python(script)
    assert alpha == pytest.approx(-2, abs=0.3) and reference == pytest.approx(5e9)
    expected = {"image.tt0", "model.tt0", "model.tt1", "residual.tt0", "psf.tt0", "alpha", "alpha.error"}
    assert {path.name[2:] for path in Path().glob("a.*")} >= expected
    both = zip(cells("vla.ms", "MODEL_DATA"), cells("ft.ms", "MODEL_DATA"), strict=True)
    assert max(abs(ours - theirs).max() for ours, theirs in both) < 0.02


def test_what_cannot_be_honoured_or_fails_raises_and_is_logged(peers, vla):
    cases = {
        "vptable=": {"vptable": "beams.tab"},
        "in threshold": {"threshold": "1K", "niter": 10},
        "square": {"cell": [1, 2]},
        "not a field": {"phasecenter": 7},
        "LSRK": {"specmode": "cube", "outframe": "REST"},
        "imsize and cell": {"mask": "circle[[5pix,5pix],3pix]", "niter": 10},
        "matches no window": {"spw": "9"},
        "--nonsense": {"nonsense": 3},
        "KINEMS_COMMAND": {"command": "./absent"},
        "virtual model": {"field": "CAL", "savemodel": "modelcolumn", "niter": 10},
        "locked by another process": {},
    }
    script = """
        import casatools
        from casatasks import setjy
        from kinems_casa import kinems
        setjy("vla.ms", field="CAL", standard="manual", fluxdensity=[1, 0, 0, 0], usescratch=False)
        table, result = casatools.table(), []
        for case in cases:
            if not case:
                table.open("vla.ms", nomodify=False)
                table.lock(write=True)
            try:
                kinems(**dict(vis="vla.ms", imagename="a", field="TARGET", gain=0.1, threshold="0mJy") | case)
            except (ValueError, RuntimeError) as error:
                result.append(str(error))
    """
    for words, message in zip(cases, peers.python(script, cases=list(cases.values())), strict=True):
        assert words in message
    assert re.search(r"SEVERE.*cannot honour vptable", Path("casa.log").read_text())
    assert not list(Path().glob("a[.-]*"))


def test_the_primary_beam_and_the_corrected_image_are_tclean_s(peers, vla):
    with edit("vla.ms", "OBSERVATION") as table:
        table.putcell("TELESCOPE_NAME", 0, "EVLA")
    script = """
        import casatools, numpy as np
        from casatasks import tclean
        from kinems_casa import kinems
        image, result = casatools.image(), {}
        call = dict(vis="vla.ms", field="1", spw="0", imsize=64, cell=12, uvrange="<5klambda", pblimit=0.3)
        call.update(specmode="cubedata", stokes="IV", phasecenter="J2000 13h31m12 +30d29m45", pbcor=True)
        for task in (tclean, kinems):
            task(**call, imagename=f"{len(result)}")
            for suffix in (f"{len(result)}.pb", f"{len(result)}.image.pbcor"):
                image.open(suffix)
                result[suffix] = np.where(image.getchunk(getmask=True), image.getchunk(), np.nan)
                assert "pbcor" not in suffix or image.restoringbeam()
                image.done()
        try:
            kinems(**call, imagename="2", primary_beam="none")
        except ValueError as error:
            result["error"] = str(error)
    """
    their_beam, theirs, beam, ours, error = peers.python(script).values()
    known = np.isfinite(beam + their_beam)
    assert 0.2 < known.mean() < 0.9 and (np.isnan(beam) == np.isnan(their_beam)).mean() > 0.99
    assert (np.isnan(ours) == np.isnan(beam)).all()
    np.testing.assert_allclose(beam[known], their_beam[known], atol=0.005)
    np.testing.assert_allclose(ours[known], theirs[known], atol=0.02 * np.nanmax(theirs))
    assert "needs a primary beam" in error
    assert Path("2.image").exists() and not Path("2.pb").exists() and not Path("2.image.pbcor").exists()


def test_a_script_s_lists_of_selections_optical_velocities_and_threshold_give_tclean_s_cube(peers):
    for path in execution("a.ms"), execution("b.ms", day=90, step=0.25):
        add_feeds(path)
    result = peers.python(
        """
        import casatools, numpy as np
        from casatasks import tclean
        from kinems_casa import kinems
        call = dict(
            vis=["a.ms", "b.ms"], spw=["0:8~40", "0:4~36"], scan=["1~4", "3~6"], field=["0", "TARGET"],
            imsize=[64, 48], cell="60arcsec", specmode="cube", restfreq="1.4204GHz", veltype="optical",
            start="83.5km/s", width="0.5km/s", nchan=5, perchanweightdensity=False, pblimit=-0.1,
        )
        tclean(imagename="theirs", **call)
        kinems(imagename="dirty", **call)
        kinems(imagename="deep", niter=1000, threshold="10mJy", usemask="pb", savemodel="modelcolumn", **call)
        result = []
        for name in ("theirs", "dirty", "deep"):
            image = casatools.image()
            image.open(f"{name}.image")
            frequency = [image.toworld([0, 0, 0, plane])["numeric"][3] for plane in range(5)]
            result.append([image.getchunk()[:, :, 0].tolist(), frequency])
            image.done()
        """
    )
    (theirs, frequency), (dirty, ours), (deep, _) = ([np.array(part) for part in one] for one in result)
    np.testing.assert_allclose(ours, frequency, atol=5)
    np.testing.assert_allclose(dirty.max(axis=(0, 1)), theirs.max(axis=(0, 1)), atol=0.05)
    assert deep.shape == theirs.shape and deep.argmax() == theirs.argmax()
    assert abs(column("a.ms", "MODEL_DATA")[0, 23, 0]) == pytest.approx(0.65, abs=0.1)


def test_a_mosaic_s_cube_has_tclean_s_names_and_the_sky_s_fluxes(peers):
    data = mosaics.Mosaic(frequency=1e11 + 1e6 * np.arange(2))
    data.write()
    corrected, beam, image = peers.python(
        """
        import casatools
        from kinems_casa import kinems
        kinems(
            vis="obs.ms", imagename="m", gridder="mosaic", mosweight=True, specmode="cube", imsize=[96, 80],
            cell=cell, niter=1000, threshold="0.1mJy", pbcor=True, restoringbeam="common",
        )
        result, tool = [], casatools.image()
        for name in ("m.image.pbcor", "m.pb", "m.image"):
            tool.open(name)
            result.append(tool.getchunk()[:, :, 0].tolist())
            tool.done()
        """,
        cell=f"{mosaics.CELL}arcsec",
    )
    assert np.shape(image) == np.shape(beam) == (96, 80, 2)
    np.testing.assert_allclose(np.max(corrected, axis=(0, 1)), mosaics.POINTS[:, 0].max(), rtol=0.03)

    def displacement(values):
        """Of the brightest point from its true pixel, along each axis."""
        around = np.array(values)[48 + 25 - 3 : 48 + 25 + 4, 40 - 10 - 3 : 40 - 10 + 4, 0]
        return np.array([around.sum(axis) @ np.arange(-3, 4) for axis in (1, 0)]) / around.sum()

    divided = np.divide(image, beam, out=np.zeros(np.shape(image)), where=np.array(beam) > 0)
    assert np.hypot(*displacement(corrected)) < 0.2 * np.hypot(*displacement(divided))
