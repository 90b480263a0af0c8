import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import tf_seg
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.inference.crop_plan import CropPlan
from tf_seg.inference.point_labels import PointLabels
from tf_seg.inference.tile_graph import WHOLE, TileGraph
from tf_seg.io import Cloud
from tf_seg.settings import Run, Settings
from tf_seg_datasets.demo import generate_room

RANDOM = np.random.default_rng(0)
SHAPES = {
    "one point": np.ones((1, 3)),
    "fewer than K": RANDOM.random((5, 3)),
    "coincident": np.ones((3000, 3)),
    "straight": np.arange(3000)[:, None] * [0.05, 0, 0],
    "flat": RANDOM.random((6000, 3)) * [12, 12, 0],
    "uneven": RANDOM.normal(size=(6000, 3)) * RANDOM.lognormal(0, 1.5, (6000, 1)),
    "with strays": np.vstack([RANDOM.random((3000, 3)) * 3, [[5e6, 0, 0], [0, -900, 4]]]),
}


@pytest.fixture(scope="module")
def room():
    cloud = generate_room(77)
    return Cloud(np.round(cloud.xyz, 3), cloud.colors, cloud.labels)


@pytest.fixture(scope="module")
def result(segmenter, room):
    return segmenter.predict(room)


@pytest.mark.parametrize(
    "changes", [{}, {"pad_first": True}, {"crop": "block", "block_size": 2.0, "block_margin": 0.2}]
)
def test_the_cover_brings_every_voxel_its_own_output(tmp_path, changes):
    """The network here returns its input, so that any voxel that is missed or mixed up shows."""
    settings = Settings(num_points=256, features=["color"], **changes)
    run = Run(tmp_path, settings)
    graph = TileGraph(run, lambda xyz, size: {}, lambda inputs: inputs["features"][..., 3:], 3, tf.identity)
    signature = [tf.TensorSpec([None, 3], tf.float64), tf.TensorSpec([None, 3])]
    label = tf.function(
        lambda xyz, rgb: (graph(xyz, rgb, WHOLE, tf.shape(xyz)[0], 1, 0), graph.reduce(xyz, rgb, WHOLE, 1)), signature
    )
    for name, xyz in SHAPES.items():
        votes, (voxels, _, _) = label(xyz, 0.5 + RANDOM.random(xyz.shape, np.float32))
        nearest = votes.nearest.numpy()
        assert len(nearest) == len(xyz)
        np.testing.assert_allclose(votes.values.numpy()[nearest], voxels.columns.numpy()[nearest], 1e-5, err_msg=name)


@pytest.mark.parametrize("smoothing", [None, 0.5])
def test_the_cover_averages_logits_and_the_original_probabilities(tmp_path, smoothing):
    """The logits are the coordinates about the crop's centre, so two crops disagree about the one voxel."""
    run = Run(tmp_path, Settings(num_points=16, features=[]))
    graph = TileGraph(run, lambda xyz, size: {}, lambda inputs: inputs["features"], 3, tf.nn.softmax)
    voxels, _, room = graph.reduce(tf.zeros([1, 3], tf.float64), tf.zeros([1, 0]), WHOLE, 1)
    logits = np.float32([[3, 0, 0], [0, 0, 1]])
    found = graph.vote(voxels, room, CropPlan(voxels.xyz - logits, tf.range(2), tf.zeros(2, tf.int32)), smoothing)
    expected = np.average(softmax(logits, axis=1), 0, [1, 2]) if smoothing else softmax(logits.mean(axis=0))
    np.testing.assert_allclose(found[0], expected, rtol=1e-5)


def test_the_labels_are_better_than_the_commonest_class(room, result):
    assert np.mean(result.labels == room.labels) > np.bincount(room.labels).max() / len(room) + 0.15
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, atol=1e-5)


def test_the_same_cloud_and_seed_give_the_same_result(demo_run, room, tmp_path):
    # Only XLA, which is the default, fixes the order of every sum.
    run = replace(demo_run, path=tmp_path, settings=demo_run.settings.model_copy(update={"xla": True}))
    run.save()
    shutil.copy(demo_run.weights_file(), run.weights_file("last"))
    segmenter, result = tf_seg.load(tmp_path), tf_seg.load(tmp_path).predict(room)
    np.testing.assert_array_equal(segmenter.predict(room.xyz, colors=room.colors).probabilities, result.probabilities)
    assert (segmenter.predict(room, seed=1).probabilities != result.probabilities).any()


@pytest.mark.parametrize(
    "change",
    [
        lambda room: Cloud(room.xyz + np.array([770_500.123, 6_277_500.456, 812.3]), room.colors),
        lambda room: Cloud(room.xyz / 0.3048, room.colors, units=(0.3048,) * 3),
        lambda room: Cloud(room.xyz, room.colors / 255),
        lambda room: Cloud(room.xyz, room.colors.astype(np.uint16) * 257),
    ],
    ids=["map coordinates", "feet", "colour to 1", "colour to 65535"],
)
def test_another_frame_unit_or_colour_scale_gives_the_same_labels(segmenter, room, result, change):
    assert np.mean(segmenter.predict(change(room)).labels == result.labels) >= 0.995


@pytest.mark.parametrize("name", SHAPES)
def test_every_point_of_an_odd_cloud_gets_a_label(segmenter, name):
    found = segmenter.predict(SHAPES[name], colors=np.full(SHAPES[name].shape, 128))
    np.testing.assert_allclose(found.probabilities.sum(axis=1), 1, atol=1e-5)


def test_an_empty_cloud_gives_an_empty_result(segmenter):
    found = segmenter.predict(np.empty((0, 3)), colors=np.empty((0, 3)))
    assert (found.labels.shape, found.probabilities.shape) == ((0,), (0, 7))


@pytest.mark.parametrize("stray", [[60, 0, 0], [0, -6e6, 0]])
def test_a_stray_point_does_not_harm_the_rest(segmenter, room, result, stray):
    found = segmenter.predict(np.vstack([room.xyz, stray]), colors=np.vstack([room.colors, [9, 9, 9]]))
    assert np.mean(found.labels[:-1] == room.labels) > np.mean(result.labels == room.labels) - 0.02


def test_invalid_and_withheld_points_keep_their_place(segmenter, room, result, caplog):
    extra = Cloud([[np.nan, 0, 0], [0, np.inf, 0], [1, 1, 1], [1, 2, 1]], np.ones((4, 3)), [2, 2, 40, 18])
    cloud = Cloud.concatenate([extra, room])
    cloud.fields["withheld"] = np.arange(len(cloud)) == 2
    found = segmenter.predict(cloud)
    assert found.labels[:4].tolist() == [-1, -1, 40, 18]
    np.testing.assert_array_equal(found.labels[4:], result.labels)
    assert "2 points without finite coordinates" in caplog.text


@pytest.mark.parametrize("colors", [None, np.zeros((9, 3))])
def test_a_cloud_without_the_models_colour_is_refused(segmenter, colors):
    with pytest.raises(TfSegError, match=r"no colour.*features=\[\]"):
        segmenter.predict(RANDOM.random((9, 3)), colors=colors)


def test_a_cloud_in_other_units_is_warned_of(segmenter, room, caplog):
    segmenter.predict(room)
    assert not caplog.text
    segmenter.predict(room.xyz[::20] * 10, colors=room.colors[::20])
    assert "has a point every" in caplog.text


def test_tiles_and_regular_voting_agree_with_the_cover(segmenter, room, result):
    for options, tile_points in (({}, 15_000), ({"voting": "regular"}, 10**6)):
        with TiledCloud("room", [room], segmenter.settings, tile_points) as tiled:
            segmenter.label(tiled, labels := PointLabels(len(room)), **options)
        assert labels.indices.min() >= 0
        assert np.mean(labels.indices == room.labels) > np.mean(result.labels == room.labels) - 0.03
