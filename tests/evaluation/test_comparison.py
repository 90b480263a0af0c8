import json

import numpy as np
import pytest

from tf_seg.cli import main
from tf_seg.evaluation import comparison
from tf_seg.evaluation.protocol import Evaluation, weights_id
from tf_seg.evaluation.results import keep, kept_results
from tf_seg.evaluation.scores import Scores
from tf_seg.settings import Run, Settings
from tf_seg.settings.specs.built_in import ANY_MODEL, GANET


def make_run(path, right, epochs_done=2, **settings):
    made = Run(path, Settings(classes={"a": (0,), "b": (1,)}, epochs=2, **settings))
    made.save()
    made.write_weights("last", [np.ones(3)])
    made.write_history([{"epoch": epoch, "seconds": 45} for epoch in range(epochs_done)])
    add_result(made, right)
    return made


def add_result(to, right, voting="cover"):
    scores = Scores(["a", "b"], np.array([[right, 100 - right], [100 - right, right]]))
    method = {"data": "d", "split": "test", "data_id": "d", "voting": voting, "votes": 1, "parameters": 1234}
    evaluation = Evaluation(scores, {}, method | {"weights_id": weights_id(to)}, {"noisy_labels": [3, 100]})
    return keep(to, evaluation)


def test_runs_that_differ_only_in_seed_share_a_row(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, right in enumerate((70, 80, 90)):
        make_run(tmp_path / f"s{seed}", right, seed=seed)
    make_run(tmp_path / "a|[b]", 60, lovasz=1)
    make_run(tmp_path / "stopped", 50, epochs_done=1, seed=3)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["compare", "s0", "a|[b]", "s1", "s2", "./s0", "stopped", "--json", "t.json", "--markdown", "t.md"])
    seeds, lovasz, stopped = json.loads((tmp_path / "t.json").read_text())
    assert seeds["scores"]["oa"] == {"mean": 80, "std": 10, "values": [70, 80, 90]}
    assert (lovasz["differences"], stopped["differences"]) == ({"lovasz": 1, "epochs": 2}, {"epochs": "1 of 2"})
    assert (tmp_path / "t.md").read_text().splitlines()[2:4] == [
        "| s0, s1, s2 | ganet epochs=2 | 3 | 67.4 ± 14.0 | 80.0 ± 10.0 | 80.0 ± 10.0 | 3.0 ± 0.0 | 1,234 | 0:01:30 |",
        r"| a\|\[b\] | ganet lovasz=1.0 epochs=2 | 1 | 42.9 | 60.0 | 60.0 | 3.0 | 1,234 | 0:01:30 |",
    ]
    assert "a|[b]" in capsys.readouterr().out


def test_what_a_recipe_sets_is_not_listed_as_a_difference(tmp_path):
    paper = make_run(tmp_path / "paper", 70)
    values = ANY_MODEL.modern | {"model_options": GANET.parse(GANET.modern), "jitter": 0.7}
    modern = make_run(tmp_path / "modern", 70, recipe="modern", **values)
    differences = [row["differences"] for row in comparison.compare([paper.path, modern.path])]
    assert differences == [{"recipe": "paper"}, {"recipe": "modern", "jitter": 0.7}]


def test_runs_are_compared_on_an_evaluation_that_all_have_had(tmp_path):
    first, second = (make_run(tmp_path / str(seed), 70, seed=seed) for seed in range(2))
    add_result(first, 99, voting="regular")
    assert comparison.compare([first.path, second.path])[0]["scores"]["oa"]["values"] == [70, 70]
    assert len(kept_results(first)) == 2


def test_scores_of_earlier_weights_are_kept_but_not_used(tmp_path):
    trained = make_run(tmp_path / "run", 70)
    trained.write_weights("last", [np.zeros(3)])
    assert kept_results(trained) == []
    add_result(trained, 70)
    assert len(list(trained.path.glob("evaluations/*/scores.json"))) == 2


def test_a_run_that_cannot_be_written_or_is_shipped_is_left_alone(tmp_path, monkeypatch):
    blocked = make_run(tmp_path / "blocked", 70)
    (blocked.path / "evaluations").rename(tmp_path / "moved")
    (blocked.path / "evaluations").touch()  # Permissions would not stop root.
    assert add_result(blocked, 80) is None
    monkeypatch.setattr("tf_seg.evaluation.results.PRETRAINED", tmp_path / "pretrained")
    assert not (make_run(tmp_path / "pretrained" / "shipped", 70).path / "evaluations").exists()
