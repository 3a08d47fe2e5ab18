"""The operators that may follow a result whose length the data decides. Any other is refused there."""

from collections.abc import Sequence

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers import shapes
from modelbuild.frontends.onnx.readers.table import ints, number, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.operators.elementwise import COMPARISONS, FLOAT_FUNCTIONS, PLAIN_ACTIVATIONS
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.padding import movement
from modelbuild.graph.padding.lengths import Length, Size
from modelbuild.graph.padding.tensors import Padded, entries_of, padded, shape_of, sizes_of
from modelbuild.graph.shapes import Ints, normal_axis

# The readers of these take no number from the size of an axis that the builder lets the padding pass along.
reads.allow_padding(
    *(*FLOAT_FUNCTIONS, *PLAIN_ACTIVATIONS, *COMPARISONS, *REDUCTIONS),
    *("Abs", "Neg", "Sign", "Not", "Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Pow", "Mod", "Sum", "Min", "Max"),
    *("Mean", "Where", "Clip", "Cast", "CastLike", "IsNaN", "IsInf", "Identity"),
    *("PRelu", "LeakyRelu", "Elu", "Selu", "Gelu", "HardSigmoid", "Mish", "Swish", "LogSoftmax", "Softmax"),
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare", "ArgMax", "ArgMin", "CumSum"),
    *("Concat", "Flatten", "Gather", "OneHot", "Transpose", "Unsqueeze"),
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "GlobalAveragePool", "GlobalMaxPool"),
    *("LayerNormalization", "MatMul", "MaxPool", "RoiAlign"),
    *("Compress", "NonMaxSuppression", "NonZero", "TopK"),
    *("ConcatFromSequence", "Loop", "SequenceConstruct", "SequenceInsert"),
)
reads.padded("GatherElements")(movement.gather_elements)
reads.padded("GatherND")(movement.gather_nd)
reads.padded("ScatterElements", "Scatter")(movement.scatter_elements)
reads.padded("ScatterND")(movement.scatter_nd)


@reads.padded("Shape")
def shape(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return decompositions.cut(g, shape_of(x), 0, start, x.rank if end is None else end)


@reads.padded("Size")
def size(g: Builder, x: Value) -> Value:
    return decompositions.reduce(g, "ReduceProd", shape_of(x), [0], keepdims=False)


@reads.padded("Reshape")
def reshape(g: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = [sizes_of(x)[at] if size == 0 and not allowzero else size for at, size in enumerate(entries_of(shape))]
    return movement.reshaped(g, x, sizes)


@reads.padded("Squeeze")
def squeeze(g: Builder, x: Value, listed: Value | None = None, *, axes: Ints = None) -> Value:
    """Drops axes. One whose length the data decides must then have one entry."""
    axes = ints(listed, axes)
    if isinstance(x, Padded):
        require(axes, "no axes are named, so the axis whose length the data decides is dropped only when that is 1")
        if x.axis in [normal_axis(axis, x.rank) for axis in axes or ()]:
            x = padded(g, x.whole, x.axis, 1)
    return shapes.squeeze(g, x, axes=axes)


@reads.padded("Expand")
def expand(g: Builder, x: Value, shape: Value) -> Value:
    return movement.expanded(g, x, entries_of(shape))


@reads.padded("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Value, *, value: Value | None = None) -> Value:
    return expand(g, g.constant(0.0) if value is None else g.Reshape(value, shape=()), shape)


@reads.padded("Tile")
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    """Repeats a tensor. An axis of size 1 may be repeated as many times as the data decides."""
    times = entries_of(repeats)
    for count, size in zip(times, sizes_of(x), strict=True):
        require(isinstance(count, int) or size == 1, "the data decides how often an axis of several entries repeats")
    tiled = g.Tile(x, repeats=[count if isinstance(count, int) else 1 for count in times])
    return movement.expanded(g, tiled, [count if isinstance(count, Length) else 1 for count in times])


@reads.padded("Range")
def range_(g: Builder, start: Value, limit: Value, delta: Value) -> Value:
    (end,) = entries_of(limit)
    return movement.counting(g, number(start), end, number(delta), start.element)


@reads.padded("Slice")
def slice_(
    g: Builder,
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    along: Value | None = None,
    steps: Value | None = None,
    *,
    starts: Ints = None,
    ends: Sequence[Size] = (),
    axes: Ints = None,
) -> Value:
    starts, ends = ints(first, starts) or (), ends if last is None else entries_of(last)
    axes = ints(along, axes) or range(len(starts))
    return movement.sliced(g, x, axes, shapes.within_reach(x, axes, starts), ends, ints(steps))


@reads.padded("Split")
def split(
    g: Builder,
    x: Value,
    listed: Value | None = None,
    *,
    axis: int = 0,
    split: Ints = None,
    num_outputs: int = 0,
    output_count: int,
) -> Sequence[Value]:
    """Splits a tensor. Exporters split by image even where there is one, which leaves the tensor as it is."""
    if output_count == 1 and listed is not None and listed.size == 1:
        return [x]
    return shapes.split(g, x, listed, axis=axis, split=split, num_outputs=num_outputs, output_count=output_count)


@reads.padded("Pad")
def pad(
    g: Builder,
    x: Value,
    amounts: Value,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """Pads a tensor. A length may take part at the end of an axis, as when detections are filled up to a number."""
    pads, named = entries_of(amounts), ints(axes) or range(x.rank)
    value = number(filler) if filler is not None and filler.size else 0
    require(len(pads) == 2 * len(named), f"there are {len(pads)} pads, expected two for each of {len(named)} axes")
    for at, axis in enumerate(named, start=len(named)):
        axis = normal_axis(axis, x.rank)
        if pads[at] != 0 and any(isinstance(size, Length) for size in (pads[at], sizes_of(x)[axis])):
            require(mode == "constant", f"mode={mode!r} is not supported where the data decides a length")
            x, pads[at] = movement.extended(g, x, axis, pads[at], value), 0
    fixed = [amount for amount in pads if isinstance(amount, int)]
    require(len(fixed) == len(pads), "the data decides how much is added to the start of an axis")
    if isinstance(x, Padded):
        at_start = [fixed[at] for at, axis in enumerate(named) if normal_axis(axis, x.rank) == x.axis]
        require(not any(at_start), "it pads the start of an axis whose length the data decides")
    return shapes.pad(g, x, g.constant(fixed), filler, axes, mode=mode)
