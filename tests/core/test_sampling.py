import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import tf_seg
from tf_seg.data import Source
from tf_seg.data.tiling import TiledCloud
from tf_seg.inference.regular_voting import _Unlabelled
from tf_seg.io import Cloud
from tf_seg.pipeline import cache
from tf_seg.pipeline.batches import batches
from tf_seg.pipeline.samplers import SAMPLERS, Entry, RegularSampler
from tf_seg.pipeline.voxels import leaf_boxes, voxelize
from tf_seg.settings import Run, Settings
from tf_seg_datasets.demo import generate_room

CLASSES = {str(code): [code] for code in range(7)}


def source(cloud, name, files=()):
    return Source(name, files, lambda: [cloud])


def in_memory(xyz):
    return _Unlabelled(len(xyz), [len(xyz)], np.pad(xyz, [(0, 0), (0, 1)]), leaf_boxes(xyz).numpy(), None)


@pytest.fixture(scope="module")
def room():
    return cache.prepare([source(generate_room(1), "room")], Settings(classes=CLASSES, features=["color"]))[0]


def test_the_regular_sampler_makes_the_originals_choices(shared):
    reference = np.load(shared / "reference/geometry/sampler.npz")
    sampler = RegularSampler([in_memory(reference[f"points_{c}"]) for c in range(3)], Settings(num_points=512))
    scores = [np.full_like(array, np.inf) for array in sampler.scores]
    for c, array in enumerate(scores):
        array.ravel()[: sampler.clouds[c].size] = reference[f"score_init_{c}"]
    sampler.restore(scores)
    for turn, noise in enumerate(reference["noise"]):
        cloud, center = sampler.choose(turn, noise, None)
        assert cloud == reference["cloud_idx"][turn]
        assert set(sampler.members(cloud, center)[0]) == set(reference["point_idx"][turn])
        centred = sampler.clouds[cloud].rows[reference["point_idx"][turn], :3] - center
        np.testing.assert_allclose(centred, reference["xyz"][turn], atol=1e-6)
    for c, array in enumerate(sampler.scores):
        np.testing.assert_allclose(array[np.isfinite(array)], reference[f"score_final_{c}"], atol=1e-6)


@settings(max_examples=20)
@given(seed=st.integers(0, 999), count=st.sampled_from([16, 512, 3000]))
def test_a_ball_holds_the_nearest_voxels(room, seed, count):
    center = np.random.default_rng(seed).uniform(-3, 3, 3).astype(np.float32)
    _, rows = RegularSampler([room], Settings(num_points=count)).members(0, center)
    expected, _ = NearestNeighbors(algorithm="brute").fit(room.rows[:, :3].astype(float)).kneighbors([center], count)
    np.testing.assert_allclose(np.sort(np.linalg.norm(rows[:, :3] - center, axis=1)), expected[0], atol=1e-5)


def test_a_block_is_a_full_height_column(room):
    center = np.array([0.3, -0.2, 0], np.float32)
    numbers, _ = SAMPLERS["lattice"]([room], Settings(crop="block", block_margin=0.2)).members(0, center)
    assert set(numbers) == set(np.flatnonzero(np.abs(room.rows[:, :2] - center[:2]).max(axis=1) <= 0.701))


@pytest.mark.parametrize("balance", [0, 1])
def test_class_balance_goes_from_every_voxel_alike_to_every_class_alike(room, balance):
    sampler = SAMPLERS["random"]([room], Settings(class_balance=balance, center_noise=0))
    centers = [entry.center for entry in sampler.plan(2000, np.random.default_rng(0))]
    _, nearest = NearestNeighbors().fit(room.rows[:, :3]).kneighbors(centers, 1)
    expected = np.full(7, 1 / 7) if balance else np.array(room.class_counts[:7]) / room.size
    np.testing.assert_allclose(np.bincount(room.rows[nearest[:, 0], -1].astype(int)) / 2000, expected, atol=0.035)


@pytest.mark.parametrize("pad_first", [False, True])
def test_padding_collapses_no_neighbourhood_unless_the_paper_recipe_asks(tmp_path, pad_first):
    chosen = Settings(classes=CLASSES, num_points=1024, pad_first=pad_first, center_noise=0)
    random = np.random.default_rng(0)
    clouds = cache.prepare([source(Cloud(random.random((40, 3)) * 3, labels=np.ones(40, int)), "few")], chosen)
    model = tf_seg.build_model("randlanet", 7, 3, widths=[8], ratios=[4])
    plan = [Entry(0, np.zeros(3, np.float32), 5)]
    inputs, labels = next(iter(batches(Run(tmp_path, chosen), clouds, lambda: plan, model.geometry, 1, True)))
    around = inputs["xyz"].numpy()[0][inputs["neighbors_0"][0]]
    assert {len(np.unique(points, axis=0)) for points in around} == {1 if pad_first else 16}
    assert np.sum(labels.numpy() == 1) == (1024 if pad_first else 40)


def test_augmentation_moves_the_geometry_and_keeps_labels_on_their_points(tmp_path, room):
    plain = Settings(classes=CLASSES, features=["color"], num_points=256)
    plan = [Entry(0, room.rows[100, :3], 7)]

    def crop(**changes):
        run = Run(tmp_path, plain.model_copy(update=changes))
        inputs, labels = next(iter(batches(run, [room], lambda: plan, lambda xyz, size: {"xyz": xyz}, 1, True)))
        return inputs["xyz"].numpy()[0], inputs["features"].numpy()[0], labels.numpy()[0]

    (xyz, features, labels), (turned, turned_features, turned_labels) = crop(), crop(rotate=True, flip=True)
    assert np.abs(turned - xyz)[:, :2].max() > 0.05
    np.testing.assert_allclose(np.hypot(*turned.T[:2]), np.hypot(*xyz.T[:2]), atol=1e-5)
    np.testing.assert_array_equal(turned_features, np.hstack([turned, features[:, 3:]]))
    np.testing.assert_array_equal(turned_labels, labels)
    np.testing.assert_array_equal(crop(rotate=True, augment_geometry=False)[0], xyz)
    assert not crop(feature_dropout=1.0)[1][:, 3:].any()


def test_height_is_measured_from_the_ground_nearby():
    ground = np.mgrid[0:200, 0:20, 0:1].reshape(3, -1).T * 0.5 + 0.1
    ground[:, 2] = np.where(ground[:, 0] < 50, 0, 30)
    xyz = np.vstack([ground, [[10.1, 5.1, 7], [90.1, 5.1, 34]]]).astype(np.float32)
    voxels = voxelize(xyz, tf.zeros([len(xyz), 0]), None, Settings(grid_size=0.25, height=True))
    heights = dict(zip(voxels.xyz.numpy()[:, 2].tolist(), voxels.columns.numpy()[:, 1].tolist(), strict=True))
    assert (heights[7], heights[34]) == (7, 4)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), tile_points=st.sampled_from([300, 1000, 10_000]))
def test_tiles_own_each_point_once_and_borrow_all_that_is_near(seed, tile_points):
    random = np.random.default_rng(seed)
    xyz = np.round(random.random((3000, 3)) ** 2 * [100, 40, 5], 1)
    cloud = Cloud(xyz)
    with TiledCloud("a", [cloud[:1700], cloud[1700:]], Settings(classes=CLASSES), tile_points) as tiled:
        tiles = list(tiled.tiles(margin=0.5))
    assert sorted(np.concatenate([tile.points.rows[: tile.core] for tile in tiles])) == list(range(3000))
    for points, core, (low, high) in tiles:
        assert set(np.flatnonzero(((low <= xyz) & (xyz < high)).all(axis=1))) == set(points.rows[:core])
        assert core <= 1.1 * tile_points
        np.testing.assert_array_equal(points.xyz, xyz[points.rows])
        gaps, _ = NearestNeighbors().fit(points.xyz[:core]).kneighbors(xyz, 1)
        assert set(np.flatnonzero(gaps[:, 0] < 0.499)) <= set(points.rows)


def test_a_cloud_prepared_in_tiles_has_the_same_voxels(monkeypatch):
    chosen = Settings(classes=CLASSES, features=["color"], origin="corner")
    (whole,) = cache.prepare([source(generate_room(1), "whole")], chosen)
    monkeypatch.setattr(cache, "_TILE_POINTS", 20_000)
    (tiled,) = cache.prepare([source(generate_room(1), "tiled")], chosen)
    assert whole.size == tiled.size
    _, rows = NearestNeighbors().fit(whole.rows[:, :3]).kneighbors(tiled.rows[:, :3], 1)
    np.testing.assert_allclose(tiled.rows, whole.rows[rows[:, 0]], atol=1e-5)
    np.testing.assert_array_equal(tiled.boxes, leaf_boxes(tiled.rows[:, :3]))
    np.testing.assert_array_equal(tiled.leaf_counts.sum(axis=0), tiled.class_counts)


def test_the_cache_is_built_once_and_again_when_a_file_or_setting_changes(tmp_path):
    reads, path = [], tmp_path / "cloud.txt"
    path.write_text("a")

    def read():
        reads.append(1)
        return [Cloud(np.eye(3), labels=np.arange(3))]

    def prepare(**changes):
        cache.prepare([Source("a", [path], read)], Settings(classes=CLASSES, **changes))
        return len(reads)

    with ThreadPoolExecutor(3) as pool:  # three runs that share the cache
        assert list(pool.map(lambda _: prepare(), range(3))) == [1, 1, 1]
    assert prepare(epochs=3) == 1
    assert prepare(grid_size=0.1) == 2
    os.utime(path, ns=(1, 1))
    assert prepare() == 3


def test_a_preparation_that_fails_half_way_leaves_nothing_to_read():
    def broken():
        yield Cloud(np.eye(3), labels=np.arange(3))
        raise OSError("disk")

    with pytest.raises(OSError, match="disk"):
        cache.prepare([Source("half", [], broken)], Settings(classes=CLASSES))
    whole = Cloud(np.vstack([np.eye(3), 2 * np.eye(3)]), labels=np.arange(6))
    assert cache.prepare([source(whole, "half")], Settings(classes=CLASSES))[0].size == 6


def test_an_undeclared_code_is_reported_with_its_file_and_count_on_every_start(caplog):
    cloud = Cloud(np.arange(12.0).reshape(4, 3), labels=np.array([1, 65, 65, 66]))
    for _ in range(2):
        caplog.clear()
        (prepared,) = cache.prepare([source(cloud, "north.laz")], Settings(classes=CLASSES, drop=[66]))
        assert "north.laz has 2 points with code 65" in caplog.text
    assert (prepared.size, prepared.class_counts[-1]) == (3, 2)
