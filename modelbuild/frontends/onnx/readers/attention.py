"""FlexAttention, and onnxruntime's attention and rotary operators, with the meaning of its CPU kernels."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import ModelError, require, require_choice
from modelbuild.frontends.onnx.readers.normalization import rms_normalization
from modelbuild.frontends.onnx.readers.table import ORT, SubgraphCall, number, reads
from modelbuild.graph import Builder, Value, check_folded_size
from modelbuild.graph.attention import grouped_product, join_heads, rotated, scores, split_heads
from modelbuild.graph.decompositions import broadcast_to, cut, stack, unsqueeze, unstack
from modelbuild.graph.indexing import take_along
from modelbuild.graph.shapes import fixed_size, shown, with_size

_LOWEST = np.finfo(np.float32).min


@reads("ai.onnx.preview.FlexAttention")
def flex_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    *,
    scale: float | None = None,
    score_mod: SubgraphCall | None = None,
    prob_mod: SubgraphCall | None = None,
    softmax_precision: int = 1,
) -> Value:
    """Reads attention with the model's own functions on either side of the softmax, which is always in float32."""
    logits = scores(g, query, key, scale)
    weights = g.Softmax(score_mod(logits)[0] if score_mod else logits, axis=-1)
    return grouped_product(g, prob_mod(weights)[0] if prob_mod else weights, value)


@reads(f"{ORT}RotaryEmbedding")
def rotary_embedding(
    g: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """Reads rotary positions. `is_packed_batching` only lets a sequence be longer than the caches."""
    require(scale == 1, f"{scale=} is not supported, since onnxruntime ignores it")
    width = 2 * cos.dims[1]
    require(rotary_embedding_dim in (0, width), f"{rotary_embedding_dim=}, but the caches turn {width} features")
    if positions.rank < 2:  # where the sequence starts
        positions = g.Add(g.Reshape(positions, shape=(1, 1)), np.arange(fixed_size(x.dims, -2)))
    heads = x
    if x.rank == 3:
        size = x.dims[2] // num_heads if rotary_embedding_dim else width
        heads = g.Reshape(x, shape=(*x.dims[:2], x.dims[2] // size, size))
    angles = _angles(g, positions, cos, sin, heads_axis=2 if x.rank == 3 else 1)
    return g.Reshape(rotated(g, heads, *angles, interleaved=bool(interleaved)), shape=x.dims)


def _angles(g: Builder, positions: Value, *caches: Value, heads_axis: int) -> list[Value]:
    return [unsqueeze(g, g.Gather(cache, positions, axis=0), [heads_axis]) for cache in caches]


@reads(f"{ORT}Attention")
def projected_attention(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value | None]:
    """Reads self-attention with its projections. `rotary_embedding_dim` concerns only `do_rotary`."""
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer, past_sequence_length=past_length)
    sizes = qkv_hidden_sizes or [weight.dims[1] // 3] * 3
    projections = _biased(g, [g.MatMul(x, part) for part in g.apply("Split", weight, axis=1, sizes=sizes)], bias)
    query, key, value = (split_heads(g, part, num_heads) for part in projections)
    if past is not None:
        key, value = (g.Concat(*pair, axis=2) for pair in zip(unstack(g, past, 0), (key, value), strict=True))
    logits = _masked_scores(g, query, key, scale, mask, mask_filter_value, attention_bias)
    logits = _causal(g, logits) if unidirectional else logits
    y = join_heads(g, g.MatMul(g.Softmax(logits, axis=-1), value))
    return [y, stack(g, [key, value], 0) if key.dims == value.dims else None]


@reads(f"{ORT}MultiHeadAttention")
def multi_head_attention(
    g: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    _refuse(past_sequence_length=past_length, cache_indirection=beams)
    _require_both(past_key=past_key, past_value=past_value)
    if key is None:
        query, key, value = _unpacked(g, query)
    elif value is None:
        key, value = _unpacked(g, key)
    if key.rank == 4:  # a cache of cross-attention, which already has its bias
        (query,) = _biased(g, [query], bias)
    else:
        query, key, value = _biased(g, [query, key, value], bias)
        key, value = split_heads(g, key, num_heads), split_heads(g, value, num_heads)
    fits = not unidirectional or query.dims[1] in (1, key.dims[2])
    require(fits, f"unidirectional=1 has {key.dims[2]} new keys, expected one for each of the {query.dims[1]} queries")
    if past_key is not None and past_value is not None:
        key, value = g.Concat(past_key, key, axis=2), g.Concat(past_value, value, axis=2)
    query = split_heads(g, query, num_heads)
    logits = _masked_scores(g, query, key, scale, mask, mask_filter_value, attention_bias)
    logits = _causal(g, logits) if unidirectional else logits
    return [join_heads(g, g.MatMul(g.Softmax(logits, axis=-1), value)), key, value]


def _refuse(**given: Value | int | None) -> None:
    for name, setting in given.items():
        require(setting in (None, 0), f"{name} is not supported")


def _require_both(**pair: Value | None) -> None:
    given = [name for name, value in pair.items() if value is not None]
    require(len(given) != 1, lambda: f"only {given[0]} is given, expected both {' and '.join(pair)} or neither")


def _unpacked(g: Builder, packed: Value) -> list[Value]:
    """Takes apart `[batch, positions, heads, parts, size]`."""
    batch, positions, heads, _, size = packed.dims
    return [g.Reshape(part, shape=(batch, positions, heads * size)) for part in unstack(g, packed, 3)]


def _biased(g: Builder, parts: list[Value], bias: Value | None) -> list[Value]:
    """Adds to each part its own stretch of the bias."""
    if bias is None:
        return parts
    ends = np.cumsum([part.dims[-1] for part in parts]).tolist()
    return [g.Add(part, cut(g, bias, 0, end - part.dims[-1], end)) for part, end in zip(parts, ends, strict=True)]


def _masked_scores(
    g: Builder, query: Value, key: Value, scale: float, mask: Value | None, penalty: float, bias: Value | None
) -> Value:
    logits = scores(g, query, key, scale or None)
    if mask is not None and (mask.rank, mask.dims[-1]) != (2, 1):  # which would lower a whole row alike
        logits = g.Add(logits, g.Where(_unmasked(g, mask, logits), np.float32(0), np.float32(penalty)))
    return logits if bias is None else g.Add(logits, bias)


def _unmasked(g: Builder, mask: Value, logits: Value) -> Value:
    """Returns which keys a mask lets through. It holds flags, or each sequence's end and perhaps then its start."""
    batch, _, count, total = logits.dims
    if mask.rank == 4:  # for the longest sequence
        return g.Greater(cut(g, cut(g, mask, 2, total - count, total), 3, 0, total), 0)
    if mask.rank > 1:
        return g.Greater(unsqueeze(g, mask, range(1, 5 - mask.rank)), 0)
    fits = mask.size in (batch, 2 * batch)
    require(fits, f"the mask has shape {shown(mask.dims)}, expected one or two entries for each sequence")
    keys, bounds = np.arange(total, dtype=mask.element), g.Reshape(mask, shape=(mask.size // batch, batch, 1, 1, 1))
    end, *start = unstack(g, bounds, 0)
    return g.And(g.Less(keys, end), g.GreaterOrEqual(keys, *start)) if start else g.Less(keys, end)


def _causal(g: Builder, logits: Value) -> Value:
    """Hides from each query the keys after it. The last query belongs to the last key."""
    count, total = fixed_size(logits.dims, 2), fixed_size(logits.dims, 3)
    check_folded_size((count, total), logits.element)
    return g.Add(logits, np.where(np.tri(count, total, total - count, bool), 0, _LOWEST)) if count > 1 else logits


@reads(f"{ORT}GroupQueryAttention")
def group_query_attention(
    g: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    last_positions: Value | None = None,
    total_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_gain: Value | None = None,
    key_gain: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> list[Value]:
    """Reads attention over a cache, whose sequences each end at a position that may come at run time."""
    _refuse(k_scale=key_scale, v_scale=value_scale, kv_cache_bit_width=kv_cache_bit_width)
    _refuse(sliding_window_cache=sliding_window_cache, qk_output=qk_output)
    require_choice("k_quant_type", k_quant_type, ["NONE"])
    require_choice("v_quant_type", v_quant_type, ["NONE"])
    if last_positions is None or total_length is None:
        raise ModelError("the node lacks seqlens_k or total_sequence_length")
    _require_both(key=key, value=value)
    _require_both(past_key=past_key, past_value=past_value)
    _require_both(q_norm_weight=query_gain, k_norm_weight=key_gain)
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if key is None or value is None:
        size = query.dims[2] // sum(counts)
        query, key, value = g.apply("Split", query, axis=2, sizes=[count * size for count in counts])
    query, key, value = (split_heads(g, x, count) for x, count in zip((query, key, value), counts, strict=True))
    if query_gain is not None and key_gain is not None:
        (query,) = rms_normalization(g, query, query_gain, epsilon=q_norm_epsilon or qk_norm_epsilon)
        (key,) = rms_normalization(g, key, key_gain, epsilon=k_norm_epsilon or qk_norm_epsilon)

    count, total = fixed_size(query.dims, 2), int(number(total_length))
    require(key.dims[2] == count, f"there are {key.dims[2]} new keys, expected one for each of the {count} queries")
    last = g.Reshape(last_positions, shape=(last_positions.size, 1, 1, 1))
    start = g.constant(np.zeros((1, 1, 1, 1), last.element)) if count == total else g.Sub(last, count - 1)
    positions = g.Add(start, np.arange(count, dtype=last.element)[:, None])
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary=1, but the node lacks cos_cache or sin_cache")
        ids = g.Reshape(positions, shape=(start.dims[0], count)) if position_ids is None else position_ids
        if position_ids is not None and count == total:  # a first prompt counts on from the very first entry
            ids = g.Add(g.Slice(ids, axes=[0, 1], starts=[0, 0], ends=[1, 1]), np.arange(count, dtype=ids.element))
        angles = _angles(g, ids, cos, sin, heads_axis=1)
        query, key = (rotated(g, x, *angles, interleaved=bool(rotary_interleaved)) for x in (query, key))
    key, value = _appended(g, past_key, key, start, total), _appended(g, past_value, value, start, total)

    logits = scores(g, query, cut(g, key, 2, 0, total), scale or None)
    logits = g.Mul(g.Tanh(g.Div(logits, softcap)), softcap) if softcap > 0 else logits
    logits = logits if attention_bias is None else g.Add(logits, attention_bias)
    keys = np.arange(total, dtype=last.element)
    newest = g.Min(positions, last) if causal else last
    seen = g.LessOrEqual(keys, newest)
    seen = seen if local_window_size < 0 else g.And(seen, g.Greater(keys, g.Sub(newest, local_window_size)))
    logits = g.Add(logits, g.Where(seen, np.float32(0), _LOWEST))
    weights = _softmax(g, logits, g.constant([0.0]) if sinks is None and smooth_softmax == 1 else sinks)
    return [join_heads(g, grouped_product(g, weights, cut(g, value, 2, 0, total))), key, value]


def _appended(g: Builder, past: Value | None, new: Value, start: Value, total: int) -> Value:
    """Returns a cache with the past up to `start`, then the new entries, then zeros. It is no shorter than the past."""
    held, count = 0 if past is None else past.dims[2], new.dims[2]
    joined = new if past is None else g.Concat(past, new, axis=2)
    slots = np.arange(max(held, total), dtype=start.element)[:, None]
    if start.scalar == held and len(slots) == held + count:
        return joined
    offsets = g.Sub(slots, start)
    sources = g.Where(g.Less(offsets, 0), slots, g.Add(g.Min(offsets, count), held))
    zeros = broadcast_to(g, g.constant(0.0), with_size(new.dims, 2, 1))
    return take_along(g, g.Concat(*([] if past is None else [past]), new, zeros, axis=2), sources, axis=2)


def _softmax(g: Builder, logits: Value, sinks: Value | None) -> Value:
    """Normalises scores. A sink is one more score for a head, which takes its share and stands for no value."""
    if sinks is None:
        return g.Softmax(logits, axis=-1)
    column = broadcast_to(g, unsqueeze(g, sinks, [1, 2]), with_size(logits.dims, 3, 1))
    return cut(g, g.Softmax(g.Concat(logits, column, axis=3), axis=3), 3, 0, logits.dims[3])
