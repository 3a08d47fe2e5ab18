"""Caffe's LSTM and RNN, on `[steps, streams, ...]`. The second bottom is 0 where a stream starts a new sequence."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.caffe.readers.table import learnt, reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import broadcast_to, cut, dense, flatten, split_evenly, stack, unsqueeze, unstack
from modelbuild.graph.shapes import shown


class _Layer(NamedTuple):
    """Holds what both layers start from. Any static input is joined to `x`, and its weight to `weight`."""

    x: Value  # [steps, streams, features]
    continues: Value  # [steps, streams, 1]
    states: list[Value]  # each [streams, size]
    weight: Value
    bias: Value
    recurrence: Value
    others: list[Value]


@reads("LSTM")
def lstm(
    g: Builder, x: Value, cont: Value, *rest: Value, num_output: int, expose_hidden: bool = False, blob_count: int
) -> list[Value]:
    layer = _layer(g, x, cont, rest, blob_count, num_output, expose_hidden, gates=4, states=2)

    def reordered(gates: Value) -> Value:
        admit, keep, emit, candidate = split_evenly(g, gates, 0, 4)
        return g.Concat(admit, emit, keep, candidate, axis=0)

    weight, bias, recurrence = map(reordered, (layer.weight, layer.bias, layer.recurrence))
    if cont.is_constant and (cont.array[1:] == 1).all():  # one sequence, which targets may run as one operator
        first = [g.Mul(state, cut(g, layer.continues, 0, 0, 1)) for state in layer.states]
        biases = g.Concat(bias, np.zeros(bias.dims), axis=0)
        y, *last = g.apply("LSTM", layer.x, *(unsqueeze(g, part, [0]) for part in (weight, recurrence, biases)), *first)
        return [g.Reshape(y, shape=(*x.dims[:2], num_output)), *last * expose_hidden]
    outputs, last, joined = [], layer.states, g.Concat(weight, recurrence, axis=1)
    for frame, continues in zip(unstack(g, layer.x, 0), unstack(g, layer.continues, 0), strict=True):
        last = list(g.apply("LSTMCell", frame, *(g.Mul(state, continues) for state in last), joined, bias))
        outputs.append(last[0])
    return [stack(g, outputs, 0), *(unsqueeze(g, state, [0]) for state in last * expose_hidden)]


@reads("RNN")
def rnn(
    g: Builder, x: Value, cont: Value, *rest: Value, num_output: int, expose_hidden: bool = False, blob_count: int
) -> list[Value]:
    """Runs a tanh recurrence, whose states pass through one more dense layer and tanh."""
    output_shapes = [(num_output, num_output), (num_output,)]
    layer = _layer(g, x, cont, rest, blob_count, num_output, expose_hidden, *output_shapes, gates=1, states=1)
    hidden, fed = layer.states, dense(g, layer.x, layer.weight, layer.bias)
    for frame, continues in zip(unstack(g, fed, 0), unstack(g, layer.continues, 0), strict=True):
        hidden.append(g.Tanh(g.Add(frame, dense(g, g.Mul(hidden[-1], continues), layer.recurrence))))
    y = g.Tanh(dense(g, stack(g, hidden[1:], 0), *layer.others))
    return [y, unsqueeze(g, hidden[-1], [0])] if expose_hidden else [y]


def _layer(
    g: Builder,
    x: Value,
    cont: Value,
    rest: Sequence[Value],
    blob_count: int,
    size: int,
    expose_hidden: bool,
    *other_shapes: Sequence[int],
    gates: int,
    states: int,
) -> _Layer:
    """Sorts out the operands after `cont`: a static input if any, the states if they are exposed, and the blobs."""
    require(x.rank >= 2 and cont.dims == x.dims[:2], f"cont has shape {shown(cont.dims)}, expected {shown(x.dims[:2])}")
    steps, streams = cont.dims
    bottoms, blobs = rest[: len(rest) - blob_count], rest[len(rest) - blob_count :]
    static_count = len(bottoms) - states * expose_hidden
    least = 2 + states * expose_hidden
    require(static_count in (0, 1), f"the layer has {2 + len(bottoms)} bottoms, expected {least} or {least + 1}")
    x = g.Reshape(x, shape=(steps, streams, math.prod(x.dims[2:])))
    statics, rows = [flatten(g, static) for static in bottoms[:static_count]], gates * size
    static_shapes = [(rows, static.dims[1]) for static in statics]
    weight, bias, *more = learnt(g, blobs, (rows, x.dims[2]), (rows,), *static_shapes, (rows, size), *other_shapes)
    given = [g.Reshape(state, shape=(streams, size)) for state in bottoms[static_count:]]
    return _Layer(
        x=g.Concat(x, *(broadcast_to(g, static, (steps, *static.dims)) for static in statics), axis=2),
        continues=unsqueeze(g, cont, [2]),
        states=given or [broadcast_to(g, g.constant(0.0), (streams, size))] * states,
        weight=g.Concat(weight, *more[:static_count], axis=1),
        bias=bias,
        recurrence=more[static_count],
        others=more[static_count + 1 :],
    )
