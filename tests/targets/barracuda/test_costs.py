"""The forms that the cost model chooses, and that every one of them gives the source's numbers."""

import numpy as np
import pytest

from modelbuild.graph import decompositions
from modelbuild.targets.barracuda.model import Type
from tests.support import layout_graphs
from tests.support.barracuda import Converted, assert_converts, every_setting
from tests.support.graphs import feeds_for, graph_of, run_graph, weights

IMAGE = (1, 32, 24, 24)


def on_image(body, shape=IMAGE):
    """The graph of a body that follows a pool, so that its input is held channels last."""
    return graph_of(lambda g, x: body(g, g.MaxPool(x, kernel_shape=(2, 2), pads=(0, 0, 1, 1))), x=shape)


def transposed(g, x):
    return g.ConvTranspose(x, weights(x.dims[1], 8, 4, 4), weights(8), strides=(2, 2), pads=(1, 1, 1, 1))


# Each body, and the layer that would compute it slowly.
REPLACED = {
    "transposed": (transposed, "Conv2DTrans"),
    "per_channel": (lambda g, x: g.Mul(x, weights(32, 1, 1)), "Mul"),
    "subtracted_from": (lambda g, x: g.Sub(weights(32, 1, 1), x), "Sub"),
    "rows": (lambda g, x: g.Gather(x, [5, 0, 1, 2, 23, 23, 7] * 4, axis=2), "Gather"),
    "odd_channels": (lambda g, x: decompositions.cut(g, x, 1, 1, 32, 2), "Gather"),
    "shuffle": (lambda g, x: g.ChannelShuffle(x, group=2), "Gather"),
    "nearest": (
        lambda g, x: g.Resize(x, size=(2 * x.dims[2], 3 * x.dims[3]), mode="nearest", coordinates="asymmetric"),
        "Upsample2D",
    ),
    "bilinear": (lambda g, x: g.Resize(x, size=(48, 48), mode="linear"), "Upsample2D"),
    "depth_to_space": (lambda g, x: g.DepthToSpace(x, blocksize=2, mode="DCR"), "DepthToSpace"),
    "tile": (lambda g, x: g.Tile(x, repeats=(1, 1, 11, 1)), "Tile"),
    "pad": (lambda g, x: g.Pad(x, pads=(0, 0, 1, 2, 0, 2, 0, 1), value=3), "Border2D"),
}


@pytest.mark.parametrize("name", REPLACED)
def test_a_slow_layer_gives_way_to_a_faster_form(name):
    body, slow = REPLACED[name]
    assert slow not in assert_converts(on_image(body)).kinds
    dynamic = assert_converts(on_image(body, (-1, *IMAGE[1:])))
    assert (slow in dynamic.kinds) == (name == "bilinear")  # its weights cannot be copied out along the batch


@pytest.mark.parametrize("name", ["nearest", "depth_to_space", "pad"])
def test_a_small_tensor_keeps_the_one_layer(name):
    body, slow = REPLACED[name]
    assert slow in assert_converts(on_image(body, (1, 4, 2, 2))).kinds


def test_a_gate_is_copied_out_to_the_shape_of_the_image():
    converted = assert_converts(on_image(lambda g, x: g.Mul(g.Sigmoid(g.ReduceMean(x, axes=(2, 3))), x)))
    (product,) = (layer for layer in converted.model.layers if layer.type is Type.Mul)
    assert len({converted.worker.shapes[name] for name in product.inputs}) == 1


def test_fp16_keeps_a_constant_that_halves_would_round_out_of_scale_bias():
    assert "ScaleBias" not in assert_converts(on_image(REPLACED["per_channel"][0]), precision="fp16").kinds


def test_scale_bias_keeps_infinities_and_the_sign_of_zero():
    factors = np.float32([-1, 2, np.inf, 0.5] * 8)
    x = np.tile(np.float32([0, -np.inf, 1, -0.0]), (64, 8))
    converted = Converted(graph_of(lambda g, x: g.Mul(x, factors), x=x.shape))
    (got,) = converted.run({"x": x}).values()
    assert converted.kinds == ["ScaleBias"]
    assert got.tobytes() == (x * factors).tobytes()


@pytest.mark.parametrize(("channels", "kernel"), [(3, (1, 1, 27, 24)), (64, (3, 3, 64, 24))])
def test_only_a_shallow_image_is_cut_into_patches(channels, kernel):
    def body(g, x):
        return g.Conv(x, weights(24, channels, 3, 3), weights(24), pads=(1, 1, 1, 1))

    layers = assert_converts(graph_of(body, x=(1, channels, 48, 48))).model.layers
    assert [layer.datasets[0].values.shape for layer in layers if layer.type is Type.Conv2D] == [kernel]


def conv(dims, filters, **attrs):
    return graph_of(lambda g, x: g.Relu(g.Conv(x, weights(*filters) / 8, weights(filters[0]), **attrs)), x=dims)


# The sizes of a convolution, and the kernel that the file has for it.
RECUT = {
    "whole_strides": ({"dims": (1, 3, 84, 84), "filters": (16, 3, 8, 8), "strides": (4, 4)}, (8, 2, 12, 16)),
    "rows_as_filters": ({"dims": (-1, 8, 30, 60), "filters": (8, 8, 3, 19), "pads": (1, 9, 1, 9)}, (1, 19, 8, 24)),
    "cells_as_filters": ({"dims": (2, 32, 40, 40), "filters": (1, 32, 7, 3), "pads": (3, 1, 2, 0)}, (1, 1, 32, 21)),
    "long_strided": ({"dims": (1, 1, 1, 9000), "filters": (1, 1, 1, 256), "strides": (1, 2)}, (1, 1, 16, 16)),
}


@every_setting
@pytest.mark.parametrize("name", RECUT)
def test_a_kernel_is_cut_to_fill_the_blocks_of_a_product(name, options):
    attrs, kernel = RECUT[name]
    layers = assert_converts(conv(**attrs), **options).model.layers
    assert [layer.datasets[0].values.shape for layer in layers if layer.type is Type.Conv2D] == [kernel]


@pytest.mark.parametrize("name", RECUT)
def test_a_nan_stays_in_its_windows(name):
    graph = conv(**RECUT[name][0])
    feeds = feeds_for(graph)
    feeds["x"][0, 0, 0, 33] = np.nan
    lost = np.isnan(run_graph(graph, feeds)["y"])
    assert lost.any()
    np.testing.assert_equal(np.isnan(Converted(graph).run(feeds)["y"]), lost)


@pytest.mark.parametrize(("size", "products"), [(8, 1), (192, 3)])
def test_only_large_matrices_of_a_stack_are_multiplied_one_by_one(size, products):
    graph = graph_of(lambda g, a, b: g.MatMul(a, b), a=(3, size, size), b=(3, size, size))
    assert assert_converts(graph).kinds.count("MatMul") == products


@pytest.mark.parametrize(("size", "products"), [(8, 4), (128, 1)])
def test_a_large_lstm_cell_has_one_product_for_its_gates(size, products):
    def body(g, x, state):
        return g.apply("LSTMCell", x, state, state, weights(4 * size, 2 * size) / 8, weights(4 * size))

    assert assert_converts(graph_of(body, x=(-1, size), state=(-1, size))).kinds.count("Dense") == products


def test_a_long_list_of_scattered_indices_stays_one_gather():
    indices = np.random.default_rng(0).integers(64, size=3000)
    assert assert_converts(graph_of(lambda g, x: g.Gather(x, indices, axis=0), x=(64, 256))).kinds == ["Load", "Gather"]


def stored(converted):
    return sum(dataset.values.size for layer in converted.model.layers for dataset in layer.datasets)


@pytest.mark.parametrize("version", ["3.0", "2.0"])
def test_the_steps_of_a_loop_store_their_weights_once(version):
    def body(g, x):
        for _ in range(3):
            x = g.Tanh(g.Gemm(x, weights(40, 40) / 8, weights(40)))
        return x

    assert stored(assert_converts(graph_of(body, x=(1, 40)), version=version)) == 40 * 40 + 40


@every_setting
@pytest.mark.parametrize("reverse", [False, True])
def test_an_lstm_multiplies_the_inputs_of_all_its_steps_at_once(options, reverse):
    def body(g, x, hidden, cell):
        constants = weights(1, 32, 20) / 4, weights(1, 32, 8) / 4, weights(1, 64)
        return g.apply("LSTM", x, *constants, hidden, cell, np.int32([6, 4]), reverse=reverse)

    converted = assert_converts(graph_of(body, x=(6, 2, 20), hidden=(1, 2, 8), cell=(1, 2, 8)), **options)
    assert [operation.macs for operation in converted.worker.operations()].count(6 * 2 * 20 * 32) == 1


def test_the_estimate_finds_the_dearest_layer():
    def body(g, x):
        return g.Relu(g.Conv(g.Abs(x), weights(48, 32, 3, 3), weights(48)))

    operations = Converted(on_image(body)).worker.operations()
    assert {operation.cost_unit for operation in operations} == {"nanoseconds"}
    assert max(operations, key=lambda operation: operation.cost).type == "Conv2D"


@every_setting
@pytest.mark.parametrize("seed", range(12))
def test_random_networks_of_the_operators_with_several_forms(seed, options):
    assert_converts(layout_graphs.random_graph(seed, batch=(1, -1)[seed % 2]), **options)
