"""What is known of each model without building it: its name, its options, its recipes and its search space."""

from tf_seg.settings.specs.registry import is_installed, model_class, model_name, model_spec, register
from tf_seg.settings.specs.spec import ModelSpec

__all__ = ["ModelSpec", "is_installed", "model_class", "model_name", "model_spec", "register"]
