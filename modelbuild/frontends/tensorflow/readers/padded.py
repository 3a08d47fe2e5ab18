"""The operators that may follow a result whose length the data decides. Any other is refused there."""

from collections.abc import Sequence
from typing import Any

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers import sampling
from modelbuild.frontends.tensorflow.readers.table import integer, reads, real, require_valid_indices, vector
from modelbuild.graph import Builder, Value, core_type, decompositions
from modelbuild.graph.operators.elementwise import TRIGONOMETRIC
from modelbuild.graph.padding import movement
from modelbuild.graph.padding.lengths import Length, Size, combined
from modelbuild.graph.padding.tensors import Padded, agreed, entries_of, filled, padded, shape_of, sizes_of

# The readers of these take no number from the size of an axis that the builder lets the padding pass along.
reads.allow_padding(
    *("Abs", "Ceil", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Round", "Rsqrt", "Sign", "Sqrt", "Square"),
    *(*TRIGONOMETRIC, "Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh"),
    *("Add", "AddN", "AddV2", "BiasAdd", "ClipByValue", "Div", "DivNoNan", "FloorDiv", "FloorMod", "Maximum"),
    *("Minimum", "Mul", "Pow", "RealDiv", "SquaredDifference", "Sub", "IsFinite", "IsInf", "IsNan"),
    *("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd", "LogicalNot", "LogicalOr", "NotEqual"),
    *("ArgMax", "ArgMin", "Cumsum", "LogSoftmax", "Max", "Mean", "Min", "Prod", "Softmax", "Sum", "OneHot"),
    *("AvgPool", "Conv2D", "DepthwiseConv2dNative", "MatMul", "MaxPool"),
    *("ConcatV2", "EnsureShape", "ExpandDims", "Identity", "Pack", "Rank", "Split", "SplitV", "StopGradient"),
    *("StridedSlice", "TopKV2", "Transpose", "Unpack", "Where"),
    *("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5))),
)


@reads.padded("Cast")
def cast(g: Builder, x: Value, *, DstT: str, Truncate: bool = False) -> Value:
    require(not Truncate, "Truncate=True is not supported")
    return g.Cast(x, to=core_type(DstT))


@reads.padded("Select", "SelectV2")
def select(g: Builder, condition: Value, a: Value, b: Value, *, op: str) -> Value:
    added = range(condition.rank, a.rank) if op == "Select" else ()
    return g.Where(decompositions.unsqueeze(g, condition, added), a, b)


@reads.padded("Shape", "Size")
def shape(g: Builder, x: Value, *, op: str, out_type: str = "int32") -> Value:
    sizes = g.Cast(shape_of(x), to=core_type(out_type))
    return sizes if op == "Shape" else decompositions.reduce(g, "ReduceProd", sizes, [0], keepdims=False)


@reads.padded("Reshape")
def reshape(g: Builder, x: Value, shape: Value) -> Value:
    return movement.reshaped(g, x, entries_of(shape))


@reads.padded("Squeeze")
def squeeze(g: Builder, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    require(squeeze_dims, "no axes are named, so the axis whose length the data decides is dropped whenever it is 1")
    return decompositions.squeeze(g, x, squeeze_dims)


@reads.padded("Fill")
def fill(g: Builder, dims: Value, value: Value) -> Value:
    return movement.expanded(g, value, entries_of(dims))


@reads.padded("ZerosLike", "OnesLike")
def fill_like(g: Builder, x: Value, *, op: str) -> Value:
    return movement.expanded(g, g.constant(op == "OnesLike", x.element), sizes_of(x))


@reads.padded("Range")
def range_(g: Builder, start: Value, limit: Value, delta: Value) -> Value:
    (end,) = entries_of(limit)
    return movement.counting(g, integer(start), end, integer(delta), start.element)


@reads.padded("Slice")
def slice_(g: Builder, x: Value, begin: Value, size: Value) -> Value:
    starts = vector(begin)
    ends: list[Size] = [
        whole if count == -1 else combined(g, "Add", count, start)
        for start, count, whole in zip(starts, entries_of(size), sizes_of(x), strict=True)
    ]
    return movement.sliced(g, x, range(x.rank), starts, ends, None)


@reads.padded("Pad", "PadV2")
def pad(g: Builder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    """Pads a tensor. A length may take part at the end of an axis, as when detections are filled up to a number."""
    amounts, filler = entries_of(paddings), 0.0 if value is None else real(value)
    befores, afters = amounts[::2], amounts[1::2]
    require(all(isinstance(amount, int) for amount in befores), "the data decides how much is added before an axis")
    for axis, (after, size) in enumerate(zip(afters, sizes_of(x), strict=True)):
        if after != 0 and (isinstance(after, Length) or isinstance(size, Length)):
            x, afters[axis] = movement.extended(g, x, axis, after, filler), 0
    return g.Pad(x, pads=befores + afters, value=filler)


@reads.padded("GatherV2")
def gather(g: Builder, x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    require(not batch_dims, "batch_dims is not supported where the data decides a length")
    return g.Gather(x, indices, axis=integer(axis))


@reads.padded("GatherNd")
def gather_nd(g: Builder, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    require_valid_indices(bad_indices_policy)
    return movement.gather_nd(g, x, indices)


@reads.padded("CropAndResize")
def crop_and_resize(g: Builder, images: Value, boxes: Value, box_images: Value, size: Value, **options: Any) -> Value:
    require(not isinstance(images, Padded), "the data decides a size of its images")
    lists, length = agreed(g, [boxes, box_images], [0, 0])
    boxes, box_images = (filled(g, entries, 0) for entries in lists)
    return padded(g, sampling.crop_and_resize(g, images, boxes, box_images, size, **options), 0, length)
