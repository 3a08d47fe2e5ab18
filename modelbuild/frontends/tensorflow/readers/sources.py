"""Operators that make tensors from parameters or shapes, and those that pass a tensor on unchanged."""

import math

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import Complex, filled_like, integer, reads, real, vector
from modelbuild.graph import Builder, Value, batches, check_folded_size, core_type, decompositions
from modelbuild.graph.shapes import inverse


@reads("Const")
def constant(g: Builder, *, value: Array) -> Value | Complex:
    return Complex(g.constant(value.real), g.constant(value.imag)) if value.dtype.kind == "c" else g.constant(value)


@reads("Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "DeepCopy", "GuaranteeConst")
def identity(g: Builder, x: Value, *, message: str = "") -> Value:
    return x


@reads("PlaceholderWithDefault", "EnsureShape", "ReadVariableOp")
def declared_identity(g: Builder, x: Value, *, shape: object = None) -> Value:
    """Passes a tensor on. `inputs` overrides the sizes that a model declares, and a frozen variable is a constant."""
    return x


@reads("NoOp")
def no_operation(g: Builder) -> tuple[()]:
    return ()


@reads("Shape", "VariableShape")
def shape(g: Builder, x: Value, *, out_type: str = "int32") -> Value:
    return batches.shape_of(x, core_type(out_type))


@reads("ShapeN")
def shapes(g: Builder, *tensors: Value, out_type: str = "int32") -> list[Value]:
    return [shape(g, x, out_type=out_type) for x in tensors]


@reads("Size")
def size(g: Builder, x: Value, *, out_type: str = "int32") -> Value:
    return decompositions.reduce(g, "ReduceProd", shape(g, x, out_type=out_type), [0], keepdims=False)


@reads("Rank")
def rank(g: Builder, x: Value) -> Value:
    return g.constant(x.rank, np.int32)


@reads("BroadcastArgs")
def broadcast_shape(g: Builder, a: Value, b: Value) -> Value:
    a, b = (g.Pad(sizes, pads=[max(a.size, b.size) - sizes.size, 0], value=1) for sizes in (a, b))
    return g.Where(g.Equal(a, 1), b, a)


@reads("InvertPermutation")
def invert_permutation(g: Builder, perm: Value) -> Value:
    return g.constant(inverse(vector(perm)), perm.element)


@reads("ListDiff")
def list_difference(g: Builder, x: Value, removed: Value, *, out_idx: str = "int32") -> tuple[Value, Value]:
    (kept,) = np.nonzero(~np.isin(x.array, removed.array))
    return g.constant(x.array[kept]), g.constant(kept, core_type(out_idx))


@reads("Fill")
def fill(g: Builder, dims: Value, value: Value) -> Value:
    return decompositions.broadcast_to(g, value, batches.sizes_in(dims))


@reads("ZerosLike", "OnesLike")
def fill_like(g: Builder, x: Value, *, op: str) -> Value:
    return filled_like(g, int(op == "OnesLike"), x)


@reads("Range")
def range_(g: Builder, start: Value, limit: Value, delta: Value) -> Value:
    first, step = real(start), real(delta)
    require(step and math.isfinite(steps := (real(limit) - first) / step), f"steps of {step} never reach the limit")
    check_folded_size((math.ceil(steps),), np.dtype(np.float64))
    return g.constant(first + np.arange(math.ceil(steps)) * step, start.element)


@reads("LinSpace")
def linear_space(g: Builder, start: Value, stop: Value, count: Value) -> Value:
    check_folded_size((integer(count),), np.dtype(np.float64))
    return g.constant(np.linspace(real(start), real(stop), integer(count)))


@reads("OneHot")
def one_hot(g: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    marks = g.OneHot(indices, depth=integer(depth), on=real(on), off=real(off))
    return g.Cast(decompositions.move_axis(g, marks, -1, axis), to=on.element)
