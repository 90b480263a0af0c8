"""The benchmarks, one module each. Installed as `tf_seg_datasets`."""
