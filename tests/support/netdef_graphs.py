"""Small graphs, each aimed at a form that MACE lacks or gets wrong. All of them have also run on the real runtime."""

import numpy as np

from modelbuild.graph import Builder, decompositions
from tests.support.graphs import graph_of, weights

IMAGE = (2, 6, 7, 5)
EXAMPLES = {}


def example(name, body, **shapes):
    EXAMPLES[name] = lambda: graph_of(body, **shapes or {"x": IMAGE})


def conv(g, x, outputs=4, kernel=(3, 3), group=1, **attrs):
    return g.Conv(x, weights(outputs, x.dims[1] // group, *kernel) / 3, weights(outputs), group=group, **attrs)


def deconv(g, x, outputs=4, kernel=(3, 3), group=1, **attrs):
    filters = weights(x.dims[1], outputs // group, *kernel) / 3
    return g.ConvTranspose(x, filters, weights(outputs), group=group, **attrs)


def image(g, x):
    """A tensor in the layout of the spatial kernels and, on a GPU, in its memory."""
    return g.MaxPool(x, kernel_shape=(2, 2), pads=(0, 0, 1, 1))


def dense(g, x, outputs=3):
    return decompositions.dense(g, x, g.constant(weights(outputs, x.dims[-1]) / 4), g.constant(weights(outputs)))


def whole(g, x):
    return g.Cast(g.Mul(x, 4.0), to="int64")


example("conv_top_left_padding", lambda g, x: conv(g, x, pads=(2, 1, 0, 0)))
example("conv_1x1_padded", lambda g, x: conv(g, x, kernel=(1, 1), pads=(1, 1, 1, 1)))
example("conv_stride_and_dilation", lambda g, x: conv(g, x, strides=(2, 2), dilations=(2, 2), pads=(2, 2, 2, 2)))
example("conv_dilated", lambda g, x: conv(g, x, dilations=(2, 2), pads=(2, 2, 2, 2)))
example("conv_groups", lambda g, x: conv(g, x, 6, group=2))
example("conv_multiplier", lambda g, x: conv(g, x, 12, group=6))
example("conv_1x1_strided_and_padded", lambda g, x: conv(g, x, kernel=(1, 1), strides=(2, 2), pads=(1, 1, 1, 1)))
example("depthwise_unequal_strides", lambda g, x: conv(g, x, 6, group=6, strides=(2, 1), pads=(1, 1, 1, 1)))
example("deconv_cropped_past_its_kernel", lambda g, x: deconv(g, x, kernel=(1, 2), strides=(2, 1), pads=(1, 1, 1, 1)))
example(
    "conv_signal", lambda g, x: decompositions.conv(g, x, g.constant(weights(4, 3, 5)), dilations=[2]), x=(2, 3, 20)
)
example("conv_volume", lambda g, x: conv(g, x, kernel=(2, 2, 2)), x=(1, 2, 3, 4, 5))
example("deconv_uneven_crops", lambda g, x: deconv(g, x, strides=(2, 2), pads=(2, 0, 0, 2)))
example("deconv_output_padding", lambda g, x: deconv(g, x, strides=(2, 3), output_padding=(1, 2)))
example("deconv_dilated", lambda g, x: deconv(g, x, dilations=(2, 1)))
example("deconv_depthwise", lambda g, x: deconv(g, x, 6, (4, 4), group=6, strides=(2, 2), pads=(1, 1, 1, 1)))
example("deconv_groups", lambda g, x: deconv(g, x, group=2, strides=(2, 2)))
example("pool_top_left_padding", lambda g, x: g.MaxPool(x, kernel_shape=(3, 3), pads=(2, 2, 0, 0)))
example("average_top_left_padding", lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), pads=(2, 1, 0, 0)))
example("average_ceil", lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), strides=(3, 3), pads=(0, 0, 2, 1)))
example("pool_dilated", lambda g, x: g.MaxPool(x, kernel_shape=(2, 2), dilations=(2, 2), pads=(1, 1, 1, 1)))
example("pool_stride_and_dilation", lambda g, x: g.MaxPool(x, kernel_shape=(2, 2), dilations=(2, 2), strides=(2, 2)))
example("instance_norm", lambda g, x: g.Elu(g.InstanceNormalization(x, *weights(2, 6), epsilon=1e-3), alpha=0.5))
example("batch_norm", lambda g, x: g.Tanh(g.BatchNormalization(x, *weights(2, 6))))
example("layer_norm", lambda g, x: g.LayerNormalization(x, *weights(2, 5), axis=-1, epsilon=1e-5), x=(2, 3, 5))
example("lrn", lambda g, x: g.LRN(x, size=3, alpha=0.5, beta=0.75, bias=2))
example("shuffle", lambda g, x: g.ChannelShuffle(x, group=3))
example("shuffle_by_fours", lambda g, x: g.ChannelShuffle(x, group=4), x=(1, 32, 2, 3))
example("space_to_depth", lambda g, x: g.SpaceToDepth(x, blocksize=2), x=(2, 5, 4, 6))
example("space_to_depth_of_rgb", lambda g, x: g.SpaceToDepth(x, blocksize=2), x=(2, 3, 4, 6))
example("space_to_batch", lambda g, x: g.SpaceToBatch(x, block=(2, 3), pads=(1, 0, 0, 1)))
example("batch_to_space", lambda g, x: g.BatchToSpace(x, block=(2, 2), crops=(1, 0, 0, 1)), x=(8, 3, 2, 3))
example("cubic", lambda g, x: g.Resize(x, size=(9, 11), mode="cubic"))
example("table_bicubic", lambda g, x: g.TableBicubic(x, size=(9, 11), coordinates="half_pixel"))
for _mode in ("DCR", "CRD"):
    for _depth in (1, 3, 5, 8):
        example(
            f"{_mode}_{_depth}", lambda g, x, m=_mode: g.DepthToSpace(x, blocksize=2, mode=m), x=(2, 4 * _depth, 2, 3)
        )
for _mode in ("nearest", "linear"):
    for _at in ("half_pixel", "asymmetric", "align_corners"):
        example(f"{_mode}_{_at}", lambda g, x, m=_mode, c=_at: g.Resize(x, size=(11, 3), mode=m, coordinates=c))

for _op in ("Abs", "Neg", "Sign", "Exp", "Floor", "Ceil", "Round", "Softplus", "Softsign", "HardSwish", "Selu", "Cosh"):
    example(_op.lower(), lambda g, x, op=_op: g.apply(op, x)[0])
example("log", lambda g, x: g.Log(g.Exp(g.Mul(x, 12.0))), x=(3, 40))
example("erf", lambda g, x: g.Erf(g.Mul(x, 2.0)), x=(3, 40))
example("cube_of_negatives", lambda g, x: g.Pow(x, 3.0))
example("clips", lambda g, x: [g.Clip(x, low=-1, high=0.5), g.Clip(x, low=0.5), g.Clip(x, high=0.5)])
example("prelu", lambda g, x: g.PRelu(image(g, x), weights(6, 1, 1)))
example("prelu_of_a_matrix", lambda g, x: g.PRelu(x, weights(5)), x=(2, 5))
example("prelu_after_dense", lambda g, x: g.PRelu(dense(g, decompositions.flatten(g, image(g, x))), weights(3)))
for _op in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
    example(_op.lower(), lambda g, x, op=_op: g.apply(op, g.Floor(image(g, x)), g.Floor(x))[0])
example("logic", lambda g, x: g.Xor(g.Or(g.Less(x, -1.0), g.Not(g.Less(x, 1.0))), g.Cast(g.Relu(x), to="bool")))
example("where", lambda g, x: g.Where(g.Less(x, 0.0), g.Sqrt(g.Abs(x)), weights(5)))
example("infinite_mask", lambda g, x: g.Softmax(g.Where(np.tri(5, dtype=bool), x, -np.inf), axis=2), x=(2, 5, 5))
example("integer_division", lambda g, x: g.Div(whole(g, x), 3))
example("integer_matrix", lambda g, x: g.Transpose(g.Add(whole(g, x), np.arange(5)), perm=(1, 0)), x=(3, 5))
for _dims in [(5,), (7, 5), (6, 1, 1), (6, 7, 5), (2, 1, 7, 5), (2, 6, 1, 1), (1, 1, 1, 1), (2, 1, 1, 1)]:
    _name = "x".join(map(str, _dims))
    example(f"minus_constant_{_name}", lambda g, x, d=_dims: g.Sub(weights(*d), image(g, x)))
    example(f"minus_input_{_name}", lambda g, x, b: g.Sub(b, image(g, x)), x=IMAGE, b=_dims)
example("two_sided_broadcast", lambda g, x, b: g.Mul(image(g, x), b), x=(1, 3, 4, 2), b=(2, 1, 4, 2))
example("scalars", lambda g, a, b: g.Div(a, g.Exp(b)), a=(), b=())

for _axis in range(4):
    example(f"softmax_{_axis}", lambda g, x, a=_axis: g.Softmax(image(g, x), axis=a))
    example(f"argmax_ties_{_axis}", lambda g, x, a=_axis: g.ArgMax(g.Floor(image(g, x)), axis=a))
    example(f"sum_{_axis}", lambda g, x, a=_axis: g.ReduceSum(g.Sigmoid(image(g, x)), axes=[a]))
example("argmin_last_of_ties", lambda g, x: g.ArgMin(g.Floor(x), axis=0, select_last_index=True), x=(9,))
example("softmax_of_a_vector", lambda g, x: g.Softmax(x, axis=0), x=(9,))
example("log_softmax_of_wide_logits", lambda g, x: g.LogSoftmax(g.Mul(x, 90.0), axis=1), x=(2, 9))
for _op in ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"):
    example(f"{_op}_of_channels", lambda g, x, op=_op: g.apply(op, g.Add(image(g, x), -4.0), axes=[1])[0])
    example(f"{_op}_of_pixels", lambda g, x, op=_op: g.apply(op, g.Tanh(image(g, x)), axes=[2, 3])[0])
example("reduce_alternate_axes", lambda g, x: g.ReduceMean(x, axes=[0, 2, 4]), x=(2, 3, 2, 3, 2))
example("cumsum", lambda g, x: g.CumSum(image(g, x), axis=1, exclusive=True, reverse=True))
example("dense_one_column", lambda g, x: dense(g, x, 1), x=(4, 5))
example("dense_of_a_sequence", lambda g, x: dense(g, g.Relu(dense(g, x, 7))), x=(2, 4, 5))
example("dense_of_pixels", lambda g, x: dense(g, g.Transpose(image(g, x), perm=(0, 2, 3, 1))))
example("matmul_broadcast", lambda g, a, b: g.MatMul(a, b), a=(2, 1, 3, 4), b=(3, 4, 5))
example("matmul_of_a_constant", lambda g, x: g.MatMul(weights(2, 6, 3, 7), image(g, x)))
example("one_hot", lambda g, x: g.OneHot(g.Abs(whole(g, x)), depth=4, on=2.0, off=-1.0), x=(2, 3))

example("join_odd_channels", lambda g, x: g.Concat(conv(g, x, 3), conv(g, x, 5), conv(g, x, 2), axis=1))
example("join_a_constant", lambda g, x: g.Concat(image(g, x), weights(2, 2, 7, 5), axis=1))
example("split_by_fours", lambda g, x: g.apply("Split", conv(g, x, 8), axis=1, sizes=[4, 4]))
example("split_unevenly", lambda g, x: g.apply("Split", conv(g, x, 12), axis=1, sizes=[4, 8]))
example("slice_backwards", lambda g, x: g.Slice(image(g, x), axes=[1, 3], starts=[-1, 1], ends=[-99, 5], steps=[-1, 2]))
example("pad_channels", lambda g, x: g.Pad(image(g, x), pads=(0, 1, 0, 0, 1, 2, 0, 1), value=0.5))
example("pad_symmetric", lambda g, x: g.SymmetricPad(image(g, x), pads=(0, 0, 2, 1, 0, 0, 1, 4)))
example("transpose_rank_6", lambda g, x: g.Transpose(x, perm=(4, 2, 0, 5, 3, 1)), x=(2, 3, 2, 3, 2, 3))
example("output_also_read", lambda g, x: [y := conv(g, x), conv(g, conv(g, y, kernel=(1, 1)), kernel=(1, 1))])
example("outputs_are_views", lambda g, x: [g.Reshape(conv(g, x, n), shape=(2, n, 15)) for n in (2, 3, 4)])
example("output_is_the_input", lambda g, x: [x, g.Reshape(x, shape=(12, 35))])
example("output_is_constant", lambda g, x: [g.Neg(x), g.constant(weights(1, 2, 3, 4)), g.constant(np.arange(3))])
example("output_twice", lambda g, x: [y := g.ArgMax(x, axis=1), y])
example(
    "shared_constant",
    lambda g, x: [g.Mul(each, weights(6, 1, 1)) for each in (image(g, x), g.Cast(whole(g, x), to="float32"))],
)
example("wider_than_a_gpu_image", lambda g, x: dense(g, decompositions.flatten(g, image(g, x))), x=(1, 4, 100, 100))

FRAMES = (2, 5, 10)
example("subsample", lambda g, x: g.Subsample(x, forward_indexes=(4, 0, 2)), x=FRAMES)
example("pad_context", lambda g, x: [g.PadContext(x, left_context=n, right_context=1) for n in (0, 2)], x=FRAMES)
example(
    "splice",
    lambda g, x: g.Splice(
        x, context=(-1, 1), forward_indexes=(0, 2, 1, 3), const_component_dim=3, forward_const_indexes=(0, 1)
    ),
    x=FRAMES,
)
example("if_defined", lambda g, x: g.IfDefined(x, forward_indexes=(-1, -1, 0, 1, 2)), x=FRAMES)
example(
    "if_defined_cached",
    lambda g, x, c: g.IfDefined(x, c, forward_indexes=(-1, 0, 1, 2, 3), cache_forward_indexes=(4,)),
    x=FRAMES,
    c=FRAMES,
)
example("p_norms", lambda g, x: [g.PNorm(g.Relu(x), p=p, output_dim=5) for p in (0, 1, 2, 3)], x=FRAMES)
example("sum_group", lambda g, x: g.SumGroup(x, sizes=(3, 1, 6)), x=FRAMES)
example(
    "rms_of_quiet_input",
    lambda g, x: g.TargetRMSNorm(g.Mul(x, 1e-5), block_dim=5, target_rms=0.5, add_log_stddev=1),
    x=FRAMES,
)
example("lstm_nonlinear", lambda g, x: g.LSTMNonlinear(x, weights(3, 2)), x=FRAMES)


def _dynamic_lstm(g, x, outs, cells):
    parameters = [weights(*dims) / 2 for dims in [(16, 13), (3, 4), (5, 4), (16,), (5,)]]
    steps = {"forward_indexes": (0, 2, 3, 4), "out_cache_indexes": (2, 3), "cell_cache_indexes": (3,)}
    return g.apply("DynamicLSTM", x, outs, cells, *parameters, **steps, prev_out_offset=2, scale=0.9)


example("dynamic_lstm", _dynamic_lstm, x=FRAMES, outs=(2, 2, 3), cells=(2, 1, 4))


def _embedding():
    g = Builder()
    g.output(g.Gather(weights(5, 3), g.Sub(g.input("ids", (2, 4), np.int64), 1), axis=0), "y")
    return g.finish()


def _integer_image():
    g = Builder()
    g.output(conv(g, g.Cast(g.input("x", IMAGE, np.int32), to="float32")), "y")
    return g.finish()


EXAMPLES.update(embedding_with_negative_indices=_embedding, integer_image=_integer_image)
