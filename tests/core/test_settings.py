import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_seg.cli import main
from tf_seg.cli.options import parse_assignments
from tf_seg.errors import TfSegError
from tf_seg.settings import Classes, Run, Settings
from tf_seg.settings.parsing import read_config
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
        ("model='randlanet '", "'randlanet ' is not"),
        ("features=[color", "not valid"),
        ("epochs", "has no value"),
        ("seed=2024-13-45", "seed=2024-13-45: .* valid integer"),
        ("ignore=1:5", "ignore.0=1:5"),
        ("data_root=2024", "in quotes"),
    ],
)
def test_a_bad_setting_is_refused_by_name(assignment, message):
    with pytest.raises(TfSegError, match=message):
        resolve({"dataset": "s3dis", **parse_assignments([assignment])})


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("learning_rate=1e-3", "learning_rate", 0.001),
        ("epochs=010", "epochs", 10),
        ("epochs=1_000", "epochs", 1000),
        ("ignore=[020, 019]", "ignore", (20, 19)),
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


@pytest.mark.parametrize("gap", ["\t", "\xa0", "\xa0 "])
def test_tabs_and_no_break_spaces_indent_as_spaces_do(tmp_path, gap):
    (tmp_path / "a.yaml").write_text(f"epochs:{gap}3\t# few\nclasses:\n{gap}low\xa0roof:{gap}6\n", encoding="utf-8")
    assert read_config(tmp_path / "a.yaml") == {"epochs": 3, "classes": {"low\xa0roof": 6}}


@pytest.mark.parametrize(
    ("text", "message"),
    [("epochs: 3\nepochs: 4", "line 2.*twice"), ("epochs=3", "key: value"), ("a: !!python/name:os.getcwd", "line 1")],
)
def test_an_ambiguous_or_executable_config_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(TfSegError, match=message):
        read_config(tmp_path / "a.yaml")


def nested_aliases(template):
    levels = [f"&a{n + 1} " + template.format(", ".join([f"*a{n}"] * 9)) for n in range(12)]
    return f"[&a0 {{a: 1}}, {', '.join(levels)}]"


BLOW_UPS = {
    "aliases": nested_aliases("[{}]"),
    "merges": nested_aliases("{{<<: [{}]}}"),
    "aliased text": f"[&a {'x' * 9000}{', *a' * 2000}]",
    "a loop": "&a [*a]",
    "deep lists": "[" * 510 + "]" * 510,
    "deep mappings": "{a: " * 200 + "}" * 200,
    "no date": "2024-13-45",
    "a tagged date": "!!timestamp 2024-13-45",
    "a tagged word": "!!bool maybe",
    "many digits": "9" * 5000,
    "many hexadecimal digits": "0x" + "f" * 5000,
    "no character": '"\\UFFFFFFFF"',
    "two lines": '"a\\nb"',
    "too long": "x" * 200_000,
}


@pytest.mark.parametrize("name", BLOW_UPS)
def test_a_value_that_would_blow_up_is_refused_in_one_short_line(tmp_path, name):
    (tmp_path / "a.yaml").write_text(f"seed: {BLOW_UPS[name]}")
    for read in (lambda: read_config(tmp_path / "a.yaml"), lambda: parse_assignments([f"seed={BLOW_UPS[name]}"])):
        with pytest.raises(TfSegError, match=r"\A.*(seed|a\.yaml).{,300}\Z"):
            resolve({"dataset": "s3dis", **read()})


def test_aliases_and_dates_of_an_ordinary_file_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text("widths: &w [8, 16]\nratios: *w\ndata_root: 2024-05-06")
    assert read_config(tmp_path / "a.yaml") == {"widths": [8, 16], "ratios": [8, 16], "data_root": "2024-05-06"}


YAML_PIECES = [*"[]{},:-?|>'\"\\#%=~0a\n\t ", ": ", "&a ", "*a", "<<: ", "0x", "0b_", "!!int ", "!!map ", "!!set "]


@given(st.lists(st.lists(st.sampled_from(YAML_PIECES), max_size=8).map("".join), min_size=10, max_size=10))
def test_any_text_is_read_or_refused_in_one_line(texts):
    for text in texts:
        try:
            parse_assignments([f"seed={text}"])
        except TfSegError as refusal:
            assert len(str(refusal).splitlines()) == 1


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


@given(st.lists(st.integers(-5, 300), min_size=3, max_size=12, unique=True), st.lists(st.integers(-5, 300)))
def test_codes_map_to_their_classes_whatever_the_gaps(declared, codes):
    members = {"a": declared[:2], "b": declared[2:]}
    expected = [0 if code in declared[:2] else 1 if code in declared else -1 for code in codes + declared]
    assert Classes(members).encode(np.array(codes + declared)).tolist() == expected
    assert Classes(members).codes.tolist() == [declared[0], declared[2]]


def test_keys_keep_the_order_that_stored_digests_depend_on():
    stored = json.loads((Path(__file__).parent / "stored/format-2/attan/run.json").read_text())["settings"]
    assert [key for key in Settings().model_dump() if key in stored] == list(stored)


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
