"""A training job from start to end: settings, run folder, data, trainer."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_seg.data import open_dataset
from tf_seg.data.dataset import Splits, run_splits
from tf_seg.errors import TfSegError
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import best_epoch
from tf_seg.training.configure import resolve, resolve_from, resolve_resumed
from tf_seg.training.folder import busy, open_resumed, require_unused

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from tf_seg.training.trainer import Trainer


def train(out: str | Path, resume: bool = False, init_from: str | Path | None = None, **chosen: Any) -> Run:
    """Trains into the folder `out`. Every other argument is a setting.

    ```python
    tf_seg.train("runs/rooms", dataset="s3dis", data_root="S3DIS", epochs=40)
    ```
    """
    return run_training(Path(out), chosen, resume, init_from)


def run_training(out: Path, chosen: Mapping[str, Any], resume: bool, init_from: str | Path | None) -> Run:
    previous = _previous(out, resume)
    source = Run.open(init_from) if init_from else None
    if source:
        source.read_weights()  # Damage is refused before TensorFlow loads.
    if previous:
        settings = resolve_resumed(previous, chosen)
    else:
        settings = resolve_from(source, chosen) if source else resolve(chosen)
    dataset = open_dataset(settings)
    splits = run_splits(settings, dataset)

    from tf_seg.training.callbacks import EpochPrinter, TensorBoardLog
    from tf_seg.training.cluster import claimed, is_chief, reporting_lost_workers

    with claimed(out):
        if _previous(out, resume) != previous:
            raise busy(out)
        trainer = create_trainer(out, settings, splits, previous, source)
        if not is_chief(trainer.strategy):
            with reporting_lost_workers(trainer.strategy):
                trainer.fit()
            return trainer.run
        logger.info(
            f"Training {settings.model} on {dataset.title} with the {settings.recipe} recipe:"
            f" {len(splits.train)} clouds, and {len(splits.validation)} for validation."
            + (f" Going on after epoch {len(trainer.history)}." if trainer.history else "")
        )
        with reporting_lost_workers(trainer.strategy):
            trainer.fit([EpochPrinter(settings), TensorBoardLog(out / "tensorboard")])
    _print_outcome(trainer.run, trainer.history)
    return trainer.run


def _previous(out: Path, resume: bool) -> Run | None:
    if not (previous := open_resumed(out) if resume else None):
        require_unused(out)
    return previous


def create_trainer(
    out: Path, settings: Settings, splits: Splits, previous: Run | None = None, source: Run | None = None
) -> Trainer:
    """Prepares the data and the run folder, and returns a trainer at `previous`'s checkpoint or `source`'s weights."""
    from tf_seg.models.saved import with_every_option
    from tf_seg.pipeline.cache import feature_scaling, prepare
    from tf_seg.training.cluster import find_strategy, is_chief, workers_agree
    from tf_seg.training.trainer import Trainer, initial_model
    from tf_seg.training.transfer import transfer_weights

    def require_agreement(shared: object) -> None:
        if not workers_agree(strategy, str(shared)):
            raise TfSegError(
                f"The workers differ in their settings, data or checkpoint. Give all the same command, and share {out}."
            )

    strategy = find_strategy()  # A cluster must be joined before any op runs.
    # This also holds the chief's first write back until every worker has found `out` unused.
    require_agreement([settings.model_dump(exclude={"dataset_options"}), Run(out, settings).read_history()])
    model = initial_model(settings, strategy)  # What the model refuses is refused before the data is prepared.
    if source:
        transfer_weights(source, model.segmenter, settings)
    training, validation = prepare(splits.train, settings), prepare(splits.validation, settings)
    for name, clouds in (("training", training), ("validation", validation)):
        if not any(any(cloud.class_counts[:-1]) for cloud in clouds):
            raise TfSegError(
                f"No {name} point is in one of the classes {settings.classes}. Check classes and the data."
            )
    scaling = previous.scaling if previous else feature_scaling(training, settings)
    spacing = float(np.median([cloud.spacing for cloud in training]))
    preferred = previous.preferred if previous else "best"
    run = Run(out, with_every_option(settings), scaling, spacing, splits.validation_is_test, preferred)
    require_agreement([cloud.size for cloud in training])
    trainer = Trainer(run, model, training, validation, strategy)
    trainer.restore()
    if is_chief(strategy):
        run.save()
    if not trainer.history:  # From here on, weights without a checkpoint cannot be those of an unfinished first epoch.
        trainer.save_checkpoint()
    return trainer


def _print_outcome(run: Run, history: Sequence[dict[str, float]]) -> None:
    best, last = best_epoch(history), history[-1]
    if run.validation_is_test:
        logger.info(
            f"The validation set is the test set, so the last epoch is the one to report. The best, epoch"
            f" {best['epoch']}, is kept as {run.weights_file('best').name}."
        )
    elif run.preferred == "last" and best is not last:
        logger.info(
            f"The run uses its last epoch, with validation mIoU {last['val_miou']:.1f}. Epoch {best['epoch']} had"
            f" {best['val_miou']:.1f}, which is within the noise of the validation; --weights best takes it."
        )
    else:
        logger.info(f"The run uses its best epoch, {best['epoch']}, with validation mIoU {best['val_miou']:.1f}.")
    logger.info(f"Saved in {run.path}. Score it with: tf-seg evaluate {run.path}")
