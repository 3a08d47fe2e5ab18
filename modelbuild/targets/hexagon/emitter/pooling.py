"""Pools, reductions and resizing."""

import math
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.targets.hexagon.emitter import ranges
from modelbuild.targets.hexagon.emitter.emission import Emission, emits
from modelbuild.targets.hexagon.emitter.movement import joined, sliced
from modelbuild.targets.hexagon.legalize import MOST_AVERAGED, bilinear_coordinates
from modelbuild.targets.hexagon.net import Extent, QuantizedTensor
from modelbuild.targets.hexagon.nnlib import Range, padding_mode


@emits("MaxPool", "AveragePool")
def pool(e: Emission, x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, **_: Shape) -> QuantizedTensor:
    operator = "QuantizedMaxPool_8" if e.node.op_type == "MaxPool" else "QuantizedAvgPool_8"
    padding = padding_mode(x.dims[1:3], kernel_shape, strides, pads)
    assert padding is not None
    return e.op(operator, e.dims, padding=padding, x=e.shaped(x), window=Extent(*kernel_shape), stride=Extent(*strides))


@emits("ReduceMean", "ReduceSum")
def mean(e: Emission, x: Value, *, axes: Shape) -> QuantizedTensor:
    count, terms = x.size // e.node.result.size, e.shaped(x)
    if e.node.op_type == "ReduceSum":
        terms = e.scaled(terms, count)
    # The kernel caps its gain on the sum at 1, and saturates only from 16 bits.
    out = ranges.no_finer_than(terms.scale / min(count, 127), e.out)
    return mean_over(e, terms, axes[0] + 4 - x.rank, axes[-1] + 4 - x.rank, out)


def mean_over(e: Emission, x: QuantizedTensor, first: int, last: int, out: Range) -> QuantizedTensor:
    """Averages a run of axes. Reducing a second axis is wrong for all but the first of several stacked inputs."""
    stacked, inner = math.prod(x.shape[:first]), x.shape[last + 1 :]
    if stacked > 1 and first < last:
        merged = e.reshaped(x, (stacked, math.prod(x.shape[first : last + 1]), *inner))
        return mean_over(e, merged, last, last, out)
    dims = (*x.shape[:first], *[1] * (last + 1 - first), *inner)
    if math.prod(x.shape) > MOST_AVERAGED:
        axis = dims.index(max(dims))
        middle = dims[axis] // 2
        halves = [sliced(e, x, {axis: half}) for half in (range(middle), range(middle, dims[axis]))]
        means = [mean_over(e, half, first, last, out) for half in halves]
        return joined(e, means, axis, out)
    return e.op("QuantizedMean_8", dims, x=x, axes=tuple(range(first, last + 1)), out=out)


@emits("ReduceMax", "ReduceMin")
def extreme(e: Emission, x: Value, *, axes: Shape) -> QuantizedTensor:
    operator = "QuantizedMax_8" if e.node.op_type == "ReduceMax" else "QuantizedMin_8"
    return e.op(operator, e.dims, x=e.shaped(x), axes=[axis + 4 - x.rank for axis in axes])


@emits("Resize")
def resize(e: Emission, x: Value, **attrs: Any) -> QuantizedTensor:
    if attrs["mode"] == "nearest":
        # Centred positions are never on the boundary between two cells, where rounding would decide.
        operator, coordinates = "ResizeNearestNeighbor_8", "half_pixel"
    else:
        operator, coordinates = "QuantizedResizeBilinear_8", bilinear_coordinates(x.dims[1:3], attrs) or "asymmetric"
    aligned, centred = (int(coordinates == mode) for mode in ("align_corners", "half_pixel"))
    return e.op(operator, e.dims, x=e.shaped(x), size=attrs["size"], align_corners=aligned, half_pixel=centred)
