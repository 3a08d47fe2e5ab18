"""An ONNX file as a source model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from modelbuild.base import limits
from modelbuild.base.errors import ModelError
from modelbuild.formats.onnx import container
from modelbuild.formats.onnx.messages import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto
from modelbuild.formats.protobuf import wire
from modelbuild.frontends.dataflow import Walk
from modelbuild.frontends.onnx.bodies import GraphBody, qualified, standard_opset
from modelbuild.frontends.onnx.parameters import parameters
from modelbuild.frontends.onnx.readers import reads
from modelbuild.frontends.onnx.scope import Dialect, Scope
from modelbuild.frontends.onnx.tensors import Storage, type_name
from modelbuild.frontends.source import Declared, Feeds, Outline
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Value

OLDEST_OPSET = 7
_OPSET_OF_OLDEST_ONNX = 23  # the newest that onnx 1.18 defines


class OnnxModel:
    lists_outputs = True

    def __init__(self, proto: ModelProto, payloads: Mapping[int, memoryview], path: Path, dialect: Dialect) -> None:
        self._proto, self._dialect, self._storage = proto, dialect, Storage(path)
        self._payloads = {proto.graph.initializer[index].name: payload for index, payload in payloads.items()}
        self._body = GraphBody.of_graph(proto.graph)
        self._ports = {port.name: port for port in proto.graph.input}
        self._tensors = dict.fromkeys([*self._body.inputs, *self._body.initializers, *self._body.producers])

    def tensors(self) -> Sequence[str]:
        return list(self._tensors)

    def find(self, name: str) -> str | None:
        return name if name in self._tensors else None

    def declared(self, tensor: str) -> Declared:
        if tensor in self._ports:
            return _declared(self._ports[tensor].type)
        if isinstance(stored := self._body.initializers.get(tensor), TensorProto):
            return Declared(tuple(stored.dims), type_name(stored.data_type))
        if kind := self._inferred.get(tensor):
            return Declared(element=type_name(kind.tensor_type.elem_type))  # recorded shapes are often stale
        return Declared()

    def inputs(self) -> Sequence[str]:
        return self._body.inputs

    def outputs(self) -> Sequence[str]:
        return self._body.outputs

    def loose_constants(self) -> Sequence[str]:
        """Returns the constant outputs, which ML-Agents may pass through an Identity."""
        return [name for name in self._body.outputs if self._is_constant(name)]

    def outline(self) -> Outline:
        return Outline(dict.fromkeys(self._body.producers.values()), parameters(self._proto), self._recorded)

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        self._check_opset()
        g.graph.metadata.rounds_to_half = _rounds_to_half(self._proto.graph)
        functions = {(entry.domain, entry.name, entry.overload): entry for entry in self._proto.functions}
        opset = standard_opset(self._proto.opset_import) or OLDEST_OPSET
        g.graph.metadata.source_opset = opset
        scope = Scope(g, self._dialect, self._storage, functions, opset)
        return Walk(g, scope, feeds, self._stored).run(self._body.producers, outputs)

    def _check_opset(self) -> None:
        opset = standard_opset(self._proto.opset_import) or OLDEST_OPSET
        if OLDEST_OPSET <= opset <= _OPSET_OF_OLDEST_ONNX:
            return
        from onnx import defs

        newest = defs.onnx_opset_version()
        if not OLDEST_OPSET <= opset <= newest:
            raise ModelError(
                f"the model uses opset {opset}, but only {OLDEST_OPSET} to {newest} can be read. "
                "Export it at one of those, or convert it with onnx.version_converter."
            )

    def _recorded(self, tensor: str) -> Declared:
        listed = next((port for port in self._proto.graph.output if port.name == tensor), None)
        if listed and listed.type.tensor_type.HasField("shape"):  # which spares inferring all the others
            return _declared(listed.type)
        return _declared(self._inferred[tensor]) if tensor in self._inferred else self.declared(tensor)

    def _stored(self, tensor: str) -> Value | None:
        stored = self._body.initializers.get(tensor)
        return None if stored is None else self._storage.constant(stored, self._payloads.get(tensor))

    def _is_constant(self, tensor: str) -> bool:
        node = self._body.producers.get(tensor)
        if node and node.operator == "Identity" and node.inputs:
            tensor, node = node.inputs[0], self._body.producers.get(node.inputs[0])
        return node.operator == "Constant" if node else tensor in self._body.initializers

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        import onnx

        try:
            graph = onnx.shape_inference.infer_shapes(self._proto).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            graph = self._proto.graph
        known = [port for port in (*graph.value_info, *graph.output) if port.type.tensor_type.elem_type]
        return {port.name: port.type for port in known}


def read_proto(path: Path) -> tuple[ModelProto, Mapping[int, memoryview]]:
    """Returns the model without its large weights, and those weights by their initializer's index."""
    try:
        proto, payloads = container.split(wire.mapped(path))
    except wire.WireError as error:
        raise ModelError(f"{error}. Export or fetch it again.") from error
    if len(proto.graph.node) > limits.MAX_NODES:
        raise ModelError(f"the model has {len(proto.graph.node):,} nodes, past the limit of {limits.MAX_NODES:,}.")
    wire.require_text(*(entry.domain for entry in proto.opset_import))
    return proto, payloads


def open_model(sources: Sequence[Path], custom: Readers) -> OnnxModel:
    (path,) = sources
    proto, payloads = read_proto(path)
    if not proto.opset_import:
        raise ModelError("the model names no opset, so it is truncated or older than ONNX 1.0. Export it again.")

    def key(node: NodeProto) -> str:
        """Returns a node's name in the table. A user's reader may leave out the domain."""
        name = qualified(node)
        return node.op_type if name not in custom and node.op_type in custom else name

    return OnnxModel(proto, payloads, path, Dialect(reads.extended(custom), key))


def _rounds_to_half(graph: GraphProto) -> bool:
    types = [port.type.tensor_type.elem_type for port in graph.input]
    types += [entry.i for node in graph.node if node.op_type == "Cast" for entry in node.attribute]
    return TensorProto.FLOAT16 in types


def _declared(kind: TypeProto) -> Declared:
    if not kind.HasField("tensor_type"):
        return Declared(element=(kind.WhichOneof("value") or "untyped").removesuffix("_type"))
    tensor = kind.tensor_type
    if not tensor.HasField("shape"):
        return Declared(None, type_name(tensor.elem_type))
    # Exporters write -1, 0, "?" and one word over and over for sizes that are unknown and unrelated.
    symbols = [str(dim.dim_param) for dim in tensor.shape.dim]
    dims = [
        dim.dim_value if dim.dim_value > 0 else symbol if symbols.count(symbol) == 1 and symbol.strip("?") else None
        for dim, symbol in zip(tensor.shape.dim, symbols, strict=True)
    ]
    return Declared(tuple(dims), type_name(tensor.elem_type))
