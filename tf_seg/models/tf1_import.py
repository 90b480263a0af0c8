"""Reads the TensorFlow 1 checkpoints of the original RandLA-Net and GA-Net programs."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.layers import BatchNorm, DilatedResidualBlock, Unit
from tf_seg.layers.nesting import all_layers
from tf_seg.models.ganet import GANet
from tf_seg.models.randlanet import RandLANet

Named = Iterator[tuple[str, keras.Variable]]

# The scopes of each program's trunk and head.
SCOPES = {RandLANet: ("layers/", "layers/"), GANet: ("randlanet/layers/", "cross_nlb_gcb/")}
ATTENTION_SCOPE = "cross_nlb_gcb/gcb_cnlb_repeat_afa2"
ORIGINAL_RATIOS = {4: (4, 4, 4, 4), 5: (4, 4, 4, 4, 2)}
# Enough updates that batch norm is past its warm-up, and goes on with the original's momentum.
SETTLED_UPDATES = 1e6


def import_checkpoint(prefix: str | Path, ratios: Sequence[int] | None = None, neighbors: int = 16) -> RandLANet:
    """Reads a TensorFlow 1 checkpoint of the original RandLA-Net or GA-Net program.

    The kind of network, its widths, and the numbers of features and classes come from the checkpoint.

    Args:
        prefix: The checkpoint's prefix, one of its files, or its folder, which means the latest snapshot.
        ratios: Each level's sampling ratio, which a checkpoint does not record. The default is the original's:
            4, 4, 4, 4, 2 for five levels, and 4, 4, 4, 4 for four.
        neighbors: The neighbours of each point, which it does not record either.

    Returns:
        A `RandLANet`, or a `GANet` with `authors_code=True`, that holds the checkpoint's weights.

    Raises:
        TfSegError: The checkpoint is absent or damaged, or not that of the authors' unmodified network.

    Example:
        >>> model = tf_seg.import_checkpoint("snapshots/snap-500")  # doctest: +SKIP
        >>> tf_seg.import_checkpoint("snap-1")
        Traceback (most recent call last):
        tf_seg.errors.TfSegError: snap-1.index does not exist. Give a checkpoint's prefix, such as snapshots/snap-500.
    """
    prefix = _find_prefix(Path(prefix))
    arrays = _read(prefix)
    try:
        model = _empty_model(prefix, arrays, ratios, neighbors)
        for name, variable in original_names(model):
            array = to_keras_layout(name, arrays.pop(name))
            if array.shape != variable.shape:
                raise TfSegError(
                    f"{prefix} holds {name} with shape {array.shape}, where the original network has "
                    f"{tuple(variable.shape)}. Only the authors' unmodified networks can be imported."
                )
            if not np.isfinite(array).all():
                raise TfSegError(f"{prefix} holds {name} with values that are not finite. Give an earlier snapshot.")
            variable.assign(array)
    except KeyError as missing:
        raise TfSegError(
            f"{prefix} has no variable {missing}. Give a checkpoint of the original RandLA-Net or GA-Net."
        ) from None
    if extra := sorted(name for name in arrays if name.startswith(SCOPES[type(model)])):
        raise TfSegError(
            f"{prefix} holds {extra[0]}, which the original network lacks. "
            "Only the authors' unmodified networks can be imported."
        )
    for layer in all_layers(model):
        if isinstance(layer, BatchNorm):
            layer.updates.assign(SETTLED_UPDATES)
    return model


def _find_prefix(path: Path) -> str:
    if path.is_dir():
        indexes = [*path.glob("*.index"), *path.glob("snapshots/*.index")]
        if not indexes:
            raise TfSegError(f"{path} holds no .index file. Give the folder of snap-N.index and snap-N.data-*.")
        path = max(indexes, key=lambda index: ([int(number) for number in re.findall(r"\d+", index.name)], index.name))
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path))
    if not Path(f"{prefix}.index").is_file():
        raise TfSegError(f"{prefix}.index does not exist. Give a checkpoint's prefix, such as snapshots/snap-500.")
    return prefix


def _read(prefix: str) -> dict[str, np.ndarray]:
    try:
        reader = tf.train.load_checkpoint(prefix)
        names = [name for name in reader.get_variable_to_shape_map() if not name.startswith("optimizer/")]
        return {name: reader.get_tensor(name) for name in names}
    except tf.errors.OpError, ValueError, IndexError, RuntimeError:
        raise TfSegError(
            f"{prefix} cannot be read: its .index or .data file is missing, cut short or corrupt. Copy both again."
        ) from None


def _empty_model(prefix: str, arrays: dict[str, np.ndarray], ratios: Sequence[int] | None, neighbors: int) -> RandLANet:
    kind = GANet if any(name.startswith(ATTENTION_SCOPE) for name in arrays) else RandLANet
    trunk, head = SCOPES[kind]
    num_features, num_classes = len(arrays[f"{trunk}fc0/kernel"]), len(arrays[f"{head}fc/biases"])
    kernels = (f"{trunk}Encoder_layer_{level}LFAatt_pooling_1fc/kernel" for level in itertools.count())
    widths = tuple(len(arrays[name]) for name in itertools.takewhile(arrays.__contains__, kernels))
    ratios = ORIGINAL_RATIOS.get(len(widths), ()) if ratios is None else tuple(ratios)
    if len(ratios) != len(widths):
        raise TfSegError(
            f"{prefix} has {len(widths)} levels, and does not record their sampling ratios. "
            f"Give the {len(widths)} ratios that it was trained with."
        )
    options: dict[str, Any] = {"authors_code": True} if kind is GANet else {}
    model = kind(num_classes, num_features, widths=widths, ratios=ratios, neighbors=neighbors, **options)
    model.build()
    return model


def to_keras_layout(name: str, array: np.ndarray) -> np.ndarray:
    """A checkpoint's array as the model holds it: 1 x 1 convolutions become matrices, and the decoder's are turned."""
    if array.ndim != 4:
        return array
    return array[0, 0].T if "Decoder_layer" in name else array[0, 0]


def original_names(model: RandLANet) -> Named:
    """Each weight of a model, with its name in the original's checkpoints."""
    trunk, head = SCOPES[GANet if isinstance(model, GANet) else RandLANet]
    yield f"{trunk}fc0/kernel", model.trunk.stem.kernel
    yield f"{trunk}fc0/bias", model.trunk.stem.bias
    yield from _norm(trunk, model.trunk.stem.norm)
    for level, block in enumerate(model.trunk.encoders):
        yield from _block(f"{trunk}Encoder_layer_{level}", block)
    yield from _units(trunk, decoder_0=model.trunk.bottleneck)
    for step, decoder in enumerate(reversed(model.trunk.decoders)):
        yield from _units(trunk, **{f"Decoder_layer_{step}": decoder.unit})
    if isinstance(model, GANet):
        yield from _attention(model)
    yield from _units(head, fc1=model.head.first, fc2=model.head.second, fc=model.head.logits)


def _block(scope: str, block: DilatedResidualBlock) -> Named:
    yield from _units(scope, mlp1=block.narrow, mlp2=block.widen, shortcut=block.shortcut)
    yield from _units(scope, LFAmlp1=block.first_encoding.unit, LFAmlp2=block.second_encoding)
    for number, pooling in enumerate((block.first_pooling, block.second_pooling), 1):
        yield f"{scope}LFAatt_pooling_{number}fc/kernel", pooling.kernel
        yield from _units(f"{scope}LFAatt_pooling_{number}", mlp=pooling.unit)


def _attention(model: GANet) -> Named:
    scope = ATTENTION_SCOPE
    if module := model.global_attention:
        yield from _units(scope, gcb_mlp1=module.score, _mlp1=module.fuse)
        yield f"{scope}gcbfc1/kernel", module.squeeze.kernel
        yield f"{scope}gcbfc2/kernel", module.excite.kernel
        yield "cross_nlb_gcb/LayerNorm/gamma", module.norm.gamma
        yield "cross_nlb_gcb/LayerNorm/beta", module.norm.beta
    passes = (attention for block in model.cross_blocks for attention in (block.rows, block.columns))
    for number, group in enumerate(passes, 1):
        yield from _units(f"{scope}cnlbcross{number}", mlp1=group.query, mlp2=group.key, mlp3=group.value)
    if blend := model.aggregation:
        yield from _units(scope, _afafc1=blend.feature_score, _afafc2=blend.context_score)


def _units(scope: str, **units: Unit) -> Named:
    for name, unit in units.items():
        yield f"{scope}{name}/weights", unit.kernel
        yield f"{scope}{name}/biases", unit.bias
        yield from _norm(f"{scope}{name}/", unit.norm)


def _norm(scope: str, norm: BatchNorm | None) -> Named:
    for name in ("gamma", "beta", "moving_mean", "moving_variance") if norm else ():
        yield f"{scope}batch_normalization/{name}", getattr(norm, name)
