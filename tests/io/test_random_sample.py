import numpy as np

from tf_seg.io.random_sample import RandomSample


def test_the_rows_of_lowest_rank_stay_in_their_order_however_they_arrive():
    ranks, sample = np.random.default_rng(0).permutation(1000), RandomSample(30)
    for rows in np.split(np.arange(1000), [0, 7, 500, 501, 900]):
        sample.add(ranks[rows], rows)
    assert (sample.count, sample.columns[0].tolist()) == (1000, np.flatnonzero(ranks < 30).tolist())


def test_rows_of_equal_rank_are_dropped_together():
    sample = RandomSample(3)
    sample.add(np.array([1, 0, 1, 0]), np.arange(4))
    assert sample.columns[0].tolist() == [1, 3]
