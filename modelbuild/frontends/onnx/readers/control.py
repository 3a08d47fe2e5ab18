"""Control flow, resolved while the model is read: a branch is chosen, and a loop is unrolled."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from modelbuild.base.errors import require
from modelbuild.base.limits import MAX_ITERATIONS, MAX_NODES
from modelbuild.frontends.branches import either
from modelbuild.frontends.onnx.readers.table import SubgraphCall, number, reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import check_iterations, stack, unstack
from modelbuild.graph.shapes import Ints


@reads("If")
def if_(g: Builder, condition: Value, *, then_branch: SubgraphCall, else_branch: SubgraphCall) -> Sequence[Value]:
    return either(g, condition, then_branch, else_branch)


@reads("Loop")
def loop(
    g: Builder, count: Value | None = None, condition: Value | None = None, *carried: Value, body: SubgraphCall
) -> Sequence[Value]:
    unknown = "the number of iterations depends on the model's inputs, so the loop cannot be unrolled"
    require(count is None or count.is_constant, unknown)
    going, rows = g.constant(True) if condition is None else condition, list[Sequence[Value]]()
    growth = MAX_NODES  # the fewest nodes that an iteration has added; the first may add more than the others
    while count is None or len(rows) < number(count):
        require(condition is None or going.is_constant, unknown)
        if condition is not None and not number(going):
            break
        require(len(rows) < MAX_ITERATIONS, f"the loop runs past the limit of {MAX_ITERATIONS:,} iterations")
        earlier, size = going, len(g.graph)
        going, *results = body(g.constant(len(rows), np.int64), going, *carried)
        if count is not None and (condition is None or going is earlier):  # only the count can end it
            growth = min(growth, len(g.graph) - size)
            check_iterations(int(number(count)), growth if rows else 0)
        rows.append(results[len(carried) :])
        carried = tuple(results[: len(carried)])
    return [*carried, *(stack(g, column, 0) for column in zip(*rows, strict=True))]


@reads("Scan")
def scan(
    g: Builder,
    *operands: Value,
    body: SubgraphCall,
    num_scan_inputs: int,
    scan_input_axes: Ints = None,
    scan_input_directions: Ints = None,
    scan_output_axes: Ints = None,
    scan_output_directions: Ints = None,
    directions: Ints = None,
    opset: int,
) -> Sequence[Value]:
    if opset < 9:  # the sequences' lengths come first, and every other operand starts with a batch
        require(operands[0] is None, "sequence_lens is not supported. Export at opset 9 or later")
        again = partial(scan, g, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, opset=9)
        runs = [again(*entry) for entry in zip(*(unstack(g, x, 0) for x in operands[1:]), strict=True)]
        return [stack(g, column, 0) for column in zip(*runs, strict=True)]
    carried, scanned = list(operands[:-num_scan_inputs]), operands[-num_scan_inputs:]
    columns = [
        unstack(g, x, _entry(scan_input_axes, index))[:: -1 if _entry(scan_input_directions, index) else 1]
        for index, x in enumerate(scanned)
    ]
    rows: list[Sequence[Value]] = []
    for frames in zip(*columns, strict=True):
        size = len(g.graph)
        results = body(*carried, *frames)
        if len(rows) == 1:  # the first step may differ, since its state is often constant
            check_iterations(len(columns[0]), len(g.graph) - size)
        rows.append(results[len(carried) :])
        carried = results[: len(carried)]
    return carried + [
        stack(g, column[:: -1 if _entry(scan_output_directions, index) else 1], _entry(scan_output_axes, index))
        for index, column in enumerate(zip(*rows, strict=True))
    ]


def _entry(entries: Ints, index: int) -> int:
    return entries[index] if entries else 0
