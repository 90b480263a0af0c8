"""From files to batches: the Dataset contract, the prepared cache, samplers, augmentations and tf.data.

The names exported here load no TensorFlow.
"""

from tf_seg.data.dataset import Dataset, Published, Source, Splits, dataset_class, open_dataset

__all__ = ["Dataset", "Published", "Source", "Splits", "dataset_class", "open_dataset"]
