"""AttAN: Attention Adversarial Networks (Zhang et al., IJCAI 2020)."""

from collections.abc import Sequence
from typing import Any

from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.pointnet2 import PointNet2
from tf_seg.settings.specs.built_in import ATTAN, CENTERS, RADII


class AttAN(AdversarialModel):
    """PointNet++ with attention on its skip connections, trained against an adversary on the same centres.

    The options are those of `PointNet2` and of `AdversarialModel`.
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
