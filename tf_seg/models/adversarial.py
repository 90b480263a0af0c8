"""AttAN's adversarial training, for any segmenter."""

import logging
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers import GumbelSoftmax
from tf_seg.models.adversary import Adversary
from tf_seg.models.balls import BallPyramid
from tf_seg.models.base import SegmentationModel, Tensors
from tf_seg.models.step import BatchShare, WeightUpdate
from tf_seg.settings.specs.built_in import ADVERSARY, ADVERSARY_RADII, CENTERS

logger = logging.getLogger(__name__)

ADVERSARIAL_LOGS = ("adversarial_loss", "adversary_loss", "real_score", "fake_score")


class Phase(IntEnum):
    """What an epoch of Algorithm 1 trains."""

    PRETRAINING = 0
    BOTH = 1
    SEGMENTER = 2


class AdversarialModel(SegmentationModel):
    """Trains a segmenter against an adversary that tells its labels from true ones (AttAN, Algorithm 1).

    Calling or evaluating the model runs the segmenter alone. Beside the metrics, training logs `loss` (Eq. 6),
    `adversarial_loss` (its second term, unweighted), `adversary_loss` (Eq. 7), `real_score` and `fake_score`; the last
    four are 0 in pre-training. Sample weights and class weights act on the supervised term.

    Args:
        segmenter: The network that is trained.
        label_noise: The standard deviation of the Gaussian noise on both one-hot encodings.
        pretrain_epochs: How many epochs train on the supervised loss alone.
        adversarial_weight: The factor of the second term of Eq. 6.
        temperature: That of the Gumbel-Softmax.
        adversary_width: The width of the adversary's first unit. Its other widths are multiples of it.
        centers: The adversary's levels, as for `PointNet2`. A segmenter that has `balls` shares its own instead.
        radii: Their radii.
        group_points: How many points of a ball are used.

    Example:
        >>> model = AdversarialModel(tf_seg.build_model("randlanet", 13, 6, widths=[8], ratios=[4]), pretrain_epochs=1)
        >>> model.begin_epoch(1)
        >>> Phase(int(model.phase)).name
        'BOTH'
    """

    spec = ADVERSARY
    logged = ADVERSARIAL_LOGS

    def __init__(
        self,
        segmenter: SegmentationModel,
        label_noise: float = 0.1,
        pretrain_epochs: int = 10,
        adversarial_weight: float = 1.0,
        temperature: float = 1.0,
        adversary_width: int = 16,
        centers: Sequence[int] = CENTERS,
        radii: Sequence[float] = ADVERSARY_RADII,
        group_points: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(segmenter.num_classes, segmenter.num_features, **{"dtype": segmenter.dtype_policy, **kwargs})
        self.spec.check(
            label_noise=label_noise,
            pretrain_epochs=pretrain_epochs,
            adversarial_weight=adversarial_weight,
            temperature=temperature,
            adversary_width=adversary_width,
        )
        if not segmenter.balls:
            self.spec.check(centers=centers, radii=radii, group_points=group_points)
        self.network = segmenter
        self.label_noise = label_noise
        self.pretrain_epochs = pretrain_epochs
        self.adversarial_weight = adversarial_weight
        balls = segmenter.balls or BallPyramid(centers, radii, group_points, prefix="adversary_")
        self.adversary = Adversary(balls, adversary_width, dtype=self.dtype_policy, name="adversary")
        self.gumbel = GumbelSoftmax(temperature, name="gumbel")
        self.seeds = keras.random.SeedGenerator()
        # TensorFlow keeps int32 variables off the GPU, where XLA could not read them.
        self.phase = self.add_weight((), "zeros", dtype="int64", trainable=False, name="phase")
        self.begin_epoch(0)

    @property
    def segmenter(self) -> SegmentationModel:
        return self.network

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        """The segmenter's: Keras pairs this list with `optimizer`, as when it swaps the averaged weights in."""
        return self.network.trainable_variables

    trainable_weights = trainable_variables

    @property
    def state_variables(self) -> list[keras.Variable]:
        return [*super().state_variables, *(self.adversary_optimizer.variables if self.compiled else [])]

    def geometry(self, xyz: tf.Tensor, size: int | None = None) -> Tensors:
        xyz = tf.convert_to_tensor(xyz, tf.float32)
        own = {} if self.network.balls else self.adversary.balls.geometry(xyz, size, upsample=False)
        return {**self.network.geometry(xyz, size), **own}

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def attention(self, inputs: Tensors) -> Tensors:
        return self.network.attention(inputs)

    def callbacks(self) -> list[keras.callbacks.Callback]:
        return [_Phases(self), *self.network.callbacks()]

    def begin_epoch(self, epoch: int) -> None:
        """Sets the phase. Epochs count from 0, and Algorithm 1's own count starts when pre-training ends."""
        index = epoch - self.pretrain_epochs
        self.phase.assign(int(Phase.PRETRAINING if index < 0 else Phase.SEGMENTER if index % 2 else Phase.BOTH))

    def build(self, input_shape: Any = None) -> None:
        if not self.network.built:
            self.network.build()
        inputs = self.symbolic_inputs()
        encoding = keras.KerasTensor((*inputs["features"].shape[:2], self.num_classes))
        self.adversary.compute_output_spec(inputs, encoding)
        self.adversary.built = self.gumbel.built = True

    def compile(self, *args: Any, adversary_optimizer: keras.Optimizer | str | None = None, **kwargs: Any) -> None:
        """As for any model.

        Args:
            adversary_optimizer: By default a copy of `optimizer`, whose learning rate follows any callback's changes.
        """
        super().compile(*args, **kwargs)
        self._compiled_with.adversary_optimizer = adversary_optimizer
        optimizer = keras.optimizers.get(adversary_optimizer) or _follower(self.optimizer)
        scaled = keras.optimizers.LossScaleOptimizer
        is_unscaled = isinstance(self.optimizer, scaled) and not isinstance(optimizer, scaled)
        self.adversary_optimizer = scaled(optimizer) if is_unscaled else optimizer
        self._adversary_update = WeightUpdate(self.adversary_optimizer, self.adversary, self.jit_compile)

    def encode(self, one_hot: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """What the adversary sees of a labelling: noise is added, and points that the truth ignores are blank."""
        if self.label_noise:
            one_hot += keras.random.normal(tf.shape(one_hot), stddev=self.label_noise, seed=self.seeds)
        return tf.where(labels[..., None] >= 0, one_hot, 0.0)

    def _gradients(self, inputs: Tensors, labels: tf.Tensor, weights: tf.Tensor | None, share: BatchShare) -> tuple:
        with tf.GradientTape() as tape:
            logits, loss = self._forward(inputs, labels, weights, share)
        # Only the adversary's part branches, so that the segmenter is traced and compiled once for all phases.
        logits_gradient, adversary_gradients, logs = tf.cond(
            self.phase.value == Phase.PRETRAINING.value,
            lambda: self._no_adversarial_terms(logits),
            lambda: self._adversarial_terms(inputs, labels, logits, share),
        )
        with tape:
            # By the chain rule, this has the gradient of Eq. 6.
            surrogate = loss + self.adversarial_weight * tf.reduce_sum(logits_gradient * logits)
        logs["loss"] = loss + self.adversarial_weight * logs["adversarial_loss"]
        return (self._update.gradients(tape, surrogate), adversary_gradients), logs

    def _adversarial_terms(self, inputs: Tensors, labels: tf.Tensor, logits: tf.Tensor, share: BatchShare) -> tuple:
        """The gradient of Eq. 6's second term at the logits, the adversary's gradients of Eq. 7, and the logs."""

        def mean(values: tf.Tensor) -> tf.Tensor:
            return share.crops * tf.reduce_mean(values)

        with tf.GradientTape(persistent=True) as tape:
            tape.watch(logits)
            real = self.adversary(inputs, self.encode(tf.one_hot(labels, self.num_classes), labels))
            fake = self.adversary(inputs, self.encode(self.gumbel(logits), labels))
            adversarial_loss = mean(tf.square(fake - 1))
            adversary_loss = mean(tf.square(fake)) + mean(tf.square(real - 1))
        scale = self._update.loss_scale()
        logits_gradient = tape.gradient(adversarial_loss, logits, output_gradients=scale) / scale
        logs = dict(zip(ADVERSARIAL_LOGS, (adversarial_loss, adversary_loss, mean(real), mean(fake)), strict=True))
        return logits_gradient, self._adversary_update.gradients(tape, adversary_loss), logs

    def _no_adversarial_terms(self, logits: tf.Tensor) -> tuple:
        gradients = [tf.zeros(variable.shape) for variable in self.adversary.trainable_variables]
        return tf.zeros_like(logits), gradients, dict.fromkeys(ADVERSARIAL_LOGS, tf.zeros(()))

    def _apply(self, gradients: Any) -> None:
        self._adversary_update.apply_if(lambda: self.phase.value == Phase.BOTH.value, gradients[1], self.run_eagerly)
        super()._apply(gradients[0])

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> AdversarialModel:
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))


class _Phases(keras.callbacks.Callback):
    """Takes a model through the phases of Algorithm 1."""

    def __init__(self, trained: AdversarialModel) -> None:
        super().__init__()
        self.trained = trained

    def on_train_begin(self, logs: None = None) -> None:
        if (epochs := (self.params or {}).get("epochs")) and epochs <= self.trained.pretrain_epochs:
            logger.warning(
                f"The adversary will never run: the training ends with epoch {epochs}, within its"
                f" `pretrain_epochs={self.trained.pretrain_epochs}`."
            )

    def on_epoch_begin(self, epoch: int, logs: None = None) -> None:
        self.trained.begin_epoch(epoch)


def _follower(optimizer: keras.Optimizer) -> keras.Optimizer:
    """A copy that shares a learning rate which can be set. A schedule runs on the copy's own count of steps."""
    copy = type(optimizer).from_config(optimizer.get_config())
    if isinstance(optimizer.learning_rate, keras.Variable):
        copy.learning_rate = lambda: optimizer.learning_rate
    return copy
