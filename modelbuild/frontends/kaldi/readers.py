"""A reader for each of kaldi2onnx's operators, on `[batch, frames, features]`.

The dialect has three forms. In July 2019's, `forward_indexes` pick frames. In May 2019's, each node gives the times
of its frames. In December 2018's, every node keeps the frame count and clamps what lies past the ends.
"""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import Ints, fixed_size

# Sizes that the operands tell, and often tell better; times that `forward_indexes` replace; and what training keeps.
_SIZES = ("dim", "input_dim", "output_dim", "chunk_size", "output_count", "opset")
_TIMES = ("start_index", "end_index", "input_time_range", "left_context", "right_context")
_TRAINING = ("count", "rank_inout", "updated_period", "num_samples_history", "alpha")

reads = Readers(on_request=[*_SIZES, *_TIMES, *_TRAINING])


@reads("Identity", "NoOp", "Dropout", "ClipGradient", "Padding")
def copy(g: Builder, x: Value) -> Value:
    return x


@reads("Relu", "Sigmoid", "Tanh")
def activation(g: Builder, x: Value, *, op: str) -> Value:
    return g.apply(op, x)[0]


@reads("Softmax", "LogSoftmax")
def softmax(g: Builder, x: Value, *, op: str) -> Value:
    return g.apply(op, x, axis=-1)[0]


@reads("Gemm", "Affine", "Linear")
def affine(g: Builder, x: Value, weight: Value, bias: Value | None = None, *, transB: int = 1) -> Value:
    require(transB, "transB=0, but kaldi2onnx always writes transB=1")
    return decompositions.dense(g, x, weight, bias)


@reads("Scale")
def scale_by(g: Builder, x: Value, *, scale: float) -> Value:
    return x if scale == 1 else g.Mul(x, float(scale))


@reads("Sum")
def sum_(g: Builder, a: Value, b: Value) -> Value:
    return g.Add(a, b)


@reads("Append")
def append(g: Builder, first: Value, *others: Value, axis: int = -1) -> Value:
    return g.Concat(first, *others, axis=axis)


@reads("DimRange")
def dim_range(g: Builder, x: Value, *, offset: int, output_dim: int = 0, dim: int = 0) -> Value:
    end = offset + (dim or output_dim)
    require(0 <= offset < end <= x.dims[-1], f"features {offset} to {end} are not among its input's {x.dims[-1]}")
    return decompositions.cut(g, x, -1, offset, end)


def _clamped(x: Value, offsets: Sequence[int]) -> list[int]:
    """Returns, for each frame, the frames at these offsets from it."""
    count = fixed_size(x.dims, -2)
    return [min(max(frame + offset, 0), count - 1) for frame in range(count) for offset in offsets]


@reads("Splice")
def splice(
    g: Builder,
    x: Value,
    *,
    context: Sequence[int],
    const_component_dim: int = 0,
    forward_indexes: Ints = None,
    forward_const_indexes: Ints = None,
    start_index: int | None = None,
) -> Value:
    if forward_indexes is None and start_index is None:
        forward_indexes = _clamped(x, context)
    elif forward_indexes is None:
        frames = range(fixed_size(x.dims, -2) - (context[-1] - context[0]))
        forward_indexes = [frame + offset - context[0] for frame in frames for offset in context]
    return g.Splice(
        x,
        context=context,
        forward_indexes=forward_indexes,
        const_component_dim=const_component_dim,
        forward_const_indexes=forward_const_indexes or forward_indexes[:: len(context)] if const_component_dim else (),
    )


@reads("Offset")
def offset_by(
    g: Builder,
    x: Value,
    *,
    offset: int,
    forward_indexes: Ints = None,
    start_index: int | None = None,
    end_index: int = 0,
    input_time_range: Sequence[int] = (),
) -> Value:
    if forward_indexes is None and start_index is None:
        forward_indexes = _clamped(x, [offset])
    elif forward_indexes is None and start_index is not None:
        first, last = input_time_range
        frames = last - first + 1
        require(frames == x.dims[-2], f"input_time_range spans {frames} frames, expected the input's {x.dims[-2]}")
        start, end = start_index + offset, end_index + offset
        require(first <= start and end <= last, f"times {start} to {end} are read, but the input has {first} to {last}")
        forward_indexes = range(start - first, end - first + 1)
    return g.Subsample(x, forward_indexes=forward_indexes)


@reads("Subsample", "ReplaceIndex", "Round")
def subsample(
    g: Builder, x: Value, *, forward_indexes: Sequence[int], modulus: int = 1, value: int = 0, var_name: str = "t"
) -> Value:
    """Picks frames. The other attributes are what the exporter computed `forward_indexes` from."""
    return g.Subsample(x, forward_indexes=forward_indexes)


@reads("PadContext")
def pad_context(g: Builder, x: Value, *, left_context: int = 0, right_context: int = 0) -> Value:
    return g.PadContext(x, left_context=left_context, right_context=right_context)


@reads("IfDefined")
def if_defined(
    g: Builder,
    x: Value,
    cache: Value | None = None,
    *,
    offset: int = 0,
    forward_indexes: Ints = None,
    cache_forward_indexes: Ints = None,
) -> Value:
    if forward_indexes is None:
        require(not offset and cache is None, "an offset needs forward_indexes. Export with a newer kaldi2onnx")
        return x
    if cache is None or not cache_forward_indexes:
        return g.IfDefined(x, forward_indexes=forward_indexes)
    return g.IfDefined(x, cache, forward_indexes=forward_indexes, cache_forward_indexes=cache_forward_indexes)


@reads("PNorm")
def p_norm(g: Builder, x: Value, *, output_dim: int, p: float = 2) -> Value:
    return g.PNorm(x, p=p, output_dim=output_dim)


@reads("SumGroup")
def sum_group(g: Builder, x: Value, sizes: Value) -> Value:
    return g.SumGroup(x, sizes=sizes.array.astype(np.int64).ravel())


@reads("TargetRMSNorm")
def target_rms_norm(
    g: Builder, x: Value, *, block_dim: int = 0, target_rms: float = 1.0, add_log_stddev: int = 0
) -> Value:
    return g.TargetRMSNorm(x, block_dim=block_dim or x.dims[-1], target_rms=target_rms, add_log_stddev=add_log_stddev)


@reads("Normalize")
def normalize(g: Builder, x: Value, scale: Value, shift: Value) -> Value:
    return decompositions.scale_shift(g, x, scale.array.ravel(), shift.array.ravel(), axis=-1)


@reads("BatchNorm")
def batch_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    *,
    block_dim: int = 0,
    epsilon: float = 1e-3,
    target_rms: float = 1.0,
    test_mode: int = 0,
) -> Value:
    require(test_mode, "the layer is in training mode. Run nnet3-copy --prepare-for-test=true before kaldi2onnx")
    blocks = x.dims[-1] // (block_dim if block_dim > 0 else x.dims[-1])
    means, variances = (np.tile(statistic.array.ravel(), blocks) for statistic in (mean, variance))
    return decompositions.batch_norm(g, x, mean=means, variance=variances, epsilon=epsilon, scale=target_rms, axis=-1)


@reads("ExtractPooling")
def extract_pooling(
    g: Builder,
    x: Value,
    *,
    forward_indexes: Sequence[int],
    counts: Sequence[float],
    compute_input_indexes: Ints = None,
    include_variance: int = 0,
    output_stddevs: int = 1,
    num_log_count: int = 0,
    variance_floor: float = 1e-10,
    input_period: int = 1,
    output_period: int = 1,
) -> Value:
    """Pools statistics over windows of frames. The periods are what the exporter computed the windows from."""
    lengths = [end - start for start, end in zip(forward_indexes[::2], forward_indexes[1::2], strict=True)]
    require(list(counts) == lengths, "the counts are not the lengths of the windows in forward_indexes")
    frames = x.dims[-2] if compute_input_indexes is None else len(compute_input_indexes)
    require(frames == x.dims[-2], f"forward_indexes count among {frames} frames, but the input has {x.dims[-2]}")
    if include_variance and not output_stddevs:  # Kaldi then gives the mean square
        x, include_variance = g.Concat(x, g.Mul(x, x), axis=-1), 0
    return g.ExtractPooling(
        x,
        forward_indexes=forward_indexes,
        num_log_count=num_log_count,
        include_variance=include_variance,
        variance_floor=variance_floor,
    )


@reads("LstmNonlinear")
def lstm_nonlinear(
    g: Builder, x: Value, peepholes: Value, value_avg: Value | None = None, deriv_avg: Value | None = None
) -> Value:
    """Applies the gates. The averages are statistics that only training reads."""
    return g.LSTMNonlinear(x, peepholes)


@reads("DynamicLSTM")
def dynamic_lstm(
    g: Builder,
    x: Value,
    outs: Value,
    cells: Value,
    gate_weight: Value,
    peepholes: Value,
    out_weight: Value,
    *biases: Value,
    forward_indexes: Sequence[int],
    out_cache_indexes: Sequence[int],
    cell_cache_indexes: Sequence[int],
    prev_out_delay: int,
    prev_cell_delay: int,
    prev_out_dim: int,
    prev_cell_dim: int,
    prev_out_offset: int = 0,
    bias_a: int = 1,
    bias_b: int = 1,
    scale: float = 1.0,
    subsample_factor: int = 1,
) -> Sequence[Value]:
    for state, delay, size in ((outs, prev_out_delay, prev_out_dim), (cells, prev_cell_delay, prev_cell_dim)):
        fits = state.dims[-2:] == (-delay / subsample_factor, size)
        require(fits, f"the state {state} does not fit a delay of {delay} and a size of {size}")
    require(len(biases) == bool(bias_a) + bool(bias_b), f"{len(biases)} biases do not fit {bias_a=} and {bias_b=}")
    gate_bias = biases[0] if bias_a else np.zeros(gate_weight.dims[0])
    out_bias = biases[-1] if bias_b else np.zeros(out_weight.dims[0])
    return g.apply(
        "DynamicLSTM",
        *(x, outs, cells, gate_weight, peepholes, out_weight, gate_bias, out_bias),
        forward_indexes=forward_indexes,
        out_cache_indexes=out_cache_indexes,
        cell_cache_indexes=cell_cache_indexes,
        prev_out_offset=prev_out_offset,
        scale=scale,
    )


@reads("LSTM")
def lstm(g: Builder, x: Value, hidden: Value, weight: Value, bias: Value, cell: Value) -> tuple[Value, Value]:
    """Computes one step. The weight is `[in, gates]`, with the gates in the order i, g, f, o."""

    def reordered(gates: Value) -> Value:
        admit, candidate, keep, emit = decompositions.split_evenly(g, gates, 0, 4)
        return g.Concat(admit, emit, keep, candidate, axis=0)

    hidden, cell = g.apply("LSTMCell", x, hidden, cell, reordered(g.Transpose(weight, perm=(1, 0))), reordered(bias))
    return cell, hidden
