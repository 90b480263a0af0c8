import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_seg.cli import main
from tf_seg.errors import TfSegError
from tf_seg.settings import Classes, Run, Settings
from tf_seg.settings.networks import SCHEMAS, AdversaryOptions, option_defaults
from tf_seg.settings.parsing import parse_assignments, read_config
from tf_seg.training.configure import resolve


def test_the_paper_recipe_on_s3dis_is_the_originals():
    settings = resolve({"dataset": "s3dis", "model": "randlanet"})
    assert (settings.num_points, settings.batch_size, settings.steps_per_epoch, settings.epochs) == (40960, 6, 500, 100)
    assert (settings.grid_size, settings.learning_rate, settings.decay_rate) == (0.04, 0.01, 0.95)
    assert settings.num_features == 6
    assert not (settings.rotate or settings.flip or settings.scale or settings.weight_decay)


def test_attan_takes_blocks_of_4096_points_with_nine_features():
    settings = resolve({"dataset": "s3dis", "model": "attan"})
    assert (settings.crop, settings.block_size, settings.num_points, settings.num_features) == ("block", 1, 4096, 9)
    assert (settings.batch_size, settings.beta_1, settings.weight_average) == (16, 0.5, 0.99)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "The nearest is epochs"),
        ("test_aera=3", "The nearest is test_area"),
        ("neighbours=8", "The nearest is neighbors"),
        ("scales=[1,2]", "not a setting of the model ganet"),
        ("epochs=0", "epochs=0: .* greater than or equal to 1"),
        ("test_area=7", "test_area=7"),
        ("grid_size=0,04", "grid_size=0,04"),
        ("learning_rate=.nan", "finite"),
        ("val_area=5", "both 5"),
        ("ignore=[3]", "code 3 stands twice"),
        ("accumulate=4", "must divide batch_size"),
        ("model=randla", "The nearest is randlanet"),
        ("features=[color", "not valid"),
        ("epochs", "has no value"),
    ],
)
def test_a_bad_setting_is_refused_by_name(assignment, message):
    with pytest.raises(TfSegError, match=message):
        resolve({"dataset": "s3dis", **parse_assignments([assignment])})


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("learning_rate=1e-3", "learning_rate", 0.001),
        ("features=", "features", ()),
        ("features=[]", "features", ()),
        ("features=Colour", "features", ("color",)),
        ("features=color,intensity", "features", ("color", "intensity")),
        ("ignore=20,21", "ignore", (20, 21)),
    ],
)
def test_values_are_read_as_people_type_them(assignment, key, value):
    assert getattr(resolve({"dataset": "s3dis", **parse_assignments([assignment])}), key) == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("epochs: 3\r\nclasses:\r\n  bâti: 6\r\n".encode(encoding))
    assert read_config(tmp_path / "a.yaml") == {"epochs": 3, "classes": {"bâti": 6}}


@pytest.mark.parametrize(
    ("text", "message"),
    [("epochs: 3\nepochs: 4", "line 2.*twice"), ("epochs=3", "key: value"), ("a: !!python/name:os.getcwd", "line 1")],
)
def test_an_ambiguous_or_executable_config_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(TfSegError, match=message):
        read_config(tmp_path / "a.yaml")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--dataset", "s3dis", "--set", "epoch=1"]])
def test_help_and_refusals_load_no_tensorflow(arguments):
    program = (
        f"import sys, tf_seg.cli\ntry: tf_seg.cli.main({arguments})\nexcept SystemExit: print(sorted(sys.modules))"
    )
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "'typer'" in modules
    assert "'tensorflow'" not in modules


def test_a_missing_dataset_says_where_it_looked_and_where_to_get_it(tmp_path):
    with pytest.raises(SystemExit, match=rf"^error: .*{tmp_path}.*Annotations.*stanford\.edu[^\n]*$"):
        main(["train", "--dataset", "s3dis", "--data-root", str(tmp_path), "--out", str(tmp_path / "run")])
    assert not (tmp_path / "run").exists()


def test_each_schema_has_exactly_its_models_options():
    from tf_seg.models import model_class
    from tf_seg.models.adversarial import AdversarialModel

    for name, schema in SCHEMAS.items():
        assert set(schema.model_fields) == set(option_defaults(model_class(name))), name
    assert set(AdversaryOptions.model_fields) == set(option_defaults(AdversarialModel))


@given(st.lists(st.integers(-5, 300), min_size=3, max_size=12, unique=True), st.lists(st.integers(-5, 300)))
def test_codes_map_to_their_classes_whatever_the_gaps(declared, codes):
    members = {"a": declared[:2], "b": declared[2:]}
    expected = [0 if code in declared[:2] else 1 if code in declared else -1 for code in codes + declared]
    assert Classes(members).encode(np.array(codes + declared)).tolist() == expected
    assert Classes(members).codes.tolist() == [declared[0], declared[2]]


def test_a_runs_settings_file_gives_the_same_settings_again(tmp_path):
    settings = resolve({"dataset": "s3dis", "test_area": 2, "cross_blocks": 1, "adversarial": True, "label_noise": 0})
    Run(tmp_path, settings).save()
    assert Run.open(tmp_path).settings == settings
    assert resolve(read_config(tmp_path / "settings.yaml")) == settings


def test_a_run_from_a_newer_format_or_with_a_pickle_is_refused(tmp_path):
    run = Run(tmp_path, Settings())
    run.save()
    np.savez(tmp_path / "last.npz", np.array([{}], object))
    with pytest.raises(TfSegError, match="plain arrays"):
        run.read_weights()
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(TfSegError, match="Upgrade"):
        Run.open(tmp_path)
