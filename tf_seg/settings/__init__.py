"""The settings, the models' specs, the classes and the run folder. Nothing here imports TensorFlow."""

from tf_seg.settings.classes import IGNORED, Classes
from tf_seg.settings.run import Run
from tf_seg.settings.schema import Settings
from tf_seg.settings.specs import ModelSpec

__all__ = ["IGNORED", "Classes", "ModelSpec", "Run", "Settings"]
