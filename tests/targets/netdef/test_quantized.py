"""uint8 nets, from graphs that already carry their grids."""

from functools import partial

import numpy as np
import pytest

from modelbuild.graph import QuantParams, decompositions
from modelbuild.targets.netdef import loader
from modelbuild.targets.netdef.target import TARGET
from tests.support.graphs import feeds_for, graph_of, run_graph, weights
from tests.support.netdef import emit

STEP = 0.05


def coded(g, x, zero_point=128, scale=STEP):
    return g.FakeQuantize(x, scale=scale, zero_point=zero_point)


def on_grid(g, *dims, scale=0.002, codes=(1, 256)):
    quant_params = QuantParams(np.array(scale, np.float32), np.array(128, np.uint8))
    return g.constant(
        quant_params.dequantize(np.resize(np.random.default_rng(0).permutation(range(*codes)), dims)),
        quant_params=quant_params,
    )


def layer(g, x, outputs=4, group=1, **quant_params):
    return g.Conv(
        x,
        on_grid(g, outputs, x.dims[1] // group, 3, 3, **quant_params),
        weights(outputs),
        pads=(1, 1, 1, 1),
        group=group,
    )


def classifier(g, x):
    stem = coded(g, g.Relu(layer(g, x)), 0)
    joined = coded(g, g.Concat(coded(g, g.Add(stem, coded(g, layer(g, stem, group=4)))), stem, axis=1))
    flat = decompositions.flatten(g, coded(g, g.MaxPool(joined, kernel_shape=(2, 2), strides=(2, 2))))
    return coded(g, g.Gemm(flat, on_grid(g, 5, flat.dims[1]), weights(5)), scale=0.2)


BODIES = {
    "classifier": (classifier, ["Conv2D", "DepthwiseConv2d", "Eltwise", "Concat", "Pooling", "FullyConnected"]),
    "slice": (lambda g, x: decompositions.cut(g, x, 1, 1, 3), ["Gather"]),
    "nearest": (
        lambda g, x: coded(g, g.Resize(x, size=(8, 12), mode="nearest", coordinates="asymmetric")),
        ["Gather"] * 2,
    ),
    "bilinear": (lambda g, x: coded(g, g.Resize(x, size=(8, 12), mode="linear")), ["ResizeBilinear"]),
    "relu_that_the_range_does_not_imply": (lambda g, x: coded(g, g.Relu(layer(g, x))), ["Conv2D", "Activation"]),
    "join_with_a_constant": (lambda g, x: coded(g, g.Concat(x, weights(2, 1, 4, 6), axis=1)), ["Concat"]),
    "weights_that_use_all_256_codes": (lambda g, x: coded(g, layer(g, x, 12, codes=(0, 256))), ["Conv2D"]),
    "multiplier_above_1": (
        lambda g, x: coded(g, layer(g, x), scale=5e-5),
        ["Dequantize", "Transpose", "Conv2D", "Transpose", "Quantize"],
    ),
    "float_layers_share_one_island": (
        lambda g, x: coded(
            g, g.ConvTranspose(g.MaxPool(g.Tanh(x), kernel_shape=(2, 2)), weights(3, 2, 2, 2), weights(2))
        ),
        ["Dequantize", "Activation", "Transpose", "Pooling", "Deconv2D", "Transpose", "Quantize"],
    ),
}


def graph_for(name):
    return graph_of(lambda g, x: BODIES[name][0](g, coded(g, x)), x=(2, 3, 4, 6))


@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("name", BODIES)
def test_it_runs_in_uint8_where_mace_can_and_stays_within_a_step(tmp_path, name, version):
    feeds = feeds_for(graph_for(name))
    emitted = emit(graph_for(name), tmp_path, fused=False, precision="uint8", version=version)
    assert emitted.types == ["Quantize", *BODIES[name][1], "Dequantize"]
    step = graph_for(name).fetches[0].producer.attrs.get("scale", STEP)
    np.testing.assert_allclose(emitted.run(feeds)["y"], run_graph(graph_for(name), feeds)["y"], atol=1.01 * step)


@pytest.mark.parametrize(("height", "width", "columns"), [(6, 8, 4), (5, 8, 4), (6, 7, 4), (2, 2, 4), (5, 7, 3)])
def test_a_strided_depthwise_window_that_ends_unpadded_is_kept_from_the_3x3_kernel(tmp_path, height, width, columns):
    def body(g, x):
        window = {"strides": (2, 2), "pads": (1, 1, 1, 1), "group": 8}
        return coded(g, g.Conv(coded(g, x), on_grid(g, 8, 1, 3, 3), weights(8), **window))

    graph = partial(graph_of, body, x=(1, 8, height, width))
    feeds, emitted = feeds_for(graph()), emit(graph(), tmp_path, fused=False, precision="uint8")
    assert tuple(emitted.net.tensors[0].dims) == (3, columns, 8, 1)
    np.testing.assert_allclose(emitted.run(feeds)["y"], run_graph(graph(), feeds)["y"], atol=1.01 * STEP)


@pytest.mark.parametrize(("channels", "in_float"), [(2048, False), (2049, True)])
def test_a_depthwise_layer_too_wide_for_the_uint8_kernel_runs_in_float(tmp_path, channels, in_float):
    graph = partial(graph_of, lambda g, x: coded(g, layer(g, coded(g, x), channels, channels)), x=(1, channels, 3, 3))
    feeds, emitted = feeds_for(graph()), emit(graph(), tmp_path, fused=False, precision="uint8")
    assert (emitted.types.count("Dequantize") == 2) == in_float
    np.testing.assert_allclose(emitted.run(feeds)["y"], run_graph(graph(), feeds)["y"], atol=1.01 * STEP)


@pytest.mark.parametrize("precision", ["uint8", "fp32"])
def test_each_cut_ends_in_what_the_whole_model_computes_there(tmp_path, precision):
    emitted = emit(graph_for("classifier"), tmp_path, fused=False, precision=precision)
    feeds = {"x": weights(2, 4, 6, 3)}
    traced, names = emitted.program.trace(feeds), []
    for index, (name, content) in enumerate(TARGET.cuts(emitted.path)):
        (tmp_path / f"{index}.pb").write_bytes(content)
        (tmp_path / f"{index}.data").write_bytes(emitted.path.with_suffix(".data").read_bytes())
        np.testing.assert_array_equal(loader.load(tmp_path / f"{index}.pb").run(feeds)[name], traced[name])
        names.append(name)
    assert names == [op.name for op in emitted.net.op if op.type not in ("Quantize", "Dequantize", "Cast")]
