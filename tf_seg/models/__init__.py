"""The networks, their loss and their optimisers. Importing this lets `keras.models.load_model` load any of them."""

from typing import Any

from tf_seg import runtime
from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.attan import AttAN
from tf_seg.models.base import SegmentationModel
from tf_seg.models.ganet import GANet
from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.optimizers import Adam, Muon
from tf_seg.models.pointnet2 import PointNet2
from tf_seg.models.randlanet import RandLANet
from tf_seg.settings.specs import model_class

runtime.set_defaults(runtime.MEMORY)  # TensorFlow reads them when it runs its first op.

__all__ = [
    "Adam",
    "AdversarialModel",
    "AttAN",
    "GANet",
    "Muon",
    "PointNet2",
    "RandLANet",
    "SegmentationLoss",
    "SegmentationModel",
    "build_model",
]


def build_model(
    name: str | type[SegmentationModel], num_classes: int, num_features: int, **options: Any
) -> SegmentationModel:
    """Makes a model, and creates its weights.

    Args:
        name: `"randlanet"`, `"ganet"`, `"pointnet2"`, `"attan"`, the name of a plug-in, or a model class.
        num_classes: How many classes it tells apart.
        num_features: The width of its input, with the three coordinates that lead the features.
        **options: The arguments of the model's class. Those left out take the class's defaults, not a recipe's.

    Returns:
        An untrained Keras model.

    Raises:
        TfSegError: If there is no such model, or an option is out of its limits.

    Example:
        >>> model = tf_seg.build_model("randlanet", num_classes=13, num_features=6, widths=[8], ratios=[4])
        >>> features = np.random.rand(1, 64, 6).astype("float32")
        >>> model({"features": features, **model.geometry(features[..., :3])}).shape
        TensorShape([1, 64, 13])
    """
    model = model_class(name) if isinstance(name, str) else name
    built = model(num_classes=num_classes, num_features=num_features, **options)
    built.build()
    return built
