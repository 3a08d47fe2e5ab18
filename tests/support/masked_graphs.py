"""Seeded random graphs in which masks, infinities, NaN and huge numbers meet activations, pools and reductions."""

import numpy as np

from modelbuild.graph import Builder, decompositions

_VALUES = np.float32([0, 0, 1, -1, 0.5, -0.25, 3, -7, 100, -200, 2**27, -(2**27)])
_SHAPE = (2, 3, 4, 5)


def _without_nan(g, x):
    """Frameworks disagree on what a pool, a reduction or a search makes of NaN."""
    return g.Where(g.Equal(x, x), x, 2.0)


def _spread(g, reduced):
    return decompositions.broadcast_to(g, reduced, _SHAPE)


# Each takes the builder, the latest value and the input.
_MAKERS = [
    lambda g, v, x: g.Where(g.Greater(x, 1.0), v, np.float32(-np.inf)),
    lambda g, v, x: g.Add(v, np.float32([0, -np.inf, 0, -np.inf])[:, None]),
    lambda g, v, x: g.Where(g.Less(x, 0.0), np.finfo(np.float32).min, v),
    lambda g, v, x: g.Div(v, x),
    lambda g, v, x: g.Log(x),
    lambda g, v, x: g.Add(v, g.Sqrt(x)),
    lambda g, v, x: g.Exp(g.Mul(x, 2.0)),
]
_READERS = [
    *(
        lambda g, v, x, op=op: g.apply(op, v)[0]
        for op in ("Relu", "Relu", "Neg", "Abs", "Sigmoid", "Tanh", "Softplus", "Round")
    ),
    lambda g, v, x: g.Clip(v, low=0, high=6),
    lambda g, v, x: g.Clip(v, low=-1, high=2),
    lambda g, v, x: g.HardSigmoid(v, alpha=0.25, beta=0.5),
    lambda g, v, x: g.LeakyRelu(v, alpha=0.125),
    lambda g, v, x: g.PRelu(v, np.float32([0.5, 0.25, 2])[:, None, None]),
    lambda g, v, x: g.Elu(v, alpha=1.0),
    lambda g, v, x: g.Max(v, x),
    lambda g, v, x: g.Min(x, v),
    lambda g, v, x: g.Min(v, 1.0),
    lambda g, v, x: g.Sign(g.Sub(v, 0.3)),
    lambda g, v, x: g.Where(g.Greater(x, 0.0), v, x),
    lambda g, v, x: _without_nan(g, v),
    lambda g, v, x: g.Where(g.Equal(v, -np.inf), 5.0, v),
    lambda g, v, x: g.Softmax(g.Min(v, 20.0), axis=3),
    lambda g, v, x: g.LogSoftmax(g.Min(v, 20.0), axis=1),
    lambda g, v, x: _spread(g, g.ReduceMax(_without_nan(g, v), axes=[3])),
    lambda g, v, x: _spread(g, g.ReduceMax(_without_nan(g, v), axes=[2, 3])),
    lambda g, v, x: _spread(g, g.ReduceMin(_without_nan(g, v), axes=[1])),
    lambda g, v, x: _spread(g, g.Cast(g.ArgMax(_without_nan(g, v), axis=3), to="float32")),
    # For a window of minus infinity, onnxruntime's undilated pool gives that or the lowest float, by position.
    lambda g, v, x: g.Max(g.MaxPool(_without_nan(g, v), kernel_shape=(1, 2), pads=(0, 1, 0, 0)), -1e30),
    lambda g, v, x: g.MaxPool(_without_nan(g, v), kernel_shape=(2, 2), dilations=(2, 2), pads=(1, 1, 1, 1)),
    lambda g, v, x: g.CumSum(g.Where(g.Equal(v, -np.inf), v, g.Sign(x)), axis=3),
]


def masked_graph(seed):
    """A graph with the input `x` and the output `y`, and a value for that input."""
    random, g = np.random.default_rng(seed), Builder()
    value = x = g.input("x", _SHAPE)
    for steps in (_MAKERS, _READERS, random.choice(np.array([_MAKERS, _READERS], object)), _READERS):
        value = steps[random.integers(len(steps))](g, value, x)
    g.output(value, "y")
    return g.finish(), {"x": random.choice(_VALUES, _SHAPE)}


def assert_same_elements(got, wanted):
    """Each element on its own scale, with NaN and infinities in the same places."""
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
