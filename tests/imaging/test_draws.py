"""Error bars, against exact posteriors and known skies."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage
from scipy.linalg import block_diag

import kinems
from kinems.imaging.draws.blobs import Blobs
from kinems.imaging.draws.by_psf import PsfData
from kinems.imaging.draws.by_samples import Rows, SampledData
from kinems.imaging.draws.prior import prior_rms
from kinems.measurement.convolution import PsfConvolution
from kinems.sky.grid import ImageGrid

VLA = {"array": "vla", "scans": 8, "integrations": 2, "noise": 0.02}
QUICK = {"no_report": True, "weighting": "natural", "threads": 1}


@pytest.mark.parametrize("shape", [(8, 8), (21, 34)])
def test_each_level_of_blobs_fills_the_field_evenly(shape):
    blobs = Blobs(shape)
    for number in range(len(blobs.profiles)):
        amplitudes = 0 * blobs.sums(np.ones(shape))
        blobs.levels(amplitudes)[number][...] = 1
        assert blobs.image(amplitudes) == pytest.approx(np.ones(shape))


@pytest.mark.parametrize("method", ["psf", "samples", "gains"])
@pytest.mark.parametrize("terms", [1, 2])
def test_draws_have_the_mean_and_variance_of_the_exact_posterior(method, terms):
    rng, grid = np.random.default_rng(0), ImageGrid(1, 1.0).with_shape(10, 12)
    blobs, (east, north) = Blobs(grid.shape), np.broadcast_arrays(*grid.offsets())
    sky = np.exp(-(east**2 + north**2) / 8) / 25
    rms, shares = np.outer([1, 0.6][:terms], prior_rms(blobs, sky, 0.01, 9.0)), np.array([1, 0.8][:terms])
    pairs = np.transpose(np.triu_indices(5, 1))
    stations, slot = np.tile(pairs, (6, 1)), np.repeat(np.arange(6), 10)
    u, v = rng.normal(0, 0.12, (2, 60))
    fourier = np.exp(2j * np.pi * (np.outer(u, east) + np.outer(v, north)))
    length = np.hypot(u, v)  # the short spacings lie at the band's low end
    spectral = np.column_stack([np.ones(60), (length - length.mean()) / length.std()])[:, :terms]
    model, sigma = fourier @ sky.ravel(), 0.1
    residual = sigma * (rng.normal(size=60) + 1j * rng.normal(size=60))

    def real(values):
        return np.concatenate([values.real, values.imag])

    noise = sigma**2 * np.eye(120)
    if method == "gains":
        first, second = (np.eye(30)[5 * slot + stations[:, end]] for end in (0, 1))
        steady = (np.eye(5) - 0.2)[stations].sum(axis=1)
        modes = real(
            model[:, None] * np.hstack([0.1 * (first + second), 0.1 * steady, 100j * (first - second)])
        )
        noise += modes @ modes.T
    synthesis = block_diag(*(np.transpose([blobs.image(one).ravel() for one in np.diag(own)]) for own in rms))
    prior, design = synthesis @ synthesis.T, real(np.hstack([fourier * one[:, None] for one in spectral.T]))
    wiener = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + noise)

    if method == "psf":
        y, x = np.mgrid[-10:10, -12:12].reshape(2, -1)
        fringes = np.cos(2 * np.pi * (np.outer(v, y) - np.outer(u, x)))
        psfs = np.einsum("sk,sl,sp->klp", spectral, spectral, fringes).reshape(terms, terms, 20, 24) / 60
        dirty = ((spectral.T * residual) @ fourier.conj()).real.reshape(terms, *grid.shape) / 60
        data = PsfData(PsfConvolution.of(psfs).spectrum, dirty, sigma / np.sqrt(60))
    else:
        rows = Rows(u, v, model, residual, np.full(60, sigma), stations, slot, spectral)
        data = SampledData(rows, grid, 0.1 if method == "gains" else None)
    draws, mean = data.posterior(blobs, rms, shares, 300, rng)
    summed = np.kron(shares, np.eye(120))
    exact, covariance = (
        summed @ wiener @ real(residual),
        summed @ (prior - wiener @ design @ prior) @ summed.T,
    )
    assert mean.ravel() == pytest.approx(exact, abs=0.1 * abs(exact).max())
    assert draws.std(axis=0).ravel() == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.2)
    assert draws.sum(axis=(1, 2)).std() == pytest.approx(np.sqrt(covariance.sum()), rel=0.15)
    assert data.posterior(blobs, rms, shares, 0, rng)[1] == pytest.approx(mean)

    held = design[:, :120], prior[:120, :120]  # the slope as it is in the model
    exact = held[1] @ held[0].T @ np.linalg.solve(held[0] @ held[1] @ held[0].T + noise, real(residual))
    mean = data.posterior(blobs, rms[:1], shares[:1], 2, rng)[1]
    assert mean.ravel() == pytest.approx(exact, abs=0.1 * abs(exact).max())


@pytest.mark.parametrize(
    ("observing", "imaging"),
    [(VLA, {"size": 96}), ({"scans": 12, "integrations": 1, "noise": 0.01}, {"gains": "none", "size": 64})],
    ids=["gunet", "kine"],
)
def test_the_spread_is_the_size_of_the_true_error(observing, imaging):
    simulation = kinems.simulate(sky="core-jet", **observing)
    result = kinems.image(simulation, draws=16, **QUICK, **imaging)
    cube = result.cubes["model"]
    truth, draws = (
        simulation.sky.render(cube.axes.grid, cube.axes.times[0])[0],
        fits.getdata(files(result))[0],
    )
    true, found, drawn = (
        ndimage.gaussian_filter(one, 2, axes=(-2, -1)) for one in (truth, cube.values[0, 0], draws)
    )
    z = ((found - true) / drawn.std(axis=0, ddof=1))[true > 0.01 * true.max()]
    assert 0.3 < np.sqrt(np.mean(z**2)) < 1.6
    assert result.summary["flux_error"] == pytest.approx(draws.sum(axis=(1, 2), dtype=float).std(ddof=1))
    assert abs(result.summary["flux"] - 1) < 3 * result.summary["flux_error"] < 0.2


def files(result, name="draws"):
    return next(path for path in result.files if path.name.endswith(f"-{name}.fits"))


def test_a_bright_points_error_is_the_thermal_noise():
    result = kinems.image(kinems.simulate(sky="point", **VLA), draws=64, size=64, **QUICK)
    assert result.error.squeeze()[32, 32] == pytest.approx(result.summary["thermal_rms"], rel=0.4)
    assert result.cubes["error"].beam == result.cubes["image"].beam
    header = fits.getheader(files(result))
    assert (header["CTYPE3"], header["NAXIS3"], header["BUNIT"]) == ("DRAW", 64, "Jy/pixel")
    with pytest.raises(kinems.InputError, match="Extract the one plane"):
        kinems.simulate(sky=str(files(result)), output="again.ms")


@pytest.mark.parametrize(("array", "stations", "imaging"), [("vla", 27, {}), ("vlba", 10, {"steps": 300})])
def test_solved_gains_leave_the_flux_scale_and_the_position_uncertain(array, stations, imaging):
    observing = VLA | {"array": array, "gain_error": 0.1, "phase_error": 15}
    simulation = kinems.simulate(sky="point", **observing)
    result = kinems.image(simulation, draws=32, size=32, gains="fit", **QUICK, **imaging)
    scatter = observing["gain_error"]
    assert result.summary["flux_error"] == pytest.approx(2 * scatter / np.sqrt(stations), rel=0.35)
    middle = result.draws.to_numpy().squeeze()[:, 12:21, 12:21]
    places = np.array([ndimage.center_of_mass(one) for one in middle]) - 4
    assert (abs(places.mean(axis=0)) < 4 * places.std(axis=0)).all()
    assert places.std(axis=0).max() < 0.2


def test_a_polarised_cube_has_its_draws_on_a_fifth_axis():
    simulation = kinems.simulate(sky="point", channels=2, polarisation=0.2, **VLA)
    result = kinems.image(simulation, draws=4, size=32, height=16, channels=2, stokes="IQU", **QUICK)
    draws, header = fits.getdata(files(result), header=True)
    model = fits.getdata(files(result, "model"))
    assert draws.shape == (4, *model.shape) == (4, 3, 2, 16, 32)
    assert list(WCS(header, fix=False).wcs.ctype)[2:] == ["FREQ", "STOKES", "DRAW"]
    assert draws.sum(axis=(3, 4)).mean(axis=0) == pytest.approx(model.sum(axis=(2, 3)), abs=0.03)
    assert result.draws.dims == ("draw", *result.model.dims)
    assert len(result.summary["flux_error_by_plane"]) == 2


def test_each_frame_of_a_video_has_its_error():
    simulation = kinems.simulate(sky="point", epochs=2, scans=6, integrations=1)
    result = kinems.image(simulation, draws=8, size=16, steps=200, gains="none", **QUICK)
    assert fits.getdata(files(result)).shape == (8, 1, 2, 16, 16)
    flux, errors = (np.array(result.summary[f"{name}_by_frame"]) for name in ("flux", "flux_error"))
    assert (abs(flux - 1) < 3 * errors).all()


def test_draws_are_at_the_models_frequency():
    simulation = kinems.simulate(sky="point", channels=8, spectral_index=-2, **VLA)
    result = kinems.image(simulation, draws=32, size=64, height=32, nterms=2, reffreq="4.9GHz", **QUICK)
    error = result.summary["flux_error"]
    assert result.draws.sum(("north", "east")).mean().item() == pytest.approx(
        (4.9e9 / simulation.sky.frequency) ** -2, abs=3 * error
    )
    assert error < 0.01
    log_ratios = np.log(simulation.sky.frequency * (1 + 0.001 * np.arange(8)) / 4.9e9)
    extrapolation = np.hypot(1, log_ratios.mean() / log_ratios.std())  # of a straight line's error
    expected = extrapolation * result.summary["thermal_rms"]
    assert result.error.squeeze()[16, 32].item() == pytest.approx(expected, rel=0.4)


@pytest.mark.parametrize(
    ("options", "cause"), [({"draws": 1}, "no spread"), ({"draws": 4, "method": "dirty"}, "ignore --draws")]
)
def test_draws_that_could_give_no_error_are_refused(options, cause):
    with pytest.raises(kinems.InputError, match=cause):
        kinems.image(kinems.simulate(sky="point", scans=2, integrations=1), **options)
