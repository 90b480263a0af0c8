"""The process that trains one trial of a search: `python -m tf_seg.tuning.worker FOLDER SETTINGS_JSON EPOCHS`."""

import logging
import os
import sys
import threading
from pathlib import Path

from tf_seg import runtime
from tf_seg.data import open_dataset
from tf_seg.data.dataset import run_splits
from tf_seg.errors import TfSegError
from tf_seg.settings import Settings
from tf_seg.training.folder import open_resumed
from tf_seg.tuning.trials import DIVERGED

logger = logging.getLogger(__name__)


def train_trial(folder: Path, settings: Settings, until: int) -> int:
    """Trains up to epoch `until`, from the folder's checkpoint if it has one, and returns the exit status."""
    from tf_seg.training.callbacks import progress_callbacks
    from tf_seg.training.launch import create_trainer
    from tf_seg.training.trainer import Diverged

    try:
        splits = run_splits(settings, open_dataset(settings))
        if splits.validation_is_test:
            raise TfSegError("This trial would be scored on the test split. Set validation_share above 0.")
        trainer = create_trainer(folder, settings, splits, open_resumed(folder))
        trainer.fit(progress_callbacks(trainer), until)
    except TfSegError as error:
        logger.error(error)  # The search reads the last line of the log.
        return DIVERGED if isinstance(error, Diverged) else 1
    return 0


def _end_with_search() -> None:
    """The search holds the other end of the standard input, which closes however the search ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tf_seg").setLevel(logging.INFO)
    threading.Thread(target=_end_with_search, daemon=True).start()
    runtime.set_defaults()
    runtime.speed_up_tensorflow()
    sys.exit(train_trial(Path(sys.argv[1]), Settings.model_validate_json(sys.argv[2]), int(sys.argv[3])))
