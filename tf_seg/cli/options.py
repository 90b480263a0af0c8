"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tf_seg.errors import TfSegError

RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder, or aerial, the pretrained model.")]
DatasetName = Annotated[str | None, Option(help="s3dis, semantic3d, scannet, semantickitti, demo, or a plug-in.")]
DataRoot = Annotated[Path | None, Option(help="The folder of the dataset's raw download.")]
TrainFiles = Annotated[list[str] | None, Option("--train", help="Your labelled files, folders or patterns.")]
ValFiles = Annotated[list[str] | None, Option("--val", help="Files to validate on; else a part is held out.")]
LabelField = Annotated[str | None, Option(help="The field that holds the classes, if it has no usual name.")]
Units = Annotated[
    str | None,
    Option(help="The coordinates' unit: m, ft, us-ft, cm, mm, in; two, as in ft,m; with what is up, as in m,y-up."),
]
Columns = Annotated[str | None, Option(help="The columns of a headerless file, such as x,y,z,_,label.")]
ModelName = Annotated[str | None, Option(help="randlanet, ganet (the default), pointnet2, attan, or a plug-in.")]
Recipe = Annotated[str | None, Option(help="paper (the default for a benchmark) or modern.")]
Config = Annotated[Path | None, Option(help="A YAML file of settings.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")]
Seed = Annotated[int | None, Option(help="The random seed.")]
WhichWeights = Annotated[
    Literal["last", "best"] | None,
    Option(help="Default: the best epoch, or the last if it was validated on the test set."),
]
VoteCount = Annotated[int, Option(min=1, max=1000, help="How many times to cover each cloud with crops.")]


def chosen_settings(config: Path | None, assignments: Sequence[str] | None, **options: Any) -> dict[str, Any]:
    """The file's settings, under the options that were given, under `--set`."""
    from tf_seg.settings.parsing import read_config  # slow to load

    given = {key: value for key, value in options.items() if value is not None}
    return (read_config(config) if config else {}) | given | parse_assignments(assignments or ())


def parse_assignments(pairs: Sequence[str]) -> dict[str, Any]:
    """The `KEY=VALUE` pairs of `--set`, each value read as YAML."""
    from tf_seg.settings.parsing import brief, parse_yaml  # slow to load

    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise TfSegError(f"--set {brief(pair)} has no value. Write it as KEY=VALUE, such as epochs=40.")
        values[key.strip()] = parse_yaml(value, f"--set {brief(pair)}")
    return values
