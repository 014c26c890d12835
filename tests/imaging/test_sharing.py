"""A cube's planes improve each other where they follow one line profile, and are left alone elsewhere."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage

from kinems.analysis.line_profiles import PlaneBlur
from kinems.imaging.sharing import share_lines
from kinems.sky.plane_store import PlaneStore
from tests.commands.test_lines import LINE, execution, line, spectrum
from tests.sets import dirty, edit, put_noise

PLANES = np.arange(16)[:, None, None]
Y, X = np.mgrid[-20:20, -24:24]
PSF = np.exp(-(X**2 + Y**2) / 6).astype(np.float32)
DISC = np.exp(-(X**2 + Y**2) / 120) * np.exp(-0.5 * (PLANES - 7.5 - 4 * np.tanh(X / 6)) ** 2) * 2


def shared(sky, folder=None):
    """Each plane's own Wiener-filtered model, and the same with its neighbours' help. The noise is 1."""
    rng, blur, store = np.random.default_rng(0), PlaneBlur.of(PSF), PlaneStore(len(sky), folder)
    weights = np.float32([0.8, 0.2])
    fitted, held = (
        one * blur(sky) + PlaneBlur(np.sqrt(one * blur.gain))(rng.normal(size=sky.shape)) for one in weights
    )
    power = (abs(np.fft.rfft2(sky)) ** 2).mean(axis=0) / X.size
    tested = PlaneBlur(power / (weights[0] * blur.gain * power + 1))(fitted)
    model = PlaneBlur(power / (blur.gain * power + 1))(fitted + held)
    for plane in range(len(sky)):
        seen = blur(tested[plane])
        evidence = {
            "model": model[plane, None, None], "tested sky": tested[plane], "weights": weights,
            "fitted residual": fitted[plane] - weights[0] * seen, "natural psf": PSF,
            "held-out residual": held[plane] - weights[1] * seen, "mask": X < 20,
        }  # fmt: skip
        for name, values in evidence.items():
            store.put(name, plane, values)
    changed = share_lines(store, 1e9 + 1e4 * np.arange(len(sky)))
    return model, model + (store["change"] if changed else 0)


def error(model, sky):
    return np.sum(ndimage.gaussian_filter(model - sky, (0, 1, 1)) ** 2)


@pytest.mark.parametrize("tile", [128, 40])
def test_a_rotating_disc_gains_depth_and_keeps_its_flux_and_velocity(tile, tmp_path, monkeypatch):
    monkeypatch.setattr("kinems.imaging.sharing.TILE", tile)
    alone, together = shared(DISC, tmp_path)
    assert error(together, DISC) < 0.6 * error(alone, DISC)
    assert together.sum() == pytest.approx(alone.sum(), rel=0.02)
    assert np.average(PLANES.ravel(), weights=together.sum(axis=(1, 2))) == pytest.approx(7.5, abs=0.08)


@pytest.mark.parametrize("flux", [30, -30])
def test_a_second_line_in_one_plane_is_neither_smeared_nor_lost(flux):
    sky = DISC.copy()
    sky[3, 20, 30] += flux
    alone, together = shared(sky)
    assert error(together, sky) < error(alone, sky)
    moved = PlaneBlur.of(PSF)(together - alone)[:, 20, 30]
    assert abs(moved[3]) < 0.1 and abs(moved[[2, 4]]).max() < 1


def test_a_cube_with_empty_and_flagged_planes_is_deconvolved_where_it_has_emission():
    with edit(execution(hours=0.01)) as table:
        table.putcol("FLAG", np.broadcast_to(np.arange(48)[:, None] == 38, table.getcol("FLAG").shape))
    put_noise(0.1)
    planes = dirty(**LINE, method="gunet", first_channel=18, width=2, channels=11).summary["planes"]
    velocity, flux = spectrum("out-image.fits")
    assert flux == pytest.approx(line(velocity, 0.5), abs=0.025)
    passes = np.array([plane["passes"] for plane in planes])
    assert passes[flux > 0.1].all() and (passes[-5:] == 0).sum() >= 2
    assert not fits.getdata("out-model.fits")[0, passes == 0].any()
    stopped = dirty(**LINE, method="gunet", first_channel=37, channels=3, threshold=1.0, output="flagged")
    assert np.isnan(stopped.image[0, :, 0, 0, 0]).to_numpy().tolist() == [False, True, False]


def test_a_threshold_above_the_peak_leaves_the_model_empty():
    put_noise(0.1, execution(hours=0.01))
    options = LINE | {"method": "gunet", "spw": "0:22~23"}
    assert not dirty(**options, threshold=1.0).model.any()
    assert dirty(**options, threshold=0.1).model.sum() == pytest.approx(0.65, rel=0.1)
