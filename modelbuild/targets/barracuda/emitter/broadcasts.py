"""Arithmetic on operands of different shapes, in the form that is estimated to be fastest."""

import math
from functools import partial

import numpy as np

from modelbuild.graph.shapes import broadcast, with_rank
from modelbuild.targets.barracuda.emitter.copies import tiled
from modelbuild.targets.barracuda.emitter.network import Network, combine
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput, folded
from modelbuild.targets.barracuda.model import Type

_LONGEST_SPREAD = 4096  # elements to which a constant may grow in the file


def arithmetic(net: Network, kind: Type, a: LayerOutput, b: LayerOutput) -> LayerOutput:
    dims = broadcast(a.dims, b.dims)
    a, b = (x.reshaped(*with_rank(x.dims, len(dims))) for x in (a, b))
    if kind in (Type.Add, Type.Mul) and a.dims != dims == b.dims:
        a, b = b, a  # a single number is fast only as the second operand
    if a.dims == dims and (b.dims == dims or math.prod(b.dims) == 1):
        return combine(net, kind, a, b)
    forms = (combine, _by_scale_bias, _in_full)
    return net.cheapest(*(partial(form, net, kind, a, b) for form in forms)).reshaped(*dims)


def _by_scale_bias(net: Network, kind: Type, a: LayerOutput, b: LayerOutput) -> LayerOutput | None:
    """Applies a constant along the channels, which take in every axis from the first that it varies along."""
    x, constant = (a, b) if a.content is None else (b, a)
    if kind not in (Type.Add, Type.Sub, Type.Mul) or constant.content is None or x.dims != broadcast(a.dims, b.dims):
        return None
    axis = next((axis for axis, size in enumerate(constant.dims) if size > 1), x.rank - 1)
    channels = math.prod(x.dims[axis:])
    has_rows = min(x.dims[axis:]) > 0 and sum(size < 0 for size in x.dims) < 2
    if not has_rows or channels > max(constant.content.size, _LONGEST_SPREAD):
        return None
    values = np.broadcast_to(constant.array.reshape(constant.dims[axis:]), x.dims[axis:]).astype(np.float32)
    if net.rounds(values):
        return None
    values, ones = values.reshape(1, 1, 1, -1), np.ones((1, 1, 1, channels), np.float32)
    if kind is Type.Sub:
        weights = [ones, -values] if x is a else [-ones, values]
    else:
        weights = [ones, values] if kind is Type.Add else [values, -0.0 * ones]  # adding 0 would turn -0 into 0
    shape = x.held if x.held[-1:] == (channels,) else folded((math.prod(x.dims[:axis]), channels))
    return net.add(Type.ScaleBias, shape, net.view(x, shape), weights=weights)


def _in_full(net: Network, kind: Type, a: LayerOutput, b: LayerOutput) -> LayerOutput | None:
    """Copies both operands out to the result's shape."""
    dims = broadcast(a.dims, b.dims)
    first, second = tiled(net, a, dims), tiled(net, b, dims)
    return combine(net, kind, first, second) if first and second else None
