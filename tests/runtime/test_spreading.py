"""Independent work on several cores, and images that wait in files."""

import logging
from threading import Barrier, Event

import numpy as np
import pytest

from kinems.runtime import shelf
from kinems.runtime.resources import Resources
from kinems.runtime.spreading import spread
from kinems.runtime.threads import Abandoned, for_each

log = logging.getLogger("kinems.test")


@pytest.mark.parametrize(("piece_bytes", "at_once"), [(1e6, 4), (0.4e9, 2), (0.6e9, 1)])
def test_as_many_run_at_once_as_cores_and_memory_allow(piece_bytes, at_once):
    together = Barrier(at_once, timeout=60)

    def work(item, share):
        together.wait()
        return share

    for share in spread(work, range(4), Resources(4, 1e9), piece_bytes):
        assert share.threads * at_once == 4
        assert at_once * share.memory + (at_once - 1) * piece_bytes == pytest.approx(1e9)


def test_results_and_messages_keep_their_order_when_the_last_piece_ends_first(caplog):
    last_is_done = Event()

    def work(item, share):
        assert item or last_is_done.wait(60)
        log.warning(f"Piece {item}")
        last_is_done.set()
        return item

    assert list(spread(work, [0, 1], Resources(2), 0)) == [0, 1]
    assert caplog.messages == ["Piece 0", "Piece 1"]


def test_an_error_in_one_piece_stops_the_others():
    started, endings = Event(), []

    def work(item, share):
        if not item:
            assert started.wait(60)
            raise ValueError("It is wrong")
        with pytest.raises(Abandoned) as ending:
            for_each(lambda _: started.set(), range(10**8), 1)
        endings.append(ending.type)

    with pytest.raises(ValueError, match="It is wrong"):
        list(spread(work, [0, 1], Resources(2), 0))
    assert endings == [Abandoned]


def test_shelved_images_keep_their_values_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "FEWEST_PIXELS", 1)
    images = np.random.default_rng(0).random((2, 5, 3), np.float32).swapaxes(1, 2)
    kept = (own := shelf.Shelf(tmp_path)).put(images)
    own.release()
    assert np.array_equal(kept, images) and not np.may_share_memory(kept, images)
    assert own.put(kept) is kept and not list(tmp_path.iterdir())
