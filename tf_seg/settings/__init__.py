"""The schemas, recipes, classes and run folder. Nothing here imports TensorFlow."""

from tf_seg.settings.classes import IGNORED, Classes
from tf_seg.settings.run import Run
from tf_seg.settings.schema import Settings

__all__ = ["IGNORED", "Classes", "Run", "Settings"]
