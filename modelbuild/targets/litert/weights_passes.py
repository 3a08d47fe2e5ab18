"""The last passes over a LiteRT graph: rounding weights, and rewriting layers whose encodings no kernel takes."""

from dataclasses import replace

import numpy as np

from modelbuild.graph import Builder, Encoding, Graph, Node, Value
from modelbuild.lowering.narrow_weights import narrow_weights
from modelbuild.lowering.stored import Stored
from modelbuild.spec.precision import INT8_WEIGHTS
from modelbuild.targets.litert.spec import Options
from modelbuild.targets.litert.weights_forms import as_rows, has_block_kernel, is_plain, symmetric


def with_stored_weights(graph: Graph, options: Options) -> Graph:
    """Takes a graph that is ready for the emitter, and leaves it so."""
    stored = Stored(graph)

    def without_slow_encoding(g: Builder, node: Node) -> Value | None:
        if node.op_type != "Gemm" or (encoding := stored.encoding(weight := node.operands[1])) is None:
            return None
        is_fast = is_plain(encoding) or has_block_kernel(weight, encoding)
        return None if is_fast else g.again(node.operands[0], weight.array, node.operands[2])

    def rewritten(g: Builder, node: Node) -> Value | None:
        if node.op_type == "Gather":
            return _lookup(g, stored, *node.operands, **node.attrs, gpu=options.gpu)
        if node.op_type not in ("Conv", "Gemm") or (encoding := stored.encoding(node.operands[1])) is None:
            return None
        x, weight, bias = node.operands
        if encoding.element == "float16":
            return _scaled_afterwards(g, x, weight, bias, encoding)
        return _dense(g, stored, x, weight, bias, encoding, gpu=options.gpu) if node.op_type == "Gemm" else None

    if options.precision == INT8_WEIGHTS:
        stored.rewrite(without_slow_encoding)
    narrow_weights(graph, options.precision)
    stored.rewrite(rewritten)
    return graph


def _lookup(g: Builder, stored: Stored, table: Value, indices: Value, *, axis: int, gpu: bool) -> Value | None:
    """Gathers narrow rows. The GPU takes integers only in EMBEDDING_LOOKUP, and an older CPU runtime no float16."""
    encoding = stored.encoding(table)
    if encoding is None or gpu != (encoding.element == "float16"):
        return None
    if not gpu:
        return stored.lookup(g, table, indices, axis=axis)
    rows = as_rows(table, axis) if is_plain(encoding) else None
    picked = rows and stored.lookup(g, rows, indices, axis=0)
    return picked and g.Reshape(picked, shape=g.replacing.result.dims)


def _scaled_afterwards(g: Builder, x: Value, weight: Value, bias: Value, encoding: Encoding) -> Value | None:
    """Takes out again a scale that fusion folded into float16 weights, which could hold it only by rounding."""
    scale = encoding.scale.ravel()
    if is_plain(encoding) or encoding.axes not in ((), (0,)) or not bias.is_constant:
        return None
    halves = g.constant(encoding.encode(weight.array))
    with np.errstate(all="ignore"):
        shift = bias.array / scale
    if np.isfinite(shift).all():
        return g.Mul(g.again(x, halves, shift), scale)
    return g.Add(g.Mul(g.again(x, halves, np.zeros(bias.dims)), scale), bias)


def _dense(
    g: Builder, stored: Stored, x: Value, weight: Value, bias: Value, encoding: Encoding, *, gpu: bool
) -> Value | None:
    if encoding.dynamic and has_block_kernel(weight, encoding):
        return _in_symmetric_blocks(g, x, weight, bias, encoding)
    if encoding.dynamic and symmetric(weight, encoding, 0):
        return None
    if gpu and is_plain(encoding):  # which refuses int8 behind DEQUANTIZE for FULLY_CONNECTED, but not for CONV_2D
        image = g.Conv(g.Reshape(x, shape=(1, 1, *x.dims)), g.Reshape(weight, shape=(*weight.dims, 1, 1)), bias)
        return g.Reshape(image, shape=g.replacing.result.dims)
    if gpu or (is_plain(encoding) and encoding.bits == 8):
        return None
    # These are widened on every run. XNNPACK takes computed weights for BATCH_MATMUL, but not for FULLY_CONNECTED.
    product = g.MatMul(x, g.Transpose(stored.decoded(g, weight, encoding), perm=(1, 0)))
    return product if bias.scalar == 0 else g.Add(product, bias)


def _in_symmetric_blocks(g: Builder, x: Value, weight: Value, bias: Value, encoding: Encoding) -> Value:
    """Leaves int4 with positive float16 scales. A small layer on each block's sum applies the zero points."""
    (outputs, depth), block = weight.dims, encoding.blocks[1]
    shape, middle = (outputs, depth // block), 8 * (encoding.element == "uint4")
    scale = np.broadcast_to(encoding.scale, shape)
    steps = encoding.encode(weight.array).astype(np.int8).reshape(*shape, block) - middle
    zero_point = encoding.zero_point.astype(np.int8) - middle
    # Where the scale is negative, ~q is -q - 1, and still fits in 4 bits.
    steps, zero_point = np.where(scale[..., None] < 0, ~steps, steps), np.where(scale < 0, ~zero_point, zero_point)
    halves = np.maximum(abs(scale).astype(np.float16), np.finfo(np.float16).smallest_subnormal)
    plain = Encoding.of("int4", weight.dims, halves, blocks=encoding.blocks)
    product = g.Gemm(x, g.decoded(steps.reshape(weight.dims), replace(plain, dynamic=True)), bias)
    if not zero_point.any():
        return product
    sums = g.ReduceSum(g.Reshape(x, shape=(1, x.dims[0], shape[1], block)), axes=[3])
    return g.Sub(product, g.Gemm(g.Reshape(sums, shape=sums.dims[1:3]), halves * zero_point, np.zeros(outputs)))
