"""The spellings of an instance norm that TensorFlow and Keras give, and formulas that only resemble one."""

import pytest

from tests.fusion.test_rules import conv, fused, on_nhwc
from tests.support.graphs import ops, weights

SHAPE, EPSILON = (2, 6, 5, 4), 1e-3
SCALE, SHIFT = weights(4), weights(4, seed=1)
FUSED = ["Transpose", "Conv", "InstanceNormalization", "Transpose"]


def mean(g, x, axes=(1, 2)):
    return g.ReduceMean(x, axes=axes)


def square(g, x):
    return g.Mul(x, x)


def plain(g, x, mean=mean):
    return mean(g, square(g, g.Sub(x, mean(g, x))))


def corrected(g, x, mean=mean):
    return g.Relu(g.Sub(plain(g, x, mean), square(g, mean(g, g.Sub(x, mean(g, x))))))


VARIANCES = {
    "corrected": corrected,
    "raw_moments": lambda g, x: g.Sub(mean(g, square(g, x)), square(g, mean(g, x))),
    "mean_first": lambda g, x: mean(g, square(g, g.Sub(mean(g, x), x))),
    "deviation_squared": lambda g, x: square(g, g.Sqrt(plain(g, x))),
    "unbiased": lambda g, x: g.Mul(plain(g, x), 30 / 29),
}


def divided(g, x, centre, deviation):
    return g.Div(g.Sub(x, centre), deviation)


def as_batch_norm(g, x, centre, deviation):
    gain = g.Mul(g.Reciprocal(deviation), SCALE)
    return g.Add(g.Mul(x, gain), g.Sub(SHIFT, g.Mul(centre, gain)))


ENDINGS = {
    "divided": divided,
    "as_batch_norm": as_batch_norm,
    "multiplied_out": lambda g, x, centre, deviation: g.Sub(g.Div(x, deviation), g.Div(centre, deviation)),
    "scaled_deviation": lambda g, x, centre, deviation: g.Div(g.Sub(x, centre), g.Div(deviation, SCALE)),
}


def normalized(g, x, mean=mean, variance=corrected, ending=divided):
    return ending(g, x, mean(g, x), g.Sqrt(g.Add(variance(g, x), EPSILON)))


def after_conv(body):
    return ops(fused(lambda g, x: body(g, on_nhwc(conv)(g, g.Pad(x, pads=(0, 1, 1, 0) * 2))), x=SHAPE))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("variance", VARIANCES)
def test_every_variance_with_every_ending(variance, ending):
    assert after_conv(lambda g, x: normalized(g, x, mean, VARIANCES[variance], ENDINGS[ending])) == FUSED


MEANS = {
    "in_two_stages": lambda g, x: mean(g, mean(g, x, [1]), [2]),
    "by_a_sum": lambda g, x: g.Div(g.ReduceSum(x, axes=(1, 2)), 30.0),
    "by_a_pool": on_nhwc(lambda g, x: g.AveragePool(x, kernel_shape=(6, 5))),
}


@pytest.mark.parametrize("name", MEANS)
def test_every_mean(name):
    assert after_conv(lambda g, x: normalized(g, x, MEANS[name], lambda g, x: plain(g, x, MEANS[name]))) == FUSED


def along(*axes):
    def own(g, x):
        return mean(g, x, axes)

    return lambda g, x: normalized(g, x, own, lambda g, x: corrected(g, x, own))


@pytest.mark.parametrize(("shape", "axes"), [((2, 6, 5, 4, 1), (1, 2, 4)), ((2, 30, 4), (1,))])
def test_a_group_for_each_channel_or_a_flattened_image(shape, axes):
    assert after_conv(lambda g, x: g.Reshape(along(*axes)(g, g.Reshape(x, shape=shape)), shape=SHAPE)) == FUSED


def test_the_last_axis_makes_a_layer_norm():
    assert ops(fused(along(2), x=(2, 5, 8))) == ["LayerNormalization"]


NEAR_MISSES = {
    "epsilon_outside_the_root": lambda g, x: divided(g, x, mean(g, x), g.Add(g.Sqrt(corrected(g, x)), EPSILON)),
    "no_root": lambda g, x: divided(g, x, mean(g, x), g.Add(corrected(g, x), EPSILON)),
    "not_centred": lambda g, x: normalized(g, x, variance=lambda g, x: mean(g, square(g, x))),
    "half_the_mean": lambda g, x: normalized(g, x, lambda g, x: g.Mul(mean(g, x), 0.5)),
    "other_axes": lambda g, x: normalized(g, x, lambda g, x: mean(g, x, [1])),
    "weighted": lambda g, x: normalized(g, x, lambda g, x: mean(g, g.Mul(x, weights(6, 1, 1)))),
    "epsilon_for_each_channel": lambda g, x: normalized(g, x, variance=lambda g, x: g.Add(plain(g, x), SCALE**2)),
    "mean_is_an_output": lambda g, x: (normalized(g, x), g.Neg(mean(g, x))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays(name):
    assert "InstanceNormalization" not in after_conv(NEAR_MISSES[name])
