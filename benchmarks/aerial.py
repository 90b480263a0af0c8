"""Scores an airborne model on one site as it is, thinned, without returns and on a slope: the table of docs/aerial.md.

python benchmarks/aerial.py TILES [--run aerial]
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import tf_seg
from tf_seg.evaluation.scores import Scores, confusion_matrix
from tf_seg.io import Cloud, find_clouds


def variants(site: Cloud) -> Iterator[tuple[str, Cloud]]:
    density = len(site) / np.ptp(site.metres[:, :2], axis=0).prod()
    draws = np.random.default_rng(0).random(len(site)) * density
    yield f"As it is, {density:.0f} points/m²", site
    for wanted in (10, 4, 1):
        yield f"Thinned to {wanted}", site[draws < wanted]
    yield "Without returns", replace(site, fields={})
    yield "Thinned to 1, without returns", replace(site, fields={})[draws < 1]
    yield "Sheared onto a slope of 30%", replace(site, xyz=site.xyz + np.outer(site.xyz[:, 0], [0, 0, 0.3]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tiles", help="adjoining classified tiles that fill a rectangle")
    parser.add_argument("--run", default="aerial")
    arguments = parser.parse_args()
    segmenter = tf_seg.load(arguments.run)
    classes = segmenter.classes
    print(f"| The site | {' | '.join(classes.names)} | mIoU | OA |\n|---{'|--:' * (len(classes) + 2)}|")
    for name, cloud in variants(Cloud.concatenate(map(tf_seg.read_cloud, find_clouds(arguments.tiles)))):
        truth, found = classes.encode(cloud.labels), classes.encode(segmenter.predict(cloud).labels)
        scores = Scores(classes.names, confusion_matrix(truth, found, len(classes)))
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in (*scores.iou, scores.miou, scores.oa))} |", flush=True)


if __name__ == "__main__":
    main()
