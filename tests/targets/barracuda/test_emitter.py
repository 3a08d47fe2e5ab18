import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, Source, decompositions
from modelbuild.targets.barracuda.model import Activation
from tests.support.barracuda import VERSIONS, Converted, assert_converts, every_setting
from tests.support.graphs import feeds_for, graph_of, run_graph, weights


def conv(g, x, outputs, *kernel, group=1, **attrs):
    return g.Conv(x, weights(outputs, x.dims[1] // group, *kernel) / 3, weights(outputs), group=group, **attrs)


def deconv(g, x, *kernel, **attrs):
    return g.ConvTranspose(x, weights(x.dims[1], 2, *kernel), weights(2 * attrs.get("group", 1)), **attrs)


AWKWARD = {
    "depthwise, uneven start": lambda g, x: conv(g, x, 4, 3, 3, group=4, strides=(2, 2), pads=(0, 1, 1, 1)),
    "depthwise multiplier": lambda g, x: conv(g, x, 8, 3, 3, group=4),
    "groups": lambda g, x: conv(g, x, 6, 3, 3, group=2),
    "small dilation": lambda g, x: conv(g, x, 3, 3, 3, dilations=(2, 2)),
    "large dilation": lambda g, x: conv(g, x, 3, 3, 3, dilations=(6, 6), pads=(6, 6, 6, 6)),
    "kernel wider than the image": lambda g, x: conv(g, x, 3, 1, 17, pads=(0, 8, 0, 8)),
    "max pool, uneven start": lambda g, x: g.MaxPool(x, kernel_shape=(3, 3), strides=(2, 2), pads=(0, 1, 1, 1)),
    "average pool, uneven start": lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 0, 1, 1)),
    "deconvolution, uneven crop": lambda g, x: deconv(g, x, 3, 3, strides=(2, 2), pads=(0, 1, 1, 0)),
    "deconvolution, unequal strides": lambda g, x: deconv(g, x, 3, 2, strides=(3, 2)),
    "deconvolution, groups": lambda g, x: deconv(g, x, 2, 2, strides=(2, 2), group=4),
    "volume": lambda g, x: conv(g, g.Reshape(x, shape=(x.dims[0], 2, 2, 6, 7)), 3, 2, 3, 3, pads=(1, 0, 1, 0, 1, 1)),
    "computed bias": lambda g, x: g.Conv(x, weights(3, 4, 1, 1), g.input("bias", (3,))),
    "fractional nearest": lambda g, x: g.Resize(x, size=(10, 9), mode="nearest", coordinates="asymmetric"),
    "aligned corners": lambda g, x: g.Resize(x, size=(12, 14), mode="linear", coordinates="align_corners"),
    "pad, then concat": lambda g, x: g.Concat(*[g.Pad(x, pads=(0, 1, 0, 2, 0, 0, 1, 0), value=3)] * 2, axis=1),
    "slice of a part step": lambda g, x: decompositions.cut(g, x, 3, 0, 7, 3),
    "softmax of channels": lambda g, x: g.Softmax(conv(g, x, 3, 1, 1), axis=1),
    "batch in the middle": lambda g, x: g.Softmax(g.Transpose(x, perm=(2, 3, 0, 1)), axis=2),
    "two LRNs": lambda g, x: g.LRN(g.LRN(x, size=3, alpha=1, beta=0.5, bias=1), size=3, alpha=1, beta=0.5, bias=3),
    "narrow condition": lambda g, x: g.Where(weights(7) > 0, x, g.Neg(x)),
}


@every_setting
@pytest.mark.parametrize("form", AWKWARD)
def test_forms_that_some_back_end_gets_wrong_are_avoided(form, options):
    assert_converts(graph_of(AWKWARD[form], x=(-1, 4, 6, 7)), **options)


EXTREMES = {
    "softplus": lambda g, x: g.Softplus(x),
    "log softmax": lambda g, x: g.LogSoftmax(x, axis=1),
    "asinh": lambda g, x: g.Asinh(x),
    "infinite branch": lambda g, x: g.Where(g.Greater(x, 0.0), g.Log(x), np.float32(-np.inf)),
    "round": lambda g, x: g.Round(x),
    "truncation": lambda g, x: g.Div(g.Cast(x, to="int32"), 7),
    "wrapping": lambda g, x: g.Cast(g.Cast(x, to="int32"), to="int8"),
    "truth": lambda g, x: g.Cast(g.Cast(x, to="bool"), to="float32"),
    "first of equals": lambda g, x: g.ArgMax(g.Sign(x), axis=1),
    "last of equals": lambda g, x: g.ArgMin(g.Sign(x), axis=1, select_last_index=True),
    "index from the end": lambda g, x: g.Gather(x, g.Cast(g.Sign(x), to="int64"), axis=1),
}


@every_setting
@pytest.mark.parametrize("case", EXTREMES)
def test_extreme_values(case, options):
    feeds = {"x": np.float32([[-5000, -2.5, -0.5, 0, 1.5, 2.5, 200]])}
    wanted = run_graph(graph_of(EXTREMES[case], x=(1, 7)), feeds)["y"]
    got = Converted(graph_of(EXTREMES[case], x=(1, 7)), **options).run(feeds)["y"]
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_plain_cnn_has_a_layer_for_each_convolution_pool_and_head(version):
    def body(g, x):
        x = g.MaxPool(g.Relu(conv(g, x, 4, 3, 3, pads=(0, 1, 2, 1))), kernel_shape=(2, 2), strides=(2, 2))
        x = g.Clip(conv(g, x, 4, 3, 3, group=4, pads=(1, 1, 1, 1)), low=0, high=6)
        return g.Softmax(g.Gemm(decompositions.flatten(g, x), weights(5, 64), weights(5)), axis=1)

    graph = graph_of(body, x=(-1, 3, 8, 8))
    graph.metadata.input_ranges = {"x": [-10, 10]}
    converted = assert_converts(graph, version=version)
    assert converted.kinds == ["Conv2D", "MaxPool2D", "DepthwiseConv2D", "Dense", "Softmax"]
    assert [layer.activation for layer in converted.model.layers[:3:2]] == [Activation.Relu, Activation.Relu6]
    (port,) = converted.artifact.inputs
    assert (converted.model.version, port.artifact_shape, port.perm) == (16, (-1, 8, 8, 3), (0, 2, 3, 1))


def test_an_activation_stays_apart_where_fusing_would_lose_something():
    def body(g, x):
        shown, sloped = (g.Gemm(x, weights(size, 4), weights(size)) for size in (2, 3))
        return shown, g.Relu(shown), g.LeakyRelu(sloped, alpha=0.1)

    assert assert_converts(graph_of(body, x=(1, 4))).kinds == ["Dense", "Dense", "Relu", "LeakyRelu"]


@pytest.mark.parametrize(
    ("dims", "held"),
    [
        ((), (1, 1, 1, 1)),
        ((-1,), (-1, 1, 1, 1)),
        ((-1, 3), (-1, 1, 1, 3)),
        ((2, 3, 4), (2, 1, 3, 4)),
        ((2, 3, 4, 5), (2, 3, 4, 5)),
        ((-1, 2, 3, 4, 5, 6), (-1, 24, 5, 6)),
    ],
)
def test_each_rank_has_its_four_axes(dims, held):
    converted = assert_converts(graph_of(lambda g, x: g.Tanh(x), x=dims), version="1.0")
    assert [port.artifact_shape for port in (*converted.artifact.inputs, *converted.artifact.outputs)] == [held] * 2
    assert [tensor.shape for tensor in (*converted.worker.inputs, *converted.worker.outputs)] == [held] * 2


@every_setting
def test_outputs_may_be_inputs_constants_or_each_other(options):
    def body(g, x):
        y = g.Relu(x)
        return x, y, y, g.Reshape(y, shape=(2, 1, 3)), g.constant(weights(1, 2, 1, 2, 3)), g.constant(7)

    assert assert_converts(graph_of(body, x=(2, 3)), **options).model.outputs == [f"y{index}" for index in range(6)]


def test_inner_layers_keep_their_source_names():
    def body(g, x):
        return g.Neg(g.name(g.Relu(g.name(conv(g, x, 2, 1, 1), "sum")), "features"))

    graph = graph_of(body, x=(1, 3, 4, 5))
    feeds = feeds_for(graph)
    features = -run_graph(graph, feeds)["y"]
    converted = Converted(graph)
    port, _ = converted.artifact.layers
    traced = converted.worker.trace({"x": converted.artifact.inputs[0].to_artifact(feeds["x"])})
    np.testing.assert_allclose(port.to_source(traced["features"]), features, atol=1e-6)


def test_a_refusal_names_the_node_and_the_release_that_takes_it():
    g = Builder()
    g.sources = (Source("phase", "Sin"),)
    g.output(g.Sin(g.input("x", (1, 3))), "y")
    with pytest.raises(ModelError, match=r"""Barracuda 1\.0 cannot.*\n  Sin 'phase': .*version="2\.0".* takes it"""):
        Converted(g.finish(), version="1.0")


def test_a_policys_batch_is_never_fixed_in_silence():
    graph = graph_of(lambda g, x: g.Relu(x), x=(1, 3))
    graph.metadata.batch_fixed = "Reshape 'flat' fixes it"
    with pytest.raises(ModelError, match="cannot stay dynamic:\n  Reshape 'flat'"):
        Converted(graph, profile="ml-agents")


@every_setting
def test_random_layers_follow_the_batch_and_their_parameters(options):
    def body(g, x):
        return (
            g.RandomNormalLike(x, mean=3, scale=2),
            g.RandomUniformLike(g.constant(np.zeros((500, 2))), low=-4, high=-2),
            g.Multinomial(x, sample_size=3),
        )

    converted = Converted(graph_of(body, x=(-1, 2)), **options)
    normal, uniform, choices = converted.run({"x": np.log(np.float32([[0.2, 0.8]] * 1000))}).values()
    assert (normal.shape, uniform.shape, choices.shape, converted.hazards) == ((1000, 2), (500, 2), (1000, 3), [])
    figures = normal.mean(), normal.std(), uniform.min(), uniform.max(), 4 * choices.mean()
    assert figures == pytest.approx((3, 2, -4, -2, 3.2), abs=0.15)


def test_an_empty_output_is_refused():
    with pytest.raises(ModelError, match="no empty tensors, and 'y'"):
        Converted(graph_of(lambda g, x: decompositions.cut(g, x, 1, 2, 2), x=(1, 3)))


def test_a_tied_embedding_is_stored_once():
    def body(g, x):
        table = g.constant(weights(300, 16))
        return g.Gemm(g.Reshape(g.Gather(table, g.ArgMax(x, axis=1), axis=0), shape=(-1, 16)), table, np.zeros(300))

    assert len(assert_converts(graph_of(body, x=(-1, 300))).content) < 1.3 * weights(300, 16).nbytes
