"""The tf.data pipeline: a plan in, batches with their geometry out."""

import os
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from tf_seg.pipeline import augment
from tf_seg.pipeline.cache import PreparedCloud
from tf_seg.pipeline.crops import crop_shape, draw
from tf_seg.pipeline.inputs import Geometry, encode, frame, network_inputs, pad_first
from tf_seg.pipeline.samplers import Entry
from tf_seg.pipeline.voxels import leaf_rows
from tf_seg.settings import IGNORED, Run

_ENTRY = (tf.TensorSpec([], tf.int32), tf.TensorSpec([3]), tf.TensorSpec([], tf.int32))


def batches(
    run: Run,
    clouds: Sequence[PreparedCloud],
    plan: Callable[[], Iterable[Entry]],
    geometry: Geometry,
    batch_size: int,
    training: bool,
) -> tf.data.Dataset:
    """Batches of `(inputs, labels)` for the crops of `plan()`, which is called anew for each pass."""
    settings = run.settings
    shape, size = crop_shape(settings), settings.num_points
    sizes = [cloud.size for cloud in clouds]

    # These two only copy from the memory map; all geometry is TensorFlow ops, which run in parallel.
    def read_boxes(cloud: tf.Tensor) -> tf.Tensor:
        boxes = tf.numpy_function(lambda index: clouds[index].boxes.copy(), [cloud], tf.float32, stateful=False)
        return tf.ensure_shape(boxes, [None, 2, 3])

    def read_rows(cloud: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        rows = tf.numpy_function(
            lambda index, which: clouds[index].rows.take(which, axis=0), [cloud, numbers], tf.float32, stateful=False
        )
        return tf.ensure_shape(rows, [None, 4 + settings.num_columns])

    def example(cloud: tf.Tensor, center: tf.Tensor, seed: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        # Thinning makes a ball reach further for the same number of voxels, and leaves a block with fewer.
        kept = augment.kept_share(seed, settings) if training else tf.constant(1.0)
        reach = tf.cast(size / kept, tf.int32)
        drawn = size if settings.crop == "ball" else tf.cast(tf.math.ceil(size * kept), tf.int32)
        boxes = read_boxes(cloud)
        rows = read_rows(cloud, leaf_rows(shape.leaves(boxes, center, reach), tf.gather(sizes, cloud)))
        rows = tf.gather(rows, pad_first(draw(shape.members(rows[:, :3], center, reach), drawn, seed), settings))
        xyz, columns, labels = rows[:, :3], rows[:, 3:-1], tf.cast(rows[:, -1], tf.int32)
        labels = tf.where(shape.scored(xyz - center), labels, IGNORED)

        seen = moved = frame(xyz, center, settings)
        if training:
            moved, columns = augment.move(seen, seed, settings), augment.disturb(columns, seed, settings)
        features = tf.concat([moved, encode(xyz, columns, boxes, settings, run.scaling)], axis=1)
        inputs = network_inputs(geometry, moved if settings.augment_geometry else seen, features, size)
        labels = tf.pad(labels, [[0, size - tf.size(labels)]], constant_values=IGNORED)
        return {name: tensor[0] for name, tensor in inputs.items()}, tf.ensure_shape(labels, [size])

    # A pass cannot end while tf.data's autotuner sleeps, and its sleeps double: that can double an epoch's time.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_warm_start = False  # Keras opens passes that it never reads. They must not take a plan.
    return (
        tf.data.Dataset.from_generator(lambda: map(tuple, plan()), output_signature=_ENTRY)
        .prefetch(2 * batch_size)
        .map(tf.autograph.experimental.do_not_convert(example), num_parallel_calls=os.cpu_count())
        .batch(batch_size, drop_remainder=True)
        .prefetch(2)
        .with_options(options)
    )
