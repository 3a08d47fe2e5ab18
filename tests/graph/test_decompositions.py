"""Each idiom against the ONNX operator that it spells."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from modelbuild.graph import decompositions
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights


def assert_spells(body, dims, op, *constants, **attrs):
    graph = graph_of(lambda g, x: body(g, x, *map(g.constant, constants), **attrs), x=dims)
    stored = [numpy_helper.from_array(array, f"c{index}") for index, array in enumerate(constants)]
    node = helper.make_node(op, ["x", *(tensor.name for tensor in stored)], ["y"], **attrs)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    model = helper.make_model(
        helper.make_graph([node], "g", *ports, stored), opset_imports=[helper.make_opsetid("", 19)], ir_version=9
    )
    feeds = feeds_for(graph)
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_close(run_graph(graph, feeds), {"y": wanted})


@pytest.mark.parametrize("dims", [(1, 2, 7), (1, 2, 5, 6), (1, 1, 4, 5, 6)])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("op", "more"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.parametrize("kernel", [2, 3])
def test_pool(dims, ceil_mode, op, more, kernel):
    count = len(dims) - 2
    window = {"kernel_shape": [kernel] * count, "strides": [2] * count, "pads": [1] * 2 * count, "ceil_mode": ceil_mode}
    assert_spells(lambda g, x, **attrs: decompositions.pool(g, op, x, **attrs), dims, op, **window, **more)


def test_conv_on_a_signal():
    assert_spells(
        decompositions.conv, (2, 4, 9), "Conv", weights(6, 2, 3), group=2, strides=[2], pads=[2, 1], dilations=[2]
    )


def test_conv_transpose_on_a_signal():
    attrs = {"strides": [3], "pads": [2, 1], "output_padding": [2]}
    assert_spells(decompositions.conv_transpose, (2, 4, 5), "ConvTranspose", weights(4, 2, 3), weights(2), **attrs)


@pytest.mark.parametrize(("a", "b"), [((3,), (3, 2)), ((2, 4, 3), (3,)), ((3,), (3,)), ((2, 1, 4, 3), (5, 3, 2))])
def test_matmul(a, b):
    assert_spells(decompositions.matmul, a, "MatMul", weights(*b))


@pytest.mark.parametrize("dims", [(2, 3, 5), (2, 3, 2, 3, 4)])
def test_instance_norm(dims):
    assert_spells(
        decompositions.instance_norm, dims, "InstanceNormalization", weights(3), weights(3, seed=1), epsilon=0.01
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad_crops_where_an_amount_is_negative(mode):
    graph = graph_of(lambda g, x: decompositions.pad(g, x, [-1, 2, 0, 1], mode), x=(3, 4))
    feeds = feeds_for(graph)
    assert_close(run_graph(graph, feeds), {"y": np.pad(feeds["x"][1:], [(0, 0), (2, 1)], mode)})
