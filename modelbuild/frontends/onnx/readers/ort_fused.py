"""The fused float operators that onnxruntime writes when it optimises a model. Each is read as its parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelbuild.base.errors import ModelError, require, require_choice
from modelbuild.frontends.onnx.readers.activations import biased_gelu
from modelbuild.frontends.onnx.readers.linear import scaled
from modelbuild.frontends.onnx.readers.normalization import group_normalization, layer_normalization, rms_normalization
from modelbuild.frontends.onnx.readers.table import ORT, reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import broadcast_to, matmul, move_axis, reduce, split_evenly, unsqueeze
from modelbuild.graph.shapes import fixed_size

# The activations that can be fused, and the attributes that a convolution's activation_params stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}


def _activated(g: Builder, x: Value, activation: str, parameters: dict[str, float]) -> Value:
    require_choice("activation", activation, ["", *_ACTIVATIONS])
    result: Value = reads.read(g, activation, [x], parameters)[0] if activation else x
    return result


def _sum(g: Builder, x: Value, *terms: Value | None) -> Value:
    for term in terms:
        x = x if term is None else g.Add(x, term)
    return x


@reads(f"{ORT}FusedConv", f"{ORT}NhwcFusedConv")
def fused_conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    op: str,
    **window: Any,
) -> Value:
    channels = -1 if "Nhwc" in op else 1
    (y,) = reads.read(g, "Conv", [move_axis(g, x, channels, 1), weight, bias], window)
    parameters = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False))
    return _activated(g, _sum(g, move_axis(g, y, 1, channels), residual), activation, parameters)


@reads(f"{ORT}NhwcConv")
def channels_last_conv(g: Builder, x: Value, weight: Value, bias: Value | None = None, **window: Any) -> Value:
    """Reads a convolution whose weight has its channels last too."""
    (y,) = reads.read(g, "Conv", [move_axis(g, x, -1, 1), move_axis(g, weight, -1, 1), bias], window)
    return move_axis(g, y, 1, -1)


@reads(f"{ORT}FusedGemm")
def fused_gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    (y,) = reads.read(g, "Gemm", [a, b, c], product)
    return _activated(g, y, activation, {name: value for name, value in given.items() if value is not None})


@reads(f"{ORT}FusedMatMul", f"{ORT}TransposeMatMul")
def fused_matmul(
    g: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def oriented(x: Value, rows_first: int, transposed: int) -> Value:
        x = move_axis(g, x, 0, -2) if rows_first else x
        return move_axis(g, x, -1, -2) if transposed and x.rank > 1 else x

    return scaled(g, matmul(g, oriented(a, transBatchA, transA), oriented(b, transBatchB, transB)), alpha)


@reads(f"{ORT}GemmFastGelu")
def gemm_gelu(g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return biased_gelu(g, matmul(g, x, weight), bias, op="FastGelu")


@reads(f"{ORT}BiasAdd")
def bias_add(g: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return _sum(g, x, bias, skip)


@reads(f"{ORT}BiasSplitGelu")
def gated_gelu(g: Builder, x: Value, bias: Value) -> Value:
    values, gates = split_evenly(g, g.Add(x, bias), -1, 2)
    return g.Mul(values, g.Gelu(gates))


@reads(f"{ORT}SkipLayerNormalization")
def skip_layer_normalization(
    g: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _sum(g, x, bias, skip)
    return [*layer_normalization(g, total, scale, shift, epsilon=epsilon, output_count=3), total]


@reads(f"{ORT}SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    g: Builder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = _sum(g, x, bias, skip)
    y, inverse = rms_normalization(g, total, scale, epsilon=epsilon, output_count=2)
    return [y, None, inverse, total]  # no mean is taken


@reads(f"{ORT}EmbedLayerNormalization")
def embed_layer_normalization(
    g: Builder,
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    scale: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """Reads BERT's embeddings. `mask_index_type` only tells whether the second output is there."""
    if words is None or positions is None or scale is None:
        raise ModelError("the node lacks its word embedding, its position embedding or its gamma")
    require((segment_ids is None) == (segments is None), "segment_ids and segment_embedding must come together")
    places = np.arange(fixed_size(ids.dims, 1)) if position_ids is None else position_ids
    total = g.Add(g.Gather(words, ids, axis=0), g.Gather(positions, places, axis=0))
    total = total if segments is None or segment_ids is None else g.Add(total, g.Gather(segments, segment_ids, axis=0))
    (y,) = layer_normalization(g, total, scale, shift, epsilon=epsilon, output_count=1)
    if mask is None:
        return [y, broadcast_to(g, g.constant(0, np.int32), ids.dims[:1]), total]
    return [y, reduce(g, "ReduceSum", g.Cast(g.Equal(mask, 1), to=np.int32), [1], keepdims=False), total]


@reads(f"{ORT}GroupNorm", f"{ORT}SkipGroupNorm")
def group_norm(
    g: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    require_choice("activation", activation, (0, 1))
    channels = -1 if channels_last else 1

    def spread(term: Value | None) -> Value | None:
        if term is None or term.rank == x.rank:
            return term
        return unsqueeze(g, term, [-3, -2] if channels_last else [-2, -1])

    total = _sum(g, x, spread(bias), spread(skip))
    planes = move_axis(g, total, channels, 1)
    y = group_normalization(g, planes, scale, shift, num_groups=groups, epsilon=epsilon, opset=21)
    return [move_axis(g, g.Swish(y) if activation else y, 1, channels), total]
