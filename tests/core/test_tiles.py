"""A cloud gives the network the same numbers whether or not it is cut into tiles, in training and in labelling."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tf_seg.data import Source
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.inference.point_labels import PointLabels
from tf_seg.inference.segmenter import Segmenter
from tf_seg.inference.tile_graph import TileGraph
from tf_seg.io import Cloud
from tf_seg.pipeline import cache
from tf_seg.settings import Run, Settings

MAP = np.array([651_000.0, 6_277_500.0, 80.0])
CLASSES = {"ground": [2], "roof": [6]}


class Echo(Segmenter):
    """Returns some of the network's inputs in place of probabilities."""

    def __init__(self, settings, columns):
        self.run, self.settings, self.crops_run = Run(None, settings), settings, 0
        self.columns = columns

    def graph(self, xla):
        def network(inputs):
            return tf.gather(inputs["features"], self.columns, axis=2)

        return TileGraph(self.run, lambda xyz, size: {}, network, len(self.columns), tf.identity)

    def inputs(self, xyz, tile_points):
        found = PointLabels(len(xyz), probabilities=len(self.columns))
        with TiledCloud("ramp", [Cloud(xyz)], self.settings, tile_points) as tiled:
            self.label(tiled, found)
        return found.probabilities.T


def ramp():
    return np.random.default_rng(0).random((3000, 2)) @ [[40, 0, 10], [0, 20, 0]] + MAP


@pytest.mark.parametrize("strays", [[], [[0, 0, 0]]], ids=["clean", "with a stray at zero"])
def test_a_tile_is_placed_in_the_whole_clouds_box(strays):
    xyz = ramp()
    echo = Echo(Settings(num_points=256, origin="corner", centering="none", room_position=True), [*range(6)])
    found = echo.inputs(np.array([*xyz, *strays]), 500)[: len(xyz)]
    np.testing.assert_allclose(found[:, :3], xyz - xyz.min(axis=0), atol=0.04)
    np.testing.assert_allclose(found[:, 3:], (xyz - xyz.min(axis=0)) / np.ptp(xyz, axis=0), atol=0.004)


def test_a_tiles_heights_are_counted_from_the_whole_clouds_median():
    xyz = ramp()
    found = Echo(Settings(num_points=256, centering="xy"), [2]).inputs(xyz, 500)
    np.testing.assert_allclose(found[:, 0], xyz[:, 2] - np.median(xyz[:, 2]), atol=0.04)


def test_a_roof_that_a_cut_divides_keeps_its_height_in_training(monkeypatch):
    xyz = np.mgrid[0:160, 0:60, 0:1].reshape(3, -1).T * 0.5
    roof = abs(xyz[:, 0] - 40) < 9
    xyz[roof, 2] = 7
    chosen = Settings(classes=CLASSES, grid_size=0.5, relief=True, height=True, shape=True)

    def prepared(name):
        (cloud,) = cache.prepare([Source(name, (), lambda: [Cloud(xyz + MAP, labels=2 + 4 * roof)])], chosen)
        return cloud.rows[np.lexsort(cloud.rows[:, :3].T)]

    whole = prepared("whole roof")
    monkeypatch.setattr(cache, "_TILE_POINTS", 5000)
    tiled, lengths = prepared("cut roof"), slice(0, 10)
    np.testing.assert_array_equal(tiled[:, 3 + chosen.descriptors.index("relief 12")], 7 * tiled[:, -1])
    np.testing.assert_allclose(tiled[:, lengths], whole[:, lengths], atol=1e-4)


def test_map_coordinates_are_refused_where_the_scanner_is_the_origin():
    chosen = Settings(classes=CLASSES, num_points=256, origin="absolute", centering="none")
    with pytest.raises(TfSegError, match=r"ramp reaches 6,277,520 m from \(0, 0, 0\).*`origin='median'`"):
        Echo(chosen, [0]).inputs(ramp(), 10_000)
    with pytest.raises(TfSegError, match=r"map reaches .*`origin='median'`"):
        cache.prepare([Source("map", (), lambda: [Cloud(ramp(), labels=np.full(3000, 2))])], chosen)
    np.testing.assert_allclose(Echo(chosen, [0, 1, 2]).inputs(ramp() - MAP, 10_000), ramp() - MAP, atol=0.04)


def test_training_refuses_a_file_of_two_sites_that_no_grid_holds_together():
    cloud = Cloud(np.vstack([ramp(), ramp()[:1000] + 90_000]), labels=np.full(4000, 2))
    with pytest.raises(TfSegError, match=r"two sites reaches .* from its median.*smaller files"):
        cache.prepare([Source("two sites", (), lambda: [cloud])], Settings(classes=CLASSES))


def test_a_room_in_millimetres_is_refused_until_the_unit_is_named(segmenter):
    floor = np.random.default_rng(0).random((2000, 3)) * [4, 4, 0]
    cloud = Cloud(floor * 1000, np.full((2000, 3), 99))
    with pytest.raises(TfSegError, match=r"has a point every .*`units='mm'`"):
        segmenter.predict(cloud)
    assert segmenter.predict(replace(cloud, units=(0.001,) * 3)).confidence.min() > 0
