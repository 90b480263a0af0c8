import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix
from town import classes_of, contents, make_tile, names, write_las, write_survey

import tf_seg
from tf_seg import runtime
from tf_seg.errors import TfSegError
from tf_seg.inference.survey import footprints, in_process, label_stage
from tf_seg.inference.survey.file_jobs import Buffer, BufferCut
from tf_seg.inference.survey.output_folder import locked
from tf_seg.inference.survey.read_stage import cut_buffers
from tf_seg.io import Cloud, Reader, ReadOptions, write_cloud


def outcomes(folder):
    tiles = json.loads((folder / "manifest.json").read_bytes())["tiles"]
    return {name: tile["outcome"] for name, tile in tiles.items()}


def test_each_buffer_is_exactly_the_margin_and_each_tile_is_decoded_twice(
    label, town_run, tmp_path, monkeypatch, loads
):
    paths = write_survey(tmp_path / "tiles", 3, 3)
    every = np.concatenate([tf_seg.read_cloud(path).xyz for path in paths])
    own = tf_seg.read_cloud(paths[4]).xyz
    passes, chunks, buffers, load = Counter(), Reader.chunks, [], label_stage.load_buffer
    monkeypatch.setattr(Reader, "chunks", lambda reader: passes.update([reader.path]) or chunks(reader))
    monkeypatch.setattr(label_stage, "load_buffer", lambda buffer: buffers.append(load(buffer)) or buffers[-1])
    label(tmp_path / "tiles", tmp_path / "out")
    assert passes == dict.fromkeys(paths, 2) and len(loads) == 1
    near = ((every >= own.min(axis=0) - town_run.margin) & (every <= own.max(axis=0) + town_run.margin))[:, :2]
    expected = set(map(tuple, every[near.all(axis=1)])) - set(map(tuple, own))
    assert len(expected) > 1000 and set(map(tuple, buffers[4].xyz)) == expected
    assert names((tmp_path / "out").iterdir()) == [*names(paths), "manifest.json"]


@pytest.mark.parametrize("suffix", ["laz", "xyz"])
def test_context_reaches_the_network_unless_it_is_turned_off(label, tmp_path, suffix):
    for column in range(2):
        write_cloud(Cloud(make_tile(column)[0]), tmp_path / f"tiles/{column}.{suffix}")
    label(tmp_path / f"tiles/0.{suffix}", tmp_path / "alone")
    label(tmp_path / "tiles", tmp_path / "apart", context=False)
    label(tmp_path / "tiles", tmp_path / "together")
    alone, apart, together = (contents(tmp_path / name)[f"0.{suffix}"] for name in ("alone", "apart", "together"))
    assert alone == apart != together


def test_evaluate_scores_the_labels_that_predict_writes(label, town_run, tmp_path):
    paths = write_survey(tmp_path / "tiles", 3, 2, epsg=None)

    def written(out, **options):
        label(paths, tmp_path / out, units="ft", **options)
        pairs = [(classes_of(path), classes_of(tmp_path / out / path.name)) for path in paths]
        return confusion_matrix(*town_run.settings.class_table.encode(np.hstack(pairs)))

    together, apart = written("together"), written("apart", context=False)
    evaluation = tf_seg.evaluate(town_run.path, tmp_path / "tiles", options=ReadOptions(units="ft"))
    assert evaluation.scores.confusion.tolist() == together.tolist() != apart.tolist()
    assert evaluation.method["context"]


def test_only_files_side_by_side_in_one_crs_are_neighbours():
    def neighbors(*files):
        placed = [footprints.Footprint(np.reshape(box, (2, 2)) * 1.0, crs, 1) for *box, crs in files]
        return footprints.find_neighbors(placed, margin=5)

    assert neighbors((0, 0, 50, 50, "a"), (54, 0, 99, 50, "a"), (105, 0, 150, 50, "a")) == [[1], [0], []]
    assert neighbors((0, 0, 70, 70, None), (50, 0, 120, 70, None)) == [[1], [0]]  # tiles with a buffer
    assert neighbors((0, 0, 50, 50, "a"), (50, 0, 99, 50, "b")) == [[], []]
    assert neighbors((0, 0, 1, 20, None), (0, 0, 20, 1, None), (0, 0, 4, 4, None)) == [[], [], []]  # rooms
    assert neighbors((0, 0, 50, 50, "a"), (1, 1, 50, 50, "a"), (50, 0, 99, 50, "a")) == [[2], [2], []]  # scanned twice
    assert neighbors((0, 0, 50, 50, "a"), (*[np.nan] * 4, "a")) == [[], []]  # empty


def test_a_buffers_colours_have_the_scale_of_their_whole_file(town_run, tmp_path):
    cloud = Cloud([[0, 0, 0], [90, 0, 0]], np.array([[51, 51, 51], [60_000, 0, 0]]))
    settings = town_run.settings.model_copy(update={"features": ("color",)})
    write_cloud(cloud, source := tmp_path / "a.ply")
    cut_buffers(BufferCut(source, ReadOptions(), {tmp_path / "piece.npz": np.array([[-1, -1], [1, 1]])}), settings)
    buffer = label_stage.load_buffer(Buffer({source: tmp_path / "piece.npz"}))
    np.testing.assert_allclose(buffer.columns, [[51 / 65535] * 3], rtol=1e-6)


def test_an_interrupted_survey_is_finished_with_the_same_bytes(label, tiles, tmp_path, monkeypatch, loads):
    label(tiles, tmp_path / "whole")
    out, label_file = tmp_path / "out", in_process.label_file

    def interrupt(file, *arguments):
        if file.job.source.name == "1_0.laz":
            raise KeyboardInterrupt
        return label_file(file, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(in_process, "label_file", interrupt)
        label(tiles, out)
    assert outcomes(out) == {"0_0.laz": "done", "1_0.laz": "pending", "2_0.laz": "pending"}
    assert names(out.iterdir()) == ["0_0.laz", "manifest.json"]
    # What kill -9 can leave: a file that is not yet recorded, and one half-written.
    shutil.copy(tmp_path / "whole/1_0.laz", out)
    write_las(out / ".partial-x/2_0.laz", *make_tile())
    report = label(tiles, out)
    assert (names(report.skipped), names(report.written)) == (["0_0.laz"], ["1_0.laz", "2_0.laz"])
    assert contents(out) == contents(tmp_path / "whole")
    loads.clear()
    again = label(tiles, out)
    assert len(again.skipped) == 3 and again.changes == report.changes and not loads


def test_a_tile_is_labelled_again_when_it_or_its_neighbour_changes(label, tiles, tmp_path):
    out = tmp_path / "out"
    label(tiles, out)
    assert not label(tiles / "1_0.laz", out).written
    write_las(tiles / "0_0.laz", *make_tile(size=1500))
    assert names(label(tiles, out).written) == ["0_0.laz", "1_0.laz"]
    (out / "2_0.laz").unlink()
    assert names(label(tiles, out).written) == ["2_0.laz"]


def test_results_of_two_models_or_options_are_never_mixed(predict, cli, altered_run, tiles, tmp_path):
    out, other = tmp_path / "out", altered_run(seed=9).path
    predict(tiles, "--out", out)
    before = contents(out)
    for outcome, message in (
        (cli("predict", other, tiles, "--out", out), "another model"),
        (cli("predict", other, tiles / "0_0.laz", "--out", out, "--overwrite"), "another model"),
        (predict(tiles, "--out", out, "--votes", 2), "other options (votes=1)"),
    ):
        assert outcome.status == 1 and message in outcome.err
    assert contents(out) == before
    assert predict(tiles, "--out", out, "--confidence", "--overwrite").status == 0
    assert all(data != before[name] for name, data in contents(out).items())


def test_bad_files_are_named_and_the_others_are_still_done(predict, tiles, tmp_path):
    out, whole = tmp_path / "out", (tiles / "1_0.laz").read_bytes()
    (tiles / "1_0.laz").write_bytes(whole[:-3000])
    write_cloud(Cloud(make_tile(3, 0, 9000)[0]), tiles / "late.xyz")
    with (tiles / "late.xyz").open("a") as file:
        file.write("1 2 oops\n")
    outcome = predict(tiles, "--out", out)
    assert outcome.status == 1 and "1_0.laz is truncated" in outcome.err and "late.xyz" in outcome.err
    assert "2 of 4 files failed" in outcome.err
    assert outcomes(out) == {"0_0.laz": "done", "1_0.laz": "failed", "2_0.laz": "done", "late.xyz": "failed"}
    (tiles / "1_0.laz").write_bytes(whole)
    (tiles / "late.xyz").unlink()
    assert predict(tiles, "--out", out, "--confidence", "--overwrite").status == 0


def test_a_file_far_sparser_than_the_model_knows_fails_alone(predict, tiles, tmp_path):
    write_cloud(Cloud(np.mgrid[:34, :34, :1].reshape(3, -1).T * 200.0), tiles / "0_far.ply")
    outcome = predict(tiles, "--out", tmp_path / "out")
    assert outcome.status == 1 and "0_far.ply has a point every" in outcome.err and "--units mm" in outcome.err
    assert Counter(outcomes(tmp_path / "out").values()) == {"done": 3, "failed": 1}


def test_a_file_that_fails_while_it_is_read_gives_no_context(label, tiles, tmp_path, monkeypatch):
    chunks = Reader.chunks

    def break_off(reader):
        yield from chunks(reader)
        if reader.path.name == "1_0.laz":
            raise TfSegError("corrupt")

    label([tiles / "0_0.laz", tiles / "2_0.laz"], tmp_path / "apart")
    monkeypatch.setattr(Reader, "chunks", break_off)
    assert names(label(tiles, tmp_path / "out").failed) == ["1_0.laz"]
    assert contents(tmp_path / "out") == contents(tmp_path / "apart")


def test_files_of_the_same_name_keep_their_folders(label, tmp_path):
    for index, name in enumerate(("a/tile.ply", "b/tile.ply", "b/tile.npy")):
        write_cloud(Cloud(make_tile(9 * index, size=20 + index)[0]), tmp_path / name)
    label([tmp_path / "a", tmp_path / "b"], tmp_path / "out", format="ply")
    sizes = {name: len(tf_seg.read_cloud(tmp_path / "out" / name)) for name in contents(tmp_path / "out")}
    assert sizes == {"a/tile.ply": 20, "b/tile.ply": 21, "b/tile.npy.ply": 22}
    label(tmp_path / "a", tmp_path / "flat")
    with pytest.raises(TfSegError, match=r"tile\.ply exists"):
        label(tmp_path / "b", tmp_path / "flat")


def test_an_out_that_would_lose_something_is_refused(predict, town_run, tiles, tmp_path, loads):
    write_las(tmp_path / "taken/2_0.laz", *make_tile())
    for out, message in (
        (tiles, "is the input"),
        (tmp_path / "taken", "2_0.laz exists"),
        (tmp_path / "one.laz", "names one file, but there are 3"),
        (town_run.path, "holds a run"),
    ):
        outcome = predict(tiles, "--out", out)
        assert outcome.status == 1 and message in outcome.err
    with locked(tmp_path / "busy", []):
        assert "Another tf-seg is writing" in predict(tiles, "--out", tmp_path / "busy").err
    assert not loads and names((tmp_path / "taken").iterdir()) == ["2_0.laz"]


def test_a_survey_labelled_in_place_equals_one_labelled_elsewhere(label, tiles, tmp_path):
    label(tiles, tmp_path / "out", relabel_all=True)
    label(tiles, tiles, overwrite=True, relabel_all=True)
    assert contents(tiles) == contents(tmp_path / "out")


@pytest.fixture
def cluster():
    """A scheduler in this process and two worker processes, all on loopback."""
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback) as local:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--nthreads", "1"]
        plain = {name: value for name, value in os.environ.items() if name not in runtime.DEFAULTS}
        workers = {
            name: subprocess.Popen([*command, "--name", name], stderr=subprocess.DEVNULL, env=plain) for name in "ab"
        }
        try:
            with distributed.Client(local, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
                yield local, client, workers
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()


def test_dask_workers_write_the_same_bytes_also_when_one_is_killed(
    label, cluster, tmp_path, monkeypatch, loads, caplog
):
    from distributed import SchedulerPlugin

    local, client, workers = cluster
    monkeypatch.chdir(tmp_path)  # The workers stay in another folder.
    write_survey(tmp_path / "tiles", 3, 3)
    write_cloud(Cloud([[0, 0, 0], [np.nan, 0, 0]]), tmp_path / "tiles/hole.ply")
    label("tiles", "here")
    loads.clear()
    caplog.clear()

    def loaded():
        return client.run(lambda: [*map(id, sys.modules["tf_seg.inference.survey.dask_cluster"]._loaded.values())])

    label("tiles", "spread", scheduler=local.scheduler_address)
    assert contents(tmp_path / "spread") == contents(tmp_path / "here") and not loads
    assert "hole.ply has 1 points without finite coordinates" in caplog.text
    models = loaded()
    assert [len(ids) for ids in models.values()] == [1, 1]
    assert [*client.run(os.getenv, "TF_CPU_ALLOCATOR_USE_BFC").values()] == ["true"] * 2

    class Killer(SchedulerPlugin):
        """Kills the worker that is handed the third tile."""

        handed = 0

        def transition(self, key, start, finish, *arguments, **keywords):
            if finish == "processing" and key.startswith("_label"):
                self.handed += 1
                if self.handed == 3:
                    workers[local.scheduler.tasks[key].processing_on.name].kill()

    local.scheduler.add_plugin(Killer())
    report = label("tiles", "survived", scheduler=local.scheduler_address)
    assert len(report.written) == 10 and contents(tmp_path / "survived") == contents(tmp_path / "here")
    ((survivor, ids),) = loaded().items()
    assert ids == models[survivor]


def test_dask_is_needed_only_with_a_scheduler(predict, tiles, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert predict(tiles, "--out", tmp_path / "out").status == 0
    assert "tf-seg[dask]" in predict(tiles, "--out", tmp_path / "other", "--scheduler", "unused").err
