"""Prepared clouds: voxels on disk, memory-mapped when a crop needs them."""

import functools
import json
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from filelock import FileLock

from tf_seg.atomic import replacing
from tf_seg.data.dataset import Source
from tf_seg.data.fingerprint import cache_root, fingerprint
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.pipeline.descriptors import context_needed
from tf_seg.pipeline.origin import cloud_origin, localize
from tf_seg.pipeline.voxels import LEAF, leaf_boxes, voxelize
from tf_seg.progress import progress_bar
from tf_seg.settings.features import column_names
from tf_seg.settings.schema import ColumnSettings, VoxelSettings

logger = logging.getLogger(__name__)

LAYOUT = 3
_TILE_POINTS = 4_000_000
_MOST_THREADS = 8


@dataclass(frozen=True)
class PreparedCloud:
    """One source's voxels. It holds no open file, and nothing in memory that grows with the cloud."""

    folder: Path
    size: int
    class_counts: list[int]
    """Voxels in each class, and last the ignored ones."""
    moments: list[list[float]]
    """The sum of each column, and of its square."""
    spacing: float
    warnings: list[str]
    file_sizes: dict[str, int]

    @property
    def rows(self) -> np.ndarray:
        """`[size, 3 + columns + 1]` float32: coordinates, columns and class index."""
        return _mapped(self.folder / "rows").reshape(self.size, -1)

    @property
    def boxes(self) -> np.ndarray:
        return _mapped(self.folder / "boxes").reshape(-1, 2, 3)

    @property
    def leaf_counts(self) -> np.ndarray:
        """`class_counts` for each leaf."""
        return _mapped(self.folder / "counts").reshape(-1, len(self.class_counts))


@functools.lru_cache(maxsize=96)
def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.float32, "r"))


def prepare(sources: Sequence[Source], settings: VoxelSettings) -> list[PreparedCloud]:
    """Opens each source's voxels, first preparing in parallel those that are missing, damaged or out of date.

    Empty clouds are left out.
    """
    shared = json.dumps([LAYOUT, settings.model_dump(mode="json", include=set(VoxelSettings.model_fields))])
    root = cache_root()
    folders = [root / fingerprint(source, shared) for source in sources]
    if missing := [pair for pair in zip(sources, folders, strict=True) if not _is_whole(pair[1])]:
        build = functools.partial(_build, settings=settings, reduce=_reducer(settings))
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            with progress_bar("Preparing", len(missing), "clouds") as advance:
                for _ in pool.map(build, *zip(*missing, strict=True)):
                    advance()
        except OSError as error:
            if root.is_dir() and not Path(error.filename or "").is_relative_to(root):
                raise
            raise TfSegError(
                f"Clouds cannot be prepared in {root}: {error.strerror}. TF_SEG_DATA_CACHE can name another folder."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)
    clouds = [_read(folder) for folder in folders]
    for cloud in clouds:
        for warning in cloud.warnings:
            logger.warning(warning)
    return [cloud for cloud in clouds if cloud.size]


def feature_scaling(clouds: Sequence[PreparedCloud], settings: ColumnSettings) -> dict[str, tuple[float, float]]:
    """The mean and deviation, over all voxels, of each feature that is a plain field."""
    mean, square = np.sum([cloud.moments for cloud in clouds], axis=0) / sum(cloud.size for cloud in clouds)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return {
        name: (float(mean[index]), float(deviation[index]) or 1.0)
        for index, name in enumerate(column_names(settings.features))
        if name in settings.features
    }


def _reducer(settings: VoxelSettings) -> Callable:
    """One traced graph that turns a tile into the rows of the voxels that lie within its bounds."""
    width = len(column_names(settings.features))

    @tf.function(autograph=False)
    def reduce(
        xyz: tf.Tensor, columns: tf.Tensor, labels: tf.Tensor, origin: tf.Tensor, bounds: tf.Tensor
    ) -> tf.Tensor:
        voxels = voxelize(localize(xyz, origin, settings), columns, labels, settings)
        rows = tf.concat([voxels.xyz, voxels.columns, tf.cast(voxels.labels[:, None], tf.float32)], axis=1)
        low, high = tf.unstack(localize(bounds, origin, settings))
        owned = tf.reduce_all((low <= voxels.measured) & (voxels.measured < high), axis=1)
        return rows[owned]

    return reduce.get_concrete_function(
        tf.TensorSpec([None, 3], tf.float64),
        tf.TensorSpec([None, width]),
        tf.TensorSpec([None], tf.int32),
        tf.TensorSpec([3], tf.float64),
        tf.TensorSpec([2, 3], tf.float64),
    )


def _read(folder: Path) -> PreparedCloud:
    return PreparedCloud(folder, **json.loads((folder / "cloud.json").read_bytes()))


def _is_whole(folder: Path) -> bool:
    try:
        return all((folder / name).stat().st_size == size for name, size in _read(folder).file_sizes.items())
    except OSError, ValueError, TypeError:
        return False


def _build(source: Source, folder: Path, settings: VoxelSettings, reduce: Callable) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if _is_whole(folder):  # Another run has prepared it meanwhile.
            return
        if folder.exists():
            shutil.rmtree(folder)
            _mapped.cache_clear()  # Reading a map beyond the end of its file kills the process.
        with replacing(folder) as partial, TiledCloud(source.name, source.read(), settings, _TILE_POINTS) as tiled:
            partial.mkdir()
            summary = {"warnings": tiled.check_labels()} | _write_voxels(tiled, partial, reduce)
            (partial / "cloud.json").write_text(json.dumps(summary))


def _write_voxels(tiled: TiledCloud, folder: Path, reduce: Callable) -> dict:
    settings = tiled.settings
    classes = settings.class_table
    pending = np.empty((0, 4 + settings.num_columns), np.float32)
    counts, moments = np.zeros(len(classes) + 1, np.int64), np.zeros((2, settings.num_columns))

    def append(rows: np.ndarray) -> None:
        bins = np.arange(len(rows)) // LEAF * len(counts) + rows[:, -1].astype(np.int64) % len(counts)
        leaf_counts = np.bincount(bins, minlength=-(-len(rows) // LEAF) * len(counts)).reshape(-1, len(counts))
        columns = rows[:, 3:-1].astype(np.float64)
        counts[:] += leaf_counts.sum(axis=0)
        moments[:] += np.einsum("ij->j", columns), np.einsum("ij,ij->j", columns, columns)
        for name, array in (("rows", rows), ("boxes", leaf_boxes(rows[:, :3])), ("counts", leaf_counts)):
            with (folder / name).open("ab") as file:
                file.write(np.ascontiguousarray(array, np.float32).data)

    origin = cloud_origin(tiled) if tiled.size else None
    for (xyz, columns, codes, _), _, bounds in tiled.tiles(context_needed(settings)):
        rows = reduce(xyz, columns, classes.encode(codes), origin, bounds)
        pending = np.concatenate([pending, rows.numpy()])
        if whole := len(pending) // LEAF * LEAF:
            append(pending[:whole])
            pending = pending[whole:]
    if len(pending):
        append(pending)
    return {
        "size": int(counts.sum()),
        "class_counts": counts.tolist(),
        "moments": moments.tolist(),
        "spacing": tiled.spacing,
        "file_sizes": {path.name: path.stat().st_size for path in folder.iterdir()},
    }
