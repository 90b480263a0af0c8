"""Semantic segmentation of 3D point clouds. TensorFlow loads only when a name that needs it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_seg.errors import TfSegError as TfSegError
    from tf_seg.evaluation.protocol import evaluate as evaluate
    from tf_seg.inference.export import export as export
    from tf_seg.inference.segmenter import Segmenter as Segmenter
    from tf_seg.inference.segmenter import load as load
    from tf_seg.inference.survey.predict_files import predict_files as predict_files
    from tf_seg.io import Cloud as Cloud
    from tf_seg.io import read_cloud as read_cloud
    from tf_seg.io import write_cloud as write_cloud
    from tf_seg.models import build_model as build_model
    from tf_seg.models.tf1_import import import_checkpoint as import_checkpoint
    from tf_seg.report.view import view as view
    from tf_seg.training.entry import prepare as prepare
    from tf_seg.training.entry import train as train
    from tf_seg.training.task import Task as Task
    from tf_seg.tuning.hypermodel import HyperModel as HyperModel
    from tf_seg.tuning.search import tune as tune

_MODULES = {
    "Cloud": "io",
    "HyperModel": "tuning.hypermodel",
    "Segmenter": "inference.segmenter",
    "Task": "training.task",
    "TfSegError": "errors",
    "build_model": "models",
    "evaluate": "evaluation.protocol",
    "export": "inference.export",
    "import_checkpoint": "models.tf1_import",
    "load": "inference.segmenter",
    "predict_files": "inference.survey.predict_files",
    "prepare": "training.entry",
    "read_cloud": "io",
    "train": "training.entry",
    "tune": "tuning.search",
    "view": "report.view",
    "write_cloud": "io",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("data", "io", "layers", "models", "settings"):
        return importlib.import_module(f"tf_seg.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'tf_seg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tf_seg.{_MODULES[name]}"), name)
