"""The original RandLA-Net's voting: spatially regular crops, until every voxel has been seen enough."""

import sys
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_seg.inference.crop_plan import CropPlan
from tf_seg.pipeline.samplers import RegularSampler
from tf_seg.pipeline.voxels import leaf_boxes
from tf_seg.settings import Settings


class _Unlabelled(NamedTuple):
    """Voxels in memory, all of one class, as a sampler reads them."""

    size: int
    class_counts: list[int]
    rows: np.ndarray
    boxes: np.ndarray
    leaf_counts: np.ndarray


def plan_regular(xyz: tf.Tensor, votes: int, seed: int, settings: Settings) -> CropPlan:
    """Crops until the lowest score passes `votes` times `vote_threshold`."""
    cloud = _Unlabelled(len(xyz), [len(xyz)], np.pad(xyz, [(0, 0), (0, 1)]), leaf_boxes(xyz).numpy(), np.empty(0))
    sampler = RegularSampler([cloud], settings)
    entries = []
    for entry in sampler.plan(sys.maxsize, np.random.default_rng(seed)):
        entries.append(entry)
        if sampler.lowest[0] > votes * settings.vote_threshold:
            break
    _, centers, seeds = zip(*entries, strict=True)
    return CropPlan(tf.constant(np.stack(centers)), tf.constant(seeds), tf.zeros(len(seeds), tf.int32))
