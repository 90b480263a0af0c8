"""A TensorFlow 1 checkpoint of either original, as a run that can be evaluated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf_seg.errors import TfSegError
from tf_seg.settings import Run
from tf_seg.training.configure import resolve
from tf_seg.training.folder import exclusive, require_unused


def import_run(checkpoint: Path, out: Path, chosen: Mapping[str, Any]) -> Run:
    """The checkpoint gives the model and its widths; the dataset's paper recipe the grid, K, ratios and classes."""
    require_unused(out)
    chosen = {**chosen, "recipe": "paper"}
    published = resolve(chosen | {"model": "randlanet"}).model_options
    from tf_seg.models.names import named_weights
    from tf_seg.models.saved import values
    from tf_seg.models.tf1_import import import_checkpoint

    model = import_checkpoint(
        checkpoint, **{key: published[key] for key in ("ratios", "neighbors") if key in published}
    )
    options = {key: value for key, value in model.get_config().items() if key in model.spec.options}
    settings = resolve(chosen | options | {"model": type(model)})
    if (model.num_classes, model.num_features) != (len(settings.classes), settings.num_features):
        raise TfSegError(
            f"{checkpoint} has {model.num_classes} classes and {model.num_features} inputs, but {settings.dataset} has"
            f" {len(settings.classes)} and {settings.num_features}. Name the dataset that it was trained on."
        )
    run = Run(out, settings)
    with exclusive(out):
        require_unused(out)
        run.write_weights("last", values(named_weights(model)))
        run.save()
    return run
