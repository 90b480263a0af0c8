import json
import signal

import numpy as np
import pytest
import replica
from loopback import free_ports, run_together

from tf_seg.errors import TfSegError
from tf_seg.settings import Run
from tf_seg.training.cluster import find_strategy, slurm_config
from tf_seg.training.folder import exclusive


def records(folder, name):
    path = folder / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_workers(folder, name, *jobs):
    """Runs two workers, each on its list of jobs, and returns their statuses, their records and their output."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    commands = [([replica.__file__, folder, f"{name}{i}", *jobs[i]], {"TF_CONFIG": configs[i]}) for i in range(2)]
    statuses, logs = run_together(folder, commands)
    return statuses, [records(folder, f"{name}{index}") for index in range(2)], "\n".join(log[-3000:] for log in logs)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two jobs of one step, the second with a worker that comes late, and then a job whose worker is killed."""
    folder = tmp_path_factory.mktemp("cluster")
    statuses, (chief, worker), log = run_workers(
        folder,
        "first",
        ["frozen-ganet", "frozen-attan", "perceptron"],
        ["frozen-ganet", "frozen-attan:late", "perceptron:die"],
    )
    assert statuses[1] == -signal.SIGKILL, log
    return folder, chief, worker


@pytest.mark.parametrize(("index", "job"), [(0, "frozen-ganet"), (1, "frozen-attan")])
def test_two_workers_split_the_batch_of_one_device_and_get_its_gradient(cluster, tmp_path, index, job):
    chief, worker, alone = cluster[1][index], cluster[2][index], replica.train(tmp_path / "run", job)
    assert (chief["crops"], worker["crops"]) == (alone["crops"][::2], alone["crops"][1::2])
    assert len(np.unique(alone["crops"], axis=0)) == 4
    assert chief["state"] == worker["state"]
    gradient = np.array(alone["gradient"])
    assert np.count_nonzero(gradient) > gradient.size / 4
    np.testing.assert_allclose(chief["gradient"], gradient, rtol=1e-4, atol=1e-6 * abs(gradient).max())
    scores = [Run.open(run).read_history()[0]["val_miou"] for run in (cluster[0] / job, tmp_path / "run")]
    assert scores[0] == pytest.approx(scores[1], abs=0.5)
    # The noise is estimated crop by crop, so a run may go on with another number of workers only if the crops pair up.
    shared, own = (
        Run.open(run).read_checkpoint()[1]["validation:best"] for run in (cluster[0] / job, tmp_path / "run")
    )
    assert len(np.unique(own.sum(axis=2), axis=0)) == 4
    np.testing.assert_array_equal(shared.sum(axis=2), own.sum(axis=2))


def test_only_the_chief_writes_and_not_before_a_late_worker_has_found_the_folder_unused(cluster):
    _, chief, worker = cluster
    assert all(record["writes"] for record in chief[:2])
    assert [(record.get("error"), record["writes"]) for record in worker] == [(None, 0)] * 2


def test_a_job_whose_worker_was_killed_resumes_unless_the_workers_see_different_checkpoints(cluster):
    folder = cluster[0]
    assert "`resume=True`" in cluster[1][2]["error"]
    (first_epoch,) = Run.open(folder / "perceptron").read_history()
    with exclusive(folder / "attan"):
        jobs = (
            ["perceptron:resume", "perceptron:resume", "attan"],
            ["perceptron:elsewhere", "perceptron:resume", "attan"],
        )
        statuses, (chief, worker), log = run_workers(folder, "second", *jobs)
    assert statuses == [0, 0], log
    assert "workers differ" in chief[0]["error"]
    assert "workers differ" in worker[0]["error"]
    assert "another job" in chief[2]["error"]
    assert "another job" in worker[2]["error"]
    assert chief[1]["epochs"] == worker[1]["epochs"] == [1, 2]
    assert chief[1]["state"] == worker[1]["state"]
    history = Run.open(folder / "perceptron").read_history()
    np.testing.assert_equal(history[0], first_epoch)
    assert len(history) == 3


def test_the_trainer_takes_attan_through_every_phase_on_two_devices_under_xla(tmp_path):
    statuses, logs = run_together(tmp_path, [([replica.__file__, tmp_path, "devices", "attan"], {})])
    assert statuses == [0], logs[0][-3000:]
    (record,) = records(tmp_path, "devices")
    first, second = record["state"]
    assert record["xla"]
    assert first == second
    assert [row["adversary_loss"] > 0 for row in Run.open(tmp_path / "attan").read_history()] == [False, True, True]


def slurm(monkeypatch, **variables):
    for name, value in ({"STEP_NODELIST": "node[9-10],big", "STEP_TASKS_PER_NODE": "2(x2),1"} | variables).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    return slurm_config()


def test_each_slurm_task_gets_an_address_on_its_own_node(monkeypatch):
    workers = ["node9:20016", "node9:20017", "node10:20016", "node10:20017", "big:20016"]
    for rank, node in enumerate([0, 0, 1, 1, 2]):
        config = slurm(monkeypatch, JOB_ID=751, PROCID=rank, NODEID=node)
        assert config == {"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}}
    with pytest.raises(TfSegError, match="--distribution=block"):
        slurm(monkeypatch, JOB_ID=751, PROCID=1, NODEID=1)


@pytest.mark.parametrize(
    "text",
    ["{'cluster': 1}", "[]", '{"clusters": {}}', '{"cluster": {"worker": []}, "task": {"type": "worker", "index": 0}}'],
)
def test_a_bad_tf_config_is_refused(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(TfSegError, match="TF_CONFIG does not name this task"):
        find_strategy.__wrapped__()
