"""Matrix products."""

import math

from modelbuild.graph import Value
from modelbuild.targets.barracuda.emitter.broadcasting import combine, expand
from modelbuild.targets.barracuda.emitter.network import Network
from modelbuild.targets.barracuda.emitter.table import emits
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput, folded
from modelbuild.targets.barracuda.model import Type
from modelbuild.targets.barracuda.releases import Release


@emits("Gemm")
def dense(net: Network, result: Value, x: LayerOutput, weight: LayerOutput, bias: LayerOutput) -> LayerOutput:
    if net.release > Release.V1 and net.repeats(weight.array):
        # Dense layers cannot share datasets, and an unrolled loop would store its weights once for each step.
        return combine(net, Type.Add, matmul(net, result, x, LayerOutput.constant(weight.array.T)), bias)
    rows = x if x.held[:1] == x.dims[:1] else net.view(x)  # Dense flattens H, W and C itself
    weights = [weight.array.T[:, None, None, :], bias.array.reshape(1, 1, 1, -1)]
    return net.add(Type.Dense, folded(result.dims), rows, weights=weights)


@emits("MatMul")
def matmul(net: Network, result: Value, a: LayerOutput, b: LayerOutput) -> LayerOutput:
    *stack, rows, columns = result.dims
    depth = a.dims[-1]
    if math.prod(b.dims[:-2]) == 1:
        left, shape = net.view(a, (math.prod(a.dims[:-1]), 1, 1, depth)), (depth, 1, 1, columns)
        right = net.view(b, shape) if b.content is None else net.load(b.content.reshape(shape))
        return net.add(Type.MatMul, (left.held[0], 1, 1, columns), left, right, pool=(2, 2))
    # At rank 4 the matrices are H by W, so with one channel they lie as the core graph has them.
    count = math.prod(stack)
    operands = [net.view(expand(net, x, (*stack, *x.dims[-2:])), (count, *x.dims[-2:], 1)) for x in (a, b)]
    return net.add(Type.MatMul, (count, rows, columns, 1), *operands, pool=(4, 4))
