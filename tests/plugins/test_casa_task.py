import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.peers import ROOT
from tests.sets import cells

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
                task(vis="vla.ms", imagename=name, field="TARGET", imsize=128, cell=1.0, pblimit=-0.1, **case)
                image.open(name + ".image")
                axes = image.coordsys().names()
                order = [0, 1, axes.index("Stokes"), axes.index("Frequency")]
                world = image.toworld([3, 5, 0, 0])["numeric"][order]
                beam = image.restoringbeam(0, 0)["major"]["value"]
                found.append((image.getchunk().transpose(order), world, beam))
                image.done()
            result.append(found)
    """
    for theirs, ours in peers.python(script, cases=cases):
        np.testing.assert_allclose(ours[0], theirs[0], atol=5e-3 * theirs[0].max())
        np.testing.assert_allclose(ours[1][:3], theirs[1][:3], atol=1e-9)
        assert ours[1][3] == pytest.approx(theirs[1][3], rel=2e-4)  # tclean labels an mfs image in LSRK
        assert ours[2] == pytest.approx(theirs[2], rel=0.05)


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


def test_what_cannot_be_honoured_or_fails_raises_and_is_logged(peers, vla):
    cases = {
        "pbcor=True": {"pbcor": True},
        "deconvolver='mtmfs'": {"deconvolver": "mtmfs"},
        "use nsigma": {"threshold": "1mJy"},
        "square": {"imsize": [64, 128]},
        "cubedata": {"specmode": "cube"},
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
    assert re.search(r"SEVERE.*cannot honour pbcor", Path("casa.log").read_text())
    assert not list(Path().glob("a[.-]*"))
