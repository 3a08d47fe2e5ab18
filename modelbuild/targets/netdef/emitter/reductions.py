"""Matrix products, and operators that work along axes."""

import math
from functools import partial

from modelbuild.base.arrays import Shape
from modelbuild.formats.mace.format import DataType, Reduce
from modelbuild.graph.shapes import broadcast, inverse, with_rank, with_size
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.targets.netdef.emitter import arithmetic, movement, spatial
from modelbuild.targets.netdef.emitter.net import EMITTERS, KernelLayout, NetBuilder, emits, fits_gpu_image
from modelbuild.targets.netdef.emitter.tensors import BufferView


@emits("Gemm")
def dense(
    net: NetBuilder, x: BufferView, weight: BufferView, bias: BufferView, params: PerTensorParams | None = None
) -> BufferView:
    """Uses whichever operator takes the input as it is held. In uint8, only those for images add a bias."""
    rows, (outputs, depth) = x.dims[0], weight.dims
    held = x.as_held
    if params and not (held.rank == 4 and (held.dims[0] == rows or held.dims[3] == depth)):
        held = x.reshaped(rows, 1, 1, depth)
    if held.rank == 4 and held.dims[0] == rows:
        filters = weight.reshaped(outputs, *held.dims[1:])
        if not net.options.gpu or fits_gpu_image(held.dims, (outputs, 1, math.prod(held.dims[1:3]), held.dims[3])):
            inputs = spatial.with_bias(bias, held, filters if params else filters.rearranged((0, 3, 1, 2)))
            return net.add("FullyConnected", inputs, (rows, 1, 1, outputs), KernelLayout.IMAGE, params=params)
    elif held.rank == 4 and held.dims[3] == depth and (params or (held.is_image and not net.options.quantized)):
        return spatial.conv(net, held, weight.reshaped(outputs, depth, 1, 1), bias, params)
    matrix = held if held.rank > 1 and held.dims[-1] == depth else x
    dims = (*matrix.dims[:-1], outputs)
    if outputs == 1 and bias.array.any():  # MatMul would index this bias by row
        return arithmetic.add(net, net.add("MatMul", [matrix, weight], dims, transpose_b=1), bias)
    return net.add("MatMul", spatial.with_bias(bias, matrix, weight), dims, transpose_b=1)


@emits("MatMul")
def matmul(net: NetBuilder, a: BufferView, b: BufferView) -> BufferView:
    if a.dims[:-1] == (1,) and b.is_constant and b.rank == 2:  # only a transposed matrix gets the kernel for vectors
        return net.add("MatMul", [a, b.rearranged((1, 0))], (1, b.dims[1]), transpose_b=1)
    # MACE multiplies equal batches, or a batch and a matrix.
    batch = broadcast(a.dims[:-2], b.dims[:-2])

    def fitted(x: BufferView, other: BufferView) -> BufferView:
        if x.dims[:-2] == batch:
            return x
        if math.prod(x.dims[:-2]) == 1 and other.dims[:-2] == batch:
            return x.reshaped(*x.dims[-2:])
        x = x.reshaped(*with_rank(x.dims, len(batch) + 2))
        repeats = (*(want // have for want, have in zip(batch, x.dims, strict=False)), 1, 1)
        return movement.tile(net, x, repeats=repeats) if max(repeats) > 1 else x

    return net.add("MatMul", [fitted(a, b), fitted(b, a)], (*batch, a.dims[-2], b.dims[-1]))


def reduction(kind: Reduce, net: NetBuilder, x: BufferView, *, axes: Shape) -> BufferView:
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(x.dims))
    params = x.buffer.params if kind in (Reduce.MEAN, Reduce.MIN, Reduce.MAX) else None
    # The GPU adds up the spare channels of a pixel too, and they need not hold zeros.
    on_cpu = kind in (Reduce.MEAN, Reduce.SUM) and axes == (3,) and x.dims[3] % 4 > 0
    return net.add(
        "Reduce", [x], dims, KernelLayout.EITHER, on_cpu=on_cpu, params=params, reduce_type=kind, axis=axes, keepdims=1
    )


EMITTERS.update({f"Reduce{kind.name.title()}": partial(reduction, kind) for kind in Reduce})


def extreme_index(greatest: bool, net: NetBuilder, x: BufferView, *, axis: int, select_last_index: bool) -> BufferView:
    # Of equals, MACE's maximum is the last and its minimum the first, so the other two are found on `-x`.
    if greatest != select_last_index:
        x = arithmetic.negate(net, x)
    rows = _axis_last(net, x, axis)
    rows = rows if rows.rank > 1 else rows.reshaped(1, *rows.dims)  # along axis 0 it reads the wrong cells
    dims, argmin = with_size(rows.dims, rows.rank - 1, 1), int(not select_last_index)
    return net.add("ArgMax", [rows], dims, gives=DataType.INT32, axis=rows.rank - 1, argmin=argmin, keepdims=1)


EMITTERS.update(ArgMax=partial(extreme_index, True), ArgMin=partial(extreme_index, False))


@emits("CumSum")
def cumulative_sum(net: NetBuilder, x: BufferView, *, axis: int, exclusive: bool, reverse: bool) -> BufferView:
    return net.add(
        "Cumsum", [x], x.dims, KernelLayout.EITHER, axis=axis, exclusive=int(exclusive), reverse=int(reverse)
    )


@emits("Softmax")
def softmax(net: NetBuilder, x: BufferView, *, axis: int, use_log: int = 0) -> BufferView:
    # MACE's works on the last axis, whatever it is told.
    moved = _axis_last(net, x, axis)
    rows = moved.as_held if moved.buffer.dims[-1] == moved.dims[-1] else moved
    rows = rows if rows.rank > 1 else rows.reshaped(1, *rows.dims)
    shares = net.add("Softmax", [rows], rows.dims, KernelLayout.EITHER, use_log=use_log)
    return movement.transpose(net, shares.reshaped(*moved.dims), perm=inverse(_last(axis, x.rank)))


@emits("LogSoftmax")
def log_softmax(net: NetBuilder, x: BufferView, *, axis: int) -> BufferView:
    # MACE's underflows to -inf for an unlikely class. Its largest result never does, and fixes all the others.
    peaks = [reduction(Reduce.MAX, net, each, axes=(axis,)) for each in (x, softmax(net, x, axis=axis, use_log=1))]
    return arithmetic.add(net, arithmetic.subtract(net, x, peaks[0]), peaks[1])


def _last(axis: int, rank: int) -> Shape:
    return (*(other for other in range(rank) if other != axis), axis)


def _axis_last(net: NetBuilder, x: BufferView, axis: int) -> BufferView:
    return movement.transpose(net, x, perm=_last(axis, x.rank))
