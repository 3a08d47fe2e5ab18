"""A core graph as a valid ONNX model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Chunks, Shape
from modelbuild.base.writing import write_chunks
from modelbuild.formats.onnx import container
from modelbuild.formats.onnx.elements import element_type
from modelbuild.formats.onnx.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    TypeProto,
)
from modelbuild.graph.composite import body_graph
from modelbuild.graph.files.constants import Constants
from modelbuild.graph.files.notes import KEY, note_of
from modelbuild.graph.files.onnx_export import Computed, OnnxForm, OnnxInput, onnx_form
from modelbuild.graph.folding import activation_params
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.shapes import batch_symbol
from modelbuild.graph.structure import Graph, Node, Value, unique_name
from modelbuild.graph.table import OPERATORS

OPSET = 20
DOMAIN = "modelbuild"  # of the composites
_MICROSOFT = "com.microsoft"
_OPSET_WITH_16_BITS = 21
_IR_VERSION_WITH_NOTES = 10
_IR_VERSIONS = {13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10, 22: 10, 23: 11}  # the oldest, by opset


def write_graph(graph: Graph, path: Path, *, runnable: bool = True) -> None:
    """Writes a file for `read_graph`. Unless it is `runnable`, it has no ONNX nodes, which take most of the time."""
    if runnable:
        chunks = _streamed(graph, OPSET, notes=True)
    else:
        constants = Constants(graph, ties_quantized=False)
        model = ModelProto(metadata_props=[{"key": KEY, "value": note_of(graph, constants)}])
        chunks = container.joined(model, GraphProto(), constants.arrays)
    write_chunks(path, chunks)


def serialized(graph: Graph, *, opset: int = OPSET, notes: bool = True) -> Chunks:
    """Returns the bytes of a channels-first graph. With `notes`, `read_graph` can read them."""
    return list(_streamed(graph, opset, notes=notes))


def _streamed(graph: Graph, opset: int, *, notes: bool) -> Iterator[bytes | memoryview]:
    functions: dict[bytes, FunctionProto] = {}
    proto, constants = GraphProto(name="model"), Constants(graph, ties_quantized=not notes)
    domains = _Scope(graph, opset, functions, constants, proto).domains
    inner = [value for node in graph for value in node.results if not value.is_graph_output()]
    for infos, values in ((proto.input, graph.feeds), (proto.output, graph.fetches), (proto.value_info, inner)):
        for value in values:
            infos.add(name=value.label, type=_tensor_type(value.dims, value.element))
    imports = _imports(opset, bool(functions))
    model = ModelProto(producer_name="modelbuild", opset_import=imports, functions=functions.values())
    model.ir_version = _IR_VERSION_WITH_NOTES if notes or functions else _IR_VERSIONS[opset]
    if _MICROSOFT in domains:
        model.opset_import.add(domain=_MICROSOFT, version=1)
    if notes:
        model.metadata_props.add(key=KEY, value=note_of(graph, constants))
    return container.joined(model, proto, constants.arrays)


class _Scope:
    """Writes the nodes of a graph, or of a composite's body, into `proto`."""

    def __init__(
        self, graph: Graph, opset: int, functions: dict[bytes, FunctionProto], constants: Constants, proto: GraphProto
    ) -> None:
        self.domains: set[str | None] = set()
        self._opset, self._functions, self._constants, self._nodes = opset, functions, constants, proto.node
        for node in graph:
            self._write(node)

    def _write(self, node: Node) -> None:
        stem, op = node.result.label, node.op_type
        operands, results = self._names(node.operands, stem), [value.label for value in node.results]
        if op == "FakeQuantize":
            params = activation_params(**node.attrs)
            quant_params, domain = self._constants.params(params, stem), self._qdq_domain(params)
            quantized = unique_name(f"{stem}:codes", self._constants.taken)
            self._add("QuantizeLinear", [*operands, *quant_params], [quantized], {}, domain)
            self._add("DequantizeLinear", [quantized, *quant_params], results, {}, domain)
        elif op not in OPERATORS:  # a target's last pass made it, under its name in ONNX
            domain, _, op = op.rpartition(".")
            self._add(op, operands, results, node.attrs, domain or None)
        elif OPERATORS[op].body:
            self._add(self._function(node), operands, results, {}, DOMAIN)
        else:
            self._export(op, onnx_form(node, self._opset), results)

    def _export(self, op: str, form: OnnxForm, outputs: list[str]) -> None:
        names = self._names(form.inputs, outputs[0])
        while not names[-1]:
            names.pop()
        self._add(form.op or op, names, outputs, form.attributes)

    def _add(
        self, op: str, inputs: list[str], outputs: list[str], attrs: Mapping[str, Any], domain: str | None = None
    ) -> None:
        attributes = [_attribute(name, value) for name, value in sorted(attrs.items()) if value is not None]
        self._nodes.add(op_type=op, input=inputs, output=outputs, name=outputs[0], domain=domain, attribute=attributes)
        self.domains.add(domain)

    def _names(self, inputs: Sequence[OnnxInput], stem: str) -> list[str]:
        """Returns the names that a node reads its inputs by, having stored or computed those that are new."""
        return [self._name(entry, stem, index) for index, entry in enumerate(inputs)]

    def _name(self, entry: OnnxInput, stem: str, index: int) -> str:
        if isinstance(entry, Value) and (entry.content is None or entry in self._constants.names):
            return self._constants.names.get(entry) or entry.label
        if entry is None:
            return ""
        wish = f"{stem}:{index}"
        if isinstance(entry, Computed):
            name = unique_name(wish, self._constants.taken)
            self._export(entry.op, entry.onnx_form, [name])
            return name
        if not isinstance(entry, Value):
            return self._constants.stored(entry, wish)
        name = self._constants.add(entry, wish)
        if params := entry.quant_params:
            operands = self._constants.quantized[name]
            self._add("DequantizeLinear", operands, [name], {"axis": params.axis}, self._qdq_domain(params))
        return name

    def _qdq_domain(self, params: QuantParams) -> str | None:
        """Returns onnxruntime's own domain for 16-bit types at the opsets that lack them."""
        return _MICROSOFT if params.zero_point.itemsize == 2 and self._opset < _OPSET_WITH_16_BITS else None

    def _function(self, node: Node) -> str:
        """Returns the name of a function with the node's body. Nodes whose bodies come out equal share one."""
        body = OPERATORS[node.op_type].body
        assert body is not None
        graph = body_graph(body, node.operands, node.attrs)
        proto, constants = GraphProto(), Constants(graph, ties_quantized=True)
        _Scope(graph, self._opset, self._functions, constants, proto)
        stored = [
            NodeProto(op_type="Constant", output=[name], attribute=[_attribute("value", np.asarray(array))])
            for name, array in constants.arrays.items()
        ]
        function = FunctionProto(
            name=node.op_type,
            domain=DOMAIN,
            input=[value.label for value in graph.feeds],
            output=[value.label for value in graph.fetches],
            node=[*stored, *proto.node],
            opset_import=_imports(self._opset, True),
        )
        key = function.SerializeToString(deterministic=True)
        if key not in self._functions:
            if namesakes := sum(other.name.split("_")[0] == node.op_type for other in self._functions.values()):
                function.name += f"_{namesakes + 1}"
            self._functions[key] = function
        return self._functions[key].name


def _imports(opset: int, composites: bool) -> list[OperatorSetIdProto]:
    return [OperatorSetIdProto(domain="", version=opset), *[OperatorSetIdProto(domain=DOMAIN, version=1)] * composites]


def _attribute(name: str, value: Shape | str | float | Array) -> AttributeProto:
    if isinstance(value, tuple | list):
        return _integers(name, tuple(value))
    if isinstance(value, str):
        return AttributeProto(name=name, type=AttributeProto.STRING, s=value.encode())
    if isinstance(value, int | np.integer):
        return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
    if isinstance(value, np.ndarray):
        tensor = TensorProto(dims=value.shape, data_type=element_type(value.dtype), raw_data=value.tobytes())
        return AttributeProto(name=name, type=AttributeProto.TENSOR, t=tensor)
    return AttributeProto(name=name, type=AttributeProto.FLOAT, f=float(value))


@lru_cache(maxsize=256)
def _integers(name: str, values: Shape) -> AttributeProto:
    return AttributeProto(name=name, type=AttributeProto.INTS, ints=values)


@lru_cache(maxsize=256)
def _tensor_type(dims: Shape, element: np.dtype[Any]) -> TypeProto:
    sizes = [{"dim_value": size} if size >= 0 else {"dim_param": batch_symbol(size)} for size in dims]
    return TypeProto(tensor_type={"elem_type": element_type(element), "shape": {"dim": sizes}})
