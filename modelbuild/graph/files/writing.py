"""A core graph as a valid ONNX model.

Each node also carries a note with its core form and its source nodes, which is all that `reading` needs to rebuild it.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Chunks, Shape
from modelbuild.base.writing import write_chunks
from modelbuild.formats.equal_arrays import EqualArrays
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
    ValueInfoProto,
)
from modelbuild.graph.composite import body_graph
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.files.onnx_export import Computed, OnnxForm, OnnxInput, onnx_form
from modelbuild.graph.folding import activation_params
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.shapes import batch_symbol
from modelbuild.graph.structure import Graph, Node, Value, unique_name
from modelbuild.graph.table import OPERATORS

OPSET = 20
DOMAIN = "modelbuild"  # of the composites, and the key of the notes
_MICROSOFT = "com.microsoft"
_OPSET_WITH_16_BITS = 21
_IR_VERSION_WITH_NOTES = 10
_IR_VERSIONS = {13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10, 22: 10, 23: 11}  # the oldest, by opset
_SHARED_ELEMENTS = 8  # equal parameters of up to this size are written once


def write_graph(graph: Graph, path: Path) -> None:
    write_chunks(path, serialized(graph))


def serialized(graph: Graph, *, opset: int = OPSET, notes: bool = True, exposed: Sequence[Value] = ()) -> Chunks:
    """Returns the bytes of a channels-first graph. `exposed` values become further outputs, for measuring."""
    functions: dict[bytes, FunctionProto] = {}
    scope = _Scope(graph, opset, functions, notes)
    outputs = list(dict.fromkeys([*graph.fetches, *exposed]))
    listed = set(outputs)
    proto = GraphProto(name="model", node=scope.nodes)
    proto.input.extend(map(_described, graph.feeds))
    proto.output.extend(map(_described, outputs))
    proto.value_info.extend(_described(value) for node in graph for value in node.results if value not in listed)
    imports = _imports(opset, bool(functions))
    model = ModelProto(producer_name="modelbuild", opset_import=imports, functions=functions.values())
    model.ir_version = _IR_VERSION_WITH_NOTES if notes or functions else _IR_VERSIONS[opset]
    if any(node.domain == _MICROSOFT for node in scope.nodes):
        model.opset_import.add(domain=_MICROSOFT, version=1)
    if notes:
        about = {"state": graph.state, "metadata": vars(graph.metadata), "encodings": scope.encodings}
        model.metadata_props.add(key=DOMAIN, value=json.dumps(about))
    return container.joined(model, proto, scope.constants)


class _Scope:
    """Holds the nodes and constants of a graph, or of a composite's body."""

    def __init__(self, graph: Graph, opset: int, functions: dict[bytes, FunctionProto], notes: bool) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: Arrays = {}
        self.encodings: dict[str, list[Any]] = {}  # by constant, with the parameters named among the constants
        self._opset, self._functions, self._notes = opset, functions, notes
        self._taken = {value.label for value in graph.values()}
        self._matrices: EqualArrays[object] = EqualArrays()
        self._names: dict[object, str] = {}
        for node in graph:
            self._write(node)

    def _write(self, node: Node) -> None:
        stem = node.result.label
        operands = [self._name(operand, f"{stem}:{index}") for index, operand in enumerate(node.operands)]
        results = [value.label for value in node.results]
        if node.op_type == "FakeQuantize":
            params = activation_params(**node.attrs)
            quant_params, domain = self._param_names(params, stem), self._qdq_domain(params)
            quantized = unique_name(f"{stem}:codes", self._taken)
            self._add("QuantizeLinear", [*operands, *quant_params], [quantized], domain)
            proto = self._add("DequantizeLinear", [quantized, *quant_params], results, domain)
        elif node.op_type not in OPERATORS:  # a target's last pass made it, under its name in ONNX
            domain, _, op = node.op_type.rpartition(".")
            proto = self._add(op, operands, results, domain or None, **node.attrs)
        elif OPERATORS[node.op_type].body:
            proto = self._add(self._function(node), operands, results, domain=DOMAIN)
        else:
            proto = self._export(node.op_type, onnx_form(node, self._opset), results)
        if self._notes:
            note = [node.op_type, operands, node.attrs, node.sources, [value.moved for value in node.results]]
            proto.metadata_props.add(key=DOMAIN, value=json.dumps(note))

    def _export(self, op: str, form: OnnxForm, outputs: list[str]) -> NodeProto:
        names = [self._name(entry, f"{outputs[0]}:{index}") for index, entry in enumerate(form.inputs)]
        while not names[-1]:
            names.pop()
        return self._add(form.op or op, names, outputs, **form.attributes)

    def _add(
        self, op: str, inputs: list[str], outputs: list[str], /, domain: str | None = None, **attributes: Any
    ) -> NodeProto:
        node = NodeProto(op_type=op, input=inputs, output=outputs, name=outputs[0], domain=domain)
        for name, value in sorted(attributes.items()):
            if value is not None:
                node.attribute.append(_attribute(name, value))
        self.nodes.append(node)
        return node

    def _name(self, entry: OnnxInput, wish: str) -> str:
        """Returns the name that a node reads an input by. A constant is stored on first use."""
        if entry is None:
            return ""
        if isinstance(entry, Computed):
            return self._export(entry.op, entry.onnx_form, [unique_name(wish, self._taken)]).output[0]
        if not isinstance(entry, Value):
            return self._stored(entry, wish)
        if entry.is_constant and entry not in self._names:
            array, params = entry.array, entry.quant_params
            self._names[entry] = self._quantized(array, params, wish) if params else self._stored(array, wish)
            if self._notes and (code := entry.encoding):
                names = self._param_names(code, wish)
                self.encodings[self._names[entry]] = [code.element, *names, code.blocks, code.dynamic]
        return self._names.get(entry, entry.label)

    def _quantized(self, array: Array, quant_params: QuantParams, wish: str) -> str:
        name = unique_name(wish, self._taken)
        inputs = [self._stored(quant_params.quantize(array), f"{name}:codes"), *self._param_names(quant_params, name)]
        self._add("DequantizeLinear", inputs, [name], self._qdq_domain(quant_params), axis=quant_params.axis)
        return name

    def _qdq_domain(self, params: QuantParams) -> str | None:
        """Returns onnxruntime's own domain for 16-bit types at the opsets that lack them."""
        return _MICROSOFT if params.zero_point.itemsize == 2 and self._opset < _OPSET_WITH_16_BITS else None

    def _param_names(self, params: QuantParams | Encoding, stem: str) -> list[str]:
        return [self._stored(params.scale, f"{stem}:scale"), self._stored(params.zero_point, f"{stem}:zero_point")]

    def _stored(self, array: Array, wish: str) -> str:
        key: object = object()
        if array.dtype == np.int64 and array.size <= _SHARED_ELEMENTS:
            key = array.shape, array.tobytes()
        elif array.ndim > 1 and array.itemsize == 1 and not self._notes:  # tied weights that are quantized
            key = self._matrices.get(array) or self._matrices.add(array, key)
        if key not in self._names:
            self._names[key] = unique_name(wish, self._taken)
            self.constants[self._names[key]] = array
        return self._names[key]

    def _function(self, node: Node) -> str:
        """Returns the name of a function with the node's body. Nodes whose bodies come out equal share one."""
        body = OPERATORS[node.op_type].body
        assert body is not None
        graph = body_graph(body, node.operands, node.attrs)
        scope = _Scope(graph, self._opset, self._functions, notes=False)
        constants = [
            NodeProto(op_type="Constant", output=[name], attribute=[_attribute("value", np.asarray(array))])
            for name, array in scope.constants.items()
        ]
        function = FunctionProto(
            name=node.op_type,
            domain=DOMAIN,
            input=[value.label for value in graph.feeds],
            output=[value.label for value in graph.fetches],
            node=constants + scope.nodes,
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
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    if isinstance(value, str):
        return AttributeProto(name=name, type=AttributeProto.STRING, s=value.encode())
    if isinstance(value, int | np.integer):
        return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
    if isinstance(value, np.ndarray):
        tensor = TensorProto(dims=value.shape, data_type=element_type(value.dtype), raw_data=value.tobytes())
        return AttributeProto(name=name, type=AttributeProto.TENSOR, t=tensor)
    return AttributeProto(name=name, type=AttributeProto.FLOAT, f=float(value))


def _described(value: Value) -> ValueInfoProto:
    return ValueInfoProto(name=value.label, type=_tensor_type(value.dims, value.element))


@lru_cache(maxsize=256)
def _tensor_type(dims: Shape, element: np.dtype[Any]) -> TypeProto:
    sizes = [{"dim_value": size} if size >= 0 else {"dim_param": batch_symbol(size)} for size in dims]
    return TypeProto(tensor_type={"elem_type": element_type(element), "shape": {"dim": sizes}})
