"""`train` and `prepare`. All that can be refused from the settings and the files is refused before TensorFlow loads."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_seg.data import open_dataset
from tf_seg.data.dataset import run_splits
from tf_seg.errors import TfSegError
from tf_seg.settings import Run
from tf_seg.training.configure import resolve, resolve_from, resolve_resumed
from tf_seg.training.folder import previous_run

if TYPE_CHECKING:
    from tf_seg.training.task import Task


def train(
    out: str | os.PathLike[str],
    resume: bool = False,
    init_from: str | os.PathLike[str] | None = None,
    *,
    callbacks: Sequence[Any] | None = None,
    **settings: Any,
) -> Run:
    """Trains a model by its recipe, on all the devices there are, and saves it after every epoch.

    Args:
        out: The run folder, which must be new or empty unless the run is resumed.
        resume: Go on from the checkpoint in `out`, if there is one, exactly as if the run had never stopped.
        init_from: A run whose weights to start from, or "aerial".
        callbacks: Keras callbacks. An epoch's logs hold `loss`, `accuracy`, `val_loss`, and in percent `val_miou`,
            `val_oa`, `val_macc` and `val_iou/<class>`. With one that sets the learning rate, `schedule` is "constant".
        **settings: Any settings, such as `dataset` and `data_root`, or `train` for files of your own. `model` is a
            name or a class.

    Returns:
        The run, whose `path` the other functions take.

    Raises:
        TfSegError: A setting, the data or `out` is refused, or the loss is no longer finite.

    Example:
        >>> import keras  # doctest: +SKIP
        >>> stop = keras.callbacks.EarlyStopping("val_miou", mode="max", patience=5)  # doctest: +SKIP
        >>> run = tf_seg.train("runs/rooms", dataset="demo", epochs=40, callbacks=[stop])  # doctest: +SKIP
        >>> run.read_history()[-1]["val_miou"]  # doctest: +SKIP
    """
    return run_training(Path(out), settings, resume, init_from, callbacks or ())


# Without the quotes, `inspect.signature` would fail on a name that only type checkers import.
def prepare(**settings: Any) -> "Task":  # noqa: UP037
    """Prepares a dataset for a training of your own, by Keras's `fit` or any other loop.

    The clouds are voxelised once and cached, as for `train`.

    Args:
        **settings: Any settings of `train`. The recipe's crops and inputs are those for `model`, by default GA-Net.

    Returns:
        The task, which gives batches and saves a trained model as a run.

    Example:
        >>> task = tf_seg.prepare(dataset="demo", rooms=1, grid_size=0.2, num_points=256, steps_per_epoch=10)
        >>> model = tf_seg.build_model("randlanet", task.num_classes, task.num_features, widths=[8], ratios=[4])
        >>> len(task.batches("train", model))
        10
    """
    resolved = resolve(settings)
    splits = run_splits(resolved, open_dataset(resolved))

    from tf_seg.training.epoch_data import EpochData
    from tf_seg.training.task import Task

    return Task(EpochData(resolved, splits))


def run_training(
    out: Path,
    chosen: Mapping[str, Any],
    resume: bool,
    init_from: str | os.PathLike[str] | None,
    callbacks: Sequence[Any] = (),
) -> Run:
    """`train`, with the settings as a mapping, which may hold any key that a user has typed."""
    previous = previous_run(out, resume)
    source = Run.open(os.fspath(init_from)) if init_from else None
    if source:
        source.read_weights()  # Refuses damaged weights.
    if any(map(_sets_learning_rate, callbacks)):
        if (schedule := chosen.get("schedule", "constant")) != "constant":
            raise TfSegError(f"A callback sets the learning rate, and so does `schedule={schedule!r}`. Drop one.")
        chosen = {**chosen, "schedule": "constant"}
    if previous:
        settings = resolve_resumed(previous, chosen)
    else:
        settings = resolve_from(source, chosen) if source else resolve(chosen)
    splits = run_splits(settings, open_dataset(settings))

    from tf_seg.training.launch import launch

    return launch(out, settings, splits, previous, source, callbacks)


def _sets_learning_rate(callback: object) -> bool:
    from keras.callbacks import LearningRateScheduler, ReduceLROnPlateau

    return isinstance(callback, LearningRateScheduler | ReduceLROnPlateau)
