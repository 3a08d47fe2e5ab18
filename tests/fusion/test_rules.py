"""Each rule on a small graph: the operators that are left, and the numbers before and after."""

import math

import numpy as np
import pytest

from modelbuild.fusion.passes import fuse
from modelbuild.graph import QuantParams, decompositions
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph, weights

IMAGE = (2, 4, 6, 6)
SLOPES = weights(4, 1, 1)


def fused(body, **shapes):
    graph = graph_of(body, **(shapes or {"x": IMAGE}))
    feeds = {name: 3 * array for name, array in feeds_for(graph).items()}
    before = run_graph(graph, feeds)
    graph = fuse(graph)
    assert_close(run_graph(graph, feeds), before)
    return graph


def stays(body, **shapes):
    return sorted(ops(fused(body, **shapes))) == sorted(ops(graph_of(body, **(shapes or {"x": IMAGE}))))


def conv(g, x, outputs=4, seed=0, **attrs):
    return decompositions.conv(g, x, g.constant(weights(outputs, x.dims[1], *[3] * (x.rank - 2), seed=seed)), **attrs)


def batch_norm(g, x, seed=0):
    mean, scale, shift = weights(3, x.dims[1], seed=seed)
    return decompositions.batch_norm(g, x, mean=mean, variance=scale**2, epsilon=0.1, scale=scale, shift=shift)


def on_nhwc(body):
    return lambda g, x: g.Transpose(body(g, g.Transpose(x, perm=TO_CHANNELS_FIRST)), perm=TO_CHANNELS_LAST)


LAYERS = {
    "Conv": lambda g, x: conv(g, x),
    "ConvTranspose": lambda g, x: decompositions.conv_transpose(g, x, g.constant(weights(4, 2, 2, 2)), group=2),
    "InstanceNormalization": lambda g, x: g.InstanceNormalization(x, weights(4), weights(4), epsilon=0.1),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "tail",
    [
        batch_norm,
        lambda g, y: g.Add(SLOPES, y),
        lambda g, y: g.Add(g.Mul(y, SLOPES), 2.0),
        lambda g, y: g.Sub(SLOPES, g.Div(g.Sub(y, 1.0), SLOPES)),
    ],
)
def test_scales_and_shifts_fold_into_the_layer(layer, tail):
    assert ops(fused(lambda g, x: tail(g, LAYERS[layer](g, x)))) == [layer]


@pytest.mark.parametrize(
    "tail",
    [
        lambda g, y: g.Add(y, weights(4)),  # along the width, which is as long as the channels
        lambda g, y: g.Div(SLOPES, y),
        lambda g, y: g.Mul(y, math.inf),
        lambda g, y: [g.Add(y, SLOPES), y],
    ],
)
def test_arithmetic_that_is_no_bias_stays(tail):
    assert stays(lambda g, x: tail(g, conv(g, x)))


def test_shared_weights_are_folded_apart():
    def body(g, x):
        weight = g.constant(weights(4, 4, 3, 3))
        return [batch_norm(g, decompositions.conv(g, x, weight, strides=[seed, seed]), seed) for seed in (1, 2)]

    assert ops(fused(body)) == ["Conv", "Conv"]


def test_quantized_weights_keep_their_grid():
    quant_params = QuantParams(np.array(0.1, np.float32), np.array(128, np.uint8))
    weight = quant_params.dequantize(quant_params.quantize(weights(4, 4, 1, 1)))
    assert stays(lambda g, x: batch_norm(g, decompositions.conv(g, x, g.constant(weight, quant_params=quant_params))))


def test_a_product_with_a_bias_is_a_dense_layer():
    def body(g, x):
        return g.Relu(g.Add(g.MatMul(x, weights(6, 5)), weights(5)))

    assert ops(fused(body, x=(-1, 6))) == ["Gemm", "Relu"]
    assert ops(fused(lambda g, x: g.MatMul(body(g, x), weights(5, 2)), x=(-1, 3, 6))) == [
        "Reshape",
        "Gemm",
        "Relu",
        "Gemm",
        "Reshape",
    ]


def test_a_signal_network_has_reshapes_only_at_its_ends():
    def body(g, x):
        first = g.Relu(batch_norm(g, conv(g, x)))
        return conv(g, g.Add(first, conv(g, first, pads=[1, 1])))

    assert ops(fused(body, x=(1, 4, 9))) == ["Reshape", "Conv", "Relu", "Conv", "Add", "Conv", "Reshape"]


def test_mul_then_add_is_a_batch_norm():
    assert ops(fused(lambda g, x: g.Add(g.Mul(g.Sub(x, SLOPES), SLOPES), 1.0))) == ["BatchNormalization"]


def test_zero_padding_joins_a_convolution():
    assert ops(fused(lambda g, x: conv(g, g.Pad(x, pads=(0, 0, 1, 0, 0, 0, 2, 1)), pads=[1] * 4))) == ["Conv"]


@pytest.mark.parametrize("change", [{"value": 1}, {"mode": "edge"}, {"pads": (0, 1, 1, 1, 0, 0, 1, 1)}])
def test_other_padding_stays(change):
    assert stays(lambda g, x: conv(g, g.Pad(x, **{"pads": (0, 0, 1, 1, 0, 0, 1, 1)} | change)))


def test_zero_padding_joins_a_max_pool_only_after_a_rectifier():
    def pooled(g, x):
        return g.MaxPool(g.Pad(x, pads=(0, 0, 1, 1, 0, 0, 1, 1)), kernel_shape=(3, 3))

    assert ops(fused(lambda g, x: pooled(g, g.Relu(x)))) == ["Relu", "MaxPool"]
    assert stays(pooled)


@pytest.mark.parametrize("bias_inside", [True, False])
def test_dilation_through_batches(bias_inside):
    def body(g, x):
        y = conv(g, g.SpaceToBatch(x, block=(2, 3), pads=(2, 3, 2, 6)))
        y = g.BatchToSpace(g.Add(y, SLOPES) if bias_inside else y, block=(2, 3), crops=(0, 0, 0, 3))
        return y if bias_inside else g.Add(y, SLOPES)

    (node,) = fused(body)
    assert (node.op_type, node.attrs["dilations"]) == ("Conv", (2, 3))


def grouped(cut, order=(0, 1)):
    def body(g, x):
        parts = cut(g, x)
        return batch_norm(g, g.Concat(*(g.Add(conv(g, parts[i], seed=i), SLOPES) for i in order), axis=1))

    return body


@pytest.mark.parametrize(
    "cut",
    [
        lambda g, x: decompositions.split_evenly(g, x, 1, 2),
        lambda g, x: [decompositions.cut(g, x, 1, at, at + 2) for at in (0, 2)],
    ],
)
def test_groups(cut):
    assert ops(fused(grouped(cut))) == ["Conv"]
    assert ops(fused(grouped(cut, order=(1, 0)))).count("Conv") == 2


@pytest.mark.parametrize(
    ("body", "op"),
    [
        (lambda g, x: g.Min(g.Relu(x), 6.0), "Clip"),
        (lambda g, x: g.Max(g.Min(g.Relu(x), 2.0), 0.5), "Clip"),
        (lambda g, x: g.Max(0.0, x), "Relu"),
        (lambda g, x: g.Max(x, g.Mul(0.2, x)), "LeakyRelu"),
        (lambda g, x: g.Add(g.Mul(x, 0.6), g.Mul(0.4, g.Abs(x))), "LeakyRelu"),
        (lambda g, x: g.Where(g.Greater(x, 0), x, g.Mul(x, 0.1)), "LeakyRelu"),
        (lambda g, x: g.Add(g.Relu(x), g.Mul(g.Mul(SLOPES, g.Sub(x, g.Abs(x))), 0.5)), "PRelu"),
        (lambda g, x: g.Add(g.Relu(x), g.Mul(SLOPES, g.Relu(g.Neg(x)))), "PRelu"),
        (lambda g, x: g.Add(g.Relu(x), g.Mul(g.Neg(g.Relu(g.Neg(x))), SLOPES)), "PRelu"),
        (lambda g, x: g.Add(g.Max(x, 0.0), g.Mul(SLOPES, g.Min(x, 0.0))), "PRelu"),
        (lambda g, x: g.Mul(g.Sigmoid(x), x), "Swish"),
        (lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), low=0, high=6)), 6.0), "HardSwish"),
        (lambda g, x: g.Mul(x, g.Mul(g.Min(g.Relu(g.Add(x, 3.0)), 6.0), 1 / 6)), "HardSwish"),
        (lambda g, x: g.Div(g.Clip(g.Add(x, 3.0), low=0, high=6), 6.0), "HardSigmoid"),
        (lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5), "Gelu"),
    ],
)
def test_activations(body, op):
    assert ops(fused(body)) == [op]


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.Max(x, g.Mul(x, 2.0)),
        lambda g, x: g.Add(g.Relu(x), g.Mul(SLOPES, g.Sub(x, g.Exp(x)))),
        lambda g, x: [g.Add(rectified := g.Relu(x), g.Mul(SLOPES, g.Abs(x))), rectified],
        lambda g, x: g.Mul(x, g.Sigmoid(g.Neg(x))),
        lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), low=0, high=5)), 6.0),
    ],
)
def test_near_activations_stay(body):
    assert stays(body)


def moments(g, x, axes):
    mean = g.ReduceMean(x, axes=axes)
    return mean, g.ReduceMean(g.Pow(g.Sub(x, mean), 2.0), axes=axes)


@pytest.mark.parametrize("squeezed", [False, True])
def test_instance_norm_as_tensorflow_spells_it(squeezed):
    def body(g, x):
        x = on_nhwc(conv)(g, x)
        mean, variance = (
            decompositions.squeeze(g, value, [1, 2] if squeezed else []) for value in moments(g, x, (1, 2))
        )
        gain = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 1e-3))), weights(4))
        return g.Add(g.Mul(x, gain), g.Sub(weights(4, seed=1), g.Mul(mean, gain)))

    assert ops(fused(body, x=(1, 6, 6, 4))) == ["Transpose", "Conv", "InstanceNormalization", "Transpose"]


@pytest.mark.parametrize(
    ("axes", "scale", "op"), [((2, 3), SLOPES, "InstanceNormalization"), ((3,), weights(6), "LayerNormalization")]
)
def test_normalising_by_a_power(axes, scale, op):
    def body(g, x):
        mean, variance = moments(g, x, axes)
        return g.Add(g.Mul(g.Div(g.Sub(x, mean), g.Pow(g.Add(variance, 1e-3), 0.5)), scale), scale)

    assert ops(fused(body)) == [op]


@pytest.mark.parametrize("floor", [1e-12, 100.0])
def test_l2_norm(floor):
    def tensorflow(g, x):
        return g.Mul(x, g.Reciprocal(g.Sqrt(g.Max(g.ReduceSum(g.Mul(x, x), axes=[1]), floor))))

    def pytorch(g, x):
        return g.Div(
            x, decompositions.broadcast_to(g, g.Clip(g.Sqrt(g.ReduceSum(g.Mul(x, x), axes=[1])), low=floor), x.dims)
        )

    assert ops(fused(tensorflow)) == ops(fused(pytorch)) == ["L2Normalize"]


def test_softmax_needs_one_axis_throughout():
    def softmax(sum_axis):
        return lambda g, x: g.Div(e := g.Exp(g.Sub(x, g.ReduceMax(x, axes=[3]))), g.ReduceSum(e, axes=[sum_axis]))

    assert ops(fused(softmax(3))) == ["Softmax"]
    assert ops(fused(softmax(2))) == ["ReduceMax", "Sub", "Softmax"]


@pytest.mark.parametrize(
    ("dims", "factors", "perm", "shape", "left"),
    [
        ((1, 6, 4, 5), (1, 2, 3, 4, 5), (0, 2, 1, 3, 4), (1, 6, 4, 5), ["ChannelShuffle"]),
        ((-1, 6, 4, 5), (-1, 3, 2, 20), (0, 2, 1, 3), (-1, 6, 4, 5), ["ChannelShuffle"]),
        ((1, 8, 3, 5), (1, 2, 2, 2, 3, 5), (0, 1, 4, 2, 5, 3), (1, 2, 6, 10), ["DepthToSpace"]),
        ((1, 8, 3, 5), (1, 2, 2, 2, 3, 5), (0, 3, 4, 1, 5, 2), (1, 2, 6, 10), ["DepthToSpace"]),
        ((1, 2, 6, 10), (1, 2, 3, 2, 5, 2), (0, 3, 5, 1, 2, 4), (1, 8, 3, 5), ["SpaceToDepth"]),
        (
            (1, 3, 5, 8),
            (1, 3, 5, 2, 2, 2),
            (0, 1, 3, 2, 4, 5),
            (1, 6, 10, 2),
            ["Transpose", "DepthToSpace", "Transpose"],
        ),
        ((1, 8, 3, 5), (1, 2, 2, 2, 3, 5), (0, 1, 4, 3, 5, 2), (1, 2, 6, 10), ["Reshape", "Transpose", "Reshape"]),
    ],
)
def test_shuffles(dims, factors, perm, shape, left):
    def body(g, x):
        return g.Reshape(g.Transpose(g.Reshape(x, shape=factors), perm=perm), shape=shape)

    assert ops(fused(body, x=dims)) == left


def test_channels_dealt_into_hands():
    def body(g, x):
        hands = g.Reshape(g.Transpose(g.Reshape(x, shape=(4, 2, 36)), perm=(1, 0, 2)), shape=(2, 2, 2, 6, 6))
        return [g.Gather(hands, index, axis=0) for index in (0, 1)]

    assert ops(fused(body)) == ["Slice", "Slice"]


def test_moments_that_lost_their_leading_axes_still_make_an_instance_norm():
    def body(g, x):
        mean, variance = (decompositions.squeeze(g, value, [1, 2]) for value in moments(g, x, (1, 2)))
        return g.Div(g.Sub(x, mean), g.Sqrt(g.Add(variance, 1e-3)))

    assert ops(fused(body, x=(1, 6, 6, 4))) == ["Transpose", "InstanceNormalization", "Transpose"]


def dense(g, outputs, *parts):
    joined = g.Concat(*parts, axis=1)
    return g.Add(g.MatMul(joined, weights(joined.dims[1], outputs) / 4), weights(outputs))


def test_lstm_cells_with_a_forget_bias_share_their_weights():
    def body(g, x, hidden, cell):
        weight = g.constant(weights(7, 16) / 4)
        for _ in range(2):
            gates = g.Add(g.MatMul(g.Concat(x, hidden, axis=1), weight), weights(16))
            admit, candidate, forget, emit = decompositions.split_evenly(g, gates, 1, 4)
            cell = g.Add(g.Mul(cell, g.Sigmoid(g.Add(forget, 1.0))), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
            early_reader = g.Neg(cell)
            hidden = g.Mul(g.Tanh(cell), g.Sigmoid(emit))
        return hidden, cell, early_reader

    first, second, last = fused(body, x=(-1, 3), hidden=(-1, 4), cell=(-1, 4))
    assert [node.op_type for node in (first, second, last)] == ["LSTMCell", "LSTMCell", "Neg"]
    assert first.operands[3] is second.operands[3]


def test_keras_lstm_cell():
    def body(g, x, hidden, cell):
        gates = g.Add(g.Add(g.MatMul(x, weights(3, 16)), g.MatMul(hidden, weights(4, 16))), weights(16))
        admit, forget, candidate, emit = decompositions.split_evenly(g, gates, 1, 4)
        cell = g.Add(g.Mul(g.Sigmoid(forget), cell), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
        return g.Mul(g.Sigmoid(emit), g.Tanh(cell))

    assert ops(fused(body, x=(2, 3), hidden=(2, 4), cell=(2, 4))) == ["LSTMCell"]


def test_gru_cell():
    def body(g, x, hidden):
        reset, keep = decompositions.split_evenly(g, g.Sigmoid(dense(g, 8, x, hidden)), 1, 2)
        candidate = g.Tanh(dense(g, 4, x, g.Mul(reset, hidden)))
        return g.Add(g.Mul(keep, hidden), g.Mul(g.Sub(1.0, keep), candidate))

    assert ops(fused(body, x=(2, 3), hidden=(2, 4))) == ["GRUCell"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (lambda g, x: g.Exp(g.Mul(g.Add(g.Neg(g.Neg(x)), 0.0), 1.0)), ["Exp"]),
        (lambda g, x: g.Exp(g.Sub(0.0, x)), ["Sub", "Exp"]),
        (lambda g, x: g.Add(g.Exp(x), g.Exp(x)), ["Exp", "Add"]),
        (lambda g, x: g.Div(1.0, g.Pow(x, 2.0)), ["Mul", "Reciprocal"]),
        (
            lambda g, x: g.FakeQuantize(g.FakeQuantize(x, scale=0.1, zero_point=9), scale=0.1, zero_point=9),
            ["FakeQuantize"],
        ),
    ],
)
def test_tidying(body, left):
    assert ops(fused(body)) == left


def test_equal_random_nodes_stay_apart():
    graph = fuse(graph_of(lambda g, x: g.Sub(g.RandomNormalLike(x), g.RandomNormalLike(x)), x=[3]))
    assert ops(graph) == ["RandomNormalLike", "RandomNormalLike", "Sub"]


def standardized(g, x, axes):
    mean, variance = moments(g, x, axes)
    return g.Div(g.Sub(x, mean), g.Sqrt(g.Add(variance, 1e-3)))


@pytest.mark.parametrize(
    ("body", "dims"),
    [
        (lambda g, x: g.Add(g.Mul(x, SLOPES), SLOPES), (2, 4, -1, 3)),
        (lambda g, x: standardized(g, x, (2, 3)), (2, 4, -1, 3)),
        (lambda g, x: standardized(g, x, (2, 3)), (2, -1, 4, 3)),
    ],
)
def test_a_batch_that_is_not_the_first_axis_makes_no_image(body, dims):
    assert not {"BatchNormalization", "InstanceNormalization"} & set(ops(fused(body, x=dims)))


def test_moments_need_one_gain_for_the_input_and_its_mean():
    def body(g, x):
        mean, variance = moments(g, x, (2, 3))
        gain = g.Reciprocal(g.Sqrt(g.Add(variance, 1e-3)))
        return g.Add(g.Mul(x, gain), g.Sub(SLOPES, g.Mul(mean, g.Mul(gain, SLOPES))))

    assert "InstanceNormalization" not in ops(fused(body))


def test_a_floor_too_small_to_square_still_keeps_zeros_finite():
    graph = graph_of(lambda g, x: g.Div(x, g.Max(g.Sqrt(g.ReduceSum(g.Mul(x, x), axes=[1])), 1e-30)), x=(1, 3))
    assert run_graph(fuse(graph), {"x": np.zeros((1, 3), np.float32)})["y"].tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("bound", [math.inf, float(np.finfo(np.float32).max)])
def test_a_bound_beyond_every_number_is_no_open_side(bound):
    graph = fuse(graph_of(lambda g, x: [g.Max(x, bound), g.Min(x, -bound)], x=[1]))
    assert [y.item() for y in run_graph(graph, feeds_for(graph)).values()] == [bound, -bound]


def test_integers_are_not_shuffled_as_an_image():
    def body(g, x):
        blocks = g.Reshape(g.Cast(x, to="int64"), shape=(1, 2, 2, 2, 3, 5))
        return g.Reshape(g.Transpose(blocks, perm=(0, 1, 4, 2, 5, 3)), shape=(1, 2, 6, 10))

    assert stays(body, x=(1, 8, 3, 5))


def test_integers_are_not_resized():
    def body(g, x):
        rows = g.Reshape(g.Cast(x, to="int64"), shape=(1, 2, 3, 1, 5))
        return g.Reshape(g.Tile(rows, repeats=(1, 1, 1, 2, 1)), shape=(1, 2, 6, 5))

    assert stays(body, x=(1, 2, 3, 5))


def test_a_batch_norm_on_the_last_axis_with_no_convolution_near():
    def body(g, x):
        for seed in (0, 1):
            mean, scale, shift = weights(3, 5, seed=seed)
            x = g.Relu(g.Add(g.Mul(g.Sub(x, mean), scale), shift))
        return x

    assert ops(fused(body, x=(-1, 3, 4, 5))) == ["Transpose", *["BatchNormalization", "Relu"] * 2, "Transpose"]


def test_arithmetic_along_the_width_of_an_image_stays():
    assert stays(lambda g, x: g.Add(g.Mul(g.Relu(conv(g, x, outputs=3)), weights(4)), weights(4)))


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        (lambda g, y: g.Relu(batch_norm(g, y)), lambda g, y: g.Relu(y), ["Conv", "Relu"]),
        (lambda g, y: g.LeakyRelu(y, alpha=0.1), lambda g, y: g.LeakyRelu(y, alpha=0.1), ["Conv", "LeakyRelu"]),
        (lambda g, y: g.LeakyRelu(y, alpha=0.1), lambda g, y: g.LeakyRelu(y, alpha=0.2), None),
        (lambda g, y: g.Relu(y), lambda g, y: g.Tanh(y), None),
        (lambda g, y: g.Relu(y), lambda g, y: y, None),
    ],
)
def test_groups_that_end_in_one_activation(first, second, left):
    def body(g, x):
        a, b = decompositions.split_evenly(g, x, 1, 2)
        return g.Concat(first(g, conv(g, a)), second(g, conv(g, b, seed=1)), axis=1)

    assert ops(fused(body)) == left if left else stays(body)


@pytest.mark.parametrize(
    "inner",
    [
        lambda g, x: g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.7978845608),
        lambda g, x: g.Mul(g.Add(x, g.Mul(g.Mul(g.Mul(x, x), x), 0.044715)), 0.7978845608),
        lambda g, x: g.Mul(g.Add(x, g.Mul(g.Mul(g.Mul(x, 0.044715), x), x)), 0.7978845608),
        lambda g, x: g.Mul(g.Mul(x, 0.7978845608), g.Add(g.Mul(g.Mul(x, 0.044715), x), 1.0)),
    ],
)
def test_gelu_by_tanh(inner):
    (node,) = fused(lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner(g, x)), 1.0)))
    assert (node.op_type, node.attrs) == ("Gelu", {"approximate": "tanh"})


def test_softmax_without_the_maximum():
    assert ops(fused(lambda g, x: g.Div(e := g.Exp(x), g.ReduceSum(e, axes=[1])))) == ["Softmax"]


def basic_lstm_step(g, x, hidden, cell):
    admit, candidate, forget, emit = decompositions.split_evenly(g, dense(g, 16, x, hidden), 1, 4)
    cell = g.Add(g.Mul(cell, g.Sigmoid(forget)), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
    return g.Mul(g.Tanh(cell), g.Sigmoid(emit))


@pytest.mark.parametrize("batch", [2, -1])
def test_a_first_lstm_step_from_a_state_of_zeros(batch):
    def body(g, x):
        zeros = decompositions.broadcast_to(g, g.constant(0.0), (batch, 4))
        return basic_lstm_step(g, x, zeros, zeros)

    assert set(ops(fused(body, x=(batch, 3)))) - {"RepeatBatch"} == {"LSTMCell"}


def test_an_lstm_with_a_projected_state_is_no_cell():
    assert "LSTMCell" not in ops(fused(basic_lstm_step, x=(2, 3), hidden=(2, 2), cell=(2, 4)))
