"""Ground IoU of classified airborne sites with stray points under them, beside PDAL's: the table of docs/aerial.md.

python benchmarks/strays.py SITE... [--run aerial] [--seeds 3] [--pdal PROGRAM]

A site is a file, or a folder whose files are labelled one by one.
Its own noise is left out, except in the case "Its own noise". All classes are erased
before labelling, so nothing is flagged. Strays, water (9) and unknown points (0) are not scored.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import KDTree

import tf_seg
from tf_seg.io import Cloud, find_clouds

GROUND, STRAY, VIRTUAL = 2, 7, 66
NOISE = (STRAY, 18, 65)
UNSCORED = (0, 9, *NOISE)


def sunk(site: Cloud, cluster: int, random: np.random.Generator) -> Cloud:
    """0.2% of the points 1 to 40 m lower, in clusters of the `cluster` nearest."""
    centers = site.xyz[random.choice(len(site), len(site) // 500 // cluster, replace=False)]
    rows = KDTree(site.xyz).query(centers, [*range(1, cluster + 1)])[1]
    xyz, labels = site.xyz.copy(), site.labels.copy()
    xyz[rows, 2] -= random.uniform(1, 40, (len(rows), 1))
    labels[rows] = STRAY
    return replace(site, xyz=xyz, labels=labels)


def diffuse(site: Cloud, random: np.random.Generator) -> Cloud:
    """1.5% more points, anywhere in the file's box from 80 m under the nearest ground to 80 m over it."""
    strays, ground = site[random.choice(len(site), len(site) * 15 // 1000)], site.xyz[site.labels == GROUND]
    plan = random.uniform(site.xyz.min(axis=0), site.xyz.max(axis=0), (len(strays), 3))[:, :2]
    z = ground[KDTree(ground[:, :2]).query(plan)[1], 2] + random.uniform(-80, 80, len(strays))
    return Cloud.concatenate([site, replace(strays, xyz=np.c_[plan, z], labels=np.full(len(strays), STRAY))])


def cases(path: Path, seed: int) -> Iterator[tuple[str, Cloud]]:
    read = tf_seg.read_cloud(path)
    returns = {name: read.fields[name] for name in ("return_number", "number_of_returns")}
    site = Cloud(read.metres, labels=read.labels, fields=returns)[read.labels != VIRTUAL]
    clean, random = site[~np.isin(site.labels, NOISE)], np.random.default_rng(seed)
    yield "Clean", clean
    yield "Single", sunk(clean, 1, random)
    yield "Clusters of 10", sunk(clean, 10, random)
    yield "Diffuse", diffuse(clean, random)
    yield "Its own noise", site


def pdal_ground(program: str, cloud: Cloud) -> np.ndarray:
    """PDAL's usual chain, at its defaults. It reorders the points, so their rows travel as their times."""
    las = laspy.create(point_format=6)
    las.header.offsets, las.header.scales = cloud.xyz.min(axis=0), [0.001] * 3
    las.header.global_encoding.wkt = True
    las.xyz, las.gps_time = cloud.xyz, np.arange(len(cloud))
    for name, values in cloud.fields.items():
        las[name] = np.maximum(values, 1)
    with tempfile.TemporaryDirectory() as folder:
        source, result = f"{folder}/in.las", f"{folder}/out.las"
        las.write(source)
        smrf = {"type": "filters.smrf", "where": f"Classification != {STRAY}"}
        stages = [source, {"type": "filters.elm"}, {"type": "filters.outlier"}, smrf, result]
        subprocess.run([program, "pipeline", "--stdin"], input=json.dumps(stages), text=True, check=True)
        las = laspy.read(result)
    return np.asarray(las.classification)[np.argsort(las.gps_time)] == GROUND


def overlap(cloud: Cloud, found: np.ndarray) -> np.ndarray:
    """The intersection and the union of the true ground and the ground that was found."""
    scored, truth = ~np.isin(cloud.labels, UNSCORED), cloud.labels == GROUND
    return np.array([(truth & found)[scored].sum(), (truth | found)[scored].sum()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sites", nargs="+")
    parser.add_argument("--run", default="aerial")
    parser.add_argument("--seeds", type=int, default=3, help="the strays and the crops are drawn this many times")
    parser.add_argument("--pdal", help="the pdal program, whose score then follows in brackets")
    arguments = parser.parse_args()
    segmenter = tf_seg.load(arguments.run)
    tools: list[Callable[[Cloud, int], np.ndarray]] = [
        lambda cloud, seed: segmenter.predict(replace(cloud, labels=None), seed=seed).labels == GROUND
    ]
    if arguments.pdal:
        tools.append(lambda cloud, _: pdal_ground(arguments.pdal, cloud))
    for site in arguments.sites:
        scores: dict[str, list[list[np.ndarray]]] = {}
        for path, seed in product(find_clouds(site), range(arguments.seeds)):
            for name, cloud in cases(path, seed):
                scores.setdefault(name, []).append([overlap(cloud, tool(cloud, seed)) for tool in tools])
        if site == arguments.sites[0]:
            print(f"| Site | {' | '.join(scores)} |\n|---{'|--:' * len(scores)}|")
        means = [100 * np.divide(*np.sum(each, axis=0).T) for each in scores.values()]
        cells = [f"{ours:.1f}" + "".join(f" ({peer:.1f})" for peer in peers) for ours, *peers in means]
        print(f"| {Path(site).stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
