"""Reading the nodes of a graph, a subgraph or a function. Calls are inlined as they are met."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import count
from typing import Any

from modelbuild.base import limits
from modelbuild.base.errors import ModelError, listing, require
from modelbuild.base.frozen import frozen
from modelbuild.formats.onnx.messages import AttributeProto, FunctionProto, NodeProto
from modelbuild.frontends.dataflow import Faulty, Walk
from modelbuild.frontends.onnx.bodies import GraphBody, qualified, standard_opset
from modelbuild.frontends.onnx.functions import standard_function, standard_schema
from modelbuild.frontends.onnx.readers.sequences import check_sequences
from modelbuild.frontends.onnx.tensors import Storage
from modelbuild.frontends.source import SourceNode
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Source, Value

# A slice copies a repeated field in one call, several times faster than iterating over it.
_PLAIN: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.STRING: lambda attribute: attribute.s.decode(errors="replace"),
    AttributeProto.FLOATS: lambda attribute: tuple(attribute.floats[:]),
    AttributeProto.INTS: lambda attribute: tuple(attribute.ints[:]),
    AttributeProto.STRINGS: lambda attribute: tuple(text.decode(errors="replace") for text in attribute.strings),
}


@frozen
class Dialect:
    """Describes what the operators of a model mean."""

    readers: Readers
    key: Callable[[NodeProto], str] = qualified  # a node's name in `readers`


@frozen
class Scope:
    """Reads the nodes of one body for a `Walk`."""

    g: Builder
    dialect: Dialect
    storage: Storage
    functions: Mapping[tuple[str, str, str], FunctionProto]
    opset: int
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # the attributes of the call
    callers: tuple[SourceNode, ...] = ()
    blamed: Source | None = None  # inside one of ONNX's definitions, of which the user has never heard
    counter: Iterator[int] = field(default_factory=count)  # of the nodes read, shared by all the scopes of a model

    def objection(self, node: SourceNode) -> str | None:
        proto, readers = node.definition, self.dialect.readers
        key = self.dialect.key(proto)
        if function := self._function(proto):
            unknown = [str(inner.op_type) for inner in function.node if not self._is_known(inner)]
            return f"the function holds {listing(dict.fromkeys(unknown))}, which is not supported" if unknown else None
        if key not in readers and standard_schema(proto, self.opset):
            return None
        return readers.objection(key, [attribute.name for attribute in proto.attribute])

    def read(self, node: SourceNode, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        if next(self.counter) > limits.MAX_NODES:
            raise ModelError(f"with calls and loops inlined, the model is past the limit of {limits.MAX_NODES:,} nodes")
        proto, key = node.definition, self.dialect.key(node.definition)
        if self.callers:
            self.g.sources = (self.blamed or Source(self._path(node.name), node.operator),)
        own = operands[: len(proto.input)]
        attributes = self._attributes(proto)
        if function := self._function(proto):
            return self._call(node, function, attributes, own, self.blamed)
        if key not in self.dialect.readers and (schema := standard_schema(proto, self.opset)):
            self.dialect.readers.check_padding(key, own)
            definition = standard_function(schema, proto, list(attributes.values()), own)
            try:
                return self._call(node, definition, attributes, own, self.g.sources[0])
            except Faulty as inner:
                raise ModelError(f"in its {inner.faults[0].operator}, {inner}") from None
        check_sequences(key, own)
        captured = dict(zip(node.inputs[len(own) :], operands[len(own) :], strict=True))
        keywords = {name: self._decoded(node, attribute, captured) for name, attribute in attributes.items()}
        output_count = max(index for index, name in enumerate(node.outputs, 1) if name)
        while own and own[-1] is None:
            own = own[:-1]
        needed = [bool(name) and name not in node.unread for name in node.outputs]
        facts = {"opset": self.opset, "output_count": output_count, "outputs_needed": needed}
        return self.dialect.readers.read(self.g, key, own, facts | keywords)

    def _is_known(self, proto: NodeProto) -> bool:
        key = self.dialect.key(proto)
        return key in self.dialect.readers or bool(self._function(proto) or standard_schema(proto, self.opset))

    def _function(self, proto: NodeProto) -> FunctionProto | None:
        if not self.functions or self.dialect.key(proto) in self.dialect.readers:
            return None
        return self.functions.get((proto.domain, proto.op_type, proto.overload))

    def _attributes(self, proto: NodeProto) -> dict[str, AttributeProto]:
        """Returns a node's attributes, with those that refer to the call's filled in."""
        attributes = {}
        for attribute in proto.attribute[:]:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = filled = AttributeProto()
                filled.CopyFrom(self.arguments[attribute.ref_attr_name])
                filled.name = attribute.name
        return attributes

    def _decoded(self, node: SourceNode, attribute: AttributeProto, captured: Mapping[str, Value | None]) -> Any:
        """Decodes an attribute. A tensor becomes a constant, and a subgraph a function from inputs to outputs."""
        if attribute.type in _PLAIN:
            return _PLAIN[attribute.type](attribute)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self.storage.constant(attribute.t if attribute.HasField("t") else attribute.sparse_tensor)
        require(attribute.type == AttributeProto.GRAPH, f"attribute {attribute.name!r} has an unsupported type")
        body = GraphBody.of_graph(attribute.g)

        def subgraph(*arguments: Value) -> list[Value]:
            takes = len(body.inputs)
            require(len(arguments) == takes, f"{attribute.name} takes {takes} inputs, expected {len(arguments)}")
            return self._inside(node, body, {**captured, **dict(zip(body.inputs, arguments, strict=True))})

        return subgraph

    def _call(
        self,
        node: SourceNode,
        function: FunctionProto,
        attributes: Mapping[str, AttributeProto],
        operands: Sequence[Value | None],
        blamed: Source | None,
    ) -> list[Value | None]:
        most = len(function.input)
        require(len(operands) <= most, f"the call has {len(operands)} inputs, expected at most {most}")
        defaults = {default.name: default for default in function.attribute_proto if default.name}
        opset = standard_opset(function.opset_import) or self.opset
        given = dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False))
        body = GraphBody.of_function(function, absent={name for name, value in given.items() if value is None})
        scope = replace(self, opset=opset, arguments={**defaults, **attributes}, blamed=blamed)
        wanted = tuple(inner for inner, outer in zip(body.outputs, node.outputs, strict=False) if outer)
        results = iter(scope._inside(node, replace(body, outputs=wanted), given))
        return [next(results, None) if outer else None for outer in node.outputs]

    def _inside(self, node: SourceNode, body: GraphBody, given: Mapping[str, Value | None]) -> list[Value]:
        require(len(self.callers) < limits.MAX_NESTING, f"nesting goes past the limit of {limits.MAX_NESTING} levels")
        require(all(caller.definition != node.definition for caller in self.callers), "the function calls itself")

        def stored(tensor: str) -> Value | None:
            return self.storage.constant(body.initializers[tensor]) if tensor in body.initializers else None

        scope, sources = replace(self, callers=(*self.callers, node)), self.g.sources
        feeds = {name: value for name, value in given.items() if value is not None}
        try:
            return Walk(self.g, scope, feeds, stored).run(body.producers, body.outputs, naming=False)
        except Faulty as inner:
            raise Faulty([replace(fault, node=f"{node.name}/{fault.node}") for fault in inner.faults]) from None
        finally:
            self.g.sources = sources

    def _path(self, name: str) -> str:
        return "/".join([*(caller.name for caller in self.callers), name])
