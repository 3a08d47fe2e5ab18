"""Products of uint8 and int8, as the same products of uint8 and uint8.

On an x86 CPU without VNNI, onnxruntime adds up the former in 16 bits, which saturate. The latter are exact everywhere.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from modelbuild.formats.onnx.messages import GraphProto, TensorProto
from modelbuild.formats.onnx.subgraphs import nested_nodes
from modelbuild.frontends.onnx.tensors import Storage

# Where the input's zero point is, unless the operator quantizes its input itself. Then each weight and its zero point.
_PLACES: Mapping[str, tuple[int | None, Mapping[int, int]]] = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, {1: 3})),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (2, {3: 5})),
    "DynamicQuantizeLSTM": (None, {1: 9, 2: 11}),
    "DynamicQuantizeMatMul": (None, {1: 3}),
    "MatMulIntegerToFloat": (4, {1: 5}),
    "QAttention": (6, {1: 7}),
}
_SHIFT = 128


def make_unsigned(graph: GraphProto, payloads: Mapping[int, memoryview], source: Path, fed: Collection[str]) -> None:
    """Has each such product read new initializers. `payloads` are those that `container.split` left in the file."""
    stored = {tensor.name: (tensor, payloads.get(at)) for at, tensor in enumerate(graph.initializer)}
    signed = {name for name, (tensor, _) in stored.items() if tensor.data_type == TensorProto.INT8} - set(fed)
    nodes, storage = list(nested_nodes(graph.node)) if signed else [], Storage(source)
    unsigned = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.UINT8}
    unsigned.update(name for node in nodes if node.op_type == "DynamicQuantizeLinear" for name in node.output[2:])

    def shifted(name: str) -> str:
        if (new := f"{name} (uint8)") not in unsigned:
            array = storage.constant(*stored[name]).array if name else np.zeros((), np.int8)
            content = (array.view(np.uint8) ^ _SHIFT).tobytes()
            graph.initializer.add(name=new, dims=array.shape, data_type=TensorProto.UINT8, raw_data=content)
            unsigned.add(new)
        return new

    for node in (node for node in nodes if node.op_type in _PLACES):
        (origin, weights), names = _PLACES[node.op_type], dict(enumerate(node.input))
        places = [*weights, *weights.values()]
        is_signed = all(names.get(at) in signed for at in weights)
        is_signed &= all(not names.get(at) or names[at] in signed for at in weights.values())
        if is_signed and (origin is None or names.get(origin) in unsigned):
            names |= {at: shifted(names.get(at, "")) for at in places}
            node.input[:] = [names.get(at, "") for at in range(max(names) + 1)]
