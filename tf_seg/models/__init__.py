"""The networks, found by name in the entry-point group `tf_seg.models`, which other packages may add to."""

from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from tf_seg.errors import TfSegError

if TYPE_CHECKING:
    from tf_seg.models.base import SegmentationModel


def model_class(name: str) -> type[SegmentationModel]:
    """The model registered under `name`."""
    models = entry_points(group="tf_seg.models")
    if name not in models.names:
        raise TfSegError(f"there is no model called {name!r}. Choose one of: {', '.join(sorted(models.names))}.")
    return models[name].load()


# Without the quotes, `inspect.signature` would fail on a name that only type checkers import.
def build_model(name: str, num_classes: int, num_features: int, **options: Any) -> "SegmentationModel":  # noqa: UP037
    """A model with its weights created. `num_features` counts the three coordinates that lead the features."""
    model = model_class(name)(num_classes=num_classes, num_features=num_features, **options)
    model.build()
    return model
