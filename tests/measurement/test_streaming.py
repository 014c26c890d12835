"""Many channels, folded and gridded in batches, against the direct sum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinems
from kinems.measurement.folding import lay_out
from kinems.measurement.packing import Packing, predicted
from kinems.sky.grid import ImageGrid
from tests.references import C, fringes
from tests.sets import ARCSEC, column, dirty, edit, make_set, write_sky

GRID = ImageGrid(32, np.radians(0.2))


@given(
    channels=st.sampled_from([6, 12, 64, 300, 700]),
    span=st.floats(1e-3, 0.6),
    longest=st.floats(0.01, 30),
    uneven=st.booleans(),
)
def test_folding_keeps_the_fringes_of_the_farthest_corners(channels, span, longest, uneven):
    rng = np.random.default_rng(channels)
    places = np.sort(rng.uniform(size=channels)) if uneven else np.linspace(0, 1, channels)
    frequency, uvw = 1e9 * (1 + span * places), rng.uniform(-longest, longest, (5, 3))
    wavelengths = (uvw[:, None] * frequency[:, None] / C).reshape(-1, 3)
    matrix = fringes(GRID.size, GRID.cell, wavelengths)[:, ::31, ::31]
    image = np.zeros(GRID.shape, np.float32)
    image[::31, ::31] = [[0.4, 0.3], [0.2, 0.1]]
    expected = np.tensordot(matrix, image[::31, ::31], 2)
    np.testing.assert_allclose(predicted(GRID, image, uvw, frequency, 1).ravel(), expected, atol=5e-5)

    vis, layout = expected.reshape(5, -1).astype(np.complex64), lay_out(GRID, uvw, frequency, np.arange(5))
    packing = Packing.of(
        [one.runs() for one in layout], GRID.width, [np.arange(len(one.rows)) % 2 == 1 for one in layout]
    )
    nodes = np.zeros(packing.size, np.complex64)
    for number, slab in enumerate(layout):
        packing.fold(number, vis[slab.rows], nodes)
    gridded = packing.gridder(GRID, 1).adjoint(nodes)
    summed = np.tensordot(expected, matrix.conj(), 1).real
    np.testing.assert_allclose(gridded[::31, ::31] / vis.size, summed / vis.size, atol=2e-5)


@pytest.mark.parametrize("error", [1e-2, 1e-3, 1e-4])
@pytest.mark.parametrize("channels", [6, 16, 300])
def test_rough_folding_has_fewer_nodes_and_keeps_its_accuracy(channels, error, monkeypatch):
    monkeypatch.setattr("kinems.measurement.folding.RUN_SAMPLES", 4 * channels)
    rng, frequency = np.random.default_rng(channels), 1e9 * (1 + 0.002 * np.arange(channels))
    uvw = rng.normal(size=(60, 3)) * 10 ** rng.uniform(-1, 2, (60, 1))
    (slab,) = lay_out(GRID, uvw, frequency, np.arange(60))
    packing = Packing.of([slab.runs(error)], GRID.width, [rng.uniform(size=60) < 0.3])
    assert packing.size < sum(run.size for run in slab.runs())

    vis = (rng.normal(size=(60, channels, 2)) @ [1, 1j]).astype(np.complex64)
    packing.fold(0, vis[slab.rows], nodes := np.zeros(packing.size, np.complex64))
    east, north = (one.ravel() for one in np.meshgrid(GRID.east[::31], GRID.north[::31]))
    paths = uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1]
    corners = np.einsum("rc,rpc->p", vis, np.exp(-2j * np.pi * paths[..., None] * frequency / C)).real
    found = packing.gridder(GRID, 1).adjoint(nodes)[::31, ::31].ravel()
    np.testing.assert_allclose(found, corners, atol=3 * error * np.sqrt(vis.size))  # the worst pixels


def test_narrow_channels_need_few_nodes():
    uvw = np.random.default_rng(0).normal(0, 30, (100, 3))
    layout = lay_out(GRID, uvw, 1e9 + 2e4 * np.arange(1024), np.arange(100))
    assert sum(run.size for slab in layout for run in slab.runs()) < 100 * 1024 / 20


@pytest.mark.parametrize("small", [False, True])
def test_a_streamed_image_is_the_direct_sum_whatever_the_batches(small, monkeypatch):
    frequency = 1.4e9 + 1e6 * np.arange(40)
    make_set(windows=(frequency,))
    rng = np.random.default_rng(0)
    flag = np.repeat(rng.uniform(size=(126, 40, 1)) < 0.3, 4, axis=2)
    with edit("obs.ms") as table:
        table.putcol("FLAG", flag)
    if small:
        monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 2000)
        monkeypatch.setattr("kinems.data.chunks.CHUNK_SAMPLES", 900)
        monkeypatch.setattr("kinems.data.block.SLAB_SAMPLES", 200)
        monkeypatch.setattr("kinems.measurement.streaming.FEWEST_NODES", 500)
        monkeypatch.setattr("kinems.measurement.packing.FEWEST_SORTED", 0)
        monkeypatch.setattr("kinems.measurement.streaming.NODES_PER_PIXEL", 0)
        monkeypatch.setattr("kinems.imaging.inputs.SMALL_DATA", 0)
    used = ~flag[..., 0]
    wavelengths = (column("obs.ms", "UVW")[:, None] * frequency[:, None] / C)[used]
    vis = column("obs.ms", "DATA")[..., [0, 3]].mean(axis=-1)[used]
    expected = np.tensordot(vis, fringes(64, 60 * ARCSEC, wavelengths).conj(), 1).real / used.sum()
    np.testing.assert_allclose(dirty().dirty.squeeze(), expected, atol=2e-5)


def test_a_model_of_many_channels_is_the_direct_sum():
    frequency = 1.44e9 - 1e6 * np.arange(40)
    make_set(windows=(frequency,))
    sky = np.random.default_rng(0).uniform(size=(64, 64)) ** 200
    kinems.predict(write_sky("sky.fits", sky[None, None] / sky.sum()), "obs.ms", memory="500MB")
    wavelengths = (column("obs.ms", "UVW")[:, None] * frequency[:, None] / C).reshape(-1, 3)
    expected = np.tensordot(fringes(64, 60 * ARCSEC, wavelengths), sky / sky.sum(), 2)
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0].ravel(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "readings"), [({}, 2), ({"weighting": "briggs"}, 2), ({"channels": 2}, 2)]
)
def test_data_too_large_to_hold_are_read_twice(options, readings, monkeypatch):
    """Windows that alternate row by row share their reads, and so do the planes of a cube."""
    from daskms import reads

    make_set(windows=([1e9, 1.1e9], [1.4e9, 1.5e9]))
    getcol, rows = reads.ndarray_getcol, []

    def counting(runs, table, name, result, dtype):
        rows.append(len(result) * (name == "DATA"))
        return getcol(runs, table, name, result, dtype)

    monkeypatch.setattr(reads, "ndarray_getcol", counting)
    monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 800)
    monkeypatch.setattr("kinems.data.chunks.CHUNK_SAMPLES", 1)
    monkeypatch.setattr("kinems.imaging.inputs.SMALL_DATA", 0)
    dirty(**options)
    assert sum(rows) == readings * 252
