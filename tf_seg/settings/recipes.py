"""Recipes as data: what each changes in the defaults of `Settings`. A dataset adds its own published values."""

from typing import Any

POINTNET2: dict[str, Any] = {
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
}

ATTAN: dict[str, Any] = POINTNET2 | {
    "batch_size": 16,
    "beta_1": 0.5,
    "class_weighting": "none",
    "schedule": "exponential",
    "decay_epochs": 25.0,  # 200,000 samples
    "weight_average": 0.99,
}

PAPER: dict[str, dict[str, Any]] = {
    "randlanet": {"pad_first": True},
    "ganet": {"pad_first": True},
    "pointnet2": POINTNET2,
    "attan": ATTAN,
}

MODERN: dict[str, Any] = {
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
}

_RELATIVE: dict[str, Any] = {"relative": True, "stem_width": 32, "dropout": 0.0}
_NORMALIZED: dict[str, Any] = {"normalize_offsets": True, "dropout": 0.0}
MODERN_OPTIONS = {"randlanet": _RELATIVE, "ganet": _RELATIVE, "pointnet2": _NORMALIZED, "attan": _NORMALIZED}


def recipe_values(recipe: str, model: str) -> dict[str, Any]:
    """The settings that `recipe` gives `model`. A plug-in model keeps its own options, and for `paper` the defaults."""
    return MODERN | MODERN_OPTIONS.get(model, {}) if recipe == "modern" else PAPER.get(model, {})


def uses_blocks(model: str) -> bool:
    """Whether the model was published with PointNet's blocks, and not with RandLA-Net's crops."""
    return PAPER.get(model, {}).get("crop") == "block"
