"""Names for the arrays of run format 1, which numbered them in the order in which the code then made its layers."""

import itertools
import re
from collections.abc import Mapping

import keras

from tf_seg import layers
from tf_seg.layers.nesting import sublayers
from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.adversary import Adversary
from tf_seg.models.base import SegmentationModel
from tf_seg.models.ganet import GANet
from tf_seg.models.names import SLOTS, Parts, named_parts, named_state, named_variables, named_weights
from tf_seg.models.pointnet2 import PointNet2
from tf_seg.models.randlanet import RandLANet

# A record of stored files, which must not follow the code. `#` is a number that rises.
_ORDER: dict[type, str] = {
    GANet: "trunk head global_attention cross_# aggregation",
    RandLANet: "trunk head",
    PointNet2: "encoder_# decoder_# attention_# head_# dropout logits",
    AdversarialModel: "phase seed_generator_state segmenter adversary gumbel",
    Adversary: "encoder_# score",
    layers.AdditiveAttention: "w_f w_g w_x w_s",
    layers.AttentivePooling: "kernel unit",
    layers.BatchNorm: "gamma beta moving_mean moving_variance updates",
    layers.DilatedResidualBlock: "narrow first_encoding first_pooling second_encoding second_pooling widen shortcut",
    layers.FeaturePropagation: "unit_#",
    layers.GroupAttention: "query key value",
    layers.PointAdaptiveAggregation: "context_score feature_score",
    layers.PointIndependentAttention: "score squeeze norm excite fuse",
    layers.RandLATrunk: "stem encoder_# bottleneck decoder_#",
    layers.RandomCrossAttention: "rows columns",
    layers.SegmentationHead: "first second dropout logits",
    layers.SetAbstraction: "scale_#_unit_#",
    layers.Unit: "kernel bias norm",
}


def is_numbered(arrays: Mapping[str, object]) -> bool:
    """Whether a file is of format 1. A run that was resumed can hold files of both formats."""
    return all(key.isdecimal() for key in arrays)


def weight_names(model: SegmentationModel) -> list[str]:
    """The name of each array in a file of weights."""
    weights = named_weights(model)
    return [name for name in named_variables(model, _parts_in_order) if name in weights]


def state_names(model: SegmentationModel) -> list[str]:
    """The name of each array in a checkpoint, up to the sampler's."""
    places = {name: place for place, name in enumerate(named_variables(model, _parts_in_order))}
    names = list(places)
    # Each optimiser stored its counters, then the average of each weight, then the moments of each.
    of_optimizers = [name.rpartition(":") for name in named_state(model) if name not in places]
    for (is_slot, _), group in itertools.groupby(of_optimizers, lambda name: (name[2] in SLOTS, name[2] == "average")):
        names += map("".join, sorted(group, key=lambda name: places[name[0]] if is_slot else 0))
    return names


def _parts_in_order(layer: keras.Layer) -> Parts:
    """The built-in parts take their old order. Those that a plug-in adds, or puts in their stead, keep their places."""
    parts = named_parts(layer)
    order = next((_ORDER[kind].split() for kind in type(layer).__mro__ if kind in _ORDER), [])
    foreign = {each.name for each in sublayers(layer) if each is not parts.get(each.name, each)}
    if isinstance(layer, SegmentationModel) and layer.built_in_layers:
        foreign |= parts.keys() - {each.name for each in layer.layers[: layer.built_in_layers]}
    ranks = {
        name: (order.index(pattern), [int(number) for number in re.findall(r"\d+", name)])
        for name in parts
        if (pattern := re.sub(r"\d+", "#", name)) in order and name not in foreign
    }
    ranked = iter(sorted(ranks, key=ranks.__getitem__))
    return {name: parts[name] for name in (next(ranked) if name in ranks else name for name in parts)}
