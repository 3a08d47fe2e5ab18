"""Forms that XNNPACK takes and runs quickly, in place of those that would split the graph or run slowly.

These rules see a channels-last graph.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.op_table import OpTable
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.decompositions import cut, dense, flatten, stack
from modelbuild.graph.shapes import consecutive, with_size
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites.movement import slice_by_gather
from modelbuild.targets.litert import geometry

_MOST_JOINED, _MOST_PARTS = 5, 4  # by one CONCATENATION, and of one SPLIT
_MOST_COPIES = 16  # past which the one built-in kernel is the quicker
_MANY_ROWS = 64  # from which a kernel's cost for each row outweighs that of another operator
_NARROW = 2  # elements of a row, up to which a TRANSPOSE moves columns quicker than a copy does
_FEW_FILTERS = 16  # that leave a float kernel's registers partly idle

# Each takes a node, its operands and, by keyword, its attributes.
_RULES: OpTable[str, Callable[..., Action]] = OpTable()


def action_for(node: Node) -> Action:
    rule = _RULES.get(node.op_type)
    return rule(node, *node.operands, **node.attrs) if rule and node.result.is_float else None


@_RULES.register("Concat")
def _concat(node: Node, *parts: Value, axis: int) -> Action:
    if len(parts) > _MOST_JOINED:
        return _concat_by_tree
    rows, (width, *others) = math.prod(node.result.dims[:axis]), {math.prod(part.dims[axis:]) for part in parts}
    return _columns_by_transpose if rows >= _MANY_ROWS and 0 < width <= _NARROW and not others else None


def _concat_by_tree(g: Builder, *parts: Value, axis: int) -> Value:
    """Joins the smallest neighbours first where that will do, so that most data is copied once."""
    if len(parts) < 2 * _MOST_JOINED:
        count = len(parts) - _MOST_JOINED + 1
        start = min(range(_MOST_JOINED), key=lambda at: sum(abs(part.size) for part in parts[at : at + count]))
        return g.again(*parts[:start], g.again(*parts[start : start + count]), *parts[start + count :])
    return g.again(*(g.again(*parts[at : at + _MOST_JOINED]) for at in range(0, len(parts), _MOST_JOINED)))


def _columns_by_transpose(g: Builder, *parts: Value, axis: int) -> Value:
    columns = stack(g, [flatten(g, part, axis) for part in parts], 0)
    return g.Reshape(g.Transpose(columns, perm=(1, 0, 2)), shape=g.replacing.result.dims)


@_RULES.register("Split")
def _split(node: Node, x: Value, *, axis: int, sizes: Shape) -> Action:
    return standard_rewrite("Split") if len(sizes) > _MOST_PARTS or len(set(sizes)) > 1 else None


@_RULES.register("Slice")
def _slice(node: Node, x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Action:
    counts = [node.result.dims[axis] for axis in axes]
    if set(steps) == {1}:
        width, whole = counts[-1], x.dims[-1]
        is_column = axes[-1] == x.rank - 1 and width <= _NARROW and starts[-1] % width == whole % width == 0
        return _column_by_transpose if is_column and whole <= _MOST_PARTS and x.size >= _MANY_ROWS * whole else None
    if all(step == 1 or count * step == x.dims[axis] for axis, count, step in zip(axes, counts, steps, strict=True)):
        return _steps_by_reshape
    return slice_by_gather if max(counts) <= _MOST_COPIES else None


def _column_by_transpose(g: Builder, x: Value, **bounds: Shape) -> Value:
    (*outer, whole), width = x.dims, g.replacing.result.dims[-1]
    columns = g.Transpose(g.Reshape(x, shape=(math.prod(outer), whole // width, width)), perm=(1, 0, 2))
    column = cut(g, columns, 0, bounds["starts"][-1] // width, bounds["ends"][-1] // width)
    others = {name: entries[:-1] for name, entries in bounds.items()}
    return g.Slice(g.Reshape(column, shape=(*outer, width)), **others)


def _steps_by_reshape(g: Builder, x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Value:
    """Gives each step an axis of its own. Single elements are slow to copy, so all are transposed as one matrix."""
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step == 1:
            x = cut(g, x, axis, start, end)
            continue
        outer, count, inner = math.prod(x.dims[:axis]), x.dims[axis] // step, math.prod(x.dims[axis + 1 :])
        if inner == 1:
            phases = g.Transpose(g.Reshape(x, shape=(1, outer * count, step)), perm=(0, 2, 1))
        else:
            phases = g.Reshape(x, shape=(outer * count, step, inner))
        x = g.Reshape(cut(g, phases, 1, start, start + 1), shape=with_size(x.dims, axis, count))
    return x


@_RULES.register("Tile")
def _tile(node: Node, x: Value, *, repeats: Shape) -> Action:
    return standard_rewrite("Tile") if sum(repeats) <= _MOST_COPIES else None


@_RULES.register("Gather")
def _gather(node: Node, x: Value, indices: Value, *, axis: int) -> Action:
    return gather_by_slices if indices.is_constant and runs_in(indices) <= _MOST_COPIES else None


def runs_in(indices: Value) -> int:
    """Counts the runs of consecutive numbers in a constant."""
    return int(np.count_nonzero(np.diff(indices.array.ravel()) != 1)) + 1


def gather_by_slices(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    spans = [(run[0], run[-1] + 1) for run in consecutive(indices.array.ravel().tolist())]
    parts = {span: cut(g, x, axis, *span) for span in dict.fromkeys(spans)}
    return g.Reshape(g.Concat(*map(parts.__getitem__, spans), axis=axis), shape=g.replacing.result.dims)


@_RULES.register("Resize")
def _resize(node: Node, x: Value, **attrs: Any) -> Action:
    times = geometry.repeats(x.dims[1:3], attrs)
    return _repeat_by_tile if times and max(times) < _MOST_COPIES else None


def _repeat_by_tile(g: Builder, x: Value, **_: Any) -> Value:
    (batch, height, width, channels), dims = x.dims, g.replacing.result.dims
    cells = g.Tile(g.Reshape(x, shape=(batch * height * width, channels)), repeats=(1, dims[2] // width))
    rows = g.Tile(g.Reshape(cells, shape=(batch * height, math.prod(dims[2:]))), repeats=(1, dims[1] // height))
    return g.Reshape(rows, shape=dims)


@_RULES.register("Softmax")
def _softmax(node: Node, x: Value, *, axis: int) -> Action:
    are_many_pairs = x.dims[axis:] == (2,) and abs(x.size) >= 2 * _MANY_ROWS
    return _pairs_by_sigmoid if are_many_pairs and _comes_from_layers(x) else None


def _comes_from_layers(x: Value) -> bool:
    """Tells whether only layers compute a tensor, so that it holds no mask which would be too large for LOGISTIC."""
    pending = [x]
    while pending:
        if move := pending[-1].made_by("Reshape", "Transpose", "Concat", "FakeQuantize"):
            pending[-1:] = dict.fromkeys(move.operands)
        elif not pending.pop().made_by("Conv", "Gemm"):
            return False
    return True


def _pairs_by_sigmoid(g: Builder, x: Value, *, axis: int) -> Value:
    return g.Sigmoid(dense(g, x, g.constant([[1.0, -1.0], [-1.0, 1.0]])))


@_RULES.register("Conv")
def _conv(node: Node, x: Value, weight: Value, bias: Value, *, dilations: Shape, **_: Any) -> Action:
    is_grey = x.dims[3] == 1 and weight.dims[3] > 2 and dilations[1] == 1 and weight.is_constant and bias.is_constant
    by_filter = weight.quant_params is None or not weight.quant_params.axis
    return _packed_pixels if is_grey and by_filter and _packing(node) > 1 else None


def _packing(conv: Node) -> int:
    """Chooses how many neighbouring results to compute at once. Integer kernels read at least 4 channels anyway."""
    (x, weight, _), stride = conv.operands, conv.attrs["strides"][1]
    counts = (4, 2) if weight.quant_params else (2,) if weight.dims[0] <= _FEW_FILTERS else ()
    return next((count for count in counts if x.dims[2] % (count * stride) == conv.result.dims[2] % count == 0), 1)


def _packed_pixels(
    g: Builder, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, group: int
) -> Value:
    """Reads neighbouring pixels of a one-channel image as channels, so that each tap of the kernel does more work."""
    count, dims = _packing(g.replacing), g.replacing.result.dims
    block, (outputs, _, rows, columns) = count * strides[1], weight.dims
    span = (count - 1) * strides[1] + columns
    if -pads[1] % block > -span % block:  # padding first starts each window on a block, which saves a tap
        top, left, bottom, right = pads
        plane = g.Reshape(x, shape=x.dims[:3])  # or PAD would copy each pixel alone
        x, pads = g.Pad(plane, pads=(0, top, left, 0, bottom, right + -(left + right) % block)), (0, 0, 0, 0)
    before = math.ceil(pads[1] / block)
    starts = [before * block - pads[1] + index * strides[1] for index in range(count)]
    taps = math.ceil((starts[-1] + columns) / block)
    filters = np.zeros((count, outputs, rows, taps * block), np.float32)
    for shifted, start in zip(filters, starts, strict=True):
        shifted[..., start : start + columns] = weight.array[:, 0]
    params = weight.quant_params
    if params is not None and params.axis is not None:
        params = replace(params, scale=np.tile(params.scale, count), zero_point=np.tile(params.zero_point, count))
    packed = g.constant(filters.reshape(-1, rows, taps, block).transpose(0, 3, 1, 2), quant_params=params)

    image = g.Reshape(x, shape=(*x.dims[:2], x.dims[2] // block, block))
    after = dims[2] // count + taps - 1 - before - image.dims[2]
    image = cut(g, image, 2, 0, image.dims[2] + min(after, 0))
    window = {"strides": (strides[0], 1), "pads": (pads[0], before, pads[2], max(after, 0)), "dilations": dilations}
    if not geometry.padding(image.dims[1:3], (rows, taps), **window):
        top, left, bottom, right = window.pop("pads")
        image = g.Pad(image, pads=(0, top, left, 0, 0, bottom, right, 0))
    return g.Reshape(g.Conv(image, packed, np.tile(bias.array, count), **window), shape=dims)
