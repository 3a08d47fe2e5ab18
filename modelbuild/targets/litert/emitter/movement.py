"""Emitters of the operators that move elements and compute none."""

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import is_dynamic
from modelbuild.targets.litert import weights
from modelbuild.targets.litert.emitter.subgraph import Operand, SubgraphBuilder, TensorDef, emits


@emits("Reshape", "Identity")
def reshape(net: SubgraphBuilder, x: Value, **_: Shape) -> TensorDef:
    return net.reshaped(x)


@emits("Transpose")
def transpose(net: SubgraphBuilder, x: Value, *, perm: Shape) -> TensorDef:
    return net.add("TRANSPOSE", x, perm)


@emits("Concat")
def concat(net: SubgraphBuilder, *parts: Value, axis: int) -> TensorDef:
    def requantized(part: Value) -> Operand:
        if not net.params:
            return part
        if part.is_constant:
            return net.quantized_constant(part.array, net.params)
        return net.converted(net.tensors[part], net.params)

    return net.add("CONCATENATION", *map(requantized, parts), axis=axis)


@emits("Split")
def split(net: SubgraphBuilder, x: Value, *, axis: int, sizes: Shape) -> list[TensorDef]:
    parts = [net.tensor(value.dims, value.element, net.params) for value in net.node.results]
    if len(set(sizes)) == 1:
        return net.append("SPLIT", [[axis], x], parts, num_splits=len(sizes))
    return net.append("SPLIT_V", [x, sizes, [axis]], parts, num_splits=len(sizes))


@emits("Slice")
def slice_(net: SubgraphBuilder, x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> TensorDef:
    cuts = dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))
    begin, end, strides = zip(*(cuts.get(axis, (0, size, 1)) for axis, size in enumerate(x.dims)), strict=True)
    if set(steps) == {1} and not is_dynamic(x.dims):
        return net.add("SLICE", x, begin, net.node.result.dims)
    # A negative end is the dynamic batch, or lies before the first element. XNNPACK takes no SLICE of an open size.
    open_ends = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
    return net.add("STRIDED_SLICE", x, begin, [max(stop, 0) for stop in end], strides, end_mask=open_ends)


@emits("Gather")
def gather(net: SubgraphBuilder, x: Value, indices: Value, *, axis: int) -> TensorDef:
    positions = net.constant(indices.array, np.int32) if indices.is_constant else indices
    if net.options.gpu and indices.rank == 1 and (table := weights.lookup_table(x, axis)):
        return net.reshaped(net.add("EMBEDDING_LOOKUP", positions, table, dims=(indices.size, table.dims[1])))
    if indices.rank:
        return net.add("GATHER", x, positions, axis=axis)
    return net.reshaped(net.add("GATHER", x, positions, dims=(*x.dims[:axis], 1, *x.dims[axis + 1 :]), axis=axis))


@emits("Pad")
def pad(net: SubgraphBuilder, x: Value, *, pads: Shape, mode: str, value: float) -> TensorDef:
    amounts = list(zip(pads[: x.rank], pads[x.rank :], strict=True))
    return net.add("PADV2", x, amounts, net.constant(value, x.element)) if value else net.add("PAD", x, amounts)


@emits("Tile")
def tile(net: SubgraphBuilder, x: Value, *, repeats: Shape) -> TensorDef:
    return net.add("TILE", x, repeats)


@emits("DepthToSpace")
def depth_to_space(net: SubgraphBuilder, x: Value, *, blocksize: int, mode: str) -> TensorDef:
    return net.add("DEPTH_TO_SPACE", x, block_size=blocksize)


@emits("SpaceToDepth")
def space_to_depth(net: SubgraphBuilder, x: Value, *, blocksize: int) -> TensorDef:
    return net.add("SPACE_TO_DEPTH", x, block_size=blocksize)
