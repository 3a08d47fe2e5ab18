"""Sequences and optional tensors. They exist only while the model is read, so their lengths must be known then."""

from collections.abc import Iterable, Sequence

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers.table import ints, number, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import fixed_size, normal_axis

_CARRIERS = ("Identity", "Loop", "OptionalGetElement", "OptionalHasElement")


class Listed(Value):
    """Represents a sequence, which passes between nodes as an empty tensor would."""

    def __init__(self, members: Iterable[Value]) -> None:
        super().__init__((0,), np.dtype(object))
        self.members = tuple(members)


def check_sequences(op: str, operands: Sequence[Value | None]) -> None:
    if any(isinstance(operand, Listed) for operand in operands):
        require("Sequence" in op or op in _CARRIERS, "an input is a sequence, expected a tensor")


@reads("SequenceEmpty")
def empty(g: Builder, *, dtype: int = 1) -> Value:
    return Listed([])


@reads("SequenceConstruct")
def construct(g: Builder, *members: Value) -> Value:
    return Listed(members)


@reads("SplitToSequence")
def split(g: Builder, x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    if lengths is None and not keepdims:
        return Listed(decompositions.unstack(g, x, axis))
    if lengths is not None and lengths.rank:
        return Listed(g.apply("Split", x, axis=axis, sizes=ints(lengths)))
    whole, share = fixed_size(x.dims, normal_axis(axis, x.rank)), 1 if lengths is None else number(lengths)
    decompositions.check_iterations(whole // share)
    return Listed(g.apply("Split", x, axis=axis, sizes=[min(share, whole - at) for at in range(0, whole, share)]))


@reads("SequenceAt")
def at(g: Builder, sequence: Listed, position: Value) -> Value:
    return sequence.members[int(number(position))]


@reads("SequenceLength")
def length(g: Builder, sequence: Listed) -> Value:
    return g.constant(len(sequence.members), np.int64)


@reads("SequenceInsert")
def insert(g: Builder, sequence: Listed, member: Value, position: Value | None = None) -> Value:
    members = list(sequence.members)
    members.insert(len(members) if position is None else number(position), member)
    return Listed(members)


@reads("SequenceErase")
def erase(g: Builder, sequence: Listed, position: Value | None = None) -> Value:
    members = list(sequence.members)
    del members[-1 if position is None else number(position)]
    return Listed(members)


@reads("ConcatFromSequence")
def concat(g: Builder, sequence: Listed, *, axis: int, new_axis: int = 0) -> Value:
    return decompositions.stack(g, sequence.members, axis) if new_axis else g.Concat(*sequence.members, axis=axis)


@reads("OptionalGetElement")
def optional_element(g: Builder, x: Value) -> Value:
    return x


@reads("OptionalHasElement")
def is_given(g: Builder, x: Value | None = None) -> Value:
    return g.constant(x is not None)
