"""Small graphs, each aimed at a form that LiteRT lacks, runs slowly, or gets wrong on the GPU."""

import numpy as np

from modelbuild.graph import decompositions
from modelbuild.graph.decompositions import cut
from tests.support.graphs import graph_of, weights
from tests.support.netdef_graphs import conv, deconv

IMAGE, BORDER = (1, 4, 6, 6), (0, 0, 1, 1, 0, 0, 1, 1)
IN_ONE_PART, OTHERS = {}, {}  # the first are those that XNNPACK takes whole


def one_part(name, body, **shapes):
    IN_ONE_PART[name] = lambda: graph_of(body, **shapes or {"x": IMAGE})


def other(name, body, **shapes):
    OTHERS[name] = lambda: graph_of(body, **shapes or {"x": IMAGE})


def _stem(g, x):
    features = g.Relu(conv(g, x, pads=(1, 1, 1, 1), strides=(2, 2)))
    return g.MaxPool(features, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1))


def _odd_pool(g, x, size=2, **attrs):
    features = g.Relu(conv(g, x, **attrs or {"pads": (1, 1, 1, 1)}))
    return g.MaxPool(features, kernel_shape=(size, size), strides=(size, size))


def _pyramid(g, x, small):
    upsampled = g.Resize(small, size=x.dims[2:], mode="nearest", coordinates="asymmetric")
    return g.Relu(conv(g, g.Concat(x, upsampled, g.Tanh(x), axis=1), kernel=(1, 1)))


def _read_output(g, x):
    y = conv(g, x)
    return [y, g.Mul(y, 3.0), y, x]


def _masked_at_the_start(mask):
    return np.where(np.tri(9, k=-1), mask, 0)


def _lstm(g, x, hidden):
    return g.apply("LSTM", x, weights(1, 12, 5), weights(1, 12, 3), weights(1, 24), hidden, g.Tanh(hidden))


one_part("stem", _stem, x=(1, 3, 16, 12))
one_part("stem_of_mixed_sizes", _stem, x=(-1, 3, 14, 12))
one_part("odd_pool", _odd_pool, x=(-1, 3, 7, 6))
one_part("pool_that_skips_more_than_the_padding", lambda g, x: _odd_pool(g, x, 4), x=(1, 3, 7, 10))
one_part(
    "odd_pool_after_strides",
    lambda g, x: _odd_pool(g, x, strides=(2, 1), dilations=(1, 2), pads=(1, 2, 1, 2)),
    x=(1, 3, 9, 7),
)
one_part("pyramid", _pyramid, x=(-1, 3, 4, 6), small=(-1, 64, 2, 2))
one_part("pool_of_negatives", lambda g, x: g.MaxPool(x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1)))
one_part("zeros_before_max_pool", lambda g, x: g.MaxPool(g.Pad(x, pads=BORDER), kernel_shape=(2, 2)))
one_part("zeros_before_average", lambda g, x: g.AveragePool(g.Pad(x, pads=BORDER), kernel_shape=(2, 2)))
one_part("uneven_average", lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1)))
one_part("padded_batch", lambda g, x: g.Pad(conv(g, x), pads=(1, 0, 0, 1, 0, 1, 0, 0)))
one_part("reflection", lambda g, x: conv(g, g.Pad(x, pads=(0, 0, 2, 1, 0, 0, 1, 3), mode="reflect")))
one_part("grey", lambda g, x: g.Relu(conv(g, x, kernel=(5, 5), pads=(2, 2, 2, 2))), x=(-1, 1, 6, 8))
one_part(
    "grey_with_strides", lambda g, x: conv(g, x, kernel=(2, 4), strides=(1, 2), pads=(0, 1, 1, 1)), x=(1, 1, 5, 12)
)
one_part("grey_padded_by_one", lambda g, x: g.Relu(conv(g, x, pads=(1, 1, 1, 1))), x=(-1, 1, 6, 8))
one_part("grey_without_padding", lambda g, x: conv(g, x), x=(1, 1, 5, 12))
one_part("groups", lambda g, x: conv(g, x, 6, group=2))
one_part("multiplier", lambda g, x: conv(g, x, 12, group=4, strides=(2, 1), dilations=(1, 2)))
one_part("deconv_same", lambda g, x: deconv(g, x, strides=(2, 2), pads=(0, 0, 1, 1)))
one_part("deconv_of_any_batch", lambda g, x: deconv(g, x, strides=(2, 3), pads=(2, 1, 0, 1)), x=(-1, 4, 3, 5))
one_part("deconv_by_channel", lambda g, x: deconv(g, x, kernel=(4, 4), group=4, strides=(2, 2), pads=(1, 1, 1, 1)))
one_part("pixel_shuffle", lambda g, x: g.DepthToSpace(conv(g, x, 8), blocksize=2, mode="CRD"))
one_part("channel_shuffle", lambda g, x: g.ChannelShuffle(conv(g, x, 6), group=2))
one_part("every_other_channel", lambda g, x: [cut(g, conv(g, x, 12), 1, first, 12, 2) for first in (0, 1)])
one_part("every_third_of_any_batch", lambda g, x: cut(g, x, 2, 1, 6, 3), x=(-1, 2, 6))
one_part("every_other_pixel", lambda g, x: g.Slice(conv(g, x), axes=(2, 3), starts=(1, 0), ends=(4, 4), steps=(2, 2)))
one_part("backwards", lambda g, x: decompositions.flip(g, x, 2), x=(-1, 2, 5))
one_part("columns", lambda g, x: g.Concat(*(cut(g, x, 1, at, at + 1) for at in (2, 0)), axis=1), x=(70, 3))
one_part("nearest", lambda g, x: g.Resize(x, size=(12, 18), mode="nearest", coordinates="asymmetric"))
one_part("many_joined", lambda g, x: g.Concat(*(g.Add(x, float(n)) for n in range(13)), x, x, axis=1))
one_part("uneven_split", lambda g, x: g.apply("Split", x, axis=3, sizes=(1, 2, 3)))
one_part("two_classes", lambda g, x: g.Softmax(g.Gemm(x, weights(2, 3), weights(2)), axis=1), x=(70, 3))
one_part("softmax_in_the_middle", lambda g, x: g.Softmax(x, axis=1), x=(2, 3, 4))
one_part("product_with_itself", lambda g, x: g.MatMul(x, g.Transpose(x, perm=(0, 1, 3, 2))))
one_part("constant_on_the_left", lambda g, x: g.MatMul(weights(3, 6), x))
one_part("mask_of_infinities", lambda g, x: g.Softmax(g.Add(x, _masked_at_the_start(-np.inf)), axis=1), x=(9, 9))
one_part(
    "mask_of_lowest",
    lambda g, x: g.Softmax(g.Add(g.Gemm(x, weights(9, 2), weights(9)), _masked_at_the_start(-3.4e38)), axis=1),
    x=(9, 2),
)
one_part("odd_multiplier", lambda g, x: conv(g, x, 15, kernel=(1, 1), group=5), x=(1, 5, 3, 3))
one_part("steep_leak", lambda g, x: g.LeakyRelu(x, alpha=1.5))
one_part("outputs_that_are_read", _read_output)
one_part("rank_6", lambda g, x: g.Add(g.Transpose(x, perm=(1, 0, 3, 2, 5, 4)), weights(2, 1, 2)), x=(2, 2, 2, 3, 2, 3))
one_part("lstm", _lstm, x=(7, -1, 5), hidden=(1, -1, 3))
one_part("huge_mask", lambda g, x: g.Sigmoid(g.Add(x, np.float32([0, -1e30, 1e30, 0]))), x=(8, 4))

other("constant_outputs", lambda g, x: [g.Relu(x), g.constant(weights(2, 3)), g.constant(np.int64([3, 4]))])
other("padding_of_two", lambda g, x: conv(g, g.Pad(x, pads=BORDER, value=2.0)))
other("kernel_at_run_time", lambda g, x, k: g.Conv(x, k, weights(2)), x=IMAGE, k=(2, 4, 3, 3))
other("index_of_negatives", lambda g, x: [g.ArgMax(g.Neg(g.Abs(x)), axis=1), g.ArgMin(g.Abs(x), axis=1)], x=(5, 3))
other("last_of_equals", lambda g, x: g.ArgMax(g.Floor(g.Tanh(x)), axis=2, select_last_index=True))
other("negative_indices", lambda g, x: g.Gather(weights(5000, 3), g.Cast(g.Mul(x, 1200.0), to="int64"), axis=0))
other("negative_base", lambda g, x: [g.Pow(x, 5.0), g.Pow(x, g.Round(g.Abs(g.Mul(x, 2.0))))])
other("sums_from_the_end", lambda g, x: g.CumSum(x, axis=1, exclusive=True, reverse=True), x=(3, 5))
other("broadcast_choice", lambda g, x, c: g.Where(g.Less(c, 0.0), x, weights(6)), x=IMAGE, c=(4, 1, 1))
other("smallest", lambda g, x: g.apply("TopK", g.Floor(x), k=3, axis=1, largest=False))
other(
    "boxes_of_equal_scores",
    lambda g, x, s: g.NonMaxSuppression(x, g.Floor(g.Mul(s, 2.0)), max_boxes=5, iou_threshold=0.1, score_threshold=0),
    x=(2, 30, 4),
    s=(2, 2, 30),
)
other(
    "boxes_with_no_area",
    lambda g, x, s: g.NonMaxSuppression(g.Relu(x), s, max_boxes=30, iou_threshold=0.3, score_threshold=-9),
    x=(1, 30, 4),
    s=(1, 1, 30),
)
other(
    "boxes_that_may_not_touch",
    lambda g, x, s: g.NonMaxSuppression(x, s, max_boxes=9, iou_threshold=0, score_threshold=-9),
    x=(1, 30, 4),
    s=(1, 1, 30),
)

EXAMPLES = IN_ONE_PART | OTHERS
