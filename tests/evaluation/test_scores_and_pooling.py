import numpy as np
import pytest
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors

from tf_seg.evaluation.noise import noise_tally
from tf_seg.evaluation.protocol import Evaluation
from tf_seg.evaluation.results import pool
from tf_seg.evaluation.sample import Sample
from tf_seg.evaluation.scores import Scores, confusion_matrix
from tf_seg.io import Cloud


@pytest.mark.parametrize("seed", range(12))
def test_scores_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(2, 20))
    truth = random.choice(np.arange(-1, count), 300, p=random.dirichlet(np.full(count + 1, 0.4)))
    predicted = np.where((random.random(300) < 0.6) & (truth >= 0), truth, random.integers(0, count, 300))
    scores = Scores([str(index) for index in range(count)], confusion_matrix(truth, predicted, count))

    pair = truth[truth >= 0], predicted[truth >= 0]
    present = np.unique(pair[0])
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(*pair, labels=range(count)))
    np.testing.assert_allclose(scores.iou[present], 100 * metrics.jaccard_score(*pair, labels=present, average=None))
    assert np.isnan(np.delete(scores.iou, present)).all()
    assert scores.miou == pytest.approx(100 * metrics.jaccard_score(*pair, labels=present, average="macro"))
    assert scores.macc == pytest.approx(100 * metrics.recall_score(*pair, labels=present, average="macro"))
    assert scores.oa == pytest.approx(100 * metrics.accuracy_score(*pair))


def test_folds_are_scored_from_their_summed_matrix_and_not_averaged():
    def fold(name, confusion, noisy):
        scores = Scores(["a", "b"], np.array(confusion))
        method = {"data": "d", "weights": "last", "chosen_on_test": False, "parameters": 1, "voting": "", "votes": 1}
        return Evaluation(scores, {name: scores}, method, {"noisy_labels": noisy}).to_json()

    pooled = pool({"1": fold("x", [[90, 0], [10, 0]], [1, 100]), "2": fold("y", [[1, 1], [0, 8]], [5, 10])})
    # Summed: [[91, 1], [10, 8]]. The folds' own mIoUs are 45 and 69.4, whose mean is 57.2.
    assert pooled["iou"] == pytest.approx({"a": 9100 / 102, "b": 800 / 19})
    assert (pooled["miou"], pooled["oa"], pooled["macc"]) == pytest.approx((65.6605, 90, 71.6787), abs=1e-4)
    assert pooled["noisy_labels"] == pytest.approx(600 / 110)
    assert pooled["folds"]["1"]["miou"] == 45


def test_a_label_is_noisy_when_most_of_its_sixteen_neighbours_differ():
    random = np.random.default_rng(0)
    xyz = random.integers(0, 2**16, (2000, 3)) / 2**10 + [650_000, 6_277_500, 0]
    labels = np.where(random.random(2000) < 0.3, random.integers(-1, 3, 2000), xyz[:, 2] > 32)
    known = labels[labels >= 0]
    around = NearestNeighbors(n_neighbors=16, algorithm="kd_tree").fit(xyz[labels >= 0]).kneighbors()[1]
    expected = np.sum((known[around] != known[:, None]).sum(axis=1) > 8)
    assert expected > 100
    assert noise_tally(xyz, labels) == pytest.approx((expected, len(known)))
    assert noise_tally(xyz[:1], labels[:1]) == (0, 0)


def test_a_sample_is_bounded_and_even_and_knows_its_rows():
    xyz = np.arange(100_000.0)[:, None].repeat(3, axis=1)
    xyz[::7, 2] = np.nan
    sample = Sample(2000)
    assert sum(map(len, sample.watch(map(Cloud, np.split(xyz, 50))))) == sample.count == 100_000
    rows = sample.cloud.xyz[:, 0]
    assert len(rows) == 2000
    assert (rows % 7).all()
    assert np.histogram(rows, 4, (0, 100_000))[0].min() > 430
    np.testing.assert_array_equal(sample.rows, rows)
