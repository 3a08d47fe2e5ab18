"""Kaldi's operators, which MACE has under the same names. Tensors are `[..., frames, features]`."""

import math
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph.shapes import with_size
from modelbuild.targets.netdef.emitter import arithmetic
from modelbuild.targets.netdef.emitter.net import NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import BufferView, integers

# MACE floors a mean square at 1e-6, and Kaldi at 2**-66. This gain on the input puts MACE's floor where Kaldi's is.
_RMS_GAIN = math.sqrt(1e-6 * 2.0**66)


def _sized(x: BufferView, frames: int | None = None, features: int | None = None) -> Shape:
    dims = x.dims if frames is None else with_size(x.dims, x.rank - 2, frames)
    return dims if features is None else (*dims[:-1], features)


@emits("Subsample")
def subsample(net: NetBuilder, x: BufferView, *, forward_indexes: Shape) -> BufferView:
    if forward_indexes == tuple(range(x.dims[-2])):
        return x
    return net.add("Subsample", [x], _sized(x, len(forward_indexes)), forward_indexes=forward_indexes)


@emits("PadContext")
def pad_context(net: NetBuilder, x: BufferView, *, left_context: int, right_context: int) -> BufferView:
    dims = _sized(x, left_context + x.dims[-2] + right_context)
    return net.add("PadContext", [x], dims, left_context=left_context, right_context=right_context)


@emits("Splice")
def splice(
    net: NetBuilder,
    x: BufferView,
    *,
    context: Shape,
    forward_indexes: Shape,
    const_component_dim: int,
    forward_const_indexes: Shape,
) -> BufferView:
    features = len(context) * (x.dims[-1] - const_component_dim) + const_component_dim
    return net.add(
        "Splice",
        [x],
        _sized(x, len(forward_indexes) // len(context), features),
        context=context,
        forward_indexes=forward_indexes,
        const_component_dim=const_component_dim,
        forward_const_indexes=forward_const_indexes,
    )


@emits("IfDefined")
def if_defined(
    net: NetBuilder, x: BufferView, *cache: BufferView, forward_indexes: Shape, cache_forward_indexes: Shape
) -> BufferView:
    cached = cache_forward_indexes if cache else ()
    return net.add("IfDefined", [x, *cache], x.dims, forward_indexes=forward_indexes, cache_forward_indexes=cached)


@emits("PNorm")
def p_norm(net: NetBuilder, x: BufferView, *, p: float, output_dim: int) -> BufferView:
    return net.add("PNorm", [x], _sized(x, features=output_dim), p=int(p), output_dim=output_dim)


@emits("SumGroup")
def sum_group(net: NetBuilder, x: BufferView, *, sizes: Shape) -> BufferView:
    return net.add("SumGroup", [x, integers(sizes)], _sized(x, features=len(sizes)))


@emits("TargetRMSNorm")
def target_rms_norm(
    net: NetBuilder, x: BufferView, *, block_dim: int, target_rms: float, add_log_stddev: int
) -> BufferView:
    blocks = x.dims[-1] // block_dim
    normalized = net.add(
        "TargetRMSNorm",
        [arithmetic.multiply(net, x, _RMS_GAIN)],
        _sized(x, features=blocks * (block_dim + bool(add_log_stddev))),
        block_dim=block_dim,
        target_rms=float(target_rms),
        add_log_stddev=int(add_log_stddev),
    )
    if not add_log_stddev:
        return normalized
    return arithmetic.subtract(
        net, normalized, BufferView.constant(np.tile([0] * block_dim + [math.log(_RMS_GAIN)], blocks))
    )


@emits("ExtractPooling")
def extract_pooling(
    net: NetBuilder,
    x: BufferView,
    *,
    forward_indexes: Shape,
    num_log_count: int,
    include_variance: int,
    variance_floor: float,
) -> BufferView:
    counts = [float(end - start) for start, end in zip(forward_indexes[::2], forward_indexes[1::2], strict=True)]
    return net.add(
        "ExtractPooling",
        [x],
        _sized(x, len(counts), num_log_count + x.dims[-1] * (1 + bool(include_variance))),
        forward_indexes=forward_indexes,
        counts=counts,
        num_log_count=num_log_count,
        include_variance=int(include_variance),
        variance_floor=float(variance_floor),
    )


@emits("LSTMNonlinear")
def lstm_nonlinear(net: NetBuilder, x: BufferView, peepholes: BufferView) -> BufferView:
    return net.add("LSTMNonlinear", [x, peepholes], _sized(x, features=2 * peepholes.dims[1]))


@emits("DynamicLSTM")
def dynamic_lstm(
    net: NetBuilder,
    x: BufferView,
    outs: BufferView,
    cells: BufferView,
    *weights: BufferView,
    forward_indexes: Shape,
    scale: float,
    **attrs: Any,
) -> list[BufferView]:
    # MACE gives the result as many frames as the input has, so the frames are picked first.
    frames = subsample(net, x, forward_indexes=forward_indexes)
    return net.add_many(
        "DynamicLSTM",
        [frames, outs, cells, *weights],
        [_sized(frames, features=weights[-1].dims[0]), *(_sized(x, *state.dims[-2:]) for state in (outs, cells))],
        forward_indexes=range(len(forward_indexes)),
        prev_out_dim=outs.dims[-1],
        prev_cell_dim=cells.dims[-1],
        prev_out_delay=-outs.dims[-2],
        prev_cell_delay=-cells.dims[-2],
        scale=float(scale),
        **attrs,
    )
