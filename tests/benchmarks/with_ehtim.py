"""Run by eht-imaging's own Python: `image SOURCE UVFITS OUT`, or `score UVFITS MODEL OUT`."""

import json
import sys
from pathlib import Path

import ehtim
import numpy as np
from astropy.io import fits

# Flux in Jy, pixels, cell and start FWHM in µas, data terms, regularisers.
SETTINGS = {
    "m87": (
        0.6,
        64,
        2,
        40,
        {"amp": 20, "cphase": 100, "logcamp": 100},
        {"simple": 100, "tv": 1, "tv2": 1, "flux": 1e4},
    ),
    "mojave": (0.416, 112, 100, 1500, {"vis": 100}, {"simple": 1, "tv": 1}),
}


def observation(path):
    data = ehtim.obsdata.load_uvfits(path)
    data.add_scans()
    data = data.avg_coherent(0, scan_avg=True).add_fractional_noise(0.02)
    return data.flag_uvdist(uv_min=1e8) if data.rf > 1e11 else data


def image(source, path, output):
    flux, size, cell, start, terms, regularisers = SETTINGS[source]
    data, uas = observation(path), ehtim.RADPERUAS
    prior = ehtim.image.make_square(data, size, size * cell * uas).add_gauss(
        flux, (start * uas, start * uas, 0, 0, 0)
    )
    prior = prior.add_flat(1e-3 * flux)
    imager = ehtim.imager.Imager(
        data, prior, prior, flux=flux, data_term=terms, reg_term=regularisers, maxit=100, norm_reg=True,
        systematic_noise=0.1 * ("amp" in terms), ttype="direct", epsilon_tv=1e-10,
    )  # fmt: skip
    for _ in range(5):
        imager.make_image_I(show_updates=False)
        imager.init_next = imager.out_last().blur_circ(data.res())
    imager.out_last().save_fits(output)


def score(path, model, output):
    """The reduced χ² of closure phases and log closure amplitudes, with each imager's pixel shape."""
    data, (values, header) = observation(path), fits.getdata(model, header=True)
    pulse = (
        ehtim.observing.pulses.deltaPulse2D if "kinems" in header.get("ORIGIN", "") else ehtim.PULSE_DEFAULT
    )
    pixels, cell = np.squeeze(values)[::-1].astype(float), np.radians(header["CDELT2"])
    sky = ehtim.image.Image(pixels, cell, data.ra, data.dec, rf=data.rf, pulse=pulse)
    Path(output).write_text(
        json.dumps([data.chisq(sky, name, ttype="direct") for name in ("cphase", "logcamp")])
    )


if __name__ == "__main__":
    {"image": image, "score": score}[sys.argv[1]](*sys.argv[2:])
