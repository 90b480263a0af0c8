import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_seg
from tf_seg.cli import main
from tf_seg.errors import TfSegError
from tf_seg.inference import serving
from tf_seg.models import saved
from tf_seg.models.base import SegmentationModel
from tf_seg.settings import Run, Settings
from tf_seg_datasets.demo import generate_room

MAP = np.array([651_000.0, 6_277_500.0, 80.0])

# Loads as TensorFlow Serving does, in a process that cannot import this project and so has none of its ops.
SERVE = """
import sys
sys.modules.update(tf_seg=None, tf_ops=None)
import numpy as np, tensorflow as tf
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    feeds = {signature.inputs[name].name: value for name, value in np.load(sys.argv[2]).items()}
    np.savez(sys.argv[3], **session.run({name: tensor.name for name, tensor in signature.outputs.items()}, feeds))
"""


class Pointwise(SegmentationModel):
    """A plug-in. It can be made to do what no export can hold."""

    def __init__(self, num_classes, num_features, fault="", **kwargs):
        super().__init__(num_classes, num_features, **kwargs)
        self.fault, self.logits = fault, keras.layers.Dense(num_classes)

    def geometry(self, xyz, size=None):
        if self.fault == "python":
            xyz = tf.ensure_shape(tf.numpy_function(np.copy, [xyz], tf.float32), xyz.shape)
        return {"xyz": self.cycle(xyz, size)}

    def call(self, inputs, training=False):
        logits = self.logits(inputs["features"])
        return logits + np.random.normal(size=logits.shape) if self.fault == "random" else logits


def untrained(folder, **values):
    settings = Settings(classes={"ground": [2, 9], "roof": [6], "wire": [65]}, num_points=256, xla=False, **values)
    run = Run(folder, settings, {"intensity": (100.0, 50.0), "echo width": (3.0, 2.0)}, 0.05)
    keras.utils.set_random_seed(0)
    run.write_weights("last", saved.create_model(settings).segmenter.get_weights())
    run.save()
    return folder


@pytest.fixture
def plug_in(monkeypatch):
    monkeypatch.setattr(saved, "model_class", lambda name: Pointwise)


@pytest.fixture(scope="module")
def exported(segmenter, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serving, "Segmenter", lambda *_: segmenter)
        assert tf_seg.export(segmenter.run.path, out) > 0.995
    return out


def test_tensorflow_alone_labels_a_room_as_predict_does(exported, segmenter, tmp_path):
    room = generate_room(99)
    xyz = room.xyz + MAP
    xyz[5, 1], xyz[70] = np.nan, np.inf
    np.savez(tmp_path / "in.npz", xyz=xyz, colors=room.colors)
    subprocess.run([sys.executable, "-c", SERVE, exported, tmp_path / "in.npz", tmp_path / "out.npz"], check=True)
    served, expected = np.load(tmp_path / "out.npz"), segmenter.predict(xyz, room.colors)
    assert len(np.unique(expected.labels)) > 3
    assert np.mean(served["labels"] == expected.labels) > 0.999
    assert np.mean(abs(served["probabilities"] - expected.probabilities) < 1e-4) > 0.999
    assert served["labels"][[5, 70]].tolist() == [-1, -1]


def test_the_portable_graph_has_no_custom_op_python_op_or_xla(exported):
    graph = (exported / "saved_model.pb").read_bytes()
    assert b"TopKV2" in graph
    assert [name for name in (b"TfSeg", b"PyFunc", b"_XlaMustCompile") if name in graph] == []


@pytest.mark.parametrize(
    "values",
    [
        {"model": "ganet", "model_options": {"widths": [4], "ratios": [4], "neighbors": 4, "group_size": 8}},
        {"model": "attan", "crop": "block", "model_options": {"centers": [16], "radii": [0.4], "width": 4}},
    ],
    ids=lambda values: values["model"],
)
def test_the_other_networks_export_and_pass_their_check(tmp_path, values):
    assert tf_seg.export(untrained(tmp_path / "run", **values), tmp_path / "out") > 0.995
    assert b"TfSeg" not in (tmp_path / "out/saved_model.pb").read_bytes()


def test_a_plug_in_serves_raw_fields_and_refuses_what_it_cannot_label(tmp_path, plug_in, capsys):
    run, out = untrained(tmp_path / "run", features=["intensity", "color", "returns", "echo width"]), tmp_path / "out"
    out.mkdir()
    for name in ("saved_model.pb", "classes.json"):
        (out / name).touch()
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["export", str(run), "--out", str(out), "--custom-ops", "--overwrite"])
    assert "takes xyz, intensity, colors, return_number, number_of_returns, echo_width." in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]
    assert b"TfSegKnn" in (out / "saved_model.pb").read_bytes()
    assert b"TfSegKnn" in (out / "tf_ops.so").read_bytes()
    table = {"names": ["ground", "roof", "wire"], "codes": [2, 6, 65], "unclassified": 0}
    assert json.loads((out / "classes.json").read_text()) == table

    random, segmenter, loaded = np.random.default_rng(0), tf_seg.load(run), tf.saved_model.load(str(out))
    xyz, colors = MAP + random.random((900, 3)), random.integers(0, 256, (900, 3)).astype(np.float32)
    names = ["intensity", "return_number", "number_of_returns", "echo_width"]
    fields = dict(zip(names, random.integers(1, 6, (4, 900)).astype(np.float32), strict=True))
    fields["intensity"][3], xyz[8] = np.nan, np.nan
    inputs = {"xyz": xyz, "colors": colors, **fields}
    expected = segmenter.predict(xyz, colors, **fields, **{"echo width": fields["echo_width"]})

    def serve(rows=slice(None), **changes):
        return loaded.signatures["serving_default"](**{name: each[rows] for name, each in inputs.items()} | changes)

    assert expected.labels[8] == 0
    for scaled in (colors, colors / 255, colors * 257):
        np.testing.assert_allclose(serve(colors=scaled)["probabilities"], expected.probabilities, atol=1e-5)
        np.testing.assert_array_equal(serve(colors=scaled)["labels"], expected.labels)
    assert serve(slice(0))["probabilities"].shape == (0, 3)
    assert serve([8])["labels"].numpy().tolist() == [0]
    assert serve([0])["labels"].numpy()[0] in table["codes"]
    for message, arguments in {
        "more than 5,000,000 points": {"rows": np.zeros(serving.MAX_POINTS + 1, int)},
        "spans more than 2,621 m": {"xyz": xyz * [1, 3000, 1]},
        "intensity must have one row": {"intensity": fields["intensity"][1:]},
        "colors are all zero": {"colors": 0 * colors},
    }.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            serve(**arguments)

    crop = {
        name: tf.constant(random.random(spec.shape, np.float32)) for name, spec in segmenter.input_signature.items()
    }
    np.testing.assert_allclose(loaded.signatures["network"](**crop)["logits"], segmenter.model(crop), atol=1e-6)


def test_an_export_passes_over_strays_and_refuses_a_map_where_the_scanner_is_the_origin(tmp_path, plug_in, monkeypatch):
    run = untrained(tmp_path / "run", origin="absolute", relief=True, height=True, shape=True)
    segmenter = tf_seg.load(run)
    monkeypatch.setattr(serving, "Segmenter", lambda *_: segmenter)
    tf_seg.export(run, tmp_path / "out")
    assert b"TfSeg" not in (tmp_path / "out/saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    xyz = np.random.default_rng(0).random((200, 3)) * [1, 1, 0]
    xyz[:3, 2] = [-1, -2, -3]
    found = loaded.signatures["serving_default"](xyz=xyz)["probabilities"]
    np.testing.assert_allclose(found, segmenter.predict(xyz).probabilities, atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="origin=median"):
        loaded.signatures["serving_default"](xyz=xyz + MAP)


@pytest.mark.parametrize(("fault", "message"), [("python", "calls Python"), ("random", "agrees with predict on")])
def test_an_export_that_fails_its_check_leaves_the_earlier_one(tmp_path, plug_in, fault, message):
    run, out = untrained(tmp_path / "run", model="pointwise", model_options={"fault": fault}), tmp_path / "out"
    out.mkdir()
    for name in ("saved_model.pb", "classes.json"):
        (out / name).write_text("earlier")
    with pytest.raises(TfSegError, match=message):
        tf_seg.export(run, out, custom_ops=True, overwrite=True)
    assert (out / "saved_model.pb").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]


def test_only_an_export_is_overwritten_and_only_when_asked(exported, demo_run):
    with pytest.raises(TfSegError, match="`overwrite=True`"):
        tf_seg.export(demo_run.path, exported)
    with pytest.raises(TfSegError, match="not an empty folder, nor an export"):
        tf_seg.export(demo_run.path, demo_run.path, overwrite=True)
