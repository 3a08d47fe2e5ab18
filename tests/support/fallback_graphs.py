"""Small graphs that one uint8 scale for each tensor would ruin. Their inputs are drawn from a normal distribution."""

import numpy as np

from modelbuild.graph import decompositions
from tests.support.graphs import weights

IMAGE, TOKENS = (1, 3, 8, 8), (1, 12, 8)
CAUSAL = np.tril(np.ones((12, 12), bool))
PIXELS_AND_SCORES = np.array([640, 640, 480, 1, 1, 1], np.float32).reshape(6, 1, 1)


def conv(g, x, outputs=3, seed=0, scales=1.0, bias=0.0):
    filters = weights(outputs, x.dims[1], 1, 1, seed=seed) * np.reshape(scales, (-1, 1, 1, 1))
    return g.Conv(x, filters, np.broadcast_to(bias, outputs))


def dense(g, x, seed=0, outputs=8):
    return decompositions.dense(g, x, g.constant(weights(outputs, x.dims[-1], seed=seed) / 3))


def joined(g, x):
    return g.Concat(g.Mul(g.Sigmoid(conv(g, x)), 640.0), g.Sigmoid(conv(g, x, seed=1)), axis=1)


def flat(g, x):
    return g.Reshape(x, shape=(1, x.dims[1], 64))


def attention(g, x, masked):
    scores = g.MatMul(dense(g, x, 1), g.Transpose(dense(g, x, 2), perm=(0, 2, 1)))
    return g.MatMul(g.Softmax(masked(g.Mul(scores, 0.5)), axis=2), dense(g, x, 3))


def additive(size):
    return lambda g, x: attention(g, x, lambda scores: g.Add(scores, np.where(CAUSAL, 0, size)))


def flags(g, x):
    """Ones and zeros from the input, with a one for the first token."""
    signs = g.Max(g.Sign(g.Transpose(decompositions.cut(g, x, 2, 0, 1), perm=(0, 2, 1))), 0.0)
    return g.Max(signs, np.eye(1, 12))


def computed_mask(size):
    return lambda g, x: attention(g, x, lambda scores: g.Add(scores, g.Mul(g.Sub(1.0, flags(g, x)), size)))


def linear_attention(g, x):
    q, k = (g.Relu(dense(g, x, seed)) for seed in (1, 2))
    values = g.Pad(dense(g, x, 3), pads=(0, 0, 0, 0, 0, 1), value=1)
    sums = g.MatMul(g.Add(q, 0.01), g.MatMul(g.Transpose(k, perm=(0, 2, 1)), values))
    weighted, total = g.apply("Split", sums, axis=2, sizes=(8, 1))
    return g.Div(weighted, g.Add(total, 1e-5))


def blend(g, x):
    a, b = (g.Relu(conv(g, x, 1, seed, bias=1.0)) for seed in (1, 2))
    return g.Div(g.Add(g.Mul(a, x), g.Mul(b, g.Neg(x))), g.Add(g.Add(a, b), 1e-4))


def root_mean_square(g, x, normalize):
    h = g.Mul(dense(g, x), np.geomspace(0.3, 3, 12).reshape(12, 1))
    return dense(g, normalize(h, g.Add(g.ReduceMean(g.Mul(h, h), axes=[2]), 1e-6)), 1)


def timestep(g, x):
    angles = g.Mul(g.Mul(x, 300.0), np.geomspace(1, 1e-3, 8))
    return dense(g, g.Sin(angles))


def keypoints(g, x):
    """The index of each row's peak, on a scale at which one step of uint8 would be several indices."""
    heat = g.Reshape(g.Tile(x, repeats=(1, 1, 4, 4)), shape=(1, 3, 1024))
    index = g.Cast(g.ArgMax(g.Add(heat, weights(3, 1024)), axis=2), to=np.float32)
    return g.Concat(g.Add(index, index), g.Mul(g.ReduceMax(flat(g, conv(g, x)), axes=[2]), 200.0), axis=2)


# By name: the input's shape and the body. Each channel of these outputs must be right on its own scale.
JOINS = {
    "boxes_and_scores": (IMAGE, joined),
    "joined_twice": (IMAGE, lambda g, x: flat(g, g.Concat(joined(g, x), joined(g, g.Neg(x)), axis=1))),
    "joined_then_split": (IMAGE, lambda g, x: g.apply("Split", flat(g, joined(g, x)), axis=1, sizes=(3, 3))),
    "joined_then_gathered": (IMAGE, lambda g, x: g.Gather(joined(g, x), [5, 0, 3], axis=1)),
    "joined_then_clipped": (IMAGE, lambda g, x: g.Clip(joined(g, x), low=0, high=600)),
    "joined_in_five_axes": (
        IMAGE,
        lambda g, x: g.Transpose(g.Reshape(joined(g, x), shape=(1, 6, 2, 4, 8)), perm=(0, 1, 4, 3, 2)),
    ),
    "joined_with_a_constant": (IMAGE, lambda g, x: g.Concat(conv(g, x), 900 * weights(1, 2, 8, 8), axis=1)),
    "scaled_by_channel": (IMAGE, lambda g, x: flat(g, g.Mul(g.Sigmoid(conv(g, x, 6)), PIXELS_AND_SCORES))),
    "divided_by_channel": (IMAGE, lambda g, x: g.Div(g.Tanh(conv(g, x, 6)), PIXELS_AND_SCORES)),
    "scales_in_the_weights": (IMAGE, lambda g, x: flat(g, conv(g, x, 6, scales=PIXELS_AND_SCORES))),
    "scales_before_a_relu": (IMAGE, lambda g, x: g.Relu(conv(g, x, 6, scales=PIXELS_AND_SCORES))),
    "small_scores": (
        IMAGE,
        lambda g, x: g.Concat(conv(g, x, scales=100.0), g.Sigmoid(conv(g, x, seed=1, scales=0.3, bias=-6.0)), axis=1),
    ),
    "offsets_in_the_bias": (IMAGE, lambda g, x: conv(g, x, bias=[500.0, 0, -300])),
    "offsets_after_a_sigmoid": (IMAGE, lambda g, x: g.Add(g.Sigmoid(conv(g, x, 6)), PIXELS_AND_SCORES)),
}

MASKS = {
    "mask_of_100": (TOKENS, additive(-100.0)),
    "mask_of_10000": (TOKENS, additive(-1e4)),
    "mask_of_the_lowest_float": (TOKENS, additive(np.finfo(np.float32).min)),
    "mask_of_infinity": (TOKENS, additive(-np.inf)),
    "mask_subtracted": (TOKENS, lambda g, x: attention(g, x, lambda s: g.Sub(s, np.where(CAUSAL, 0, 1e9)))),
    "mask_by_where": (TOKENS, lambda g, x: attention(g, x, lambda s: g.Where(CAUSAL, s, -1e9))),
    "mask_of_infinity_by_where": (TOKENS, lambda g, x: attention(g, x, lambda s: g.Where(~CAUSAL, -np.inf, s))),
    "mask_by_minimum": (TOKENS, lambda g, x: attention(g, x, lambda s: g.Min(s, np.where(CAUSAL, np.inf, -np.inf)))),
    "mask_then_scaled": (
        TOKENS,
        lambda g, x: attention(g, x, lambda s: g.Mul(g.Add(s, np.where(CAUSAL, 0, -1e4)), 0.7)),
    ),
    "mask_of_a_whole_row": (
        TOKENS,
        lambda g, x: attention(g, x, lambda s: g.Add(s, np.where(np.tril(CAUSAL, -1), 0, -1e4))),
    ),
    "mask_computed": (TOKENS, computed_mask(-1e4)),
    "mask_computed_of_the_lowest_float": (TOKENS, computed_mask(float(np.finfo(np.float32).min))),
    "mask_in_the_bias": (IMAGE, lambda g, x: g.Softmax(conv(g, x, 4, bias=[0, -1e9, 0, -1e4]), axis=1)),
    "mask_as_padding": (
        TOKENS,
        lambda g, x: g.Softmax(g.Pad(dense(g, x), pads=(0, 0, 1, 0, 0, 2), value=-1e9), axis=2),
    ),
    "masked_maximum": (
        TOKENS,
        lambda g, x: dense(g, g.ReduceMax(g.Add(dense(g, x, 1, 12), np.where(CAUSAL, 0, -1e9)), axes=[1])),
    ),
    "masked_pool": (
        IMAGE,
        lambda g, x: g.MaxPool(g.Add(conv(g, x), np.eye(8) * -1e6), kernel_shape=(2, 2), strides=(2, 2)),
    ),
}

DIVISIONS = {
    "linear_attention": (TOKENS, linear_attention),
    "blend": (IMAGE, blend),
    "divided_by_a_root": (TOKENS, lambda g, x: root_mean_square(g, x, lambda h, power: g.Div(h, g.Sqrt(power)))),
    "times_a_negative_power": (
        TOKENS,
        lambda g, x: root_mean_square(g, x, lambda h, power: g.Mul(h, g.Pow(power, -0.5))),
    ),
    "softmax_spelt_out": (
        TOKENS,
        lambda g, x: g.Div(e := g.Exp(g.Mul(dense(g, x), 2.0)), g.ReduceSum(e, axes=[2])),
    ),
    "divided_by_a_fourth_power": (TOKENS, lambda g, x: g.Tanh(g.Div(0.01, g.Add(g.Pow(x, 4.0), 1e-4)))),
    "log_of_a_power": (TOKENS, lambda g, x: dense(g, g.Log(g.Add(g.Pow(x, 2.0), 1e-6)))),
}

THRESHOLDS = {
    "sign_of_the_input": (IMAGE, lambda g, x: conv(g, g.Sign(x))),
    "steep_function_of_the_input": (IMAGE, lambda g, x: g.Tanh(g.Mul(x, 1e5))),
    "soft_argmax": (
        (1, 3, 32, 32),
        lambda g, x: g.ReduceSum(
            g.Mul(g.Softmax(g.Reshape(conv(g, x), shape=(1, 3, 1024)), axis=2), np.arange(1024.0)), axes=[2]
        ),
    ),
    "floor_of_the_input": (TOKENS, lambda g, x: dense(g, g.Sub(far := g.Mul(x, 300.0), g.Floor(far)))),
}
