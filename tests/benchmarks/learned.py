"""The learned methods, beside multiscale WSClean."""

import numpy as np
from astropy.io import fits

import kinems
from tests.benchmarks import runs, stills
from tests.real_data import RealData
from tests.references import snr_db

MULTISCALE = "-multiscale -mgain 0.8 -auto-mask 3 -auto-threshold 0.5 -niter 1000000"
REAL = {  # multiscale cleaning diverges on the repeating PSF of the last
    "alma_hd142527_b9": MULTISCALE,
    "vla_3c273": MULTISCALE,
    "wsrt_3c343": "-mgain 0.3 -auto-threshold 1 -niter 2000",
}


def clean(path, size, cell, options):
    """Runs WSClean. Gives its seconds, and a reader of its images."""
    command = (
        f"wsclean -quiet -name peer -size {size} {size} -scale {cell}asec -reorder -no-update-model-required"
    )
    cost = runs.timed(*command.split(), *options.split(), path)
    return cost.seconds, lambda name: np.squeeze(fits.getdata(f"peer-{name}.fits"))


def known_skies():
    pictures = {"truth": [], "GU-Net": [], "WSClean": []}
    for name, case in stills.CASES.items():
        still = stills.observe(*case)
        cold, _, warm = (runs.image(still.path, cold=first, **still.grid) for first in (True, False, False))
        seconds, read = clean(still.path, len(still.truth), still.cell, f"{MULTISCALE} -weight briggs 0")
        header = fits.getheader("peer-image.fits")
        restored = read("image") * header["CDELT2"] ** 2 / (1.1331 * header["BMAJ"] * header["BMIN"])
        model, best = (
            runs.frames()[0],
            np.max([still.scores(one) for one in (restored, read("model"))], axis=0),
        )
        flux, peer_flux = (one.sum() / still.truth.sum() for one in (model, read("model")))
        for row, picture in zip(pictures.values(), (still.truth, model, restored), strict=True):
            row.append(picture[:: len(model) // 256, :: len(model) // 256])
        yield {
            "Case": name,
            "GU-Net": "{:.1f} / {:.1f}".format(*still.scores(model)),
            "WSClean": "{:.1f} / {:.1f}".format(*best),
            "Flux (WSClean's)": f"{flux:.3f} ({peer_flux:.3f})",
            "Time (cold)": f"{warm.seconds:.1f} s ({cold.seconds:.1f})",
            "WSClean's time": f"{seconds:.1f} s",
        }
    runs.draw("stills", pictures, 1000)


def connected():
    """With no options. WSClean is given kinems's grid, weighting and beam."""
    pictures = {"GU-Net": [], "WSClean": []}
    for name, options in REAL.items():
        path = RealData(".").ms(name)
        cost = min(runs.image(path) for _ in range(2))
        summary, header = runs.summary(), fits.getheader("out-image.fits")
        beam = "-beam-shape {major_arcsec}asec {minor_arcsec}asec {angle_deg}".format(**summary["beam"])
        size, cell = header["NAXIS1"], header["CDELT2"] * 3600
        seconds, read = clean(path, size, cell, f"{options} -weight briggs 0.5 {beam}")
        middle = np.s_[size // 2 - 64 : size // 2 + 64, size // 2 - 64 : size // 2 + 64]
        for row, picture in zip(pictures.values(), (runs.frames("image")[0], read("image")), strict=True):
            row.append(picture[middle] * (30 if "273" in name else 1) / summary["peak"])
        yield {
            "Set": f"`{name}`, {size}²",
            "Residual rms, mJy": f"{1e3 * summary['rms']:.2g} ({1e3 * read('residual').std():.2g})",
            "Peak, Jy/beam": f"{summary['peak']:.3g} ({read('image').max():.3g})",
            "Model flux, Jy": f"{summary['flux']:.3g} ({read('model').sum():.3g})",
            "Time": f"{cost.seconds:.1f} s ({seconds:.1f})",
        }
    runs.draw("connected", pictures, 3000)


def published():
    """The paper's networks: each model against the truth, and each restored image against the default's."""

    def row(name, path, still=None):
        found = {"Observation": name}
        for method in ("gunet", "unet", "gunet-paper"):
            result = kinems.image(path, method=method, overwrite=True, **still.grid if still else {})
            model, image = (one.to_numpy().squeeze() for one in (result.model, result.image))
            scores = f"{still.scores(model)[0]:.1f} / {model.sum() / still.truth.sum():.3f}" if still else ""
            if method == "gunet":
                default, found[method] = image, scores
            else:
                found[method] = f"{scores} ({snr_db(default, image):.1f})".strip()
        return found

    for name, case in stills.CASES.items():
        still = stills.observe(*case)
        yield row(name, still.path, still)
    for name in ("alma_hd142527_b9", "vla_3c273"):
        yield row(f"`{name}`", RealData(".").ms(name))


def large(size=8192, memory="12GB"):
    """A ring among 100 points."""
    cell, rng = 0.25, np.random.default_rng(0)
    y, x = np.indices((size, size), np.float32) - size // 2
    truth = 1e-3 * np.exp(-0.5 * ((np.hypot(y, x) - 30) / 5) ** 2)
    places, fluxes = tuple(rng.integers(100, size - 100, (2, 100))), 10 ** rng.uniform(-2, 0, 100)
    truth[places] += fluxes
    fits.writeto("sky.fits", truth, fits.Header({"CDELT1": -cell / 3600, "CDELT2": cell / 3600}))
    path = kinems.simulate(
        sky="sky.fits", array="vla", frequency="15GHz", scans=8, integrations=60, channels=2, noise=0.05
    ).path
    cost = runs.image(path, size=size, cell=f"{cell}arcsec", memory=memory)
    model, summary = runs.frames()[0], runs.summary()
    boxes = [np.s_[row - 5 : row + 6, column - 5 : column + 6] for row, column in zip(*places, strict=True)]
    errors = [abs(model[box].sum() / truth[box].sum() - 1) for box in boxes]
    tiles = (
        runs.frames("residual")[0].reshape(size // 128, 128, -1, 128).std(axis=(1, 3))
        / summary["thermal_rms"]
    )
    yield {
        "Time": f"{cost.seconds:.0f} s",
        "Memory": f"{cost.gigabytes:.1f} GB",
        "Points' flux error, median and worst": f"{np.median(errors):.1%} and {max(errors):.1%}",
        "Residual over thermal, in 128² tiles": f"{tiles.min():.2f} to {tiles.max():.2f}",
    }
