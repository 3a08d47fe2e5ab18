"""Reading the operators of a subgraph. Those that it calls are inlined as they are met."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from itertools import count
from typing import Any

from modelbuild.base import limits
from modelbuild.base.errors import ModelError, require
from modelbuild.base.frozen import frozen
from modelbuild.frontends.dataflow import Faulty, Walk
from modelbuild.frontends.source import SourceNode
from modelbuild.frontends.table import Readers
from modelbuild.frontends.tensorflow.readers.table import Complex
from modelbuild.frontends.tflite import tensors
from modelbuild.frontends.tflite.body import Body
from modelbuild.frontends.tflite.custom_options import custom_options
from modelbuild.graph import Builder, Source, Value, core_type

_MOVES = ("EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")
_TAKES_APART = ("COMPLEX_ABS", "IMAG", "REAL")


@frozen
class Scope:
    """Reads the nodes of one body for a `Walk`."""

    g: Builder
    readers: Readers
    body: Body
    body_at: Callable[[int], Body]
    callers: tuple[SourceNode, ...] = ()
    counter: Iterator[int] = field(default_factory=count)  # of the nodes read, shared by all the scopes of a model
    imaginary: dict[str, Value] = field(default_factory=dict)  # of each complex tensor; the walk holds the real part

    def objection(self, node: SourceNode) -> str | None:
        if node.operator in self.readers:
            is_custom = node.definition.name == "CUSTOM"
            return None if is_custom else self.readers.objection(node.operator, node.definition.options)
        if node.operator.startswith("Flex"):
            return "the operator is TensorFlow's own, which the converter kept since SELECT_TF_OPS allowed it"
        if node.operator in ("READ_VARIABLE", "VAR_HANDLE"):
            return "the variable has no constant initial value, or a loop or a branch is handed it or sees it change"
        return self.readers.objection(node.operator, ())

    def read(self, node: SourceNode, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        if next(self.counter) > limits.MAX_NODES:
            raise ModelError(f"with calls and loops inlined, the model is past the limit of {limits.MAX_NODES:,} nodes")
        if objection := self.objection(node):
            raise ModelError(objection)
        if self.callers:
            self.g.sources = (Source("/".join([*(each.name for each in self.callers), node.name]), node.operator),)
        operands = self.body.with_true_bias(node, operands)
        while operands and operands[-1] is None:
            operands.pop()
        results = self._results(node, operands)
        require(len(results) == len(node.outputs), f"the node has {len(node.outputs)} outputs, expected {len(results)}")
        return [self._held(name, result) for name, result in zip(node.outputs, results, strict=True)]

    def _results(self, node: SourceNode, operands: list[Any]) -> Sequence[Any]:
        operator = node.definition
        options = (
            custom_options(node.operator, operator.custom_options) if operator.name == "CUSTOM" else operator.options
        )
        facts = {
            "call": partial(self._call, node),
            "input_tensors": [self.body.tensors.get(name) for name in node.inputs],
            "output_tensors": [self.body.tensors[name] for name in node.outputs],
        }
        read = partial(self.readers.read, self.g, node.operator, attributes={**options, **facts})
        if self.imaginary.keys().isdisjoint(node.inputs):
            return read(operands)
        require(node.operator in _MOVES + _TAKES_APART, "complex numbers can only be moved, or taken apart")
        real, imaginary, others = operands[0], self.imaginary.get(node.inputs[0]), operands[1:]
        require(self.imaginary.keys().isdisjoint(node.inputs[1:]), "a parameter is complex")
        if node.operator in _MOVES:
            return [Complex(*read([real, *others]), *read([imaginary, *others]))]
        return read([Complex(real, imaginary or real), *others])

    def _held(self, name: str, result: Value | Complex) -> Value:
        """Returns a result as its tensor holds it."""
        tensor = self.body.tensors[name]
        if isinstance(result, Complex):
            require(not self.callers or name not in self.body.output_names, "a subgraph's result is complex")
            self.imaginary[name] = result.imaginary
            return result.real
        expected = core_type(tensors.element(tensor))
        require(result.element == expected, f"the result has type {result.element}, expected {expected}")
        if tensor.type == "FLOAT16" and not result.is_constant:
            self.g.graph.metadata.rounds_to_half = True
        return tensors.rounded(self.g, result, tensor)

    def _call(self, node: SourceNode, index: int, *arguments: Value) -> list[Value]:
        require(len(self.callers) < limits.MAX_NESTING, f"nesting goes past the limit of {limits.MAX_NESTING} levels")
        require(node not in self.callers, "the subgraph calls itself")
        body, sources = self.body_at(index), self.g.sources
        takes = len(body.input_names)
        require(len(arguments) == takes, f"subgraph {index} takes {takes} inputs, but is given {len(arguments)}")
        scope = replace(self, body=body, callers=(*self.callers, node), imaginary={})
        walk = Walk(self.g, scope, dict(zip(body.input_names, arguments, strict=True)), body.stored)
        try:
            return walk.run(body.producers, body.output_names, naming=False)
        except Faulty as inner:
            raise Faulty([replace(fault, node=f"{node.name}/{fault.node}") for fault in inner.faults]) from None
        finally:
            self.g.sources = sources
