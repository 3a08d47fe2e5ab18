"""Composites that several source formats need."""

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.graph import decompositions
from modelbuild.graph.builder import Builder
from modelbuild.graph.composite import composite
from modelbuild.graph.recurrence import lstm_states
from modelbuild.graph.shapes import shown, with_size
from modelbuild.graph.structure import Value
from modelbuild.graph.table import OperatorKind


@composite("Swish", OperatorKind.ELEMENTWISE)
def swish(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.Sigmoid(x))


@composite("L2Normalize")
def l2_normalize(g: Builder, x: Value, *, axes: Shape, epsilon: float) -> Value:
    """Divides by the L2 norm. `epsilon` is the floor of the sum of squares."""
    return g.Div(x, g.Sqrt(g.Max(g.ReduceSum(g.Mul(x, x), axes=axes), epsilon)))


@composite("SymmetricPad")
def symmetric_pad(g: Builder, x: Value, *, pads: Shape) -> Value:
    """Pads with a mirror that repeats the edge."""
    return decompositions.pad_by_gather(g, x, pads=pads, mode="symmetric")


@composite("OneHot")
def one_hot(g: Builder, indices: Value, *, depth: int, on: float = 1.0, off: float = 0.0) -> Value:
    """Encodes indices as floats along a new last axis. An index out of range, or negative, gives all `off`."""
    hits = g.Equal(decompositions.unsqueeze(g, g.Cast(indices, to="float32"), [-1]), np.arange(depth, dtype=np.float32))
    return g.Cast(hits, to="float32") if (on, off) == (1, 0) else g.Where(hits, np.float32(on), np.float32(off))


@composite("RepeatBatch")
def repeat_batch(g: Builder, x: Value, like: Value, *, axis: int) -> Value:
    """Returns `x`, tiled along `axis` once for each entry of the batch that `like` starts with."""
    column = g.Cast(decompositions.cut(g, decompositions.flatten(g, like), 1, 0, 1), to="float32")
    zeros = g.Cast(g.Less(column, column), to="float32")  # unlike a product with 0, this is 0 for NaN too
    zeros = g.Reshape(zeros, shape=with_size((1,) * (x.rank + 1), axis, like.dims[0]))
    carrier = x.element if x.element.kind != "b" else "float32"
    copies = g.Add(g.Cast(decompositions.unsqueeze(g, x, [axis]), to=carrier), g.Cast(zeros, to=carrier))
    return g.Cast(g.Reshape(copies, shape=with_size(x.dims, axis, x.dims[axis] * like.dims[0])), to=x.element)


@composite("ChannelShuffle", OperatorKind.SPATIAL)
def channel_shuffle(g: Builder, x: Value, *, group: int) -> Value:
    """Computes the channels, seen as `[group, channels / group]`, transposed."""
    require(x.rank == 4 and group > 0 and x.dims[1] % group == 0, f"{shown(x.dims)} has no {group} groups of channels")
    return g.Gather(x, np.arange(x.dims[1]).reshape(group, -1).T.ravel(), axis=1)


@composite("SpaceToBatch", OperatorKind.SPATIAL)
def space_to_batch(g: Builder, x: Value, *, block: Shape, pads: Shape) -> Value:
    """Applies TensorFlow's SpaceToBatchND on an image. `pads` is top, left, bottom, right."""
    padded = g.Pad(x, pads=(0, 0, *pads[:2], 0, 0, *pads[2:]))
    batch, channels, height, width = padded.dims
    require(min(block) > 0, lambda: f"the block is {list(block)}, expected sizes above 0")
    rows, columns = height // block[0], width // block[1]
    blocks = g.Reshape(padded, shape=(batch, channels, rows, block[0], columns, block[1]))
    moved = g.Transpose(blocks, perm=(3, 5, 0, 1, 2, 4))
    return g.Reshape(moved, shape=(batch * block[0] * block[1], channels, rows, columns))


@composite("BatchToSpace", OperatorKind.SPATIAL)
def batch_to_space(g: Builder, x: Value, *, block: Shape, crops: Shape) -> Value:
    """Applies TensorFlow's BatchToSpaceND on an image. `crops` is top, left, bottom, right."""
    require(x.rank == 4 and min(block) > 0, lambda: f"{shown(x.dims)} holds no blocks of {list(block)}")
    batch, (channels, rows, columns) = x.dims[0] // (block[0] * block[1]), x.dims[1:]
    moved = g.Transpose(g.Reshape(x, shape=(*block, batch, channels, rows, columns)), perm=(2, 3, 4, 0, 5, 1))
    whole = g.Reshape(moved, shape=(batch, channels, rows * block[0], columns * block[1]))
    return decompositions.pad(g, whole, [-crop for crop in (0, 0, *crops[:2], 0, 0, *crops[2:])])


def _gates(g: Builder, count: int, weight: Value, bias: Value) -> list[tuple[Value, Value]]:
    """Splits a cell into a dense layer for each gate, so that targets can fuse the gate's activation into it."""
    weights, biases = (decompositions.split_evenly(g, stacked, 0, count) for stacked in (weight, bias))
    return list(zip(weights, biases, strict=True))


@composite("LSTMCell")
def lstm_cell(g: Builder, x: Value, hidden: Value, cell: Value, weight: Value, bias: Value) -> tuple[Value, Value]:
    """Returns the next hidden and cell states. `weight` is `[4 * size, features + size]`, with gates i, o, f, c."""
    joined = g.Concat(x, hidden, axis=1)
    return lstm_states(g, (decompositions.dense(g, joined, *gate) for gate in _gates(g, 4, weight, bias)), cell)


@composite("GRUCell")
def gru_cell(g: Builder, x: Value, hidden: Value, weight: Value, bias: Value) -> Value:
    """Returns the next state, reset before the product. `weight` is `[3 * size, features + size]`: z, r, h."""
    keep_gate, reset_gate, candidate_gate = _gates(g, 3, weight, bias)
    joined = g.Concat(x, hidden, axis=1)
    keep, reset = (g.Sigmoid(decompositions.dense(g, joined, *gate)) for gate in (keep_gate, reset_gate))
    candidate = g.Tanh(decompositions.dense(g, g.Concat(x, g.Mul(reset, hidden), axis=1), *candidate_gate))
    return g.Add(candidate, g.Mul(keep, g.Sub(hidden, candidate)))
