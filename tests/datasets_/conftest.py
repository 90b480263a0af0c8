import pytest


@pytest.fixture
def one_segmenter(monkeypatch):
    """Scoring and submitting share one loaded model, and so trace it once."""
    from tf_seg.inference import segmenter

    load, loaded = segmenter.Segmenter, {}

    def load_once(run, weights):
        if (run.path, weights) not in loaded:
            loaded[run.path, weights] = load(run, weights)
        return loaded[run.path, weights]

    monkeypatch.setattr(segmenter, "Segmenter", load_once)
