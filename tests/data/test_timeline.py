import numpy as np

from kinems.data.timeline import Timeline


def timeline(hours, observation=0, usable=1):
    return Timeline(np.column_stack(np.broadcast_arrays(3600.0 * np.array(hours), observation, 0, usable)))


def test_a_run_with_a_long_pause_is_one_epoch():
    assert len(timeline([0, 1, 2, 20, 21, 1000, 1001]).epochs()) == 2


def test_nights_sixteen_hours_apart_are_separate_epochs():
    assert len(timeline([0, 4, 8, 24, 28, 32]).epochs()) == 2
    assert len(timeline([0, 2, 18, 20], observation=[0, 0, 1, 1]).epochs()) == 2


def test_an_empty_epoch_gives_its_date_to_no_other():
    line = timeline([0, 1, 500, 501, 900, 901], usable=[1, 1, 0, 0, 1, 1])
    assert (line.epochs().middle / 3600).tolist() == [0.5, 900.5]
    assert (line.empty_epochs() / 3600).tolist() == [500.5]


def test_baselines_stamped_apart_stay_in_one_interval():
    seconds = np.add.outer(np.arange(0, 60, 10.0), [0, 0.1, 0.2]).ravel()
    intervals = timeline(seconds / 3600).intervals(1e-3)
    assert intervals.index(seconds).tolist() == np.repeat(np.arange(6), 3).tolist()
