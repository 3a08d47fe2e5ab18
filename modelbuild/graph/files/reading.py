"""A core graph from a file that `writing` wrote."""

import json
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.formats.onnx import container
from modelbuild.formats.onnx.elements import numpy_type
from modelbuild.formats.onnx.messages import ModelProto, TensorProto
from modelbuild.formats.protobuf import wire
from modelbuild.graph.builder import Builder
from modelbuild.graph.composite import plain
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.files.writing import DOMAIN
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.structure import Graph, GraphMetadata, Origin, Source, Value


def read_graph(path: Path) -> Graph:
    try:
        return _rebuilt(*container.split(wire.mapped(path)))
    except (wire.WireError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is not a graph that this modelbuild wrote. Remove it and build again.") from error


def _rebuilt(model: ModelProto, payloads: dict[int, memoryview]) -> Graph:
    g = Builder()
    about = json.loads({entry.key: entry.value for entry in model.metadata_props}[DOMAIN])
    g.graph.state, g.graph.metadata = about["state"], GraphMetadata(**about["metadata"])
    stored = {tensor.name: _array(tensor, payloads.get(i)) for i, tensor in enumerate(model.graph.initializer)}
    values: dict[str, Value] = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        dims = [-int(dim.dim_param.rstrip("*N") or 1) if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        values[port.name] = g.input(port.name, dims, numpy_type(tensor.elem_type))
    for proto in model.graph.node:
        for name in proto.output:
            g.graph.reserve_name(name)
    for proto in model.graph.node:
        if proto.metadata_props:
            op, operands, attrs, sources, origins = json.loads(proto.metadata_props[0].value)
            values |= {name: g.constant(stored[name]) for name in operands if name not in values}
            g.sources = tuple(Source(*source) for source in sources)
            node = g.restore(op, [values[name] for name in operands], attrs)
            for value, name, origin in zip(node.results, proto.output, origins, strict=True):
                value.name, value.moved = name, origin and Origin(*plain(origin))
                values[name] = value
        elif proto.op_type == "DequantizeLinear":
            quantized, scale, zero_point = (stored[name] for name in proto.input)
            quant_params = QuantParams(scale, zero_point, proto.attribute[0].i if proto.attribute else None)
            values[proto.output[0]] = g.constant(quant_params.dequantize(quantized), quant_params=quant_params)
    for name, (element, scale, zero_point, blocks, dynamic) in about["encodings"].items():
        values[name].encoding = Encoding(element, stored[scale], stored[zero_point], tuple(blocks), dynamic)
    for port in model.graph.output:
        g.graph.add_output(values[port.name])
    return g.graph


def _array(tensor: TensorProto, payload: memoryview | None) -> Array:
    element = numpy_type(tensor.data_type)
    return np.frombuffer(tensor.raw_data if payload is None else payload, element).reshape(tensor.dims)
