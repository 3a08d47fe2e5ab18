"""MACE's Kaldi operators. Their tensors are [..., frames, features]."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.runtime.kernels.activations import sigmoid, standardize
from modelbuild.targets.netdef.simulator.context import Floats, Ints, KernelContext, kernel

_LEAST_MEAN_SQUARE = 1e-6


def _frames(x: Array, indexes: Ints) -> Array:
    require(all(0 <= index < x.shape[-2] for index in indexes), f"a frame index is outside 0 to {x.shape[-2] - 1}")
    return x.take(indexes, -2)


@kernel("Subsample", "ReplaceIndex")
def pick_frames(op: KernelContext, x: Array, *, forward_indexes: Ints) -> Array:
    return _frames(x, forward_indexes)


@kernel("Splice")
def splice(
    op: KernelContext,
    x: Array,
    *,
    context: Ints,
    forward_indexes: Ints,
    const_component_dim: int = 0,
    forward_const_indexes: Ints = (),
) -> Array:
    varying = x.shape[-1] - const_component_dim
    require(varying > 0, f"const_component_dim is {const_component_dim}, expected below {x.shape[-1]}")
    joined = _frames(x[..., :varying], forward_indexes).reshape(*x.shape[:-2], -1, len(context) * varying)
    if not const_component_dim:
        return joined
    return np.concatenate([joined, _frames(x[..., varying:], forward_const_indexes)], -1)


@kernel("IfDefined")
def if_defined(
    op: KernelContext, x: Array, cache: Array | None = None, *, forward_indexes: Ints, cache_forward_indexes: Ints = ()
) -> Array:
    result = np.zeros_like(x)
    defined = [frame for frame, index in enumerate(forward_indexes) if index >= 0]
    result[..., defined, :] = x[..., [forward_indexes[frame] for frame in defined], :]
    if cache is not None:
        require(cache.shape == x.shape, f"the cache has shape {list(cache.shape)}, expected {list(x.shape)}")
        leading = defined[0] if defined else len(forward_indexes)
        require(len(cache_forward_indexes) == leading, "the cache must fill exactly the leading undefined frames")
        result[..., :leading, :] = cache[..., list(cache_forward_indexes), :]
    return result


@kernel("PadContext")
def pad_context(op: KernelContext, x: Array, *, left_context: int = 0, right_context: int = 0) -> Array:
    return x.take(range(-left_context, x.shape[-2] + right_context), -2, mode="clip")


@kernel("PNorm")
def p_norm(op: KernelContext, x: Array, *, output_dim: int, p: int = 2) -> Array:
    require(p in (0, 1, 2) and 0 < output_dim < x.shape[-1], "p is 0, 1 or 2, and the output narrower than the input")
    return np.asarray(np.linalg.norm(x.reshape(*x.shape[:-1], output_dim, -1), p, -1))


@kernel("SumGroup")
def sum_group(op: KernelContext, x: Array, sizes: Array) -> Array:
    require(sizes.min() > 0 and sizes.sum() <= x.shape[-1], lambda: f"sizes {sizes} do not fit {x.shape[-1]} features")
    return np.add.reduceat(x[..., : sizes.sum()], np.cumsum(sizes) - sizes, -1)


@kernel("TargetRMSNorm")
def target_rms_norm(
    op: KernelContext, x: Array, *, target_rms: float = 1.0, block_dim: int = 0, add_log_stddev: int = 0
) -> Array:
    blocks = x.reshape(*x.shape[:-1], -1, block_dim or x.shape[-1])
    ratio = np.sqrt(np.maximum(np.square(blocks).mean(-1, keepdims=True) / target_rms**2, _LEAST_MEAN_SQUARE))
    parts = [blocks / ratio, np.log(ratio * target_rms)] if add_log_stddev else [blocks / ratio]
    return np.concatenate(parts, -1).reshape(*x.shape[:-1], -1)


@kernel("KaldiBatchNorm")
def batch_norm(
    op: KernelContext,
    x: Array,
    *parameters: Array,
    test_mode: int = 0,
    block_dim: int = -1,
    epsilon: float = 1e-3,
    target_rms: float = 1.0,
) -> Array:
    rows = x.reshape(-1, x.shape[-1] if block_dim == -1 else block_dim)
    if not test_mode:
        return (standardize(rows, (0,), epsilon) * target_rms).reshape(x.shape)
    scale, offset = parameters
    result: Array = rows * scale + offset
    return result.reshape(x.shape)


@kernel("ExtractPooling")
def extract_pooling(
    op: KernelContext,
    x: Array,
    *,
    forward_indexes: Ints,
    counts: Floats,
    num_log_count: int = 0,
    include_variance: int = 0,
    variance_floor: float = 1e-10,
) -> Array:
    frames = []
    for start, end, count in zip(forward_indexes[::2], forward_indexes[1::2], counts, strict=True):
        span = _frames(x, tuple(range(start, end)))
        mean = span.sum(-2) / count
        parts = [np.full((*x.shape[:-2], num_log_count), np.log(count)), mean]
        if include_variance:
            parts.append(np.sqrt(np.maximum(np.square(span).sum(-2) / count - mean**2, variance_floor)))
        frames.append(np.concatenate(parts, -1))
    return np.stack(frames, -2)


@kernel("LSTMNonlinear")
def lstm_nonlinear(op: KernelContext, x: Array, peepholes: Array) -> Array:
    i, f, g, o, cell = np.split(x, 5, -1)
    cell = sigmoid(f + peepholes[1] * cell) * cell + sigmoid(i + peepholes[0] * cell) * np.tanh(g)
    return np.concatenate([cell, sigmoid(o + peepholes[2] * cell) * np.tanh(cell)], -1)


@kernel("DynamicLSTM")
def dynamic_lstm(
    op: KernelContext,
    x: Array,
    first_recurrent: Array,
    first_cells: Array,
    gate_weights: Array,
    peepholes: Array,
    projection: Array,
    *biases: Array,
    forward_indexes: Ints,
    out_cache_indexes: Ints,
    cell_cache_indexes: Ints,
    prev_out_delay: int,
    prev_cell_delay: int,
    prev_out_dim: int,
    prev_out_offset: int = 0,
    subsample_factor: int = 1,
    bias_a: int = 1,
    bias_b: int = 1,
    scale: float = 1.0,
) -> list[Array]:
    require(len(biases) >= bool(bias_a) + bool(bias_b), f"{len(biases)} biases are too few for bias_a and bias_b")
    require(len(forward_indexes) == x.shape[-2], f"{len(forward_indexes)} frames are picked, expected {x.shape[-2]}")
    recurrent = list(np.moveaxis(first_recurrent.reshape(*x.shape[:-2], -1, prev_out_dim), -2, 0))
    cells = list(np.moveaxis(first_cells.reshape(*x.shape[:-2], -1, peepholes.shape[1]), -2, 0))
    depths = [len(recurrent), len(cells)]
    require([-prev_out_delay, -prev_cell_delay] == [depth * subsample_factor for depth in depths], "a delay is wrong")
    require(
        [len(out_cache_indexes), len(cell_cache_indexes)] == depths, f"the cache indexes must cover {depths} frames"
    )
    results = []
    for time, frame in enumerate(np.moveaxis(_frames(x, forward_indexes), -2, 0)):
        gates = np.concatenate([frame, recurrent[time]], -1) @ gate_weights.T + (biases[0] if bias_a else 0)
        cell, hidden = np.split(lstm_nonlinear(op, np.concatenate([gates, cells[time]], -1), peepholes), 2, -1)
        results.append(hidden @ projection.T + (biases[bool(bias_a)] if bias_b else 0))
        cells.append(cell * scale)
        recurrent.append(results[-1][..., prev_out_offset : prev_out_offset + prev_out_dim] * scale)
    return [
        np.stack(results, -2),
        _frames(np.stack(recurrent[depths[0] :], -2), out_cache_indexes),
        _frames(np.stack(cells[depths[1] :], -2), cell_cache_indexes),
    ]
