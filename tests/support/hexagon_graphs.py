"""Small graphs that each meet one of the DSP's limits, or use one of its operators."""

import math

import numpy as np

from modelbuild.graph import decompositions
from tests.support.graphs import weights

IMAGE = (1, 6, 9, 10)
PAD_MODES = ("constant", "reflect", "edge")
DEEP = (1, 40, 9, 10)


def conv(g, x, outputs, kernel=(3, 3), group=1, **attrs):
    """Filters whose sizes differ by channel, so that the channel scales matter."""
    dims = (outputs, x.dims[1] // group, *kernel)
    gains = np.linspace(1, 0.1, outputs).reshape(-1, 1, 1, 1) / math.sqrt(math.prod(dims[1:]))
    return g.Conv(x, weights(*dims) * gains, weights(outputs) * 0.2, group=group, **attrs)


def depthwise(g, x, kernel=(3, 3), **attrs):
    attrs.setdefault("pads", [size // 2 for size in kernel] * 2)
    return conv(g, x, x.dims[1], kernel, group=x.dims[1], **attrs)


def deconv(g, x, outputs, kernel, group=1, **attrs):
    return g.ConvTranspose(x, weights(x.dims[1], outputs // group, *kernel), weights(outputs), group=group, **attrs)


def positive(g, x):
    return g.Add(g.Sigmoid(x), 0.5)


def layer_norm(g, x):
    return g.LayerNormalization(x, weights(x.dims[-1]), weights(x.dims[-1], seed=1), axis=-1, epsilon=1e-5)


GRAPHS = {
    "conv_same": (IMAGE, lambda g, x: g.Relu(conv(g, x, 8, pads=(1, 1, 1, 1)))),
    "conv_pads_of_two_modes": (IMAGE, lambda g, x: conv(g, x, 8, (2, 2), pads=(1, 0, 0, 1))),
    "conv_7x7_stride_4": ((1, 3, 16, 16), lambda g, x: conv(g, x, 8, (7, 7), strides=(4, 4), pads=(3,) * 4)),
    "conv_shallow_stride_3": (
        (1, 3, 10, 10),
        lambda g, x: conv(g, x, 1, strides=(3, 3), pads=(1, 1, 1, 1)),
    ),
    "conv_70_wide": ((1, 2, 2, 90), lambda g, x: conv(g, x, 4, (2, 70), strides=(1, 4), pads=(0, 5, 0, 5))),
    "conv_9x1": ((1, 16, 12, 6), lambda g, x: g.Add(conv(g, g.Relu(x), 16, (9, 1), pads=(4, 0, 4, 0)), x)),
    "conv_8x3_padded_above": (IMAGE, lambda g, x: conv(g, x, 8, (8, 3), pads=(4, 1, 3, 1))),
    "conv_33001_deep": ((1, 33001, 3, 2), lambda g, x: conv(g, x, 2, (2, 1), pads=(1, 0, 0, 0))),
    "conv_70000_rows": ((1, 5, 70000, 1), lambda g, x: conv(g, x, 2, (3, 1), pads=(1, 0, 1, 0))),
    "conv_3x3x2x2": ((1, 2, 9, 10), lambda g, x: conv(g, x, 2, pads=(1, 1, 1, 1))),
    "conv_dilated": (IMAGE, lambda g, x: g.Relu(conv(g, x, 8, dilations=(2, 3), pads=(2, 3, 2, 3)))),
    "conv_dilated_past_the_image": ((1, 6, 5, 2), lambda g, x: conv(g, x, 8, dilations=(4, 4), pads=(4,) * 4)),
    "conv_dilated_and_strided": (IMAGE, lambda g, x: conv(g, x, 8, dilations=(2, 2), strides=(2, 2))),
    "conv_few_groups": (IMAGE, lambda g, x: conv(g, x, 9, group=3)),
    "conv_many_groups": (DEEP, lambda g, x: g.Relu(conv(g, x, 20, group=10))),
    "conv_wide_groups": ((1, 80, 4, 4), lambda g, x: conv(g, x, 8, group=2)),
    "depthwise_1x1": (IMAGE, lambda g, x: depthwise(g, x, (1, 1))),
    "depthwise_2x2": (IMAGE, lambda g, x: depthwise(g, x, (2, 2), pads=None)),
    "depthwise_1x9": (IMAGE, lambda g, x: depthwise(g, x, (1, 9))),
    "depthwise_9x9": (DEEP, lambda g, x: depthwise(g, x, (9, 9))),
    "depthwise_13x3": (IMAGE, lambda g, x: depthwise(g, x, (13, 3))),
    "depthwise_8x5_padded_above": (IMAGE, lambda g, x: depthwise(g, x, (8, 5), pads=(4, 2, 3, 2))),
    "depthwise_10x7": (IMAGE, lambda g, x: depthwise(g, x, (10, 7))),
    "depthwise_7x11": (IMAGE, lambda g, x: depthwise(g, x, (7, 11))),
    "depthwise_21x1_stride_2": (DEEP, lambda g, x: depthwise(g, x, (21, 1), strides=(2, 2))),
    "depthwise_1x7_dilated": (
        IMAGE,
        lambda g, x: depthwise(g, x, (1, 7), strides=(2, 2), dilations=(1, 3), pads=(0, 9) * 2),
    ),
    "depthwise_stride_3": (IMAGE, lambda g, x: depthwise(g, x, strides=(3, 3))),
    "depthwise_stride_4": (IMAGE, lambda g, x: depthwise(g, x, strides=(1, 4))),
    "depthwise_5x5_stride_2_deep": (DEEP, lambda g, x: depthwise(g, x, (5, 5), strides=(2, 2))),
    "depthwise_7x7_deep": (DEEP, lambda g, x: depthwise(g, x, (7, 7))),
    "depthwise_multiplier": (IMAGE, lambda g, x: conv(g, x, 12, group=6)),
    "depthwise_dilated": (DEEP, lambda g, x: depthwise(g, x, dilations=(4, 4), pads=(4,) * 4)),
    "depthwise_thrice": (IMAGE, lambda g, x: depthwise(g, depthwise(g, depthwise(g, x, (5, 5)), (5, 5)))),
    "depthwise_then_max_pool": (IMAGE, lambda g, x: g.MaxPool(depthwise(g, x), kernel_shape=(2, 2), strides=(2, 2))),
    "depthwise_add_prelu": (IMAGE, lambda g, x: g.PRelu(g.Add(depthwise(g, x), x), weights(6, 1, 1))),
    "joined_rows_then_depthwise": ((1, 6, 1, 9), lambda g, x: depthwise(g, g.Concat(x, g.Tanh(x), axis=1), (1, 3))),
    "pooled_row_then_depthwise": (IMAGE, lambda g, x: depthwise(g, g.AveragePool(x, kernel_shape=(9, 2)), (5, 5))),
    "deconv": (IMAGE, lambda g, x: deconv(g, x, 5, (4, 3), strides=(2, 3), pads=(1, 0, 2, 1))),
    "deconv_output_padding": (IMAGE, lambda g, x: deconv(g, x, 5, (2, 2), strides=(2, 2), output_padding=(1, 1))),
    "deconv_depthwise": (DEEP, lambda g, x: deconv(g, x, 40, (4, 4), group=40, strides=(2, 2))),
    "deconv_dilated": (IMAGE, lambda g, x: deconv(g, x, 5, (2, 2), dilations=(2, 3))),
    "deconv_deep_crop": (IMAGE, lambda g, x: deconv(g, x, 5, (2, 2), strides=(2, 2), pads=(3, 3, 2, 2))),
    "deconv_40_wide": (IMAGE, lambda g, x: deconv(g, x, 2, (1, 40))),
    "dense_of_an_image": (
        IMAGE,
        lambda g, x: g.Gemm(decompositions.flatten(g, conv(g, x, 3)), weights(7, 168), weights(7)),
    ),
    "dense_of_65537": ((2, 65537), lambda g, x: g.Gemm(x, weights(3, 65537), weights(3))),
    "deconv_33000_deep": ((1, 33000, 1, 2), lambda g, x: deconv(g, x, 2, (2, 2), strides=(2, 2))),
    "dense_on_rows": ((2, 5, 7), lambda g, x: g.MatMul(x, weights(7, 3))),
    "attention": ((2, 5, 8), lambda g, x: g.MatMul(g.Softmax(g.MatMul(x, weights(1, 8, 5)), axis=-1), x)),
    "max_pool_ceil": (IMAGE, lambda g, x: g.MaxPool(x, kernel_shape=(2, 2), strides=(2, 2), pads=(0, 1, 1, 1))),
    "max_pool_13": (IMAGE, lambda g, x: g.MaxPool(g.Sub(x, 4.0), kernel_shape=(13, 13), pads=(6,) * 4)),
    "max_pool_dilated": (IMAGE, lambda g, x: g.MaxPool(x, kernel_shape=(2, 2), dilations=(2, 2))),
    "average_pool_same": (IMAGE, lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), pads=(1, 1, 1, 1))),
    "average_pool_uneven": (IMAGE, lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), pads=(2, 0, 0, 1))),
    "average_pool_mostly_padding": (
        IMAGE,
        lambda g, x: g.AveragePool(x, kernel_shape=(15, 19), strides=(2, 2), pads=(10, 2, 14, 18)),
    ),
    "average_pool_one_window": (IMAGE, lambda g, x: g.AveragePool(x, kernel_shape=(8, 8), strides=(8, 8))),
    "reductions": (IMAGE, lambda g, x: [g.apply(f"Reduce{op}", x, axes=(1, 3))[0] for op in ("Sum", "Max", "Min")]),
    "mean_of_a_batch": ((2, 40, 4, 8), lambda g, x: g.ReduceMean(conv(g, x, 40, (1, 1)), axes=(2, 3))),
    "instance_norm_of_a_batch": (
        (2, 6, 4, 8),
        lambda g, x: g.InstanceNormalization(x, weights(6), weights(6, seed=1), epsilon=1e-5),
    ),
    "mean_of_millions": ((1, 40, 240, 240), lambda g, x: g.ReduceMean(g.Add(x, weights(40, 1, 1)), axes=(2, 3))),
    "mean_of_two": ((8, 2), lambda g, x: g.ReduceMean(g.Concat(x, g.Mul(x, -0.5), axis=1), axes=[1])),
    "nearest_doubled": (IMAGE, lambda g, x: g.Resize(x, size=(27, 20), mode="nearest", coordinates="asymmetric")),
    "nearest_odd": (IMAGE, lambda g, x: g.Resize(x, size=(7, 15), mode="nearest", rounding="round_prefer_floor")),
    "bilinear": (IMAGE, lambda g, x: g.Resize(x, size=(13, 20), mode="linear")),
    "bilinear_batch": ((2, 36, 5, 4), lambda g, x: g.Resize(x, size=(10, 7), mode="linear")),
    "bilinear_aligned_row": (IMAGE, lambda g, x: g.Resize(x, size=(1, 7), mode="linear", coordinates="align_corners")),
    "bicubic": (IMAGE, lambda g, x: g.Resize(x, size=(12, 12), mode="cubic")),
    "batch_norm": (IMAGE, lambda g, x: g.Relu(g.BatchNormalization(x, weights(6), weights(6, seed=1)))),
    "constant_operands": (IMAGE, lambda g, x: [g.Sub(1.0, x), g.Div(x, 3.0), g.Mul(x, weights(9, 10)), g.Neg(x)]),
    "faint_sum_with_a_dead_branch": (IMAGE, lambda g, x: g.Add(g.Mul(x, 1e-6), g.Relu(g.Sub(x, 9.0)))),
    "mutual_broadcast": (IMAGE, lambda g, x: g.Add(g.ReduceMax(x, axes=[2]), g.ReduceMax(x, axes=[3]))),
    "min_and_max": (IMAGE, lambda g, x: [g.Max(g.Mul(x, 0.05), g.Sub(x, 9.0)), g.Min(x, weights(10))]),
    "quotient": (IMAGE, lambda g, x: g.Div(x, positive(g, x))),
    "activations": (
        IMAGE,
        lambda g, x: [g.Swish(x), g.HardSwish(x), g.HardSigmoid(x, alpha=0.4, beta=0.5), g.Tanh(x), g.Sigmoid(x)],
    ),
    "leaks": ((2, 6, 5), lambda g, x: [g.LeakyRelu(x, alpha=0.1), g.Abs(x), g.PRelu(x, weights(6, 1))]),
    "tables": (
        IMAGE,
        lambda g, x: [g.Gelu(x), g.Elu(x, alpha=1), g.Selu(x), g.Sqrt(g.Softplus(x)), g.Pow(x, 2.0), g.Exp(x)],
    ),
    "clips": (IMAGE, lambda g, x: [g.Relu(x), g.Clip(x, low=0.5, high=1.5), g.Clip(x, low=5, high=6)]),
    "softmax": (IMAGE, lambda g, x: [g.Softmax(x, axis=1), g.LogSoftmax(x, axis=2)]),
    "softmax_1000": ((1, 1000), lambda g, x: g.Softmax(x, axis=1)),
    "instance_norm": (IMAGE, lambda g, x: g.InstanceNormalization(x, weights(6), weights(6, seed=1), epsilon=0.5)),
    "layer_norm": ((2, 5, 12), layer_norm),
    "l2_norm": ((3, 64), lambda g, x: g.L2Normalize(x, axes=(1,), epsilon=1e-12)),
    "lrn": (IMAGE, lambda g, x: g.LRN(x, size=5, alpha=0.3, beta=0.75, bias=1)),
    "pads": (
        IMAGE,
        lambda g, x: [g.Pad(x, pads=(0, 1, 2, 0, 0, 0, 1, 3), mode=mode, value=7) for mode in PAD_MODES],
    ),
    "symmetric_pad": (IMAGE, lambda g, x: g.SymmetricPad(x, pads=(0, 0, 2, 0, 0, 0, 1, 3))),
    "slices": (IMAGE, lambda g, x: [decompositions.flip(g, x, 3), *g.apply("Split", x, axis=1, sizes=(1, 5))]),
    "gather_and_tile": ((4, 5), lambda g, x: g.Tile(g.Gather(x, [[4, 0], [1, 1]], axis=1), repeats=(1, 2, 3))),
    "shuffles": (
        (1, 8, 4, 6),
        lambda g, x: [g.ChannelShuffle(x, group=2), g.DepthToSpace(x, blocksize=2, mode="CRD")],
    ),
    "space_to_depth": ((1, 3, 4, 6), lambda g, x: g.SpaceToDepth(x, blocksize=2)),
    "five_axes": ((2, 3, 4, 5, 2), lambda g, x: g.Tanh(g.Transpose(g.Add(x, weights(4, 1, 2)), perm=(3, 0, 4, 2, 1)))),
    "concat_in_place": (IMAGE, lambda g, x: g.Concat(g.Relu(conv(g, x, 32)), g.Relu(conv(g, x, 64)), axis=1)),
    "concat_of_one_twice": (IMAGE, lambda g, x: g.Concat(*[conv(g, x, 32)] * 2, axis=1)),
    "concat_of_a_scaled_part": (
        IMAGE,
        lambda g, x: g.Concat(g.Mul(g.Relu(conv(g, x, 8)), 4.0), g.Relu(conv(g, x, 7)), axis=1),
    ),
    "concat_then_shuffle": (
        IMAGE,
        lambda g, x: depthwise(
            g, g.ChannelShuffle(g.Concat(depthwise(g, x), conv(g, x, 6, (1, 1)), axis=1), group=2), (7, 7)
        ),
    ),
    "concat_of_single_pixels": ((2, 6, 1, 1), lambda g, x: g.Concat(conv(g, x, 6, (1, 1)), x, axis=0)),
    "softmax_of_huge_logits": ((4, 6), lambda g, x: g.Softmax(g.Mul(x, 1e5), axis=1)),
    "five_axes_padded": ((2, 3, 4, 5, 2), lambda g, x: g.Pad(g.Tanh(x), pads=(0, 1, 0, 2, 0, 0, 0, 1, 0, 1))),
    "where_by_a_constant": (IMAGE, lambda g, x: g.Where(weights(9, 10) > 0, x, g.Tanh(x))),
    "concat_with_a_constant": ((2, 3), lambda g, x: g.Concat(x, weights(2, 2), axis=1)),
    "passed_through": (IMAGE, lambda g, x: [x, g.constant(weights(2, 3))]),
}
