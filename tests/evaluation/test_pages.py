import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import tf_seg
from tf_seg.cli import main
from tf_seg.data import Published
from tf_seg.evaluation import protocol, scorer
from tf_seg.evaluation.results import pool
from tf_seg.evaluation.sample import Sample
from tf_seg.evaluation.scores import Scores
from tf_seg.io import Cloud
from tf_seg.models.saved import create_model
from tf_seg.report.scores_page import write_report
from tf_seg.settings import Run
from tf_seg.training.configure import resolve
from tf_seg_datasets.demo import generate_room

MARKUP = "</script><img src=x onerror=alert(1)> é"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--no-first-run", *OFFLINE])


@pytest.fixture
def page(browser):
    """A page on which any console error, or any request beyond its own file, fails the test."""
    page, faults = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.endswith(".html") or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def picture(page, layer):
    page.get_by_role("button", name=layer, exact=True).click()
    return page.wait_for_selector(f"canvas[data-layer='{layer}']").evaluate("canvas => canvas.toDataURL()")


@pytest.fixture(scope="module")
def evaluated(demo_run, segmenter, tmp_path_factory):
    """A copy of the run that has been scored on two text files, in feet, and the clouds in them."""
    folder = tmp_path_factory.mktemp("evaluated")
    shutil.copytree(demo_run.path, folder / "run", ignore=shutil.ignore_patterns("evaluations"))
    clouds = [generate_room(seed)[::5] for seed in (100, 101)]
    for name, cloud in zip("ab", clouds, strict=True):
        np.savetxt(folder / f"{name}.txt", np.c_[cloud.labels, cloud.xyz / 0.3048, cloud.colors], "%.9g")
    reading = ["--columns", "kind,x,y,z,red,green,blue", "--label-field", "kind", "--units", "ft"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tf_seg.inference.segmenter.Segmenter", lambda *_: segmenter)
        assert command("evaluate", folder / "run", folder / "*.txt", *reading, "--json", folder / "scores.json") == 0
    return folder, clouds


def test_files_are_scored_as_the_prediction_of_their_points(evaluated, segmenter):
    folder, clouds = evaluated
    result = json.loads((folder / "scores.json").read_text())
    expected = sum(confusion_matrix(cloud.labels, segmenter.predict(cloud).labels, labels=range(7)) for cloud in clouds)
    np.testing.assert_array_equal(np.sum(result["confusion"], axis=1), expected.sum(axis=1))
    assert result["oa"] == pytest.approx(100 * expected.trace() / expected.sum(), abs=1)
    assert 0 < result["noisy_labels"] < 50
    assert [json.loads(path.read_text()) for path in folder.glob("run/evaluations/*/scores.json")] == [result]


def test_an_output_never_replaces_an_input_or_an_unrelated_file(evaluated):
    folder, _ = evaluated
    (folder / "notes.json").write_text("[]")
    assert "Replace it with --overwrite" in command("evaluate", folder / "run", "--json", folder / "notes.json")
    assert "not a .html file" in command("view", folder / "a.txt", "--out", folder / "a.txt", "--overwrite")


def test_the_report_opens_offline_and_switches_its_view(evaluated, page):
    folder, _ = evaluated
    page.goto(next(folder.glob("run/evaluations/*/report.html")).as_uri())
    assert f"{json.loads((folder / 'scores.json').read_text())['miou']:.1f}" in page.inner_text(".figures")
    assert page.locator(".plot .scatterlayer .trace").count() == 2 + 2 + 7
    assert page.locator(".confusion td").count() == 49
    pictures = [picture(page, layer) for layer in ("colour", "truth", "prediction", "errors")]
    assert page.locator(".legend button").all_inner_texts()[1].startswith("wrong")
    page.select_option(".viewer select", index=1)
    assert len({*pictures, picture(page, "colour")}) == 5


def test_the_largest_report_is_under_20_mb_and_keeps_names_as_text(tmp_path, page):
    names = [MARKUP, *(f"class {code}" for code in range(1, 20))]
    run = Run(tmp_path, resolve({"dataset": "demo", "classes": {name: code for code, name in enumerate(names)}}))
    run.write_history(
        [{"epoch": n, "loss": 1 / n, f"val_iou/{MARKUP}": np.nan if n % 2 else 5} for n in range(1, 3000)]
    )
    random, count = np.random.default_rng(0), 2 * scorer.SAMPLE_POINTS
    labels, sample = random.integers(0, 20, count), Sample(scorer.SAMPLE_POINTS)
    list(sample.watch([Cloud(random.random((count, 3)), random.random((count, 3)), labels, {"intensity": labels})]))
    sample.layers["prediction"] = labels[::-1][sample.rows]
    scores = Scores(names, random.integers(0, 99, (20, 20)))
    clouds = {f"{MARKUP} {number}": scores for number in range(4000)}
    method = {"data": MARKUP, "weights": "last", "chosen_on_test": False, "parameters": 1, "voting": "", "votes": 1}
    evaluation = protocol.Evaluation(scores, clouds, method)
    paper = Published("Theirs", "Table 9", {"miou": 12.3}, dict.fromkeys(names, 45.6))
    samples = dict.fromkeys(list(clouds)[: scorer.WORST_SAMPLES + 1], sample)
    write_report(tmp_path / "report.html", replace(evaluation, published=[paper]).to_json(), run, samples)
    assert (tmp_path / "report.html").stat().st_size < 20e6

    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("img").count() == 0
    for part in ("h1", ".viewer .legend", ".confusion", ".clouds", ".plot >> nth=1"):
        assert MARKUP in page.text_content(part)
    assert all(text in page.inner_text("main") for text in ("Table 9", "12.3", "45.6"))

    write_report(tmp_path / "pooled.html", pool({"north": evaluation.to_json()}), run, {})
    page.goto((tmp_path / "pooled.html").as_uri())
    assert "north" in page.inner_text("main")


def test_view_shows_a_cloud_of_one_point_and_one_with_strays(tmp_path, page):
    room = generate_room(0).xyz[::20]
    for name, xyz in (("one", room[:1]), ("strays", np.r_[room, [[1e6, 0, 0], [np.nan, 0, 0]]])):
        np.save(tmp_path / f"{name}.npy", xyz)
        assert command("view", tmp_path / f"{name}.npy", "--out", tmp_path / f"{name}.html") == 0
        page.goto((tmp_path / f"{name}.html").as_uri())
        picture(page, "height")
    assert f"{len(room):,} of {len(room) + 2:,} points" in page.inner_text(".viewer")
    assert "Replace it with --overwrite" in command("view", tmp_path / "one.npy", "--out", tmp_path / "one.html")


def test_a_view_shows_inline_in_a_sandbox_and_keeps_names_as_text(segmenter, tmp_path, page):
    room = generate_room(0)[::50]
    tf_seg.write_cloud(room, path := tmp_path / '"><img src=x>&amp;.ply')
    assert tf_seg.view(tf_seg.Cloud(room.xyz)).layers == ["height"]
    inline = tf_seg.view(path, segmenter)
    assert inline.layers == tf_seg.view(room, segmenter).layers
    assert inline.layers == ["colour", "height", "truth", "prediction", "errors", "confidence"]
    page.set_content(inline._repr_html_())
    frame = page.frames[1]
    assert picture(frame, "truth") != picture(frame, "prediction")
    assert frame.title() == path.name and frame.evaluate("origin") == "null"
    assert page.locator("img").count() == frame.locator("img").count() == 0


def test_view_with_a_run_colours_by_attention(tmp_path, tiny, page):
    plain = {"features": [], "height": False, "relief": False, "shape": False}
    run = Run(tmp_path / "run", resolve(tiny | plain | {"dataset": "demo", "cross_blocks": 1}))
    run.write_weights("last", create_model(run.settings).get_weights())
    run.save()
    np.save(tmp_path / "room.npy", generate_room(0).xyz[::50])
    assert command("view", tmp_path / "room.npy", "--run", run.path, "--out", tmp_path / "room.html") == 0
    page.goto((tmp_path / "room.html").as_uri())
    assert len({picture(page, layer) for layer in ("prediction", "global attention", "aggregation weight")}) == 3
