import pickle
from dataclasses import replace

import numpy as np
import pytest

from kinems.calibration.jones import Jones
from kinems.data.block import Block, Status
from kinems.sky.spans import Spans

TIMES, CHANNELS, NAMES = 10.0 * np.arange(12), 1e9 + 1e6 * np.arange(6), tuple("ABCD")


def random_block(rng, stokes=1):
    time = np.repeat(TIMES, 6)
    stations = np.tile(np.triu_indices(4, 1), len(TIMES)).T
    stations[::5] = stations[::5, ::-1]
    shape, labels = (stokes, len(time), len(CHANNELS)), np.zeros(len(time), int)
    vis = rng.normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]
    weight, status = rng.uniform(1, 2, shape).astype(np.float32), np.zeros(shape[1:], np.uint8)
    return Block(
        vis, weight, status, np.ones((len(time), 3)), time, stations, labels, labels, CHANNELS, CHANNELS
    )


def random_jones(rng, hands=1):
    intervals, bands = (Spans.cut(axis, rng.random(len(axis) - 1) < 0.3) for axis in (TIMES, CHANNELS))
    log_gains = rng.normal(0, 0.3, (len(intervals), len(bands), 4, hands, 2)).view(complex)[..., 0]
    return Jones(intervals, bands, NAMES, np.exp(log_gains))


def looked_up(jones, block):
    """g_p conj(g_q), one sample at a time."""
    factors = np.empty(block.status.shape, complex)
    for row, channel in np.ndindex(factors.shape):
        interval = np.argmax(block.time[row] <= jones.intervals.end)
        band = np.argmax(block.frequency[channel] <= jones.bands.end)
        first, second = jones.gains[interval, band, block.stations[row]]
        factors[row, channel] = np.mean(first * second.conj())
    return factors


@pytest.mark.parametrize("seed", range(6))
def test_each_sample_takes_the_gains_of_its_own_interval_and_band(seed):
    rng = np.random.default_rng(seed)
    block, jones = random_block(rng), pickle.loads(pickle.dumps(random_jones(rng, hands=1 + seed % 2)))
    factors = looked_up(jones, block)
    np.testing.assert_allclose(jones.of(block), factors, rtol=1e-5)
    np.testing.assert_allclose(jones.corrupt(block).vis, block.vis * factors, rtol=1e-5)
    np.testing.assert_allclose(jones.correct(block).vis, block.vis / factors, rtol=1e-5)
    np.testing.assert_allclose(jones.correct(block).weight, block.weight * abs(factors) ** 2, rtol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_a_product_does_what_its_factors_do_in_turn(seed):
    rng = np.random.default_rng(seed)
    block, first, second = random_block(rng), random_jones(rng), random_jones(rng)
    expected = looked_up(first, block) * looked_up(second, block)
    np.testing.assert_allclose((first * second).of(block), expected, rtol=1e-5)


@pytest.mark.parametrize("apply", [Jones.correct, Jones.corrupt])
@pytest.mark.parametrize("bad", [np.nan, 0])
def test_samples_without_a_solution_are_dropped(apply, bad):
    rng = np.random.default_rng(0)
    block, jones = random_block(rng, stokes=4), random_jones(rng)
    jones.gains[:, :, 2] = bad
    result, lost = apply(jones, block), (block.stations == 2).any(axis=1)
    assert not result.vis[:, lost].any()
    assert not result.weight[:, lost].any()
    assert result.weight[:, ~lost].all()
    assert ((result.status == Status.FLAGGED) == lost[:, None]).all()
    assert (result.vis.dtype, result.weight.dtype) == (np.complex64, np.float32)


def test_terms_that_cannot_apply_are_refused():
    rng = np.random.default_rng(0)
    jones = random_jones(rng, hands=2)
    with pytest.raises(ValueError, match="Stokes"):
        jones.correct(random_block(rng, stokes=4))
    with pytest.raises(ValueError, match="stations"):
        jones * replace(jones, stations=tuple("ABCE"))
