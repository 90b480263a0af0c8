import sys

import keras
import numpy as np
import pytest
from pydantic import PositiveFloat

import tf_seg
from tf_seg.errors import TfSegError
from tf_seg.models import AdversarialModel, AttAN, GANet, PointNet2, RandLANet, SegmentationModel
from tf_seg.models.names import named_weights
from tf_seg.models.saved import create_model, load_model, settings_of, with_every_option
from tf_seg.settings import Run, Settings
from tf_seg.settings.specs import model_class, model_name, model_spec, registry
from tf_seg.settings.specs.built_in import BUILT_IN
from tf_seg.settings.specs.constructors import fitted_spec
from tf_seg.training.configure import resolve, resolve_from, resolve_resumed

SMALL = {"widths": [2], "ratios": [4]}
BALLS = {"centers": [8], "radii": [0.5], "width": 1}
DATA = Settings(classes={"a": 1, "b": 2})


@pytest.fixture(autouse=True)
def own_classes(monkeypatch):
    monkeypatch.setattr(registry, "_unpackaged", {})


class GatedNet(RandLANet):
    def __init__(self, num_classes, num_features, **options):
        super().__init__(num_classes, num_features, **options)


class Fixed(RandLANet):
    """It gives `widths` by position and `dropout` by name, and works out a default for `stem_width`."""

    def __init__(self, num_classes, num_features, depth=1, **kwargs):
        kwargs.setdefault("stem_width", 2 * depth)
        super().__init__(num_classes, num_features, [2] * depth, ratios=[4] * depth, dropout=0.1, **kwargs)


class Balls(PointNet2):
    def __init__(self, num_classes, num_features, extra=None, **kwargs):
        super().__init__(num_classes, num_features, **kwargs)


def demo(model, **chosen):
    return resolve({"dataset": "demo", "model": model, **chosen})


@pytest.mark.parametrize("model", [RandLANet, GANet, PointNet2, AttAN, AdversarialModel])
def test_each_built_in_spec_fits_its_constructor_exactly(model):
    assert fitted_spec(model) == model.spec
    assert model is AdversarialModel or BUILT_IN[model_name(model)] is model.spec


@pytest.mark.parametrize("dataset", ["demo", "s3dis", "semantickitti"])
@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_a_subclass_has_the_recipes_and_the_space_of_its_parent(dataset, recipe):
    for child, parent in ((GatedNet, "randlanet"), (Balls, "pointnet2")):
        found, expected = (demo(model, dataset=dataset, recipe=recipe).flat() for model in (child, parent))
        assert found == expected | {"model": child.__name__}
        assert model_spec(child.__name__).space == model_spec(parent).space


def test_the_options_that_kwargs_reach_are_settings_with_their_limits_and_levels():
    settings = demo(GatedNet, widths=[2, 2], neighbors=4)
    model = create_model(settings)
    assert (model.ratios, model.neighbors, model.get_config()["relative"]) == ((4, 4), 4, True)
    with pytest.raises(TfSegError, match="neighbors=0"):
        demo(GatedNet, neighbors=0)


def test_an_option_that_a_subclass_fixes_or_withholds_is_no_setting():
    class Closed(RandLANet):
        def __init__(self, num_classes, num_features, neighbors=(4, 8), **kwargs):
            super().__init__(num_classes, num_features)

    assert demo(Fixed).model_options == {"relative": True, "stem_width": 32}
    assert "dropout" not in model_spec("Fixed").space
    with pytest.raises(TfSegError, match="dropout is not a setting"):
        demo(Fixed, dropout=0.2)
    stored = with_every_option(demo(Fixed, recipe="paper", depth=2))
    assert stored.model_options == {"depth": 2, "neighbors": 16, "relative": False}
    assert named_weights(create_model(stored))["trunk/stem/kernel"].shape[1] == 4
    assert demo(Closed, neighbors=[2, 3]).model_options == {"neighbors": [2, 3]}


def test_a_subclass_can_extend_its_spec():
    class Sharp(GatedNet):
        spec = RandLANet.spec.extend(options={"gain": PositiveFloat}, modern={"gain": 2}, space={"gain": [1, 2]})

        def __init__(self, num_classes, num_features, gain=1.0, **kwargs):
            super().__init__(num_classes, num_features, **kwargs)

    assert demo(Sharp).model_options == demo("randlanet").model_options | {"gain": 2}
    assert model_spec("Sharp").space == RandLANet.spec.space | {"gain": [1, 2]}
    with pytest.raises(TfSegError, match="gain=0"):
        demo(Sharp, gain=0)


def test_a_stored_run_that_passed_no_option_on_keeps_its_network(tmp_path):
    """Its `radii` and `group_points` are the adversary's, and the network had its defaults."""
    adversary = {"label_noise": 0.1, "pretrain_epochs": 10, "adversarial_weight": 1.0, "temperature": 1.0}
    adversary |= {"adversary_width": 1, "centers": [9, 8, 7, 6], "radii": [0.2, 0.4, 0.8, 1.6], "group_points": 2}
    stored = demo(Balls, adversarial=True).model_copy(update={"model_options": adversary | {"extra": None}})
    run = Run(tmp_path, stored)
    for settings in (stored, with_every_option(resolve_resumed(run, {})), resolve_from(run, {"dataset": "demo"})):
        options = with_every_option(settings).model_options
        assert (options["radii"], options["group_points"], options["dropout"]) == ([0.1, 0.2, 0.4, 0.8], 32, 0.5)
    assert create_model(with_every_option(demo(Balls, adversarial=True, **BALLS))).segmenter.balls.radii == [0.5]


def test_a_class_is_found_by_its_bare_name_once_it_is_defined_and_as_last_defined():
    with pytest.raises(TfSegError, match=r"Mine is not a model.*imported first.*entry point"):
        model_class("Mine")
    first, second = (type("Mine", (SegmentationModel,), {}) for _ in range(2))
    assert model_class("Mine") is second
    assert model_class(model_name(first)) is first


def test_a_class_is_never_taken_for_the_built_in_one_of_its_name():
    with pytest.raises(TfSegError, match="imported first"):
        model_class("RandLANet")
    mine = type("RandLANet", (SegmentationModel,), {})
    assert [model_class(model_name(each)) for each in (mine, RandLANet)] == [mine, RandLANet]
    assert (model_name(mine), model_name(RandLANet)) == ("RandLANet", "randlanet")
    with pytest.raises(TfSegError, match="Rename it"):
        model_name(type("ganet", (SegmentationModel,), {}))


def test_a_run_never_imports_what_it_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("planted", "planted.Net", "planted:Net"):
        Run(tmp_path, DATA.model_copy(update={"model": name})).save()
        with pytest.raises(TfSegError, match="imported first"):
            load_model(Run.open(tmp_path))
    assert "planted" not in sys.modules


@pytest.mark.parametrize("model", [AdversarialModel, keras.Model, 3])
def test_what_is_no_network_is_refused(model):
    with pytest.raises(TfSegError, match="subclass"):
        demo(model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GatedNet(2, 3, neighbors=np.int64(4), name="mine", **SMALL),
        lambda: Fixed(2, 3, depth=2),
        lambda: AttAN(2, 3, adversary_width=1, **BALLS),
        lambda: AdversarialModel(RandLANet(2, 3, **SMALL), adversary_width=1, centers=(4,), radii=(1,)),
        lambda: AdversarialModel(Balls(2, 3, {"a": (1, 2)}, **BALLS), adversary_width=1),
    ],
    ids=["kwargs", "worked out", "attan", "adversary", "shared balls"],
)
def test_a_run_makes_a_live_model_again(make, tmp_path):
    model = make()
    model.build()
    Run(tmp_path, settings_of(model, DATA)).save()
    again = create_model(Run.open(tmp_path).settings)
    assert (type(again), type(again.segmenter)) == (type(model), type(model.segmenter))
    assert [each.shape for each in again.weights] == [each.shape for each in model.weights]
    xyz = np.random.default_rng(0).random((1, 64, 3), np.float32)
    np.testing.assert_equal(
        *({key: np.array(value) for key, value in each.geometry(xyz).items()} for each in (again, model))
    )


def test_what_a_run_cannot_hold_is_refused():
    class Sized(RandLANet):
        def __init__(self):
            super().__init__(2, 3, **SMALL)

    class Warm(RandLANet):
        def __init__(self, num_classes, num_features, temperature=2.0):
            super().__init__(num_classes, num_features, **SMALL)

    for extra in (np.sin, float("nan"), {1: 2}):
        with pytest.raises(TfSegError, match="option extra of Balls holds a"):
            settings_of(Balls(2, 3, extra, **BALLS), DATA)
    for model, message in (
        (Sized(), "must take num_classes"),
        (AdversarialModel(Warm(2, 3)), "one temperature"),
    ):
        with pytest.raises(TfSegError, match=message):
            settings_of(model, DATA)


def test_a_search_refuses_a_class_that_its_processes_could_not_find(tmp_path):
    with pytest.raises(TfSegError, match=r"cannot find the class GatedNet.*tf_seg\.prepare"):
        tf_seg.tune(tmp_path / "search", dataset="demo", model=GatedNet)
    assert not (tmp_path / "search").exists()
