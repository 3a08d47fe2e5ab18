"""Forms that the HTP refuses or silently gets wrong. Each is a function of a builder and an image of IMAGE's shape."""

import numpy as np

from tests.support.graphs import graph_of, weights

IMAGE = (1, 4, 6, 6)


def conv(g, x):
    return g.Conv(x, weights(4, 4, 3, 3) / 6, weights(4) / 4, pads=(1, 1, 1, 1))


def volume(g, x):
    return g.Reshape(x, shape=(1, 2, 4, 3, 6))


def wide(g, x):
    """Rounds to a range that is wider than any Clip's below."""
    return g.FakeQuantize(x, scale=0.05, zero_point=128)


def integers(g, x):
    """Whole numbers from -9 to 9 that no rounding can change."""
    signs = g.Cast(g.Less(g.Abs(g.Reshape(x, shape=(4, 36))), 1e4), to="int32")
    return g.Mul(signs, (np.arange(144).reshape(4, 36) % 19 - 9).astype(np.int32))


# A written file shows these to the loader's `hazards`.
HAZARDS = {
    "nearest": lambda g, x: g.Resize(x, size=(12, 18), mode="nearest", rounding="floor"),
    "nearest at ties": lambda g, x: g.Resize(x, size=(9, 9), mode="nearest", rounding="round_prefer_floor"),
    "uneven scales": lambda g, x: g.Resize(x, size=(8, 8), scales=(1.45, 1.45), mode="linear"),
    "exclude_outside": lambda g, x: g.Resize(x, size=(12, 12), mode="cubic", exclude_outside=True),
    "average with odd pads": lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), pads=(2, 2, 0, 0)),
    "clip with its own range": lambda g, x: wide(g, g.Clip(wide(g, conv(g, x)), low=0.5, high=2)),
    "pad with a value": lambda g, x: g.Pad(x, pads=(0, 0, 1, 0, 0, 0, 0, 2), value=1.5),
    "pad of channels": lambda g, x: g.Pad(x, pads=(0, 0, 0, 0, 2, 2, 0, 2)),
    "cumulative sum": lambda g, x: g.CumSum(x, axis=2),
    "output padding": lambda g, x: g.ConvTranspose(
        x, weights(4, 2, 2, 2), 3 + weights(2), strides=(2, 2), output_padding=(1, 1)
    ),
    "transposed volume": lambda g, x: g.ConvTranspose(
        volume(g, x), weights(2, 3, 2, 2, 2), weights(3), strides=(2, 1, 2)
    ),
    "computed weights": lambda g, x: g.Conv(x, g.Reshape(x, shape=(4, 4, 3, 3)), 4 * weights(4)),
    "scatter": lambda g, x: g.ScatterElements(
        x, np.array([3, 1]).reshape(1, 2, 1, 1), weights(1, 2, 6, 6) * 3, axis=1, reduction="none"
    ),
}
# Each has the operator that must not be written, if there is one.
OTHERS = {
    "hardtanh": ("Clip", lambda g, x: g.Clip(conv(g, x), low=-1, high=1)),
    "dilated max pool": ("MaxPool", lambda g, x: g.MaxPool(x, kernel_shape=(2, 2), dilations=(2, 2), pads=(1,) * 4)),
    "dilated average": ("AveragePool", lambda g, x: g.AveragePool(x, kernel_shape=(2, 2), dilations=(2, 2))),
    "erf": ("Erf", lambda g, x: g.Erf(x)),
    "softsign": ("Softsign", lambda g, x: g.Softsign(x)),
    "nearest on a boundary": (
        "Resize",
        lambda g, x: g.Resize(g.Tile(x, repeats=(1, 1, 1, 7)), size=(6, 12), mode="nearest", coordinates="asymmetric"),
    ),
    "reduced axis of 1": (None, lambda g, x: g.ReduceMax(g.Reshape(x, shape=(4, 1, 6, 6)), axes=(0, 1))),
    "table by activations": (
        None,
        lambda g, x: g.MatMul(g.Gather(weights(10, 6), integers(g, x), axis=0), g.Reshape(x, shape=(4, 6, 6))),
    ),
    "scale and shift": (None, lambda g, x: g.Add(g.Mul(x, np.full((1,) * 4, 0.17)), np.full((1,) * 4, 1.24))),
    "weighted sum": (
        None,
        lambda g, x: g.Add(g.Mul(x, np.full((1, 1, 6, 1), 0.125)), g.Mul(g.Tanh(x), np.full((1, 1, 6, 1), 0.375))),
    ),
    "arg min": ("ArgMin", lambda g, x: g.ArgMin(g.Cast(integers(g, x), to="float32"), axis=1)),
    "hard sigmoid": (None, lambda g, x: g.Reshape(g.HardSigmoid(x, alpha=0.3, beta=0.4), shape=(4, 36))),
    "softmax before a range": (None, lambda g, x: wide(g, g.Softmax(g.Mul(x, 3.0), axis=1))),
    "gelu": (None, lambda g, x: g.Gelu(x)),
    "max pool of a volume": (None, lambda g, x: g.MaxPool(volume(g, x), kernel_shape=(2, 2, 2))),
    "dilated transposed": (None, lambda g, x: g.ConvTranspose(x, weights(4, 3, 2, 2), weights(3), dilations=(2, 2))),
    "strided and dilated": (
        None,
        lambda g, x: g.Conv(x, weights(3, 4, 2, 2), weights(3), strides=(1, 2), dilations=(1, 2)),
    ),
    "pads past the kernel": (
        None,
        lambda g, x: g.Conv(x, weights(3, 4, 2, 1), weights(3), strides=(2, 2), pads=(1, 2, 2, 0)),
    ),
    "norm of two axes": (
        None,
        lambda g, x: g.LayerNormalization(x, weights(6, 6), weights(6, 6, seed=1), axis=2, epsilon=1e-5),
    ),
    "exclusive reverse sum": (None, lambda g, x: g.CumSum(x, axis=3, exclusive=True, reverse=True)),
    "rank 6": (
        None,
        lambda g, x: g.Reshape(
            g.Transpose(g.Reshape(x, shape=(2, 2, 2, 3, 2, 3)), perm=(5, 3, 1, 0, 2, 4)), shape=IMAGE
        ),
    ),
    "rank 5": (None, lambda g, x: g.HardSwish(volume(g, x))),
    "negative indices": (None, lambda g, x: g.Gather(weights(10, 3), integers(g, x), axis=0)),
    "negative quotients": (None, lambda g, x: g.Div(integers(g, x), 4)),
    "negative truths": (None, lambda g, x: g.Cast(integers(g, x), to="bool")),
    "wrapping cast": (None, lambda g, x: g.Cast(g.Mul(integers(g, x), 50), to="uint8")),
    "last index": (None, lambda g, x: g.ArgMax(g.Min(integers(g, x), 3), axis=1, select_last_index=True)),
    "cast and back": (
        None,
        lambda g, x: g.Equal(
            g.Cast(g.Cast(g.Mul(g.Cast(integers(g, x), to="float32"), 0.25), to="int32"), to="float32"), 1.0
        ),
    ),
}
FORMS = HAZARDS | {name: body for name, (_, body) in OTHERS.items()}


def after_a_layer(*bodies):
    """A graph with an output for each form. The layer before them has them quantized."""
    return graph_of(lambda g, x: [body(g, first) for first in [conv(g, x)] for body in bodies], x=IMAGE)
