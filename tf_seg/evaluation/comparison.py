"""Several runs in one table. Runs that differ only in their seed share a row."""

import json
import logging
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_seg.errors import printable
from tf_seg.evaluation.protocol import evaluate
from tf_seg.evaluation.results import Result, keep, kept_results
from tf_seg.evaluation.scores import score_title
from tf_seg.settings import Run, Settings
from tf_seg.settings.specs.built_in import ANY_MODEL, BUILT_IN

logger = logging.getLogger(__name__)

Row = dict[str, Any]


def compare(runs: Sequence[str | Path]) -> list[Row]:
    """One row for each group of runs, with the mean and the sample standard deviation of each score.

    It uses the newest evaluation that all the runs have had. A run that has had none is scored on its test split.
    """
    opened = list({run.path.resolve(): run for run in map(Run.open, runs)}.values())
    groups: dict[str, list[tuple[Run, Result]]] = {}
    for run, result in zip(opened, _common_results(opened), strict=True):
        groups.setdefault(json.dumps([_identity(run), _protocol(result)], sort_keys=True), []).append((run, result))
    identities = [_identity(group[0][0]) for group in groups.values()]
    return [
        {"differences": _differences(identity, identities), **_row(*zip(*group, strict=True))}
        for identity, group in zip(identities, groups.values(), strict=True)
    ]


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The table as text, headings first."""
    keys = list({key: None for row in rows for key in row["scores"] if key != "noisy_truth"})
    table = [["runs", "settings", "seeds", *map(score_title, keys), "parameters", "training"]]
    for row in rows:
        changes = [f"{key}={_setting(value)}" for key, value in row["differences"].items()]
        scores = [_mean_and_spread(row["scores"].get(key)) for key in keys]
        seconds = round(row["training_seconds"] or 0)
        time = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}" if row["training_seconds"] else "n/a"
        names, seeds = ", ".join(row["runs"]), str(len(set(row["seeds"])))
        table.append([names, " ".join([row["model"], *changes]), seeds, *scores, f"{row['parameters']:,}", time])
    return [[printable(cell) for cell in row] for row in table]


def markdown(rows: Sequence[Row]) -> str:
    headings, *body = ([re.sub(r"[\\|<>*`\[\]&]", r"\\\g<0>", cell) for cell in row] for row in cells(rows))
    rule = ["---"] * 2 + ["--:"] * (len(headings) - 2)
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *body))


def _common_results(runs: Sequence[Run]) -> list[Result]:
    kept = [kept_results(run) or [_evaluated(run)] for run in runs]
    by_protocol = [{_protocol(result): result for result in reversed(results)} for results in kept]
    for protocol in map(_protocol, kept[0]):
        if all(protocol in results for results in by_protocol):
            return [results[protocol] for results in by_protocol]
    logger.warning("The runs were not all scored on the same points in the same way, so their rows do not compare.")
    return [results[0] for results in kept]


def _evaluated(run: Run) -> Result:
    evaluation = evaluate(run.path)
    keep(run, evaluation)
    return evaluation.to_json()


def _protocol(result: Result) -> tuple[str, str, int, bool]:
    return result["data_id"], result["voting"], result["votes"], result.get("context", False)


def _identity(run: Run) -> dict[str, Any]:
    """What makes two runs the same experiment. One that has stopped early is not the same as one that has not."""
    values = {key: value for key, value in run.settings.flat().items() if key not in ("seed", "data_root")}
    done = len(run.read_history())
    return values | {"epochs": f"{done} of {values['epochs']}" if 0 < done < values["epochs"] else values["epochs"]}


def _differences(identity: dict[str, Any], identities: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The settings that vary between the rows, but for those that a row's recipe gives it.

    An option of a model or a dataset is listed where it departs from the first row that has it.
    """
    usual = Settings().flat() | BUILT_IN.get(identity["model"], ANY_MODEL).recipe(identity["recipe"])
    usual |= {"model": identity["model"], "recipe": None, "dataset": None}

    def is_notable(key: str) -> bool:
        values = [other[key] for other in identities if key in other]
        return any(value != identity[key] for value in values) and identity[key] != usual.get(key, values[0])

    return {key: identity[key] for key in filter(is_notable, identity)}


def _row(runs: Sequence[Run], results: Sequence[Result]) -> Row:
    seeds = [run.settings.seed for run in runs]
    if len(set(seeds)) < len(seeds):
        logger.warning(f"{', '.join(str(run.path) for run in runs)} repeat a seed, so their spread is too small.")
    first, times = results[0], [sum(epoch["seconds"] for epoch in run.read_history()) for run in runs]
    return {
        "runs": [str(run.path) for run in runs],
        "model": runs[0].settings.model,
        "seeds": seeds,
        **{key: first[key] for key in ("data", "voting", "votes", "parameters")},
        "training_seconds": statistics.mean(times) or None,
        "scores": {
            key: _spread([each.get(key) for each in results]) for key in ("miou", "oa", "macc", *first["tallies"])
        },
        "iou": {name: _spread([each["iou"].get(name) for each in results]) for name in first["iou"]},
    }


def _spread(values: Sequence[Any]) -> dict[str, Any] | None:
    if None in values:
        return None
    return {"mean": statistics.mean(values), "std": statistics.stdev(values) if values[1:] else None, "values": values}


def _mean_and_spread(score: dict[str, Any] | None) -> str:
    if score is None:
        return "n/a"
    return f"{score['mean']:.1f}" + ("" if score["std"] is None else f" ± {score['std']:.1f}")


def _setting(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text if len(text) <= 40 else text[:39] + "…"
