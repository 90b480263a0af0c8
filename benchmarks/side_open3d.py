"""Open3D-ML's side of `peer.py`: its RandLA-Net on PyTorch, with the S3DIS configuration that it ships."""

import time
from pathlib import Path

import numpy as np
import open3d
import open3d.ml.torch as ml
import torch
from open3d._ml3d.datasets.utils import DataProcessing
from open3d._ml3d.utils import Config
from timing import median_seconds, peak_gigabytes, serve

CONFIG = Config.load_from_file(str(Path(open3d.__file__).parent / "_ml3d/configs/randlanet_s3dis.yml"))


def pyramid(xyz: np.ndarray) -> dict[str, list[np.ndarray]]:
    """The searches of its `RandLANet.transform`, without the cropping and augmentation around them."""
    levels: dict[str, list[np.ndarray]] = {"coords": [], "neighbor_indices": [], "sub_idx": [], "interp_idx": []}
    for ratio in CONFIG.model.sub_sampling_ratio:
        neighbors, kept = DataProcessing.knn_search(xyz, xyz, 16), len(xyz) // ratio
        found = (xyz, neighbors, neighbors[:kept], DataProcessing.knn_search(xyz[:kept], xyz, 1))
        for level, array in zip(levels.values(), found, strict=True):
            level.append(array)
        xyz = xyz[:kept]
    return levels


def network_and_batch(folder: str, size: int) -> tuple[torch.nn.Module, dict, torch.Tensor]:
    crops = np.load(f"{folder}/crops.npz")
    pyramids = [pyramid(xyz) for xyz in crops["xyz"][:size]]
    batch: dict = {"features": torch.tensor(crops["features"][:size])}
    for key in pyramids[0]:
        levels = [torch.tensor(np.stack(level)) for level in zip(*(each[key] for each in pyramids), strict=True)]
        batch[key] = levels if key == "coords" else [level.long() for level in levels]
    model = ml.models.RandLANet(**CONFIG.model)
    model.device = torch.device("cpu")
    return model, batch, torch.tensor(crops["labels"][:size]).long()


def parts(folder: str) -> dict[str, float]:
    xyz, million = np.load(f"{folder}/crops.npz")["xyz"][0], dict(np.load(f"{folder}/million.npz"))
    model, batch, _ = network_and_batch(folder, 1)
    with torch.no_grad():
        return {
            "pyramid": median_seconds(lambda: pyramid(xyz), 9),
            "grid": median_seconds(lambda: DataProcessing.grid_subsampling(**million, grid_size=0.04), 5),
            "forward": median_seconds(lambda: model.eval()(batch), 5),
        }


def training(folder: str) -> dict[str, float]:
    model, batch, labels = network_and_batch(folder, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch).reshape(-1, 13), labels.ravel()).backward()
        optimizer.step()

    return {"step": median_seconds(step, 3), "step_memory": peak_gigabytes()}


def labelling(folder: str) -> dict[str, float]:
    """PyTorch compiles nothing, so the first call is a warm one, and this process is also the whole-process time."""
    floor = np.load(f"{folder}/floor.npz")
    model = ml.models.RandLANet(**CONFIG.model)
    pipeline = ml.pipelines.SemanticSegmentation(model, device="cpu", **CONFIG.pipeline | {"main_log_dir": folder})
    data = {"point": floor["xyz"].astype(np.float32), "feat": floor["colors"] / 255, "label": floor["labels"]}
    start = time.perf_counter()
    np.save(f"{folder}/peer_labels.npy", pipeline.run_inference(data)["predict_labels"])
    return {"label": time.perf_counter() - start}


if __name__ == "__main__":
    serve(parts, training, labelling)
