"""The loss and the optimiser that the settings describe."""

import keras
import numpy as np
from keras.optimizers.schedules import LearningRateSchedule

from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.optimizers import Adam, Muon
from tf_seg.settings.schema import LossSettings, OptimizationSettings


def class_weights(counts: np.ndarray, weighting: str) -> np.ndarray:
    """RandLA-Net's `inverse` weights, PointNet++'s `log` weights, or the root of the first with a mean of 1."""
    shares = counts / counts.sum()
    inverse = 1 / (shares + 0.02)
    return {
        "inverse": inverse,
        "log": 1 / np.log(1.2 + shares),
        "sqrt": np.sqrt(inverse) / (shares @ np.sqrt(inverse)),
        "none": np.ones_like(shares),
    }[weighting]


def create_loss(settings: LossSettings, counts: np.ndarray) -> SegmentationLoss:
    """`counts` are the training voxels of each class, used where the settings give none."""
    weights = class_weights(np.array(settings.class_counts or counts, np.float64), settings.class_weighting)
    return SegmentationLoss(weights.tolist(), settings.label_smoothing, settings.lovasz)


def create_schedule(settings: OptimizationSettings, steps_per_epoch: int) -> float | LearningRateSchedule:
    rate, schedules = settings.learning_rate, keras.optimizers.schedules
    if settings.schedule == "constant":
        return rate
    if settings.schedule == "cosine":
        steps = settings.epochs * steps_per_epoch
        rising = int(settings.warmup * steps)
        if not rising:
            return schedules.CosineDecay(rate, steps, alpha=0.01)
        return schedules.CosineDecay(rate / 100, steps - rising, alpha=0.01, warmup_target=rate, warmup_steps=rising)
    period = settings.decay_epochs * steps_per_epoch
    return schedules.ExponentialDecay(rate, period, settings.decay_rate, staircase=settings.schedule == "staircase")


def create_optimizer(settings: OptimizationSettings, steps_per_epoch: int) -> keras.Optimizer:
    """Adam or Muon. `weight_decay` is decoupled, as in AdamW, and acts on the matrices alone."""
    return {"adam": Adam, "muon": Muon}[settings.optimizer](
        create_schedule(settings, steps_per_epoch),
        beta_1=settings.beta_1,
        kernel_decay=settings.weight_decay,
        use_ema=bool(settings.weight_average),
        ema_momentum=settings.weight_average,
    )
