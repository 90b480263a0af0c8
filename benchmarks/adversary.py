"""Times one AttAN step in each phase of Algorithm 1, at the paper's batch of 16 blocks of 4,096 points."""

import numpy as np
from ops import make_room
from timing import median_seconds

import tf_seg

BLOCKS, POINTS = 16, 4096
EPOCHS = {"Plain, in pre-training": 0, "Adversarial, both networks updated": 1, "Adversarial, segmenter updated": 2}


def main() -> None:
    model = tf_seg.build_model("attan", num_classes=13, num_features=9, pretrain_epochs=1)
    import tensorflow as tf

    random = np.random.default_rng(0)
    xyz = make_room(BLOCKS * POINTS, 1.0).reshape(BLOCKS, POINTS, 3)
    features = tf.constant(np.dstack([xyz, random.random((BLOCKS, POINTS, 6), np.float32)]))
    batch = {"features": features, **model.geometry(xyz)}, tf.constant(random.integers(13, size=(BLOCKS, POINTS)))
    model.compile(tf_seg.models.Adam())
    step = tf.function(model.train_step, autograph=False)

    print("| Step | Seconds | Of a plain step |\n|---|---|---|")
    times = []
    for name, epoch in EPOCHS.items():
        model.begin_epoch(epoch)
        times.append(median_seconds(lambda: float(step(batch)["loss"]), 5))
        print(f"| {name} | {times[-1]:.2f} | {times[-1] / times[0]:.2f}x |")


if __name__ == "__main__":
    main()
