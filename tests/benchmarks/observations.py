"""Real observations, beside WSClean, eht-imaging and published results."""

import json
import os
from pathlib import Path

import numpy as np
from astropy.io import fits

import kinems
from tests import references
from tests.benchmarks import runs
from tests.real_data import CLEAN_IMAGE, M87, M87_DAYS, RealData

MOJAVE_EPOCHS = "uvfits/mojave_0506/*"


def real():
    data = RealData(".")

    def row(case, seconds, result):
        return {"Observation": case, "Time": f"{seconds:.0f} s", "Result": result}

    found = [
        (
            runs.image(data.ms("eht_m87_101_lo"), seed=seed, cold=seed == 0, **M87).seconds,
            *references.ring(runs.frames()[0], 2),
        )
        for seed in range(10)
    ]
    yield row("M87, 2017-04-11, slowest of 10 seeds", max(found)[0], _rings(np.array(found)[:, 1:]))
    cost = runs.image(*data.files(M87_DAYS), cold=True, **M87)
    yield row(
        "M87, four days as a video",
        cost.seconds,
        _rings(np.array([references.ring(one, 2) for one in runs.frames()])),
    )
    runs.draw("m87", {"M87": runs.frames()}, 1)

    cost = runs.image(data.ms("mojave_0506_2010_07_12"), cold=True)
    snr = references.against_clean("out-model.fits", data.files(CLEAN_IMAGE)[0])
    yield row(
        "TXS 0506+056, 2010-07-12",
        cost.seconds,
        f"{snr:.1f} dB against MOJAVE's CLEAN image; {runs.summary()['flux'] / 0.416:.3f} of its flux",
    )
    for name, vis in (
        ("one set", [data.ms("mojave_0506_26epochs_avg")]),
        ("UVFITS files", data.files(MOJAVE_EPOCHS)),
    ):
        cost = runs.image(*vis, cold=True)
        yield row(
            f"TXS 0506+056, 26 epochs, {name}",
            cost.seconds,
            _monitoring(runs.summary(), data.difmap_fluxes()),
        )
    middle = runs.summary()["options"]["size"] // 2
    runs.draw(
        "mojave",
        {"TXS 0506+056": runs.frames()[::6, middle - 75 : middle + 15, middle - 45 : middle + 45]},
        1e4,
    )

    path = data.ms("vlba_3c345_43ghz")
    cost = runs.image(path, stokes="IQUV", cold=True)
    ours, theirs = references.core_polarisations(kinems.image(path, stokes="IQUV").image, path)
    yield row(
        "3C 345, 43 GHz, IQUV",
        cost.seconds,
        "core {:.2%} polarised at {:.1f}°; WSClean {:.2%} at {:.1f}°".format(*ours, *theirs),
    )


def _rings(found):
    span = " to ".join(f"{diameter:.1f}" for diameter in np.unique(np.quantile(found[:, 0], [0, 1])))
    return f"ring {span} µas; centre at most {found[:, 1].max():.2f} of the rim"


def _monitoring(summary, difmap):
    dates = (np.array(list(difmap), "datetime64[D]") - np.datetime64("1858-11-17")).astype(float)
    dated = np.count_nonzero(abs(summary["mjd"] - dates - 0.75) < 0.75)  # a run may end after midnight
    ratio = np.median(summary["flux_by_frame"] / np.array(list(difmap.values())))
    chi2, thermal = (
        "{:.1f} to {:.1f}".format(*np.quantile(summary[key], [0, 1]))
        for key in ("chi2_by_frame", "chi2_thermal_by_frame")
    )
    return f"{dated} frames on their dates; median flux {ratio:.3f} of Difmap's; χ² {chi2} ({thermal})"


def peer():
    """Needs EHTIM_PYTHON, the Python of an environment that has eht-imaging."""
    data, ehtim = (
        RealData("."),
        (os.environ["EHTIM_PYTHON"], "-Wignore", Path(__file__).with_name("with_ehtim.py")),
    )
    cases = (
        (
            "m87",
            data.files(M87_DAYS)[-1],
            M87,
            lambda model: _rings(np.array([references.ring(np.squeeze(fits.getdata(model)), 2)])),
        ),
        (
            "mojave",
            data.files(f"{MOJAVE_EPOCHS}2010_07_12*")[0],
            {"size": 112, "cell": "100uas"},
            lambda model: (
                f"{references.against_clean(model, data.files(CLEAN_IMAGE)[0]):.1f} dB against CLEAN"
            ),
        ),
    )
    for source, path, options, fidelity in cases:
        cold, _, warm = (runs.image(path, cold=first, **options).seconds for first in (True, False, False))
        theirs = min(runs.timed(*ehtim, "image", source, path, "peer.fits").seconds for _ in range(2))
        for name, model, seconds in (
            ("kinems", "out-model.fits", f"{warm:.1f} s ({cold:.1f} s cold)"),
            ("eht-imaging", "peer.fits", f"{theirs:.1f} s"),
        ):
            runs.timed(*ehtim, "score", path, model, "chi2.json")
            chi2 = "{:.2f} / {:.2f}".format(*json.loads(Path("chi2.json").read_text()))
            yield {
                "Source": source,
                "Imager": name,
                "Time": seconds,
                "Closure χ²": chi2,
                "Image": fidelity(model),
            }


def sgr_a():
    path, pictures = RealData(".").ms("eht_sgra_097_lo_besttime"), {}
    kinems.simulate(array="eht", sky="ring", fwhm="11.5uas", output="ring.ms")
    for name, options in (
        ("default start", {}),
        ("ring start", {"start": "ring-truth.fits", "entropy": 400}),
    ):
        cost = runs.image(path, frames="60s", static=True, cold=True, **options)
        video, summary = runs.frames(), runs.summary()
        pictures[name] = [runs.frames("static")[0], *video[np.linspace(5, len(video) - 6, 4).astype(int)]]
        yield {
            "Start": name,
            "Time": f"{cost.seconds:.0f} s",
            "Frames": len(video),
            "χ²": f"{summary['chi2']['vis']:.2f} ({summary['chi2_thermal']['vis']:.2f})",
            "Static share": f"{runs.frames('static').sum() / video.sum():.0%}",
        }
    runs.draw("sgra", pictures, 1)
