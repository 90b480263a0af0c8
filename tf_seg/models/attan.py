"""AttAN: Attention Adversarial Networks (Zhang et al., IJCAI 2020)."""

from collections.abc import Sequence
from typing import Any

from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.pointnet2 import PointNet2
from tf_seg.settings.specs.built_in import ATTAN, CENTERS, RADII


class AttAN(AdversarialModel):
    """AttAN: PointNet++ with attention on its skip connections, trained against an adversary on the same centres.

    Calling it runs `segmenter`, the `PointNet2`, alone.

    Args:
        num_classes: How many classes it tells apart.
        num_features: The width of the input, with the three coordinates that lead the features.
        centers: How many centres each level keeps.
        radii: The radius of each level's balls, in metres.
        group_points: How many points of a ball are used.
        scales: Multiples of each radius. More than one is multi-scale grouping.
        skip_attention: Put an attention block on every skip connection.
        normalize_offsets: Divide the offsets in a ball by its radius.
        dropout: The rate before the last layer.
        width: The width of the first unit. All other widths are multiples of it.
        momentum: That of batch norm's moving statistics.
        label_noise: The standard deviation of the Gaussian noise on the labels that the adversary sees.
        pretrain_epochs: How many epochs train on the supervised loss alone.
        adversarial_weight: The factor of the adversarial term of the loss (Eq. 6).
        temperature: That of the Gumbel-Softmax.
        adversary_width: The width of the adversary's first unit. Its other widths are multiples of it.
        **kwargs: Those of `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> from tf_seg.models import AttAN
        >>> model = AttAN(num_classes=13, num_features=6, centers=[16], radii=[0.4], width=4)
        >>> features = np.random.rand(2, 64, 6).astype("float32")
        >>> inputs = {"features": features, **model.geometry(features[..., :3])}
        >>> model.segmenter(inputs).shape, list(model.attention(inputs))
        (TensorShape([2, 64, 13]), ['skip_0'])
    """

    spec = ATTAN

    def __init__(
        self,
        num_classes: int,
        num_features: int,
        centers: Sequence[int] = CENTERS,
        radii: Sequence[float] = RADII,
        group_points: int = 32,
        scales: Sequence[float] = (1.0,),
        skip_attention: bool = True,
        normalize_offsets: bool = False,
        dropout: float = 0.5,
        width: int = 32,
        momentum: float = 0.99,
        label_noise: float = 0.1,
        pretrain_epochs: int = 10,
        adversarial_weight: float = 1.0,
        temperature: float = 1.0,
        adversary_width: int = 16,
        **kwargs: Any,
    ) -> None:
        segmenter = PointNet2(
            num_classes,
            num_features,
            centers=centers,
            radii=radii,
            group_points=group_points,
            scales=scales,
            skip_attention=skip_attention,
            normalize_offsets=normalize_offsets,
            dropout=dropout,
            width=width,
            momentum=momentum,
            dtype=kwargs.get("dtype"),
        )
        super().__init__(
            segmenter, label_noise, pretrain_epochs, adversarial_weight, temperature, adversary_width, **kwargs
        )
