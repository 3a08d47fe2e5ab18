"""A subgraph as nodes that are joined by tensor names, and its constants."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from modelbuild.base import limits
from modelbuild.base.errors import require
from modelbuild.formats.tflite.model import ABSENT, Subgraph, Tensor
from modelbuild.frontends.dataflow import producers_of
from modelbuild.frontends.source import SourceNode
from modelbuild.frontends.tflite import tensors
from modelbuild.graph import Builder, Value, core_type
from modelbuild.graph.shapes import shown

_MOST_AXES = 32  # NumPy's limit, in some functions
_MOST_GROWTH = 16  # from 2 bits to 32
# Where the input and the weights are among a layer's operands, and then its bias.
_LAYERS = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}


class Constants:
    """Decodes a model's constants. Tensors that share a buffer share a value, and the total size is bounded."""

    def __init__(self, file_size: int) -> None:
        self._known: dict[Hashable, Value] = {}
        self._room = limits.MAX_FOLDED_BYTES + _MOST_GROWTH * file_size

    def value(self, tensor: Tensor, subgraph: Subgraph, dynamic: bool | None) -> Value:
        """Returns a constant. `dynamic` is None unless it is a quantized weight of a float operator."""
        given = tensor.quantization
        scales = given and (id(given.details), given.axis, given.scale.tobytes(), given.zero_point.tobytes())
        key = (id(tensor.data), id(tensor.sparsity), tensor.type, tensor.shape, scales, dynamic)
        if key not in self._known:
            self._reserve(tensor)
            self._known[key] = (
                tensors.constant(tensor)
                if dynamic is None
                else tensors.narrow_weight(tensor, subgraph.tensors, dynamic=dynamic)
            )
        return self._known[key]

    def zeros(self, tensor: Tensor) -> Value:
        self._reserve(tensor)
        return Builder.constant(np.zeros(tensor.shape, core_type(tensors.element(tensor))))

    def _reserve(self, tensor: Tensor) -> None:
        dims = tensor.shape
        require(len(dims) <= _MOST_AXES and min(dims, default=0) >= 0, f"{shown(dims)} is not the shape of a constant")
        size = 4 * math.prod(size or 1 for size in dims)
        require(size <= self._room, f"a constant of {shown(dims)} is far more than a file of this size can hold")
        self._room -= size


class Body:
    """Holds one subgraph, ready to be walked."""

    def __init__(self, subgraph: Subgraph, names: Sequence[str], constants: Constants) -> None:
        self.subgraph, self._constants = subgraph, constants
        self.input_names = [names[index] for index in subgraph.inputs]
        self.output_names = [names[index] for index in subgraph.outputs]
        self.tensors = dict(zip(names, subgraph.tensors, strict=True))
        self._dynamic: dict[str, bool] = {}  # for each constant that a float operator reads
        nodes = []
        for operator in subgraph.operators:
            inputs, outputs = (
                [names[i] if i != ABSENT else "" for i in side] for side in (operator.inputs, operator.outputs)
            )
            if operator.name == "DENSIFY" and len(inputs) == len(outputs) == 1 and inputs[0]:
                self.tensors[outputs[0]] = self.tensors[inputs[0]]  # every constant is made dense as it is read
                continue
            if not any(tensors.is_quantized(self.tensors[name]) for name in outputs):
                self._dynamic |= dict.fromkeys(inputs, bool(tensors.hybrid_weights(operator, subgraph.tensors)))
            key = operator.custom_code if operator.name == "CUSTOM" else operator.name
            nodes.append(SourceNode(outputs[0] if outputs else key, key, inputs, outputs, operator))
        self.producers = producers_of(nodes)

    def stored(self, name: str) -> Value | None:
        """Returns a tensor that the file holds. A constant with no elements has no data."""
        tensor = self.tensors[name]
        if tensor.data is None and tensor.sparsity is None and 0 not in tensor.shape:
            return None
        return self._constants.value(
            tensor, self.subgraph, self._dynamic.get(name) if tensors.is_quantized(tensor) else None
        )

    def with_true_bias(self, node: SourceNode, operands: Sequence[Value | None]) -> list[Value | None]:
        """Gives a quantized bias the input's scale times the weights', as LiteRT does whatever the file declares."""
        operands, places = list(operands), _LAYERS.get(node.operator)
        if places and len(operands) > places[2] and all(node.inputs[place] for place in places):
            x, weight, bias = (self.tensors[node.inputs[place]] for place in places)
            if tensors.is_quantized(x) and tensors.is_quantized(weight) and bias.data is not None:
                scale = tensors.params(x).scale.astype("float64") * tensors.params(weight).scale
                values = tensors.stored(bias).ravel()
                require(scale.size in (1, values.size), f"the bias has {values.size} entries, expected {scale.size}")
                operands[places[2]] = Builder.constant(values * scale)
        return operands
