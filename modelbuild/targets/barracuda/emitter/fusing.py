"""Joining an activation to the layer before it, where every release applies it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from modelbuild.targets.barracuda.model import Activation, Layer, Type

_HOSTS = (Type.Dense, Type.Conv2D, Type.DepthwiseConv2D, Type.Conv2DTrans, Type.Normalization)
_GUESTS = (Activation.Relu, Activation.Relu6, Activation.Tanh, Activation.Sigmoid, Activation.Swish)


def fuse_activations(layers: Sequence[Layer], kept: Collection[str]) -> list[Layer]:
    """A fused layer stands where its host stood, under the activation's name. Tensors in `kept` stay."""
    consumers = Counter(name for layer in layers for name in layer.inputs)
    fused: list[Layer] = []
    hosts: dict[str, int] = {}
    for layer in layers:
        if layer.type is Type.Activation and layer.activation in _GUESTS and layer.inputs[0] in hosts:
            place = hosts[layer.inputs[0]]
            fused[place] = replace(fused[place], name=layer.name, activation=layer.activation)
            continue
        if layer.type in _HOSTS and consumers[layer.name] == 1 and layer.name not in kept:
            hosts[layer.name] = len(fused)
        fused.append(layer)
    return fused
