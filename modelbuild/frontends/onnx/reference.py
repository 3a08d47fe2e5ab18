"""Expected outputs from onnxruntime, running the user's own ONNX file with no optimisation."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.files import external_file
from modelbuild.formats.onnx import container
from modelbuild.formats.onnx.elements import element_type
from modelbuild.formats.onnx.messages import GraphProto, ModelProto, TensorProto, ValueInfoProto
from modelbuild.formats.onnx.subgraphs import keep_initializers, keep_nodes, names_read, nested_nodes
from modelbuild.formats.protobuf import wire
from modelbuild.frontends.onnx.unsigned_weights import make_unsigned
from modelbuild.frontends.source import Subgraph, stand_in
from modelbuild.runtime.session import Session

_IR_VERSION = 10  # later versions add only element types, and onnxruntime lags behind them
_PRODUCTS = ("Conv", "Gemm", "MatMul")  # whose kernels read a weight at any address, as it lies in the file


class Reference:
    """Runs the part of a model between some of its tensors, with no declared shape to hold its inputs to."""

    def __init__(self, subgraph: Subgraph) -> None:
        (source,), inputs, outputs, elements, _ = subgraph
        model, payloads = container.split(wire.mapped(source))
        graph = model.graph
        make_unsigned(graph, payloads, source, inputs)
        types = {name: element_type(element) for name, element in elements.items()} | _declared(model)
        read = keep_nodes(graph, inputs, outputs)
        self._weights, self._stand_ins = _mapped_weights(graph, payloads, read), _stand_ins(graph, read)
        keep_initializers(graph, read.difference(self._weights))
        for field in ("input", "output", "value_info"):
            graph.ClearField(field)
        for name in (*inputs, *self._weights, *self._stand_ins):
            graph.input.add(name=name).type.tensor_type.elem_type = types.get(name, TensorProto.FLOAT)
        graph.output.extend(ValueInfoProto(name=name) for name in outputs)
        model.ir_version = _IR_VERSION
        folder = _resolve_links(model, source)
        self._session = Session(model.SerializeToString(), folder=folder)
        self.description = self._session.description

    def run(self, feeds: Arrays) -> Arrays:
        return self._session.run(self._stand_ins | feeds, self._weights)


def _resolve_links(model: ModelProto, source: Path) -> Path:
    """Names each file of external data by its real path, and returns the folder that those paths start from.

    onnxruntime refuses a link that leaves the model's folder, as each file in a download cache does.
    """
    entries = [entry for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"]
    files = {place: external_file(source, place) for place in {entry.value for entry in entries}}
    real = {place: file.resolve() for place, file in files.items() if file}
    if not files or len(real) < len(files):
        return source.parent
    folder = Path(os.path.commonpath([file.parent for file in real.values()]))
    for entry in entries:
        entry.value = real[entry.value].relative_to(folder).as_posix()
    return folder


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in nested_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.g.initializer


def _declared(model: ModelProto) -> dict[str, int]:
    graph = model.graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.value_info, *graph.input)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: element for name, element in types.items() if element}


def _mapped_weights(graph: GraphProto, payloads: Mapping[int, memoryview], read: set[str]) -> Arrays:
    """Returns the large initializers, to be fed as inputs, which spares three copies of each."""
    # With scales that are not constant, onnxruntime's MatMulNBits gives wrong numbers at accuracy_level=4.
    fed = read.difference(name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input)
    weights = {}
    for position, payload in payloads.items():
        tensor = graph.initializer[position]
        if tensor.name in fed and tensor.data_type == TensorProto.FLOAT:
            weights[tensor.name] = np.frombuffer(payload, np.float32).reshape(tensor.dims)
        elif tensor.name in read:
            tensor.raw_data = bytes(payload)
    to_align = {name for node in graph.node if node.op_type not in _PRODUCTS for name in names_read(node)}
    return {name: np.require(array, requirements="A") if name in to_align else array for name, array in weights.items()}


def _stand_ins(graph: GraphProto, read: set[str]) -> Arrays:
    """Returns values for the unfed inputs. onnxruntime wants one even where only an untaken branch reads it."""
    unfed = read.difference(tensor.name for tensor in graph.initializer)
    ports = [port for port in graph.input if port.name in unfed]
    return {port.name: stand_in(dim.dim_value for dim in port.type.tensor_type.shape.dim) for port in ports}
