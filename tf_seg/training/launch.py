"""From checked settings to a trainer at work in its folder, alike on every machine of a cluster."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras

from tf_seg.data import Splits
from tf_seg.errors import TfSegError
from tf_seg.models.saved import with_every_option
from tf_seg.settings import Run, Settings
from tf_seg.training import cluster
from tf_seg.training.callbacks import progress_callbacks
from tf_seg.training.epoch_data import EpochData
from tf_seg.training.folder import busy, previous_run
from tf_seg.training.task import Task, seeded_model
from tf_seg.training.trainer import Trainer
from tf_seg.training.transfer import transfer_weights


def launch(
    out: Path,
    settings: Settings,
    splits: Splits,
    previous: Run | None,
    source: Run | None,
    callbacks: Sequence[keras.callbacks.Callback],
) -> Run:
    """Holds `out`, and trains in it to the end."""
    with cluster.claimed(out):
        if previous_run(out, resume=bool(previous)) != previous:
            raise busy(out)
        trainer = create_trainer(out, settings, splits, previous, source)
        if cluster.is_chief(trainer.strategy):
            callbacks = [*progress_callbacks(trainer), *callbacks]
        with cluster.reporting_lost_workers(trainer.strategy):
            trainer.fit(callbacks)
    return trainer.run


def create_trainer(
    out: Path, settings: Settings, splits: Splits, previous: Run | None = None, source: Run | None = None
) -> Trainer:
    """Prepares the data and the run folder, and returns a trainer at `previous`'s checkpoint or `source`'s weights."""

    def require_agreement(shared: object) -> None:
        if not cluster.workers_agree(strategy, str(shared)):
            raise TfSegError(
                f"The workers differ in their settings, data or checkpoint. Give all the same command, and share {out}."
            )

    strategy = cluster.find_strategy()  # A cluster must be joined before any op runs.
    # This also holds the chief's first write back until every worker has found `out` unused.
    require_agreement([settings.model_dump(exclude={"dataset_options"}), Run(out, settings).read_history()])
    if settings.batch_size % (parts := strategy.num_replicas_in_sync * settings.accumulate):
        raise TfSegError(f"batch_size={settings.batch_size} must be a multiple of {parts}: devices x accumulate.")
    with strategy.scope():
        model = seeded_model(settings)  # What the model refuses is refused before the data is prepared.
    if source:
        transfer_weights(source, model.segmenter, settings)
    data = EpochData(settings, splits, previous.scaling if previous else None)
    require_agreement([cloud.size for cloud in data.clouds["train"]])
    with strategy.scope():
        Task(data).compile(model)
    preferred = previous.preferred if previous else "best"
    run = replace(data.run, path=out, settings=with_every_option(settings), preferred=preferred)
    trainer = Trainer(run, model, data)
    trainer.restore()
    if cluster.is_chief(strategy):
        run.save()
    if not trainer.history:  # From here on, weights without a checkpoint cannot be those of an unfinished first epoch.
        trainer.save_checkpoint()
    return trainer
