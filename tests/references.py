"""Answers worked out without kinems: direct sums, WSClean, and measurements of images."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage, optimize, signal

C = 299792458.0
UAS = np.pi / 180 / 3600e6


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def fringes(size, cell, uvw):
    """The matrix (sample, y, x) of the measurement equation, for uvw in wavelengths."""
    m, l = (np.indices((size, size)) - size // 2) * cell * np.array([1, -1])[:, None, None]  # noqa: E741
    n_minus_one = -(l**2 + m**2) / (1 + np.sqrt(1 - l**2 - m**2))
    return np.exp(2j * np.pi * np.tensordot(uvw, [l, m, n_minus_one], 1))


def wsclean(path, name, size, cell_arcsec, *options):
    """Runs WSClean so that it computes what kinems does. Gives a reader of its images."""
    exact = "-use-wgridder -wgridder-accuracy 1e-6 -no-small-inversion -padding 1 -weighting-rank-filter 0"
    grid = f"-size {size} {size} -scale {cell_arcsec}asec"
    command = f"wsclean -quiet {grid} {exact} -reorder"
    command += " -make-psf -no-update-model-required" * ("-predict" not in options)
    subprocess.run(
        [*command.split(), "-name", str(name), *options, str(path)],
        check=True,
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    return lambda product: np.squeeze(fits.getdata(f"{name}-{product}.fits"))


def snr_db(truth, image):
    return 20 * np.log10(np.linalg.norm(truth) / np.linalg.norm(truth - image))


def blurred(image, fwhm_pixels):
    return ndimage.gaussian_filter(np.asarray(image, float), fwhm_pixels / 2.3548, mode="constant")


def best_shift(truth, image):
    """The (y, x) shift that lays `image` on `truth`; gains leave a source's position free."""
    match = signal.fftconvolve(truth, image[::-1, ::-1])
    whole = np.array(np.unravel_index(match.argmax(), match.shape)) - (len(image) - 1.0)
    simplex = whole + 0.4 * np.eye(3, 2)
    return optimize.minimize(
        lambda move: np.linalg.norm(truth - ndimage.shift(image, move)) / np.linalg.norm(truth),
        whole, method="Nelder-Mead", options={"initial_simplex": simplex, "xatol": 0.01},
    ).x  # fmt: skip


def aligned_snr(truth, image, fwhm_pixels):
    truth, image = blurred(truth, fwhm_pixels), blurred(image, fwhm_pixels)
    return snr_db(truth, ndimage.shift(image, best_shift(truth, image)))


def ring(image, cell_uas):
    """The diameter in µas of the circle along which an image is brightest, and its centre over its rim."""
    image = blurred(image, 4 / cell_uas)
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    directions = np.array([np.sin(angles), np.cos(angles)])[..., None]
    radii = np.arange(10, 36, 0.25) / cell_uas

    def rays(centre, radii=radii):
        return ndimage.map_coordinates(image, np.reshape(centre, (2, 1, 1)) + directions * radii, order=1)

    offsets = np.arange(-24, 25, 1.5) / cell_uas + len(image) // 2
    centres = [(y, x) for y in offsets for x in offsets]
    centre = max(centres, key=lambda centre: np.sqrt(rays(centre, radii[::6])).mean(axis=0).max())
    profiles = rays(centre)
    diameter = 2 * cell_uas * np.median(radii[profiles.argmax(axis=1)])
    return diameter, rays(centre, np.arange(5) / cell_uas).mean() / profiles.max(axis=1).mean()


def against_clean(model_path, clean_path):
    """A model's SNR in dB against a restored CLEAN image, at that image's beam with the peaks aligned."""
    clean, header = fits.getdata(clean_path, header=True)
    model, cell = np.squeeze(fits.getdata(model_path)), fits.getval(model_path, "CDELT2")
    clean, model = np.squeeze(clean), np.pad(model, 32)
    north, west = (np.indices((129, 129)) - 64) * cell
    angle = np.radians(header["BPA"])
    along, across = north * np.cos(angle) - west * np.sin(angle), north * np.sin(angle) + west * np.cos(angle)
    beam = 0.5 ** (4 * ((along / header["BMAJ"]) ** 2 + (across / header["BMIN"]) ** 2))
    restored = signal.fftconvolve(model, beam, "same")
    pixels = (np.indices(clean.shape) - peak(clean)[:, None, None]) * header["CDELT2"] / cell
    return snr_db(clean, ndimage.map_coordinates(restored, pixels + peak(restored)[:, None, None]))


def peak(image):
    """The (y, x) of the maximum, between pixels."""
    y, x = np.unravel_index(image.argmax(), image.shape)
    near = image[y - 1 : y + 2, x - 1 : x + 2].astype(float)
    slope = np.array([near[2, 1] - near[0, 1], near[1, 2] - near[1, 0]]) / 2
    cross = (near[2, 2] + near[0, 0] - near[0, 2] - near[2, 0]) / 4
    curvature = [
        [near[2, 1] + near[0, 1] - 2 * near[1, 1], cross],
        [cross, near[1, 2] + near[1, 0] - 2 * near[1, 1]],
    ]
    return np.array([y, x]) - np.linalg.solve(curvature, slope)


def polarisation(stokes):
    """Linear fraction and angle in degrees from I, Q and U."""
    i, q, u = stokes[:3]
    return np.hypot(q, u) / i, np.degrees(np.arctan2(u, q)) / 2


def angle_between(a, b):
    return abs((a - b + 90) % 180 - 90)


def share_within(image, radius):
    """The share of the flux within `radius` pixels of the centroid."""
    offsets = np.indices(image.shape) - np.reshape(ndimage.center_of_mass(image), (2, 1, 1))
    return image[np.hypot(*offsets) < radius].sum() / image.sum()


def core_polarisations(restored, path):
    """Fraction and angle at the peak of kinems's restored cube, and of WSClean's at the same beam."""
    cell = float(restored.north[1] - restored.north[0])
    beam = f"{restored.beam_major_arcsec}asec {restored.beam_minor_arcsec}asec {restored.beam_angle_deg}"
    clean = f"-pol IQUV -join-polarizations -weight briggs 0.5 -niter 3000 -mgain 0.8 -beam-shape {beam}"
    read = wsclean(path, "peer", 256, f"{cell:.10f}", *clean.split())
    cubes = restored.to_numpy()[0, 0], np.array([read(f"{name}-image") for name in "IQU"])
    return [polarisation(cube[:, *np.unravel_index(cube[0].argmax(), cube[0].shape)]) for cube in cubes]
