"""The way that a GPU trains a video, run on whatever device there is."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import jax.numpy as jnp
import numpy as np
import pytest

from kinems.solvers.kine.training.lockstep import Lockstep
from kinems.solvers.kine.training.optimisers import multiplied_reflections


def in_lockstep(together, rounds):
    """Member n calls `rounds[n]` times with (n, round). Gives each one's future."""
    lockstep, all_in = Lockstep(together, len(rounds)), Barrier(len(rounds))

    def member(number):
        with lockstep.joined():
            all_in.wait()
            return [lockstep(number, turn) for turn in range(rounds[number])]

    with ThreadPoolExecutor(len(rounds)) as pool:
        return [pool.submit(member, number) for number in range(len(rounds))]


def test_members_share_batches_of_one_size_until_the_last_has_finished():
    batches, rounds = [], [2, 0, 5, 3]

    def together(calls):
        batches.append(calls)
        return [10 * number + turn for number, turn in calls]

    answers = [one.result() for one in in_lockstep(together, rounds)]
    assert answers == [[0, 1], [], [20, 21, 22, 23, 24], [30, 31, 32]]
    assert [len(batch) for batch in batches] == [4] * 5


def test_an_error_in_the_batch_reaches_every_member():
    def together(calls):
        raise MemoryError

    assert [type(one.exception()) for one in in_lockstep(together, [1, 2, 3])] == [MemoryError] * 3


def test_the_product_of_reflections_is_lapacks_q_even_for_a_singular_or_diagonal_matrix():
    graded = np.random.default_rng(0).normal(size=(3, 33, 32)) * np.geomspace(1, 1e-4, 33)[:, None]
    matrices = np.float32([*(graded @ graded.mT), 1e-30 * np.eye(33)])
    found = np.asarray(multiplied_reflections(*jnp.linalg.qr(matrices, mode="raw")))
    assert found @ found.mT == pytest.approx(np.tile(np.eye(33), (4, 1, 1)), abs=1e-5)
    assert found[..., :20] == pytest.approx(np.linalg.qr(matrices)[0][..., :20], abs=1e-3)
