"""Elementwise layers."""

import math

from modelbuild.base.arrays import Shape
from modelbuild.graph.shapes import broadcast, with_rank
from modelbuild.targets.barracuda.emitter.network import Network
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput, folded
from modelbuild.targets.barracuda.model import Type


def combine(net: Network, kind: Type, *given: LayerOutput | float) -> LayerOutput:
    operands = [operand if isinstance(operand, LayerOutput) else LayerOutput.constant(operand) for operand in given]
    dims = broadcast(*(operand.dims for operand in operands))
    shape, shapes = folded(dims), [folded(with_rank(operand.dims, len(dims))) for operand in operands]
    if all(own == shape or math.prod(own) == 1 for own in shapes):  # then any four sizes will do, so spare a Reshape
        held = next((x.held for x, own in zip(operands, shapes, strict=True) if x.held and own == shape), shape)
        shape, shapes = held, [held if own == shape else own for own in shapes]
    return net.add(kind, shape, *map(net.view, operands, shapes)).reshaped(*dims)


def expand(net: Network, x: LayerOutput, dims: Shape) -> LayerOutput:
    """`x`, broadcast to `dims`."""
    if with_rank(x.dims, len(dims)) == dims:
        return x.reshaped(*dims)
    return combine(net, Type.Add, net.filled(dims, 0.0), x)
