"""The report of an evaluation: one HTML file of under 20 MB, however large the data."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_seg.atomic import write_text
from tf_seg.evaluation.protocol import Evaluation
from tf_seg.evaluation.results import holds_scores, keep, write_json
from tf_seg.evaluation.sample import Sample
from tf_seg.evaluation.scores import score_title
from tf_seg.occupancy import file_kind, require_free
from tf_seg.report.page import asset, render_page
from tf_seg.report.palette import class_colors
from tf_seg.report.scene import scene
from tf_seg.settings import Run

logger = logging.getLogger(__name__)

WORST_CLOUDS = 10
_MOST_EPOCHS = 500


@dataclass(frozen=True)
class EvaluationFiles:
    """Where an evaluation is saved. Making one refuses a file that is taken, so make it before evaluating.

    The scores go into the run, and into `json_file` too. The `report` goes into the run, into a file, or nowhere.
    """

    json_file: Path | None = None
    report: Path | bool = True
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.json_file:  # Earlier scores may be replaced without asking, since their run keeps them too.
            require_free(self.json_file, file_kind(".json"), self.overwrite or holds_scores(self.json_file))
        if isinstance(self.report, Path):
            require_free(self.report, file_kind(".html"), self.overwrite)

    def save(self, run: Run, evaluation: Evaluation) -> list[Path]:
        """Returns the files that now hold the evaluation."""
        result, folder = evaluation.to_json(), keep(run, evaluation)
        if folder and self.report is True:
            try:
                write_report(folder / "report.html", result, run, evaluation.samples)
            except OSError as error:
                logger.warning(f"The report cannot be saved in {run.path}: {error.strerror}.")
        if self.json_file:
            write_json(self.json_file, result)
        if isinstance(self.report, Path):
            write_report(self.report, result, run, evaluation.samples)
        kept = sorted(folder.glob("[!.]*")) if folder else []
        return kept + [path for path in (self.json_file, self.report) if isinstance(path, Path)]


def write_report(path: Path, result: Mapping[str, Any], run: Run, samples: Mapping[str, Sample]) -> None:
    """`result` is an evaluation as JSON. Pooled folds have no samples, and `run` is then any one of them."""
    from plotly.offline import get_plotlyjs

    settings = run.settings
    scored = [{"name": name, **cloud} for name, cloud in result["clouds"].items() if cloud["points"]]
    title = f"{settings.model} on {result['data']}"
    data = {
        "title": title,
        "result": {key: value for key, value in result.items() if key not in ("clouds", "iou", "folds")},
        "titles": {key: score_title(key) for key in ("miou", "oa", "macc", *result["tallies"])},
        "classes": [
            {"name": name, "iou": iou, "color": color}
            for (name, iou), color in zip(result["iou"].items(), class_colors(list(result["iou"])), strict=True)
        ],
        "cloudCount": len(scored),
        "worst": sorted(scored, key=lambda cloud: cloud["miou"])[:WORST_CLOUDS],
        "folds": [{"name": name, **fold} for name, fold in result.get("folds", {}).items()],
        "history": {} if "folds" in result else _curves(run),
        "settings": {key: str(value)[:300] for key, value in settings.flat().items()},
        "scenes": [
            scene(name, sample, settings.class_table) | {"note": f"mIoU {result['clouds'][name]['miou']:.1f}"}
            for name, sample in samples.items()
        ],
    }
    write_text(path, render_page(title, data, [*([get_plotlyjs()] if data["history"] else []), asset("report.js")]))


def _curves(run: Run) -> dict[str, list[float | None]]:
    rows = run.read_history()
    rows = rows[::-1][:: len(rows) // _MOST_EPOCHS + 1][::-1]
    keys = rows[-1] if rows else ()
    return {key: [round(row[key], 4) if math.isfinite(row[key]) else None for row in rows] for key in keys}
