"""QDQ graphs run on integers where LiteRT's kernels are right, and give the graph's numbers wherever they run."""

import numpy as np
import pytest

from modelbuild.graph.decompositions import cut, flatten
from tests.support.graphs import feeds_for, graph_of, weights
from tests.support.litert import Built, in_onnxruntime, quantized_weights

STEP = 0.05


def q(g, x, scale=STEP, zero_point=120):
    return g.FakeQuantize(x, scale=scale, zero_point=zero_point)


def conv(g, x, outputs=4, group=1, grid=None, **attrs):
    weight = quantized_weights(g, outputs, x.dims[1] // group, 3, 3, **grid or {})
    return g.Conv(x, weight, weights(outputs), group=group, **attrs)


def deconv(g, x):
    return g.ConvTranspose(x, quantized_weights(g, 4, 3, 3, 3, axis=1), weights(3), strides=(2, 2), pads=(1, 1, 0, 0))


def pyramid(g, x):
    small = q(g, g.Tile(cut(g, cut(g, x, 2, 0, 3), 3, 0, 4), repeats=(1, 16, 1, 1)))
    upsampled = q(g, g.Resize(small, size=x.dims[2:], mode="nearest", coordinates="asymmetric"))
    return g.Conv(q(g, g.Concat(x, upsampled, axis=1)), quantized_weights(g, 2, 68, 1, 1), weights(2))


def dense(g, x):
    return g.Gemm(q(g, flatten(g, x)), quantized_weights(g, 5, 192), weights(5))


UINT8 = {"axis": None, "zero_point": 90, "element": "uint8"}
# Each has a body on a quantized image, an operator, and the type that this computes in.
CASES = {
    "conv": (conv, "CONV_2D", "INT8"),
    "padded conv": (lambda g, x: conv(g, x, strides=(2, 2), pads=(1, 1, 1, 1)), "PAD", "INT8"),
    "conv and relu within a wider range": (lambda g, x: g.Relu(conv(g, x)), "CONV_2D", "INT8"),
    "conv and any clip": (lambda g, x: g.Clip(conv(g, x), low=-0.5, high=2), "CONV_2D", "INT8"),
    "groups": (lambda g, x: conv(g, x, 6, group=2), "CONV_2D", "INT8"),
    "depthwise": (lambda g, x: conv(g, x, 8, group=4), "DEPTHWISE_CONV_2D", "INT8"),
    "grey": (lambda g, x: conv(g, cut(g, x, 1, 0, 1), pads=(1, 1, 1, 1)), "CONV_2D", "INT8"),
    "conv with rows that a pool skips": (
        lambda g, x: g.MaxPool(q(g, conv(g, x, pads=(1, 1, 1, 1))), kernel_shape=(5, 3), strides=(5, 3)),
        "PAD",
        "INT8",
    ),
    "every other channel": (lambda g, x: conv(g, q(g, cut(g, x, 1, 1, 4, 2))), "TRANSPOSE", "INT8"),
    "conv of an upsampled image": (pyramid, "CONV_2D", "INT8"),
    "weights with a zero point": (lambda g, x: conv(g, x, grid=UINT8), "CONV_2D", "UINT8"),
    "weights with a scale for each input": (lambda g, x: conv(g, x, grid={"axis": 1}), "CONV_2D", "FLOAT32"),
    "float weights": (lambda g, x: g.Conv(x, weights(2, 4, 1, 1), weights(2)), "CONV_2D", "FLOAT32"),
    "bias past int32": (
        lambda g, x: g.Conv(x, quantized_weights(g, 2, 4, 1, 1), np.float32([1e7, 0])),
        "CONV_2D",
        "FLOAT32",
    ),
    "multiplier past 256": (lambda g, x: q(g, conv(g, x), 1e-6), "CONV_2D", "FLOAT32"),
    "deconv": (deconv, "TRANSPOSE_CONV", "INT8"),
    "dense": (dense, "FULLY_CONNECTED", "INT8"),
    "sum": (lambda g, x: g.Add(x, q(g, g.Tanh(x), 1 / 128, 128)), "ADD", "INT8"),
    "product that scales up": (lambda g, x: g.Mul(q(g, g.Abs(x), 0.53), q(g, g.Sin(x), 0.27)), "MUL", "INT8"),
    "sigmoid in its fixed range": (lambda g, x: q(g, g.Sigmoid(x), 1 / 256, 0), "LOGISTIC", "INT8"),
    "sigmoid in another range": (lambda g, x: g.Sigmoid(x), "LOGISTIC", "FLOAT32"),
    "mean": (lambda g, x: g.ReduceMean(x, axes=(2, 3)), "MEAN", "INT8"),
    "max pool into another range": (lambda g, x: q(g, g.MaxPool(x, kernel_shape=(2, 2)), 0.093), "MAX_POOL_2D", "INT8"),
    "average pool": (lambda g, x: g.AveragePool(x, kernel_shape=(2, 2)), "AVERAGE_POOL_2D", "FLOAT32"),
    "resize": (lambda g, x: g.Resize(x, size=(9, 9), mode="linear"), "RESIZE_BILINEAR", "INT8"),
    "resize into another range": (
        lambda g, x: q(g, g.Resize(x, size=(9, 9), mode="linear"), 0.04),
        "RESIZE_BILINEAR",
        "FLOAT32",
    ),
    "unlike ranges joined": (
        lambda g, x: g.Concat(x, q(g, x, 0.02, 3), weights(1, 1, 6, 8), axis=1),
        "CONCATENATION",
        "INT8",
    ),
    "padding of two": (lambda g, x: g.Pad(x, pads=(0, 0, 1, 0, 0, 0, 0, 0), value=2.0), "PADV2", "FLOAT32"),
    "quotient": (lambda g, x: g.Div(x, q(g, g.Add(g.Abs(x), 1.0))), "DIV", "FLOAT32"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_within_a_step_of_the_graph_on_both_sets_of_kernels(tmp_path, name):
    body, operator, element = CASES[name]

    def graph():
        return graph_of(lambda g, x: q(g, body(g, q(g, x))), x=(1, 4, 6, 8))

    feeds = feeds_for(graph())
    wanted, built = in_onnxruntime(graph(), feeds)["y"], Built(graph(), tmp_path)
    assert set(built.types_of(operator)) == {element}
    assert {port.artifact_dtype for port in (*built.model.inputs, *built.model.outputs)} == {"float32"}
    for builtin_kernels in (False, True):
        errors = built.run(feeds, builtin_kernels=builtin_kernels)["y"] - wanted
        assert np.abs(errors).max() < 1.01 * STEP
        assert abs(errors.mean()) < 0.3 * STEP


def test_a_quantized_network_is_one_part_that_converts_only_at_its_ends(tmp_path):
    def body(g, x):
        features = q(g, g.Relu(conv(g, q(g, x), pads=(1, 1, 1, 1))), zero_point=0)
        return q(g, dense(g, q(g, g.Add(features, q(g, conv(g, features, group=4, pads=(1, 1, 1, 1)))))), 1.0)

    built = Built(graph_of(body, x=(-1, 4, 6, 8)), tmp_path)
    assert built.operators == [
        "QUANTIZE",
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "ADD",
        "RESHAPE",
        "FULLY_CONNECTED",
        "DEQUANTIZE",
    ]
    assert not built.left_to_builtin_kernels
