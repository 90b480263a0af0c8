"""From raw points to batches, in TensorFlow: voxels, descriptors, crops, samplers and augmentation."""
