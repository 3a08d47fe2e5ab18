"""Float graphs give onnxruntime's numbers in LiteRT, in the forms that run quickly there."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import decompositions
from tests.support import netdef_graphs, unusual_graphs
from tests.support.graphs import assert_close, feeds_for, graph_of, weights
from tests.support.litert import Built, in_onnxruntime
from tests.support.litert_graphs import EXAMPLES, IN_ONE_PART
from tests.support.netdef_graphs import conv
from tests.support.unusual_graphs import in_numpy, typed_graph

GRAPHS = netdef_graphs.EXAMPLES | EXAMPLES


@pytest.mark.parametrize("name", GRAPHS)
def test_it_gives_the_right_numbers_with_and_without_xnnpack(tmp_path, name):
    feeds = feeds_for(GRAPHS[name](), batch=3)
    wanted, built = in_onnxruntime(GRAPHS[name](), feeds), Built(GRAPHS[name](), tmp_path)
    assert_close(built.run(feeds), wanted)
    assert_close(built.run(feeds, builtin_kernels=True), wanted)


@pytest.mark.parametrize("name", IN_ONE_PART)
def test_xnnpack_takes_the_whole_graph(tmp_path, name):
    assert not Built(IN_ONE_PART[name](), tmp_path).left_to_builtin_kernels


def test_an_operator_that_xnnpack_lacks_is_noticed(tmp_path):
    assert Built(graph_of(lambda g, x: g.Relu(g.CumSum(g.Tanh(x), axis=0)), x=(3,)), tmp_path).left_to_builtin_kernels


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("stem", ["PAD", "CONV_2D", "MAX_POOL_2D", "SLICE"]),
        ("grey", ["RESHAPE", "CONV_2D", "RESHAPE"]),
        ("pixel_shuffle", ["CONV_2D", "DEPTH_TO_SPACE"]),
        ("two_classes", ["FULLY_CONNECTED", "FULLY_CONNECTED", "LOGISTIC"]),
    ],
)
def test_slow_forms_are_replaced(tmp_path, name, operators):
    assert Built(EXAMPLES[name](), tmp_path).operators == operators


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("odd_pool", [((3, 3), (6, 6))]),
        ("pool_that_skips_more_than_the_padding", [((3, 3), (6, 9))]),
        ("odd_pool_after_strides", [((3, 3), (4, 6))]),
        ("grey_padded_by_one", [((3, 2), (6, 4))]),
        ("pyramid", [((1, 1), (4, 6)), ((1, 1), (2, 2))]),
    ],
)
def test_convolutions_have_no_more_taps_and_pixels_than_they_need(tmp_path, name, shapes):
    subgraph = Built(EXAMPLES[name](), tmp_path).subgraph
    layers = [(each.inputs[1], each.outputs[0]) for each in subgraph.operators if each.name == "CONV_2D"]
    assert [tuple(subgraph.tensors[index].shape[1:3] for index in layer) for layer in layers] == shapes


def test_a_classifier_needs_no_transpose_and_no_activation_of_its_own(tmp_path):
    def body(g, x):
        features = g.Relu(g.Add(x, g.Clip(conv(g, x, pads=(1, 1, 1, 1)), low=0, high=6)))
        return g.Clip(g.Gemm(decompositions.flatten(g, features), weights(3, 64), weights(3)), low=-1, high=1)

    built = Built(graph_of(body, x=(-1, 4, 4, 4)), tmp_path)
    assert built.operators == ["CONV_2D", "ADD", "RESHAPE", "FULLY_CONNECTED"]
    (image,) = built.subgraph.inputs
    assert (built.subgraph.tensors[image].shape, built.subgraph.tensors[image].shape_signature) == (
        (1, 4, 4, 4),
        (-1, 4, 4, 4),
    )


def test_an_activation_is_not_fused_into_a_result_that_is_read_elsewhere(tmp_path):
    def body(g, x):
        y = conv(g, x)
        return [g.Relu(g.Reshape(y, shape=(1, 4, 16))), g.Tanh(y)]

    feeds = feeds_for(graph_of(body, x=(1, 4, 6, 6)))
    wanted = in_onnxruntime(graph_of(body, x=(1, 4, 6, 6)), feeds)
    assert_close(Built(graph_of(body, x=(1, 4, 6, 6)), tmp_path).run(feeds), wanted)


@pytest.mark.parametrize("name", unusual_graphs.EXAMPLES)
def test_infinities_nan_and_long_sums(tmp_path, name):
    graph, feeds, wanted = unusual_graphs.EXAMPLES[name]()
    assert_close(Built(graph, tmp_path).run(feeds), wanted, 1e-4)


@pytest.mark.parametrize("seed", [*range(40), 43, 130])
def test_random_graphs_that_make_and_hide_nan(tmp_path, seed):
    graph, feeds = unusual_graphs.random_non_finite_graph(seed)
    wanted = in_numpy(graph, feeds)
    assert_close(Built(graph, tmp_path).run(feeds), wanted)


@pytest.mark.parametrize("seed", range(60))
def test_random_integer_graphs_are_exact(tmp_path, seed):
    graph, feeds = unusual_graphs.random_integer_graph(seed, largest=2**62)
    wanted = in_numpy(graph, feeds)
    np.testing.assert_array_equal(Built(graph, tmp_path).run(feeds)["y"], wanted["y"])


def test_int64_division_is_exact_over_the_whole_range(tmp_path):
    random = np.random.default_rng(0)
    numbers = random.integers(-(2**63), 2**63, 200) >> random.integers(0, 63, 200)
    numbers = np.array([*numbers[numbers != 0], 1, -1, 2, 3, 2**63 - 1, 1 - 2**63, 2**24 + 1])
    feeds = dict(zip("ab", np.meshgrid(numbers, numbers), strict=True))
    graph = typed_graph(lambda g, a, b: g.Div(a, b), **feeds)
    wanted = in_numpy(graph, feeds)
    np.testing.assert_array_equal(Built(graph, tmp_path).run(feeds)["y"], wanted["y"])


def test_random_numbers_follow_a_dynamic_batch(tmp_path):
    graph = graph_of(lambda g, x: g.RandomUniformLike(x, low=3, high=5), x=(-1, 500))
    drawn = Built(graph, tmp_path).run({"x": np.zeros((4, 500), np.float32)})["y"]
    assert drawn.shape == (4, 500)
    np.testing.assert_allclose([drawn.min(), drawn.mean(), drawn.max()], [3, 4, 5], atol=0.1)


def test_uint64_arithmetic_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="Add 'y': LiteRT has no kernels for uint64"):
        Built(typed_graph(lambda g, x: g.Add(x, x), x=np.zeros(2, np.uint64)), tmp_path)
