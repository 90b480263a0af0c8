"""The specs of the built-in models. A recipe holds what it changes in the defaults; a dataset adds its own values.

The digests in stored searches depend on the order of the options, and their draws on that of the space.
"""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from tf_seg.settings.schema import Amount, Fraction, Listed, Positive
from tf_seg.settings.specs.spec import MOST_CHANNELS, FirstWidth, ModelSpec

WIDTHS, RATIOS = (16, 64, 128, 256, 512), (4, 4, 4, 4, 2)
CENTERS, RADII, ADVERSARY_RADII = (1024, 256, 64, 16), (0.1, 0.2, 0.4, 0.8), (0.2, 0.4, 0.8, 1.6)

Levels = Field(min_length=1, max_length=16)
Size = Annotated[int, Field(ge=1, le=2**20)]
Width = Annotated[int, Field(ge=1, le=MOST_CHANNELS // 2)]
Counts = Annotated[tuple[Size, ...], Listed, Levels]
Lengths = Annotated[tuple[Positive, ...], Listed, Levels]
Neighbors = Annotated[int, Field(ge=1, le=256)]

BALL_OPTIONS = {"centers": Counts, "radii": Lengths, "group_points": Neighbors}

ANY_MODEL = ModelSpec(
    modern={
        "rescale": True,
        "relief": True,
        "shape": True,
        "sampler": "random",
        "class_balance": 0.5,
        "rotate": True,
        "flip": True,
        "scale": 0.1,
        "color_contrast": 0.3,
        "feature_dropout": 0.1,
        "class_weighting": "none",
        "label_smoothing": 0.1,
        "lovasz": 1.0,
        "optimizer": "muon",
        "learning_rate": 0.02,
        "schedule": "cosine",
        "warmup": 0.05,
        "weight_decay": 0.1,
    },
    space={
        "learning_rate": {"min": 3e-4, "max": 3e-2, "log": True},
        "weight_decay": [0.0, 0.01, 0.1],
        "class_weighting": ["none", "log", "sqrt", "inverse"],
        "lovasz": [0.0, 1.0],
    },
)

RANDLANET = ANY_MODEL.extend(
    options={
        "widths": Annotated[tuple[Annotated[Width, Field(multiple_of=2)], ...], Listed, Levels],
        "ratios": Counts,
        "neighbors": Neighbors,
        "dropout": Fraction,
        "stem_width": Width,
        "relative": bool,
    },
    levels={"widths": WIDTHS, "ratios": RATIOS},
    paper={"pad_first": True},
    modern={"relative": True, "stem_width": 32, "dropout": 0.0},
    space={"learning_rate": {"min": 1e-3, "max": 5e-2, "log": True}, "dropout": [0.0, 0.2, 0.5]},
)

GANET = RANDLANET.extend(
    options={
        "global_attention": bool,
        "cross_blocks": Annotated[int, Field(ge=0, le=64)],
        "aggregation": Literal["adaptive", "sum"],
        "group_size": Size,
        "authors_code": bool,
    },
    space={"cross_blocks": [1, 2]},
)

POINTNET2 = ANY_MODEL.extend(
    options={
        **BALL_OPTIONS,
        "scales": Lengths,
        "skip_attention": bool,
        "normalize_offsets": bool,
        "dropout": Fraction,
        "width": FirstWidth,
        "momentum": Fraction,
    },
    levels={"centers": CENTERS, "radii": RADII},
    paper={
        "crop": "block",
        "sampler": "lattice",
        "center_noise": 0.0,
        "centering": "xy",
        "num_points": 4096,
        "batch_size": 32,
        "class_weighting": "log",
        "learning_rate": 0.001,
        "decay_rate": 0.7,
        "decay_epochs": 12.5,  # 200,000 samples
    },
    modern={"normalize_offsets": True, "dropout": 0.0},
    space={"learning_rate": {"min": 2e-4, "max": 3e-2, "log": True}, "dropout": [0.0, 0.2, 0.5]},
)

ADVERSARY = ANY_MODEL.extend(
    options={
        **BALL_OPTIONS,
        "label_noise": Amount,
        "pretrain_epochs": Annotated[int, Field(ge=0)],
        "adversarial_weight": Amount,
        "temperature": Positive,
        "adversary_width": FirstWidth,
    },
    levels={"centers": CENTERS, "radii": ADVERSARY_RADII},
    space={"adversarial_weight": {"min": 0.01, "max": 1.0, "log": True}, "label_noise": [0.0, 0.1, 0.2]},
)


def with_adversary(spec: ModelSpec) -> ModelSpec:
    """The spec of a model that is trained against an adversary. One with balls of its own shares them."""
    return spec.extend(
        options=ADVERSARY.options,
        levels={} if spec.options.keys() & ADVERSARY.levels.keys() else ADVERSARY.levels,
        space={key: values for key, values in ADVERSARY.space.items() if key in ADVERSARY.options},
    )


ATTAN = replace(with_adversary(POINTNET2), options={**ADVERSARY.options, **POINTNET2.options}).extend(
    paper={
        "batch_size": 16,
        "beta_1": 0.5,
        "class_weighting": "none",
        "schedule": "exponential",
        "decay_epochs": 25.0,  # 200,000 samples
        "weight_average": 0.99,
    }
)

BUILT_IN = {"randlanet": RANDLANET, "ganet": GANET, "pointnet2": POINTNET2, "attan": ATTAN}
"""Each by the name of its entry point, so that its settings are checked without importing its class."""
