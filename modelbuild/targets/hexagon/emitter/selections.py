"""Slices, gathers and DepthToSpace, in the form that is estimated to take the fewest packets.

Every form gives the same bytes. nnlib's general kernels for them are scalar, and take no tensor in the d32 layout.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import permuted, with_size
from modelbuild.targets.hexagon import costs, nnlib
from modelbuild.targets.hexagon.costs import Step
from modelbuild.targets.hexagon.emitter import ranges
from modelbuild.targets.hexagon.emitter.emission import Emission, emits
from modelbuild.targets.hexagon.emitter.movement import gathered, joined, kept_indices, sliced
from modelbuild.targets.hexagon.legalize import takes_pointwise_conv
from modelbuild.targets.hexagon.net import Extent, QuantizedTensor
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range

# The core operators whose kernels read the d32 layout, and those that leave the choice to what follows them.
_READ_D32 = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "BatchNormalization", "MaxPool", "AveragePool", "Concat", "ChannelShuffle"}
    | {"Add", "Sub", "Mul", "PRelu", "LeakyRelu", "HardSwish"}
)
_UNDECIDED = frozenset({"FakeQuantize", "Identity"})
_LARGEST_BATCH_BLOCK = 4  # with a block of 5, most networks took about twice the packets
_ONE = 128  # as a quantized weight; a power of two keeps its scale exact


class _Form(NamedTuple):
    steps: Sequence[Step]
    emit: Callable[[], QuantizedTensor]
    shared: int = 0  # how many of the first steps also serve the input's other slices of the same shape


@emits("Slice")
def slice_(e: Emission, x: Value, **attrs: Shape) -> QuantizedTensor:
    return _cheapest(e, x, _slices(e, e.shaped(x), kept_indices(x, **attrs)))


@emits("Gather")
def gather(e: Emission, x: Value, indices: Value, *, axis: int) -> QuantizedTensor:
    table, picks, axis = e.shaped(x), indices.array.ravel(), axis + 4 - x.rank
    step = Step("Gather_8", table.shape, with_size(table.shape, axis, len(picks)))
    general = _Form([step], partial(gathered, e, table, picks, axis))
    return _cheapest(e, x, [general, *(_by_convolution(e, table, picks) if axis == 3 else ())])


@emits("DepthToSpace")
def depth_to_space(e: Emission, x: Value, *, blocksize: int, mode: str) -> QuantizedTensor:
    image = e.shaped(x)
    batch, height, width, depth = image.shape
    general = partial(e.op, "DepthToSpace_8", e.dims, x=image, block=blocksize)
    rows = (batch * height, width, blocksize, depth // blocksize)
    forms = [
        _Form([Step("DepthToSpace_8", image.shape, e.dims)], general),
        _Form(_transposing(image, rows, (0, 2, 1, 3), e.dims), partial(_transposed, e, image, rows, (0, 2, 1, 3))),
        *_through_the_batch(e, image, blocksize),
    ]
    return _cheapest(e, x, forms)


def _through_the_batch(e: Emission, x: QuantizedTensor, block: int) -> Iterator[_Form]:
    """Yields a DepthToSpace that stays in d32 at any depth: each place in a block becomes an image of a batch."""
    part = with_size(x.shape, 3, e.dims[3])
    stack = with_size(part, 0, part[0] * block**2)

    def emit() -> QuantizedTensor:
        parts = e.net.add_split(f"{e.name}/places", x, block**2)
        images, crops = joined(e, parts, 0, x.known_range), np.zeros((1, 1, 2, 2), np.int32)
        return e.op("BatchToSpaceND_8", e.dims, x=images, block=(block, block), crops=crops)

    if x.range and block <= _LARGEST_BATCH_BLOCK and 1 not in x.shape[1:3]:
        steps = [Step("QuantizedSplit_8", x.shape, part), Step(nnlib.CONCAT, part, stack)]
        yield _Form([*steps, Step("BatchToSpaceND_8", stack, e.dims)], emit)


def _cheapest(e: Emission, x: Value, forms: Iterable[_Form]) -> QuantizedTensor:
    """Emits the cheapest form, counting the conversions of layout before it, within it and after it."""
    slices = [node for node in x.consumers if node.op_type == "Slice"]
    siblings, alike = max(len(slices), 1), max(sum(node.result.dims == e.dims for node in slices), 1)
    starts_in_d32, wants_d32 = e.shaped(x).is_in_d32, _is_read_in_d32(e.node.result)

    def packets(form: _Form) -> float:
        total, in_d32 = 0.0, starts_in_d32
        for index, step in enumerate(form.steps):
            before, in_d32 = in_d32, step.is_in_d32(in_d32)
            total += (before != in_d32) * costs.conversion(step.x) / (1 if index else siblings)
            total += step.packets(in_d32) / (alike if index < form.shared else 1)
        return total + (in_d32 != wants_d32) * costs.conversion(form.steps[-1].result)

    best = min(forms, key=packets)
    return e.reshaped(best.emit(), best.steps[-1].result)  # an output reaches the app in the shape that it is held in


def _is_read_in_d32(value: Value) -> bool:
    return any(
        _is_read_in_d32(node.result) if node.op_type in _UNDECIDED else node.op_type in _READ_D32
        for node in value.consumers
    )


def _slices(e: Emission, x: QuantizedTensor, kept: Mapping[int, range]) -> Iterator[_Form]:
    spans = [kept.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    dims = tuple(map(len, spans))
    cut = {axis for axis, size in enumerate(x.shape) if spans[axis] != range(size)}
    yield _Form([Step("QuantizedStridedSlice_8", x.shape, dims)], partial(sliced, e, x, kept))
    if all(span.step == 1 for span in spans):
        begin = tuple(span.start for span in spans)
        yield _Form([Step("QuantizedSlice_8", x.shape, dims)], partial(_block, e, x, begin, dims))
    if cut == {3}:
        yield from _channel_slices(e, x, spans[3])
    elif cut <= {1, 2} and all(spans[axis] == range(0, x.shape[axis], abs(spans[axis].step)) for axis in cut):
        stride = Extent(*(spans[axis].step if axis in cut else 1 for axis in (1, 2)))
        margin = [] if x.has_full_margin else [Step("QuantizedMaxPool_8", x.shape, x.shape)]
        pool = partial(e.op, "QuantizedMaxPool_8", dims, padding=NnlibPadding.VALID, x=x, window=Extent(1, 1))
        yield _Form([*margin, Step("QuantizedMaxPool_8", x.shape, dims)], partial(pool, stride=stride))


def _channel_slices(e: Emission, x: QuantizedTensor, channels: range) -> Iterator[_Form]:
    dims = with_size(x.shape, 3, len(channels))
    count, spare = divmod(x.shape[3], len(channels))
    place, offset = divmod(channels.start, len(channels))
    if channels.step == 1 and not spare and not offset:
        split = partial(e.net.add_split, e.name, x, count)
        yield _Form(
            [Step("QuantizedSplit_8", x.shape, dims)], lambda: e.shared.once((x, count), split)[place], shared=1
        )
    if (channels.step, count, spare) == (2, 2, 0):  # the even or the odd channels, as ShuffleNet takes them
        size = math.prod(dims)
        pairs, halves, half = (1, 1, size, 2), (1, 1, 2, size), (1, 1, 1, size)
        steps = _transposing(x, pairs, (0, 1, 3, 2), dims)
        steps.insert(2, Step("QuantizedSlice_8", halves, half))
        begin = (0, 0, channels.start, 0)
        yield _Form(steps, lambda: _block(e, _transposed(e, x, pairs, (0, 1, 3, 2)), begin, half), shared=2)
    yield from _by_convolution(e, x, np.array(channels))


def _block(e: Emission, x: QuantizedTensor, begin: Shape, size: Shape) -> QuantizedTensor:
    return e.op("QuantizedSlice_8", size, x=x, begin=begin, size=size)


def _transposing(x: QuantizedTensor, shape: Shape, perm: Shape, dims: Shape) -> list[Step]:
    """Returns the steps of `_transposed`, and the Reshape to `dims` that follows."""
    moved = Step("Transpose_8", shape, permuted(shape, perm), perm=perm)
    return [Step("QuantizedReshape", x.shape, shape), moved, Step("QuantizedReshape", dims, dims)]


def _transposed(e: Emission, x: QuantizedTensor, shape: Shape, perm: Shape) -> QuantizedTensor:
    source = e.reshaped(x, shape)
    return e.shared.once((source, perm), lambda: [e.op("Transpose_8", permuted(shape, perm), x=source, perm=perm)])[0]


def _by_convolution(e: Emission, x: QuantizedTensor, channels: Array) -> Iterator[_Form]:
    """Yields a 1x1 convolution in which each filter has a single one, if the tensor suits that kernel."""
    dims, shape = with_size(x.shape, 3, len(channels)), (1, 1, x.shape[3], len(channels))

    def emit() -> QuantizedTensor:
        filters = np.zeros(shape, np.uint8)
        filters[0, 0, channels, np.arange(len(channels))] = _ONE
        weight = e.net.quantized(filters, ranges.range_of(1 / _ONE, 0), f"{e.name}/filter")
        limit = 2**31 * x.scale / _ONE
        bias = e.net.quantized(np.zeros(len(channels), np.int32), Range(-limit, limit), f"{e.name}/bias")
        operands: dict[str, Any] = {"x": x, "w": weight, "bias": bias, "out": x.range, "stride": Extent(1, 1)}
        return e.op("Supernode_8x8p32to8", dims, padding=NnlibPadding.VALID, **operands)

    if x.range and takes_pointwise_conv(permuted(x.shape, (0, 3, 1, 2))):
        yield _Form([Step("Supernode_8x8p32to8", x.shape, dims, shape)], emit)
