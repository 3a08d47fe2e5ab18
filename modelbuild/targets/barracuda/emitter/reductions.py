"""Operators that work along axes, and matrix products."""

import math
from functools import partial

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import with_size
from modelbuild.targets.barracuda.emitter.copies import joined, picked
from modelbuild.targets.barracuda.emitter.elementwise import truncate
from modelbuild.targets.barracuda.emitter.movement import permute
from modelbuild.targets.barracuda.emitter.network import Network, combine, emits, expand
from modelbuild.targets.barracuda.emitter.tensor import PLACES, LayerOutput, folded
from modelbuild.targets.barracuda.model import REDUCTIONS, Activation, Release, Type

_GLOBAL_POOLS = {Type.ReduceMean: Type.GlobalAvgPool2D, Type.ReduceMax: Type.GlobalMaxPool2D}
_WIDTH, _CHANNELS = 2, 3


def _reduce(kind: Type, net: Network, result: Value, x: LayerOutput, *, axes: Shape) -> LayerOutput:
    wide = [axis for axis in axes if x.dims[axis] != 1]
    places = {PLACES[x.rank][axis] for axis in wide}
    if kind in _GLOBAL_POOLS and places <= {1, 2} and folded(result.dims)[1:3] == (1, 1):
        x = net.add(_GLOBAL_POOLS[kind], folded(result.dims), net.view(x))
    elif kind is Type.ReduceMean and x.rank == 4 and wide == [_WIDTH] and x.dims[_WIDTH] > 0:
        # The first stage of a large image's mean. Unlike ReduceMean, a pool is fast on every back end.
        x = net.add(Type.AvgPool2D, result.dims, net.view(x), pool=(x.dims[_WIDTH], 1), stride=(1, 1), pad=(0,) * 4)
    elif net.release is Release.V1 and places != {_CHANNELS}:  # it reduces only channels
        moved = permute(net, x, (*(axis for axis in range(x.rank) if axis not in wide), *wide))
        x = _along(kind, net, moved.reshaped(result.size, math.prod(x.dims) // result.size), 1)
    else:
        for axis in wide:
            x = _along(kind, net, x, axis)
    return truncate(net, x) if kind is Type.ReduceMean and not result.is_float else x


def _along(kind: Type, net: Network, x: LayerOutput, axis: int) -> LayerOutput:
    dims = with_size(x.dims, axis, 1)
    return net.add(kind, folded(dims), net.view(x), axis=net.axis(kind, PLACES[x.rank][axis])).reshaped(*dims)


def _search(
    kind: Type, net: Network, result: Value, x: LayerOutput, *, axis: int, select_last_index: bool
) -> LayerOutput:
    return _along(kind, net, x, axis)


def _softmax(function: Activation, net: Network, result: Value, x: LayerOutput, *, axis: int) -> LayerOutput:
    place = PLACES[x.rank][axis]
    return net.activate(function, net.view(x), axis=-1 if place == _CHANNELS else net.axis(Type.Activation, place))


for _type in REDUCTIONS:
    emits(_type.name)(partial(_reduce, _type))
for _type in (Type.ArgMax, Type.ArgMin):
    emits(_type.name)(partial(_search, _type))
for _activation in (Activation.Softmax, Activation.LogSoftmax):
    emits(_activation.name)(partial(_softmax, _activation))


@emits("Gemm")
def dense(net: Network, result: Value, x: LayerOutput, weight: LayerOutput, bias: LayerOutput) -> LayerOutput:
    if result.producer in net.tied or (net.release > Release.V1 and result.producer in net.recurring):
        # Dense layers cannot share datasets, and an unrolled loop would store its weights once for each step.
        product = _product(net, x, LayerOutput.constant(weight.array.T)).reshaped(*result.dims)
        return combine(net, Type.Add, product, bias) if bias.array.any() else product
    rows = x if x.held[:1] == x.dims[:1] else net.view(x)  # Dense flattens H, W and C itself
    weights = [weight.array.T[:, None, None, :], bias.array.reshape(1, 1, 1, -1)]
    return net.add(Type.Dense, folded(result.dims), rows, weights=weights)


@emits("MatMul")
def matmul(net: Network, result: Value, a: LayerOutput, b: LayerOutput) -> LayerOutput:
    if math.prod(b.dims[:-2]) == 1:
        return _product(net, a, b)
    *stack, rows, columns = result.dims
    count = math.prod(stack)
    left, right = (expand(net, x, (*stack, *x.dims[-2:])).reshaped(count, *x.dims[-2:]) for x in (a, b))

    def by_layer() -> LayerOutput:
        # At rank 4 the matrices are H by W, so with one channel they lie as the core graph has them.
        operands = [net.view(x, (*x.dims, 1)) for x in (left, right)]
        return net.add(Type.MatMul, (count, rows, columns, 1), *operands, pool=(4, 4))

    def one_by_one() -> LayerOutput | None:
        # Only a single product has the kernel that is tuned for the CPU.
        if min(*left.dims, columns) < 0 or left.content is not None or right.content is not None:
            return None
        products = [_product(net, *(picked(net, x, 0, [item]) for x in (left, right))) for item in range(count)]
        return joined(net, products, 0)

    return net.cheapest(by_layer, one_by_one)


def _product(net: Network, a: LayerOutput, b: LayerOutput) -> LayerOutput:
    """Multiplies all the rows of `a` by one matrix."""
    depth, columns = b.dims[-2:]
    left, shape = net.view(a, (math.prod(a.dims[:-1]), 1, 1, depth)), (depth, 1, 1, columns)
    right = net.view(b, shape) if b.content is None else net.load(b.content.reshape(shape))
    return net.add(Type.MatMul, (left.held[0], 1, 1, columns), left, right, pool=(2, 2))
