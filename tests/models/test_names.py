import keras
import numpy as np
import pytest
from tiny_models import CLASSES, FEATURES, Pointwise, batch

from tf_seg.errors import TfSegError
from tf_seg.layers import RandLATrunk, SegmentationHead, Unit
from tf_seg.layers.batch_norm import reset_statistics
from tf_seg.models import format1
from tf_seg.models.ganet import GANet
from tf_seg.models.names import named_state, named_variables, named_weights
from tf_seg.models.saved import load_weights, values
from tf_seg.settings import Run, Settings


def plug_in(class_name, *layers):
    """A built model of two like layers in a row, from their (attribute, name, step) in the order of their making."""

    def __init__(self):
        Pointwise.__base__.__init__(self, CLASSES, FEATURES)
        for attribute, name, _ in layers:
            setattr(self, attribute, type(f"{class_name}Layer", (Unit,), {})(FEATURES, name=name))

    def call(self, inputs, training=False):
        first, second = (getattr(self, attribute) for attribute, _, _ in sorted(layers, key=lambda layer: layer[2]))
        return second(first(inputs["features"]))

    model = type(class_name, (Pointwise,), {"__init__": __init__, "call": call})()
    model.build()
    return model


def outputs(model):
    return model(batch(model)[0]).numpy()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([("a", "inner", 0), ("b", "outer", 1)], [("y", "outer", 1), ("x", "inner", 0)]),
        ([("a", None, 0), ("b", None, 1)], [("b", None, 1), ("a", None, 0)]),
        ([("a", "twin", 0), ("b", "twin", 1)], [("b", "twin", 1), ("a", "twin", 0)]),
    ],
    ids=["named", "unnamed", "named alike"],
)
def test_reordering_attributes_and_renaming_classes_leaves_the_results_unchanged(tmp_path, before, after):
    old, new, run = plug_in("Old", *before), plug_in("New", *after), Run(tmp_path, Settings())
    run.write_weights("last", values(named_weights(old)))
    new.set_weights(old.get_weights())
    assert not np.allclose(outputs(new), outputs(old))
    load_weights(new, run)
    np.testing.assert_array_equal(outputs(new), outputs(old))


def test_renaming_the_attribute_of_an_unnamed_layer_is_refused_by_name(tmp_path):
    run = Run(tmp_path, Settings())
    run.write_weights("last", values(named_weights(plug_in("Old", ("a", None, 0), ("b", None, 1)))))
    with pytest.raises(TfSegError, match="lacks c/kernel"):
        load_weights(plug_in("Old", ("a", None, 0), ("c", None, 1)), run)


class Tangled(Pointwise):
    """Nameless weights, a stock container, a layer held twice and a weight held twice."""

    def __init__(self):
        super().__init__(CLASSES, FEATURES, widths=(FEATURES, FEATURES), dropout=0.5)
        self.stack = keras.Sequential([self.hidden[1], keras.layers.Dense(FEATURES)])
        self.stack.build((None, None, FEATURES))
        self.gain, self.tied = self.add_weight((), "ones"), self.stack.layers[1].bias

    def call(self, inputs, training=False):
        return self.gain * super().call({"features": self.stack(inputs["features"])}, training)


def test_a_plug_in_that_names_nothing_has_the_same_names_each_time_and_opens_format_1(tmp_path):
    old, new, run = Tangled(), Tangled(), Run(tmp_path, Settings())
    for model in (old, new):
        model.compile()
    assert list(named_state(old)) == list(named_state(new))
    assert len(named_state(old)) == len(old.state_variables)
    assert {"gain", "hidden.0/kernel", "hidden.1/bias", "stack/#1/kernel"} < named_variables(old).keys()
    assert "hidden.0/kernel:momentum" in named_state(old)
    np.savez(tmp_path / "last.npz", **{f"{index:04}": each for index, each in enumerate(old.get_weights())})
    load_weights(new, run)
    np.testing.assert_array_equal(outputs(new), outputs(old))


class Refitted(GANet):
    """A plug-in with a layer of its own for one that its base has, or has switched off."""

    def __init__(self, attribute, make):
        super().__init__(CLASSES, FEATURES, [2], [2], global_attention=False, cross_blocks=1, aggregation="sum")
        setattr(self, attribute, make())
        self.build()


@pytest.mark.parametrize(
    ("attribute", "make", "order"),
    [
        ("trunk", lambda: RandLATrunk([2], 4, False, name="trunk"), ["head", "cross_0", "trunk"]),
        ("head", lambda: SegmentationHead(CLASSES, 0.1), ["trunk", "cross_0", ".head"]),
        ("global_attention", lambda: Unit(4), ["trunk", "head", "cross_0", "global_attention"]),
    ],
)
def test_format_1_holds_a_layer_that_a_plug_in_replaced_after_the_built_in_ones(attribute, make, order):
    names = format1.weight_names(Refitted(attribute, make))
    assert list(dict.fromkeys(name.partition("/")[0] for name in names)) == order


def test_a_plug_in_that_replaced_a_layer_can_measure_its_statistics_anew():
    model = Refitted("head", lambda: SegmentationHead(CLASSES, 0.1))
    model.head.first.norm.updates.assign(5)
    reset_statistics(model)
    assert model.head.first.norm.updates.numpy() == 0
