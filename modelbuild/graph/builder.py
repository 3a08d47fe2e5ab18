"""The one way to make nodes: each is checked, typed, folded if its operands are constant, and put in canonical form."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from modelbuild.base import limits
from modelbuild.base.arrays import Array, DeferredArray, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.graph import folding
from modelbuild.graph.encoded_folding import encoding_after
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, integers, permuted, shown
from modelbuild.graph.structure import Graph, Node, Source, Value
from modelbuild.graph.table import CANONICALIZERS, FLOAT, OPERATORS, OperatorKind, Signature

Operand: TypeAlias = Value | ArrayLike


class Builder:
    """Adds nodes to a graph: `g.Relu(x)`, or `g.apply("Split", x, axis=1, sizes=[2, 2])` for several results.

    An array among the operands becomes a constant, and a bare number takes the type of the tensor beside it. What is
    malformed raises `ModelError` with the reason alone; the caller knows which source node to blame.
    """

    def __init__(self, graph: Graph | None = None, *, after: Node | None = None) -> None:
        self.graph = Graph() if graph is None else graph
        self.sources: tuple[Source, ...] = after.sources if after is not None else ()  # what new nodes remember
        self.made: list[Node] = []
        self._after = after
        self._port_names: set[str] = set()  # so that making every layer an output takes linear time

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if op not in OPERATORS:
            raise AttributeError(f"{op} is not a core operator")

        def make(g: Builder, /, *operands: Operand, **attrs: Any) -> Value:
            (result,) = g._applied(op, operands, attrs)
            return result

        setattr(Builder, op, make)  # an ordinary method from now on, which is found several times as fast
        return partial(make, self)

    def apply(self, op: str, /, *operands: Operand, **attrs: Any) -> Sequence[Value]:
        return self._applied(op, operands, attrs)

    def _applied(self, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> Sequence[Value]:
        values = self._values(op, operands)
        signature = self._signature(op, values, attrs)
        if all(map(_is_known, values)):
            if op in folding.FOLDABLE:
                # Remembered, so that what each step of an unrolled loop derives from one weight is stored once.
                key = (op, *signature.attrs.values(), *(value.identity for value in values[1:]))
                if key not in values[0].derived:
                    values[0].derived[key] = _folded(op, values, signature)
                return values[0].derived[key]
            if (body := OPERATORS[op].body) and not self.graph.channels_last:
                return as_values(body(self, *values, **signature.attrs))
        if 0 in signature.results[0][0] and all(0 in dims for dims, _ in signature.results):
            return [self.constant(np.zeros(np.abs(dims), element)) for dims, element in signature.results]
        for value in values:
            if value.by_batch:
                raise ModelError("the node computes with the size of the dynamic batch")
        if op in CANONICALIZERS and (simpler := CANONICALIZERS[op](self, *values, **signature.attrs)) is not None:
            return as_values(simpler)
        return self.insert(op, values, signature).results

    def repeat(self, node: Node, *operands: Operand, **changes: Any) -> Sequence[Value]:
        """Applies a node's operator again, to other operands or with other attributes."""
        return self._applied(node.op_type, operands, {**node.attrs, **changes})

    @property
    def replacing(self) -> Node:
        """Returns the node that a rule or a rewrite is replacing."""
        assert self._after is not None
        return self._after

    def again(self, *operands: Operand, **changes: Any) -> Value:
        """Calls `repeat` on the node being replaced, which has one result."""
        (result,) = self.repeat(self.replacing, *operands, **changes)
        return result

    def restore(self, op: str, operands: list[Value], attrs: Mapping[str, Any]) -> Node:
        """Adds a node exactly as it is given, neither folded nor canonicalized."""
        return self.insert(op, operands, self._signature(op, operands, attrs))

    @staticmethod
    def constant(
        content: ArrayLike,
        element: DTypeLike | None = None,
        *,
        quant_params: QuantParams | None = None,
        encoding: Encoding | None = None,
    ) -> Value:
        """Makes a constant. Floats become float32, and an array of the right type is not copied."""
        array = np.asarray(content, element)
        if (kind := array.dtype.kind) not in "fiub":
            raise ModelError(f"the core graph has no {array.dtype} tensors")
        if kind == "f" and array.dtype != FLOAT:
            if array.dtype == np.float16 and array.ndim > 1:
                encoding = Encoding.of("float16", array.shape)
            with np.errstate(over="ignore"):
                array = array.astype(FLOAT)
        value = Value(array.shape, array.dtype)
        value.content, value.quant_params, value.encoding = array, quant_params, encoding
        return value

    @staticmethod
    def deferred(dims: Shape, compute: Callable[[], Array], *, encoding: Encoding | None = None) -> Value:
        """Makes a float constant that is computed only when a pass reads it, or else as its file is written."""
        value = Value(dims, FLOAT)
        value.content, value.encoding = DeferredArray(dims, FLOAT, compute), encoding
        return value

    @staticmethod
    def decoded(stored: Array, encoding: Encoding) -> Value:
        """Makes a float constant of the values that a source stored narrow."""
        return Builder.constant(encoding.decode(stored), encoding=encoding)

    def input(self, name: str, dims: Sequence[int], element: DTypeLike = FLOAT) -> Value:
        value = Value(integers(dims), np.dtype(element), name)
        _check_size(value.dims)
        self.graph.reserve_name(name)
        self.graph.feeds.append(value)
        return value

    def name(self, value: Value, name: str) -> Value:
        """Records that a value is the source model's tensor `name`, unless it already stands for another."""
        if value.producer is not None and value.is_anonymous and not value.is_graph_output():
            self.graph.reserve_name(name)
            value.name = name
        return value

    def output(self, value: Value, name: str) -> Value:
        """Makes a value the graph's next output. An input can be one as it is, under its own name."""
        if value.producer is None and value.name == name and not value.is_graph_output():
            self.graph.add_output(value)
            return value
        if len(self._port_names) != len(self.graph.feeds) + len(self.graph.fetches):
            self._port_names = {port.label for port in (*self.graph.feeds, *self.graph.fetches)}
        taken = name in self._port_names
        require(not taken, f"{name!r} cannot be an output, since it is already an input or an output")
        output = self._distinct(value)
        output.name, output.moved = name, None
        self.graph.reserve_name(name)
        self.graph.add_output(output)
        self._port_names.add(name)
        return output

    def replace(self, old: Value, new: Value) -> None:
        """Makes the consumers of `old` read `new`, which inherits its name unless it has a better one."""
        if old.is_graph_output():
            new = self._distinct(new)
        if new.producer is not None and not new.is_graph_output() and (new.is_anonymous or old.is_graph_output()):
            new.stand_for(old)
        self.graph.replace(old, new)

    def finish(self) -> Graph:
        """Returns the graph, without the nodes that no output needs."""
        self.graph.prune()
        return self.graph

    def _distinct(self, value: Value) -> Value:
        """Returns the value, or a copy where it could not take an output's name."""
        require(not value.by_batch, "an output is the size of the dynamic batch")
        if value.producer is not None and not value.is_graph_output():
            return value
        return self.restore("Identity", [value], {}).result

    def _values(self, op: str, operands: Sequence[Operand]) -> list[Value]:
        if len(values := [operand for operand in operands if isinstance(operand, Value)]) == len(operands):
            return values
        data = operands[1:] if op == "Where" else () if op == "Gather" else operands
        beside = next((operand.element for operand in data if isinstance(operand, Value)), None)
        return [
            operand
            if isinstance(operand, Value)
            else self.constant(operand, beside if type(operand) in (int, float) else None)
            for operand in operands
        ]

    def _signature(self, op: str, values: list[Value], attrs: Mapping[str, Any]) -> Signature:
        operator = OPERATORS[op]
        if operator.kind is OperatorKind.SPATIAL and self.graph.channels_last:
            image = Value(permuted(values[0].dims, TO_CHANNELS_FIRST), values[0].element)
            results, attrs = operator.signature(image, *values[1:], **attrs)
            return Signature([(permuted(dims, TO_CHANNELS_LAST), element) for dims, element in results], attrs)
        return operator.signature(*values, **attrs)

    def insert(self, op: str, values: list[Value], signature: Signature) -> Node:
        """Adds a node unchecked. A target's last pass may add its format's own operators in this way."""
        stem = self.sources[-1].name if self.sources else op
        results = []
        for dims, element in signature.results:
            results.append(Value(dims, element, self.graph.fresh_name(stem)))
            _check_size(dims)
        node = Node(op, values, results, signature.attrs, self.sources)
        if self._after is None:
            self.graph.append(node)
        else:
            self.graph.insert_after(self.made[-1] if self.made else self._after, node)
        self.made.append(node)
        if len(self.graph) > limits.MAX_NODES:
            raise ModelError(f"the graph grows past the limit of {limits.MAX_NODES:,} nodes")
        return node


def as_values(results: Value | Sequence[Value]) -> Sequence[Value]:
    return [results] if isinstance(results, Value) else results


def check_folded_size(dims: Shape, element: np.dtype[Any]) -> None:
    if math.prod(dims) * element.itemsize > limits.MAX_FOLDED_BYTES:
        raise ModelError(f"a constant of {shown(dims)} is past the limit of {limits.MAX_FOLDED_BYTES >> 20} MiB")


def _is_known(value: Value) -> bool:
    """Tells whether a value is known at build time."""
    return value.content is not None or bool(value.by_batch)


@lru_cache(maxsize=1024)
def _check_size(dims: Shape) -> None:
    if abs(math.prod(dims)) > limits.MAX_TENSOR_ELEMENTS:
        raise ModelError(f"a tensor of {shown(dims)} is past the limit of {limits.MAX_TENSOR_ELEMENTS:,} elements")
    require(sum(size < 0 for size in dims) <= 1, "two axes of a tensor would be the dynamic batch")


def _folded(op: str, values: list[Value], signature: Signature) -> list[Value]:
    for dims, element in signature.results:
        if math.prod(dims) > values[0].size:
            check_folded_size(dims, element)

    def evaluate(arrays: list[Array]) -> list[Value]:
        results = zip(folding.evaluate(op, arrays, signature.attrs), signature.results, strict=True)
        quant_params = folding.params_after(op, values[0], signature.attrs)
        with np.errstate(all="ignore"):
            return [Builder.constant(array, element, quant_params=quant_params) for array, (_, element) in results]

    probes = max(len(value.by_batch or ()) for value in values)
    if not probes:
        results = evaluate([value.array for value in values])
        for index, result in enumerate(results):
            result.encoding = encoding_after(op, values, signature.attrs, result, index)
        return results
    runs = [evaluate([value.by_batch[i] if value.by_batch else value.array for value in values]) for i in range(probes)]
    return [varying([result.array for result in results]) for results in zip(*runs, strict=True)]


def varying(by_batch: Sequence[Array]) -> Value:
    """Returns a value known at build time for each of several batch sizes. It is a constant if they all agree."""
    value = Builder.constant(by_batch[0])
    if any(not np.array_equal(array, by_batch[0]) for array in by_batch):
        value.content, value.by_batch = None, tuple(by_batch)
    return value
