"""Operators that make a tensor from nothing, or from a shape."""

import math
from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require
from modelbuild.formats.onnx.messages import TensorProto
from modelbuild.frontends.onnx.readers.table import element_for, number, reads
from modelbuild.graph import Builder, Value, batches, check_folded_size, decompositions


@reads("Constant")
def constant(
    g: Builder,
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [g.constant(floats, np.float32) for floats in (value_float, value_floats) if floats is not None]
    given += [g.constant(integers, np.int64) for integers in (value_int, value_ints) if integers is not None]
    require(len(given) == 1, f"the node has {len(given)} values, expected exactly one value")
    return given[0]


@reads("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Value, *, value: Value | None = None) -> Value:
    filler = g.constant(0.0) if value is None else g.Reshape(value, shape=())
    return decompositions.broadcast_to(g, filler, batches.sizes_in(shape))


@reads("Range")
def range_(g: Builder, start: Value, limit: Value, delta: Value) -> Value:
    first, step = number(start), number(delta)
    count = max(math.ceil((number(limit) - first) / step), 0)
    check_folded_size((count,), np.dtype(np.float64))
    return g.constant(first + np.arange(count) * step, start.element)


@reads("EyeLike")
def eye_like(g: Builder, like: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    element = like.element if dtype is None else element_for(dtype)
    rows, columns = batches.shape_of(like).array.tolist()
    check_folded_size((rows, columns), element)
    return g.constant(np.eye(rows, columns, k, element))


@reads("RandomNormalLike")
def normal_like(
    g: Builder, like: Value, *, dtype: int = TensorProto.FLOAT, mean: float = 0.0, scale: float = 1.0, seed: float = 0
) -> Value:
    return g.Cast(g.RandomNormalLike(like, mean=mean, scale=scale, seed=seed), to=element_for(dtype))


@reads("RandomUniformLike")
def uniform_like(
    g: Builder, like: Value, *, dtype: int = TensorProto.FLOAT, low: float = 0.0, high: float = 1.0, seed: float = 0
) -> Value:
    return g.Cast(g.RandomUniformLike(like, low=low, high=high, seed=seed), to=element_for(dtype))


@reads("RandomNormal", "RandomUniform")
def random(g: Builder, *, shape: Sequence[int], op: str, **attributes: float) -> Sequence[Value]:
    require(min(shape, default=0) >= 0, f"a size is negative in {shape=}")
    return reads.read(g, f"{op}Like", [decompositions.broadcast_to(g, g.constant(0.0), shape)], attributes)


@reads("Multinomial")
def multinomial(
    g: Builder, logits: Value, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float = 0
) -> Value:
    return g.Cast(g.Multinomial(logits, sample_size=sample_size, seed=seed), to=element_for(dtype))
