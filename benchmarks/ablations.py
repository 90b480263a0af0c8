"""Trains and scores the ablations of both papers, and GA-Net against AttAN's adversary, and prints one table.

    python benchmarks/ablations.py OUT [--rows NAME...] [--seeds 3] [--pretrain-epochs 10] -- ARGUMENTS OF train.py

Baselines and full models get several seeds, and the rows between them one. All of AttAN's rows use its recipe, so those
without an adversary never leave pre-training. Run it again to go on after an interruption.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tf_seg.evaluation.comparison import cells, compare

NO_ADVERSARY = "pretrain_epochs=1000000"


class Row(NamedTuple):
    model: str
    settings: tuple[str, ...] = ()
    is_repeated: bool = False

    @property
    def has_adversary(self) -> bool:
        return "adversarial=true" in self.settings or (self.model == "attan" and NO_ADVERSARY not in self.settings)


ROWS = {
    "RandLA-Net": Row("randlanet", is_repeated=True),
    "1-RCAB+plus": Row("ganet", ("global_attention=false", "cross_blocks=1", "aggregation=sum")),
    "1-RCAB+PAB": Row("ganet", ("global_attention=false", "cross_blocks=1")),
    "2-RCAB+PAB": Row("ganet", ("global_attention=false",)),
    "GA-Net": Row("ganet", is_repeated=True),
    "GA-Net+adversary": Row("ganet", ("adversarial=true",)),
    "PointNet++": Row("attan", ("skip_attention=false", NO_ADVERSARY), is_repeated=True),
    "PANet": Row("attan", ("skip_attention=false", "label_noise=0")),
    "PANet-noise": Row("attan", ("skip_attention=false",)),
    "AttPointNet++": Row("attan", (NO_ADVERSARY,)),
    "AttAN": Row("attan", is_repeated=True),
}


def train(out: Path, row: Row, seed: int, arguments: list[str]) -> float:
    """Trains and scores one run unless that is done, and returns the peak gigabytes of its training."""
    if not (peak := out / "peak-gigabytes.txt").exists():
        program = [sys.executable, "-m", "tf_seg"]
        command = [*program, "train", *arguments, "--model", row.model, "--out", str(out), "--resume"]
        with subprocess.Popen([*command, "--set", f"seed={seed}", *row.settings], stdout=sys.stderr) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{out} could not be trained.")
        subprocess.run([*program, "evaluate", out, "--no-report"], stdout=sys.stderr, check=True)
        peak.write_text(str(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9))
    return float(peak.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pretrain-epochs", type=int, default=10, help="for the rows with an adversary")
    parser.add_argument("training", nargs="+", help="the dataset and the settings that all rows share")
    arguments = parser.parse_args()
    results, peaks = [], []
    for name in arguments.rows:
        runs = [arguments.out / f"{name}-{seed}" for seed in range(arguments.seeds if ROWS[name].is_repeated else 1)]
        training = (
            arguments.training + ["--set", f"pretrain_epochs={arguments.pretrain_epochs}"] * ROWS[name].has_adversary
        )
        peaks.append(max(train(run, ROWS[name], seed, training) for seed, run in enumerate(runs)))
        results += compare(runs)
    headings, *rows = (row[2:] for row in cells(results))
    print(f"| Row | {' | '.join(headings)} | peak GB |\n|---{'|--:' * (len(headings) + 1)}|")
    for name, row, peak in zip(arguments.rows, rows, peaks, strict=True):
        print(f"| {name} | {' | '.join(row)} | {peak:.1f} |")


if __name__ == "__main__":
    main()
