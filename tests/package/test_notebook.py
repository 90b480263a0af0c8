from pathlib import Path

import nbformat
from nbclient import NotebookClient

TOUR = Path(__file__).parents[2] / "examples/tour.ipynb"


def test_the_tour_trains_a_model_that_labels_a_new_room_and_shows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(TOUR, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    *_, (accuracy,), (view,) = (
        [output.data for output in cell.outputs if output.output_type == "execute_result"]
        for cell in notebook.cells
        if cell.cell_type == "code"
    )
    assert float(accuracy["text/plain"]) > 0.8
    assert view["text/html"].startswith("<iframe") and "prediction" in view["text/html"]
