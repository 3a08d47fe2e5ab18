"""Orders of layers that upset Barracuda's pool of buffers, and the copies that prevent them.

The fast back ends leave many layers to the reference one, whose results lie in buffers of another kind. The first
fast layer to read such a result wraps its buffer anew. If a Reshape shares the buffer by then, the pool gets it back
twice, and later hands it to two tensors at once. The numbers then go wrong, often only from the second run on.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from modelbuild.targets.barracuda.model import Layer, Release, Type

# What the unsafe and Burst back ends of every release compute themselves.
_FAST = frozenset(
    {"Add", "Sub", "Mul", "Div", "Min", "Max", "Dense", "Conv2D", "DepthwiseConv2D", "ScaleBias"}
    | {"MaxPool2D", "AvgPool2D", "GlobalMaxPool2D", "GlobalAvgPool2D"}
    | {"Relu", "Relu6", "LeakyRelu", "Elu", "Sigmoid", "Swish", "Tanh", "Exp", "Sqrt", "Neg"}
)


def unsettled(layers: Sequence[Layer], results: Collection[str], oldest: Release) -> list[Layer]:
    """Returns the layers whose result must pass through a fast layer before anything else reads it."""
    consumers: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        for name in layer.inputs:
            consumers[name].append(layer)

    def at_risk(layer: Layer) -> bool:
        if layer.kind in _FAST or layer.type in (Type.Load, Type.Reshape):
            return False
        types = {consumer.type for consumer in consumers[layer.name]}
        if oldest is Release.V3:  # which drops the first buffer at once, unless it is needed again
            lasting = len(consumers[layer.name]) > 1 or layer.name in results
            return lasting and not types.isdisjoint((Type.Reshape, Type.Transpose))
        # 1.0 also fails an assertion when it reuses, for a smaller tensor, a Concat's buffer that was never wrapped.
        unwrapped = layer.type is Type.Concat and all(consumer.kind not in _FAST for consumer in consumers[layer.name])
        return Type.Reshape in types or (unwrapped and oldest is Release.V1)

    return list(filter(at_risk, layers))


def settle(
    layers: Sequence[Layer], results: Collection[str], oldest: Release, fresh_name: Callable[[str], str]
) -> list[Layer]:
    """Follows each layer at risk with a copy, which takes its name. Barracuda drops a Nop, so the copy is a Max."""
    at_risk = {layer.name for layer in unsettled(layers, results, oldest)}
    settled = []
    for layer in layers:
        if layer.name in at_risk:
            source = fresh_name(layer.name)
            settled += [replace(layer, name=source), Layer(layer.name, Type.Max, [source, source])]
        else:
            settled.append(layer)
    return settled
