import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from benchmark_files import scene

import tf_seg
from tf_seg.evaluation.results import keep
from tf_seg.settings import Run
from tf_seg.settings.specs import is_installed, model_class, model_name, registry
from tf_seg.training import folds
from tf_seg.training.configure import resolve, resolve_resumed

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def orchard(tmp_path, monkeypatch):
    """Registers the examples as installing them would, and returns a folder of their data."""
    project = tomllib.loads((EXAMPLES / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "site/tf_seg_examples-0.1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0.1.0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file)
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(registry, "_unpackaged", {})  # Another test may have imported them uninstalled.
    for year, count in ((2023, 900), (2024, 1400)):
        xyz, _, wall = scene(count, year)
        (tmp_path / f"orchard/{year}").mkdir(parents=True)
        np.savez(tmp_path / f"orchard/{year}/row.npz", points=xyz, reflectance=5.0 * wall, part=np.where(wall, 3, 1))
    return tmp_path / "orchard"


def test_plugins_train_resume_evaluate_and_cross_validate(orchard, tmp_path, tiny, monkeypatch):
    out = tmp_path / "folds"
    chosen = tiny | {"dataset": "orchard", "data_root": orchard, "model": "edgenet", "strength": 0.5}
    chosen |= {"steps_per_epoch": 15, "validation_steps": 1, "schedule": "staircase", "relief": False, "shape": False}
    chosen["refresh_steps"] = 5  # After so few steps the moving statistics lag, and the score would be a gamble.
    first = tf_seg.train(out / "2023", test_year=2023, **chosen).read_history()
    run = tf_seg.train(out / "2023", resume=True, epochs=2)
    assert [row["loss"] for row in run.read_history()[:-1]] == [first[0]["loss"]]
    assert run.settings.model_options["strength"] == 0.5
    evaluation = tf_seg.evaluate(run.path)
    assert evaluation.scores.miou > 80
    keep(run, evaluation)

    # The folder is now as an interruption after the first fold leaves it.
    trained_at = run.checkpoint.stat().st_mtime_ns
    pooled = folds.cross_validate(out, {"dataset": "orchard"})
    assert run.checkpoint.stat().st_mtime_ns == trained_at
    assert {name: fold["points"] for name, fold in pooled["folds"].items()} == {"2023": 900, "2024": 1400}
    assert np.sum(pooled["confusion"]) == 2300
    assert json.loads((out / "scores.json").read_text()) == pooled
    assert len(list(out.glob("2024/evaluations/*/report.html"))) == 1

    monkeypatch.delattr(folds, "evaluate")
    monkeypatch.delattr(folds, "run_training")
    assert folds.cross_validate(out, {"dataset": "orchard"}) == pooled
    with pytest.raises(tf_seg.TfSegError, match=r"started with strength=0\.5"):
        folds.cross_validate(out, {"dataset": "orchard", "strength": 2})
    with pytest.raises(tf_seg.TfSegError, match="test_year changes from fold to fold"):
        folds.cross_validate(tmp_path / "other", chosen | {"test_year": 2023})


def test_an_installed_subclass_has_its_parents_recipe_and_its_own_defaults(orchard):
    for recipe in ("paper", "modern"):
        found, expected = (
            resolve({"dataset": "demo", "recipe": recipe, "model": each}) for each in ("edgenet", "randlanet")
        )
        assert found.flat() == expected.flat() | {"model": "edgenet"}
    assert resolve({"dataset": "demo", "model": "edgenet", "widths": [8] * 5}).model_options["ratios"] == [4] * 5


def test_an_installed_class_is_named_by_its_entry_point_and_serves_runs_of_its_bare_name(orchard, tmp_path):
    edgenet = model_class("EdgeNet")
    assert (edgenet.__module__, model_name(edgenet), is_installed("EdgeNet")) == ("edgenet", "edgenet", True)
    run = Run(tmp_path, resolve({"dataset": "demo", "model": "EdgeNet"}))
    assert resolve_resumed(run, {"model": edgenet}) == run.settings
