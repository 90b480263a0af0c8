"""This project's side of `peer.py`."""

from collections.abc import Callable
from functools import partial

import numpy as np
from timing import median_seconds, peak_gigabytes, serve

import tf_seg


def parts(folder: str) -> dict[str, float]:
    models = [tf_seg.build_model(name, num_classes=13, num_features=6) for name in ("randlanet", "ganet")]
    import tensorflow as tf

    import tf_ops

    crops = np.load(f"{folder}/crops.npz")
    xyz, geometry = tf.constant(crops["xyz"][:1]), tf.function(models[0].geometry)
    inputs = {"features": tf.constant(crops["features"][:1]), **geometry(xyz)}
    points, features, labels = map(tf.constant, np.load(f"{folder}/million.npz").values())

    def forward(network: Callable) -> None:
        network(inputs).numpy()

    randlanet, ganet = (partial(forward, tf.function(model, jit_compile=True, autograph=False)) for model in models)
    return {
        "pyramid": median_seconds(lambda: geometry(xyz), 29),
        "grid": median_seconds(lambda: tf_ops.grid_subsample(points, 0.04, features, labels), 15),
        "forward": median_seconds(randlanet, 15),
        "on_batch": median_seconds(lambda: models[0].predict_on_batch(inputs), 15),
        "ganet": median_seconds(ganet, 15),
    }


def training(folder: str) -> dict[str, float]:
    model = tf_seg.build_model("randlanet", num_classes=13, num_features=6)
    import tensorflow as tf

    crops = np.load(f"{folder}/crops.npz")
    batch = {"features": tf.constant(crops["features"]), **model.geometry(crops["xyz"])}, tf.constant(crops["labels"])
    model.compile(tf_seg.models.Adam())
    step = tf.function(model.train_step, autograph=False)  # as the trainer runs it on a CPU
    return {"step": median_seconds(lambda: float(step(batch)["loss"]), 7), "step_memory": peak_gigabytes()}


def labelling(folder: str) -> dict[str, float]:
    floor, segmenter = dict(np.load(f"{folder}/floor.npz")), tf_seg.load(f"{folder}/run")
    seconds = median_seconds(lambda: segmenter.predict(floor["xyz"], colors=floor["colors"]), 3)
    return {"label": seconds, "crops": segmenter.crops_run / 4}


if __name__ == "__main__":
    serve(parts, training, labelling)
