"""Which devices and machines train together."""

import contextlib
import functools
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver import expand_hostlist, expand_tasks_per_node

from tf_seg.errors import TfSegError
from tf_seg.training.folder import busy, exclusive


@functools.cache
def find_strategy() -> tf.distribute.Strategy:
    """Several machines if TF_CONFIG or Slurm's `srun` describes them; else every local GPU; else one device."""
    if not os.environ.get("TF_CONFIG") and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        os.environ["TF_CONFIG"] = json.dumps(slurm_config())
    if os.environ.get("TF_CONFIG"):
        _check_config(os.environ["TF_CONFIG"])
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def slurm_config() -> dict[str, Any]:
    """The TF_CONFIG of this task of an `srun` step. Jobs that share a node get different ports.

    TensorFlow's SlurmClusterResolver fails without GPUs and with --gpus-per-task, overwrites the GPUs that Slurm
    assigned, and sorts node10 before node9, which gives tasks each other's addresses. So only its parsers are used.
    """
    hosts = expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
    counts = expand_tasks_per_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
    rank, node, job = (int(os.environ[f"SLURM_{name}"]) for name in ("PROCID", "NODEID", "JOB_ID"))
    if not sum(counts[:node]) <= rank < sum(counts[: node + 1]):
        raise TfSegError(f"Slurm put task {rank} on {hosts[node]}, out of order. Use srun --distribution=block.")
    port = 20000 + job % 750 * 16
    workers = [f"{host}:{port + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)]
    return {"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}}


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes."""
    return strategy.extended.should_checkpoint


def distributed(
    strategy: tf.distribute.Strategy, load: Callable[..., tf.data.Dataset], plan: Callable[[], Iterator], size: int
) -> tf.distribute.DistributedDataset:
    """Batches of `size` crops in all. Every worker computes the whole plan, and loads every n-th crop of it."""

    def create(context: tf.distribute.InputContext) -> tf.data.Dataset:
        def share() -> Iterator:
            # A worker plans to the end of each round before it takes its crop, so all keep the same sampler state.
            rounds = zip(*[plan()] * context.num_input_pipelines, strict=True)
            return (entries[context.input_pipeline_id] for entries in rounds)

        return load(share, context.get_per_replica_batch_size(size))

    return strategy.distribute_datasets_from_function(create)


def count_workers(strategy: tf.distribute.Strategy) -> int:
    replicas = strategy.num_replicas_in_sync
    return 1 if replicas == 1 else replicas // len(strategy.extended.worker_devices)


def on_replicas(strategy: tf.distribute.Strategy, function: Callable, jit_compile: bool = False) -> Callable:
    """A graph that runs `function(batch)` on every replica, and returns the first one's result."""

    def on_replica(batch: object) -> object:
        # A compiled call whose result is returned as it is would be moved to the first device.
        return tf.nest.map_structure(tf.identity, function(batch))

    def run(batch: object) -> object:
        return strategy.experimental_local_results(strategy.run(on_replica, (batch,)))[0]

    return tf.function(run, jit_compile=jit_compile, autograph=False)


def gather_replicas(tensor: tf.Tensor) -> tf.Tensor:
    """The rows of all replicas, in their order."""
    return tf.distribute.get_replica_context().all_gather(tf.cast(tensor, tf.float64), 0)


def workers_agree(strategy: tf.distribute.Strategy, text: str) -> bool:
    """Whether every worker passed the same text. None returns before all have called."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return True
    own = zlib.crc32(text.encode())
    sums = strategy.experimental_distribute_values_from_function(lambda _: tf.constant([own], tf.float64))
    return bool((strategy.gather(sums, axis=0).numpy() == own).all())


@contextlib.contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps other jobs out of `out`. The chief holds the lock for all workers, and if it cannot, all are refused."""
    strategy = find_strategy()  # A cluster must be joined before any op runs.
    with contextlib.ExitStack() as stack:
        try:
            if is_chief(strategy):
                stack.enter_context(exclusive(out))
        except TfSegError:
            workers_agree(strategy, "refused")
            raise
        if not workers_agree(strategy, "claimed"):
            raise busy(out)
        yield


@contextlib.contextmanager
def reporting_lost_workers(strategy: tf.distribute.Strategy) -> Iterator[None]:
    """Turns the errors with which TensorFlow aborts a cluster's collective ops into one line."""
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            raise
        raise TfSegError(
            "Another worker has stopped or cannot be reached. Start all again with `resume=True`."
        ) from error


def _check_config(text: str) -> None:
    """TensorFlow would wait for ever for a task that takes no part, or train alone where `cluster` is misspelt."""
    try:
        config = json.loads(text)
        jobs, task = config["cluster"], config["task"]
        valid = set(jobs) <= {"chief", "worker"} and 0 <= int(task["index"]) < len(jobs[task["type"]])
    except ValueError, KeyError, TypeError:
        valid = False
    if not valid:
        example = {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}
        raise TfSegError(f"TF_CONFIG does not name this task among a cluster of workers. Write {json.dumps(example)}.")
