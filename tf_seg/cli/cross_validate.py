"""`tf-seg cross-validate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tf_seg.cli import options
from tf_seg.cli.evaluate import Voting, print_scores


def cross_validate(
    dataset: Annotated[str, Option(help="A dataset that has folds, such as s3dis.")],
    out: Annotated[Path, Option(help="The folder for each fold's run, and for the pooled scores.")],
    data_root: options.DataRoot = None,
    model: options.ModelName = None,
    recipe: options.Recipe = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    votes: options.VoteCount = 1,
    voting: Voting = "cover",
) -> None:
    """Train and score every fold, such as S3DIS's six. Run it again to go on after an interruption."""
    chosen = options.chosen_settings(
        config, assignments, dataset=dataset, data_root=data_root, model=model, recipe=recipe, seed=seed
    )
    from tf_seg.training import folds

    print_scores(folds.cross_validate(out, chosen, votes, voting))
    print(f"Saved {out / 'scores.json'}, {out / 'report.html'}")
