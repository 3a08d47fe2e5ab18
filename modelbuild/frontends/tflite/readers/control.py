"""Calls, branches and loops, which are all inlined."""

from collections.abc import Sequence

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.frontends.branches import either
from modelbuild.frontends.table import number
from modelbuild.frontends.tflite.readers.table import Call, reads
from modelbuild.graph import Builder, Value, decompositions


@reads("STABLEHLO_COMPOSITE")
def composite(
    g: Builder,
    *operands: Value,
    call: Call,
    decomposition_subgraph_index: int,
    name: str,
    version: int,
    composite_attributes: Array,
    composite_attributes_format: int,
) -> Sequence[Value]:
    """Inlines the subgraph that defines the result. The other options only help a delegate to replace it."""
    return call(decomposition_subgraph_index, *operands)


@reads("IF")
def if_(
    g: Builder, condition: Value, *operands: Value, call: Call, then_subgraph_index: int, else_subgraph_index: int
) -> Sequence[Value]:
    return either(
        g, condition, lambda: call(then_subgraph_index, *operands), lambda: call(else_subgraph_index, *operands)
    )


@reads("WHILE")
def while_(
    g: Builder, *carried: Value, call: Call, cond_subgraph_index: int, body_subgraph_index: int
) -> Sequence[Value]:
    values: Sequence[Value] = carried
    iterations = 0
    while True:
        (going,) = call(cond_subgraph_index, *values)
        require(going.is_constant, "the number of iterations depends on the model's inputs, so it cannot be unrolled")
        if not number(going):
            return values
        decompositions.check_iterations(iterations := iterations + 1)
        values = call(body_subgraph_index, *values)
