"""The `Dataset` contract, your own files as a dataset, and clouds cut into tiles. Nothing here loads TensorFlow."""

from tf_seg.data.dataset import Dataset, Published, Source, Splits, dataset_class, open_dataset

__all__ = ["Dataset", "Published", "Source", "Splits", "dataset_class", "open_dataset"]
