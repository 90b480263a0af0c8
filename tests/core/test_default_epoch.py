import numpy as np
import pytest
from scipy import stats

import tf_seg
from tf_seg.settings import Run, Settings
from tf_seg.training.best_epoch import is_clearly_better, settles
from tf_seg.training.trainer import Trainer
from tf_seg.training.validation import Validation


def confusions(hits):
    """Crops of two classes, each with 1,000 points of which `hits` are right."""
    return np.array([[[hit, 1000 - hit], [1000 - hit, hit]] for hit in hits])


def test_the_verdict_is_that_of_a_paired_t_test_however_the_crops_differ_among_themselves():
    random, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        crops, rivals = random.integers(3, 20), random.integers(1, 9)
        last = random.integers(600, 950, crops)
        best = last + random.integers(-8, 16, crops)
        risk = stats.ttest_rel(best, last, alternative="greater").pvalue * rivals
        if abs(risk - 0.05) > 0.005:  # mIoU is only nearly linear in the hits.
            verdicts.append(is_clearly_better(confusions(best), confusions(last), rivals))
            assert verdicts[-1] == (risk < 0.05)
    assert 30 < sum(verdicts) < 170


def test_noise_alone_seldom_lets_an_earlier_epoch_win():
    random, wins = np.random.default_rng(0), 0
    for _ in range(300):
        *earlier, last = random.integers(600, 900, 8) + random.integers(-60, 60, (6, 8))
        wins += is_clearly_better(confusions(max(earlier, key=sum)), confusions(last), len(earlier))
    assert wins <= 15


def test_one_scored_crop_proves_nothing():
    unlabelled = np.zeros((3, 2, 2), int)
    assert not is_clearly_better(*(np.vstack([confusions([hits]), unlabelled]) for hits in (990, 510)), 1)
    assert not is_clearly_better(unlabelled, unlabelled, 1)


def test_a_schedule_settles_if_it_falls_to_a_tenth():
    assert settles(Settings(schedule="cosine", epochs=2)) and settles(Settings())
    assert not settles(Settings(epochs=6)) and not settles(Settings(decay_rate=1))


@pytest.fixture
def scripted(monkeypatch, tiny):
    """Trains with validations that are given, and weights that hold the number of their epoch."""

    def train(out, epochs, **chosen):
        def train_epoch(self, epoch, listeners):
            self.model.head.logits.bias.assign([epoch + 1] * 2)
            return {"loss": 1.0}

        def validate(self):
            if not (left := epochs[round(float(self.model.head.logits.bias[0])) - 1 :]):
                raise KeyboardInterrupt
            return confusions(left[0]), 1.0

        monkeypatch.setattr(Trainer, "_train_epoch", train_epoch)
        monkeypatch.setattr(Validation, "__call__", validate)
        fixed = {"dataset": "demo", "rooms": 2, "grid_size": 0.12, "model": "randlanet", "epochs": 3}
        fixed |= {"classes": {"floor": 1, "rest": [0, 2, 3, 4, 5, 6]}}
        return tf_seg.train(out, resume=True, **tiny | fixed | chosen)

    return train


def epoch_used(out, which=None):
    return Run.open(out).read_named_weights(which)["head/logits/bias"][0]


LUCKY, PLAIN, POOR = [950, 700, 820, 790], [800, 810, 790, 800], [650, 410, 520, 480]


def test_a_run_uses_an_earlier_epoch_only_while_it_is_clearly_better_also_across_a_resume(scripted, tmp_path, caplog):
    caplog.set_level("INFO", "tf_seg")
    with pytest.raises(KeyboardInterrupt):
        scripted(tmp_path, [LUCKY, POOR])
    assert epoch_used(tmp_path) == Run.open(tmp_path).epoch_logs()["epoch"] == 1
    run = scripted(tmp_path, [LUCKY, POOR, PLAIN])
    assert (epoch_used(tmp_path), epoch_used(tmp_path, "best"), run.epoch_logs()["epoch"]) == (3, 1, 3)
    assert "uses its last epoch" in caplog.text
    assert scripted(tmp_path, []).default_weights == "last"  # There is nothing left to train.
    (tmp_path / "last.npz").unlink()
    assert epoch_used(tmp_path) == 1


def test_under_a_rate_that_stays_high_a_run_uses_its_best_epoch(scripted, tmp_path):
    scripted(tmp_path, [LUCKY, POOR, PLAIN], schedule="staircase")
    assert epoch_used(tmp_path) == 1
