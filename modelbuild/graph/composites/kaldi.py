"""Kaldi's operators, on `[..., frames, features]`. Names and attributes are those of MACE's kernels."""

import math

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.graph import decompositions
from modelbuild.graph.builder import Builder
from modelbuild.graph.composite import composite
from modelbuild.graph.shapes import fixed_size, shown
from modelbuild.graph.structure import Value

_SQUARED_NORM_FLOOR = 2.0**-66  # Kaldi's own


def _frames(g: Builder, x: Value, indexes: Shape) -> Value:
    require(x.rank >= 2 and indexes, f"{len(indexes)} frames of {shown(x.dims)} are picked, expected at least one")
    count = fixed_size(x.dims, -2)
    first, last = min(indexes), max(indexes)
    require(first >= 0 and last < count, f"frames {first} to {last} reach outside the input's {count} frames")
    if indexes == tuple(range(indexes[0], indexes[-1] + 1)):
        return decompositions.cut(g, x, -2, indexes[0], indexes[-1] + 1)
    return g.Gather(x, np.array(indexes), axis=-2)


def _runs(g: Builder, x: Value, length: int) -> Value:
    """Returns the features in runs of this length, along a new last axis."""
    require(length > 0 and x.dims[-1] % length == 0, f"{x.dims[-1]} features do not divide into runs of {length}")
    return g.Reshape(x, shape=(*x.dims[:-1], x.dims[-1] // length, length))


def _joined(g: Builder, runs: Value) -> Value:
    return g.Reshape(runs, shape=(*runs.dims[:-2], runs.dims[-2] * runs.dims[-1]))


@composite("Subsample")
def subsample(g: Builder, x: Value, *, forward_indexes: Shape) -> Value:
    return _frames(g, x, forward_indexes)


@composite("PadContext")
def pad_context(g: Builder, x: Value, *, left_context: int, right_context: int) -> Value:
    """Repeats the first and the last frame."""
    lead = [0] * (x.rank - 2)
    return g.Pad(x, pads=[*lead, left_context, 0, *lead, right_context, 0], mode="edge")


@composite("Splice")
def splice(
    g: Builder,
    x: Value,
    *,
    context: Shape,
    forward_indexes: Shape,
    const_component_dim: int = 0,
    forward_const_indexes: Shape = (),
) -> Value:
    """Joins `len(context)` of `forward_indexes` into each frame. Constant last features are taken only once."""
    width, varying = len(context), x.dims[-1] - const_component_dim
    count = len(forward_indexes)
    require(width and count % width == 0, f"there are {count} forward_indexes, expected a multiple of {width}")
    require(0 < varying <= x.dims[-1], f"const_component_dim does not fit {x.dims[-1]} features")
    parts = [_frames(g, decompositions.cut(g, x, -1, 0, varying), forward_indexes[at::width]) for at in range(width)]
    if const_component_dim:
        parts.append(_frames(g, decompositions.cut(g, x, -1, varying, x.dims[-1]), forward_const_indexes))
    return g.Concat(*parts, axis=-1)


@composite("IfDefined")
def if_defined(g: Builder, x: Value, *cache: Value, forward_indexes: Shape, cache_forward_indexes: Shape = ()) -> Value:
    """Picks frames of `x`, with zeros for -1. The first frames come from the cache, the chunk before, if given."""
    lead = [0] * (x.rank - 2)
    padded = g.Pad(x, pads=[*lead, 1, 0, *lead, 0, 0]) if min(forward_indexes, default=0) < 0 else x
    shift = padded.dims[-2] - x.dims[-2]
    own = tuple(max(index + shift, 0) for index in forward_indexes[len(cache_forward_indexes) if cache else 0 :])
    parts = [_frames(g, earlier, cache_forward_indexes) for earlier in cache]
    return g.Concat(*parts, *([_frames(g, padded, own)] if own else []), axis=-2)


@composite("PNorm")
def p_norm(g: Builder, x: Value, *, p: float, output_dim: int) -> Value:
    """Computes the norm of each of `output_dim` runs of features. The 0-norm counts what is not zero."""
    require(p >= 0 and output_dim > 0 and x.dims[-1] % output_dim == 0, f"{x} has no {output_dim} norms of order {p}")
    runs = _runs(g, x, x.dims[-1] // output_dim)
    if p == 2:
        return _joined(g, g.Sqrt(g.ReduceSum(g.Mul(runs, runs), axes=[-1])))
    if p in (0, 1):
        return _joined(g, g.ReduceSum(g.Abs(runs if p else g.Sign(runs)), axes=[-1]))
    return _joined(g, g.Pow(g.ReduceSum(g.Pow(g.Abs(runs), p), axes=[-1]), 1 / p))


@composite("SumGroup")
def sum_group(g: Builder, x: Value, *, sizes: Shape) -> Value:
    """Computes the sum of each run of features, by their lengths."""
    covers = sizes and min(sizes) > 0 and sum(sizes) == x.dims[-1]
    require(covers, f"the groups have {sizes=}, expected positive sizes that add up to {x.dims[-1]} features")
    steps, lengths = np.arange(max(sizes)), np.array(sizes)[:, None]
    members = np.where(steps < lengths, np.cumsum(lengths, axis=0) - lengths + steps, x.dims[-1])
    with_zero = g.Pad(x, pads=[0] * (2 * x.rank - 1) + [1])
    return _joined(g, g.ReduceSum(_runs(g, g.Gather(with_zero, members.ravel(), axis=-1), len(steps)), axes=[-1]))


@composite("TargetRMSNorm")
def target_rms_norm(g: Builder, x: Value, *, block_dim: int, target_rms: float, add_log_stddev: int) -> Value:
    """Scales each run of features to a root mean square and, if asked, appends the logarithm of its own."""
    require(target_rms > 0, f"target_rms={target_rms} is not positive")
    runs = _runs(g, x, block_dim)
    rms = g.Sqrt(g.Max(g.ReduceMean(g.Mul(runs, runs), axes=[-1]), _SQUARED_NORM_FLOOR * target_rms**2))
    scaled = g.Mul(runs, g.Div(target_rms, rms))
    return _joined(g, g.Concat(scaled, g.Log(rms), axis=-1) if add_log_stddev else scaled)


@composite("ExtractPooling")
def extract_pooling(
    g: Builder, x: Value, *, forward_indexes: Shape, num_log_count: int, include_variance: int, variance_floor: float
) -> Value:
    """Gives a frame for each start and end in `forward_indexes`: the log of its count, its mean and its deviation."""
    count = fixed_size(x.dims, -2)
    windows = list(zip(forward_indexes[::2], forward_indexes[1::2], strict=True))
    decompositions.check_iterations(len(set(windows)))

    def statistics(start: int, end: int) -> Value:
        require(0 <= start < end <= count, f"frames {start} to {end} are pooled, expected some of the input's {count}")
        frames = decompositions.cut(g, x, -2, start, end)
        pooled = mean = g.ReduceMean(frames, axes=[-2])
        if include_variance:
            centred = g.Sub(frames, mean)
            variance = g.ReduceMean(g.Mul(centred, centred), axes=[-2])
            pooled = g.Concat(mean, g.Sqrt(g.Max(variance, variance_floor)), axis=-1)
        return g.Pad(pooled, pads=[0] * (x.rank - 1) + [num_log_count] + [0] * x.rank, value=math.log(end - start))

    places = {window: place for place, window in enumerate(dict.fromkeys(windows))}
    distinct = g.Concat(*(statistics(*window) for window in places), axis=-2)
    return _frames(g, distinct, tuple(places[window] for window in windows))


def _cell(g: Builder, gates: Value, cell: Value, peepholes: Value) -> tuple[Value, Value]:
    """Computes the next cell state and the output, from the gates i, f, g and o side by side."""
    size = cell.dims[-1]
    fits = peepholes.dims == (3, size) and gates.dims[-1] == 4 * size
    require(fits, f"{gates.dims[-1]} gates and peepholes of {shown(peepholes.dims)} do not fit {size} cells")
    admit, keep, candidate, emit = decompositions.split_evenly(g, gates, -1, 4)
    to_admit, to_keep, to_emit = decompositions.split_evenly(g, peepholes, 0, 3)
    kept = g.Mul(g.Sigmoid(g.Add(keep, g.Mul(cell, to_keep))), cell)
    cell = g.Add(kept, g.Mul(g.Sigmoid(g.Add(admit, g.Mul(cell, to_admit))), g.Tanh(candidate)))
    return cell, g.Mul(g.Sigmoid(g.Add(emit, g.Mul(cell, to_emit))), g.Tanh(cell))


@composite("LSTMNonlinear")
def lstm_nonlinear(g: Builder, x: Value, peepholes: Value) -> Value:
    """Maps the gates and the cell state, side by side, to the next cell state and the output."""
    size = x.dims[-1] // 5
    gates, cell = g.apply("Split", x, axis=-1, sizes=[x.dims[-1] - size, size])
    return g.Concat(*_cell(g, gates, cell, peepholes), axis=-1)


@composite("DynamicLSTM")
def dynamic_lstm(
    g: Builder,
    x: Value,
    earlier_outs: Value,
    earlier_cells: Value,
    gate_weight: Value,
    peepholes: Value,
    out_weight: Value,
    gate_bias: Value,
    out_bias: Value,
    *,
    forward_indexes: Shape,
    out_cache_indexes: Shape,
    cell_cache_indexes: Shape,
    prev_out_offset: int,
    scale: float,
) -> tuple[Value, Value, Value]:
    """Runs a projected LSTM over the frames `forward_indexes`. Also returns its two states after the cached steps.

    A step reads each state from as many steps before as that state's operand has frames.
    """
    outs, cells = (decompositions.unstack(g, state, -2) for state in (earlier_outs, earlier_cells))
    out_delay, cell_delay, results = len(outs), len(cells), []
    for step, frame in enumerate(decompositions.unstack(g, _frames(g, x, forward_indexes), -2)):
        gates = decompositions.dense(g, g.Concat(frame, outs[step], axis=-1), gate_weight, gate_bias)
        cell, output = _cell(g, gates, cells[step], peepholes)
        results.append(decompositions.dense(g, output, out_weight, out_bias))
        recurrent = decompositions.cut(g, results[-1], -1, prev_out_offset, prev_out_offset + earlier_outs.dims[-1])
        outs.append(recurrent if scale == 1 else g.Mul(recurrent, scale))
        cells.append(cell if scale == 1 else g.Mul(cell, scale))
    cached = (*out_cache_indexes, *cell_cache_indexes)
    require(set(cached) <= set(range(len(results))), f"steps {cached} are cached, but only {len(results)} are run")
    return (
        decompositions.stack(g, results, -2),
        decompositions.stack(g, [outs[out_delay + step] for step in out_cache_indexes], -2),
        decompositions.stack(g, [cells[cell_delay + step] for step in cell_cache_indexes], -2),
    )
