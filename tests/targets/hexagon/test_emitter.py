"""Emitted nets, run in the simulator, which refuses every form that the real library gets wrong."""

import math

import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.formats.mace import format as netdef
from modelbuild.graph import Builder, Source
from modelbuild.runtime import detection
from modelbuild.targets.hexagon.target import TARGET
from tests.support.graphs import graph_of, weights
from tests.support.hexagon import build, sqnr
from tests.support.hexagon_graphs import GRAPHS, IMAGE, conv, depthwise

REQUANTIZE, CONV, DEPTHWISE = "Requantize_8to8", "Supernode_8x8p32to8", "DepthwiseSupernode_8x8p32to8"


def block(g, x):
    wide = g.name(g.Clip(conv(g, x, 12, (1, 1)), low=0, high=6), "secret_wide")
    filtered = g.name(g.Relu(depthwise(g, wide)), "secret_filtered")
    return g.Add(conv(g, filtered, 6, (1, 1)), x)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(graph_of(block, x=IMAGE), tmp_path_factory.mktemp("block"), dsp_mode=2)


@pytest.mark.parametrize("name", GRAPHS)
def test_only_rounding_separates_it_from_the_float_graph(name, tmp_path):
    shape, body = GRAPHS[name]
    assert build(graph_of(body, x=shape), tmp_path).sqnr() > 27


@pytest.mark.parametrize(
    ("shape", "repeats", "operators"),
    [
        ((1, 70, 8), (1, 1, 3), ["Gather_8"]),
        ((9, 1, 4), (2, 5, 1), ["Gather_8"] * 2),
        ((1, 70, 8), (1, 3, 4), ["QuantizedTile_8"]),
        ((1, 70, 5), (1, 1, 3), ["QuantizedTile_8"]),
    ],
)
def test_tile_gathers_only_where_the_librarys_kernel_is_wrong(shape, repeats, operators, tmp_path):
    built = build(graph_of(lambda g, x: g.Tile(x, repeats=repeats), x=shape), tmp_path)
    assert built.operators == [REQUANTIZE, *operators]
    assert built.sqnr() > 35


def test_a_mobile_block_is_one_operator_for_each_layer(built):
    assert built.operators == [REQUANTIZE, CONV, DEPTHWISE, CONV, "QuantizedAdd_8p8to8"]


def test_the_file_has_what_mace_and_older_runtimes_read(built):
    (net,) = netdef.read(built.path.read_bytes()).nets
    assert netdef.arguments(net) == {"runtime_type": 3, "opencl_mem_type": 2, "quantize_flag": 1, "dsp_mode": 2}
    assert [tuple(info.dims) for info in (*net.input_info, *net.output_info)] == [(1, 9, 10, 6)] * 2
    ids = [entry.node_id for entry in (*net.tensors, *net.op)]
    assert len(set(ids)) == len(ids)
    for op in net.op[:-1]:
        assert list(op.out_max_byte_size) == [math.prod(op.output_shape[0].dims), 4, 4]


def test_costs_are_counted(built):
    macs = sum(operation.macs for operation in detection.load(built.path).operations())
    assert macs == 90 * (6 * 12 + 12 * 9 + 12 * 6)


@pytest.mark.parametrize("level", [0, 1e-7])
def test_survives_a_black_frame(level, tmp_path):
    graph = graph_of(lambda g, x: conv(g, x, 8, pads=(1, 1, 1, 1)), x=IMAGE)
    got = build(graph, tmp_path).run({"x": np.full(IMAGE, level, np.float32)})["y"]
    np.testing.assert_allclose(got, np.broadcast_to(weights(8).reshape(8, 1, 1) * 0.2, got.shape), atol=0.03)


def test_activations_survive_a_concat(tmp_path):
    def body(g, x):
        return g.Concat(g.Relu(conv(g, x, 8)), g.Clip(conv(g, x, 7), low=0, high=0.5), conv(g, x, 9), axis=1)

    got = build(graph_of(body, x=IMAGE), tmp_path).run()["y"]
    assert got[:, :15].min() == 0
    assert got[:, 8:15].max() == pytest.approx(0.5, abs=0.02)
    assert got[:, 15:].min() < -1


def test_a_large_bias_beside_tiny_weights_does_not_overflow(tmp_path):
    filters = weights(4, 6, 1, 1) * np.array([1, 1e-3, 1e-6, 0]).reshape(4, 1, 1, 1) * 1e-3
    assert build(graph_of(lambda g, x: g.Conv(x, filters, [90.0, -50, 20, 5]), x=IMAGE), tmp_path).sqnr() > 40


def test_small_scores_are_not_rounded_to_zero(tmp_path):
    assert build(graph_of(lambda g, x: g.Sigmoid(g.Sub(x, 12.0)), x=(1, 50)), tmp_path).sqnr() > 25


def test_an_integer_input_is_fed_as_floats(tmp_path):
    g = Builder()
    g.output(conv(g, g.Cast(g.input("x", IMAGE, np.uint8), to="float32"), 4), "y")
    pixels = np.random.default_rng(0).integers(0, 256, IMAGE, np.uint8)
    assert build(g.finish(), tmp_path, {"x": pixels}).sqnr() > 35


def test_obfuscation_hides_inner_names(built, tmp_path):
    hidden = build(graph_of(block, x=IMAGE), tmp_path, obfuscate=True)
    assert b"secret" in built.path.read_bytes()
    assert b"secret" not in hidden.path.read_bytes()
    np.testing.assert_array_equal(hidden.run()["y"], built.run()["y"])


def test_each_cut_gives_its_operators_result(built, tmp_path):
    feeds = {"x": built.feeds["x"].transpose(0, 2, 3, 1)}
    traced = detection.load(built.path).trace(feeds)
    cuts = dict(TARGET.cuts(built.path))
    assert len(cuts) == len(built.operators)
    for index, (name, content) in enumerate(cuts.items()):
        (tmp_path / f"{index}.pb").write_bytes(content)
        (tmp_path / f"{index}.data").write_bytes(built.path.with_suffix(".data").read_bytes())
        assert sqnr(detection.run(tmp_path / f"{index}.pb", feeds, raw=True)[name], traced[name]) > 200


def test_all_missing_operators_are_named_with_where_to_cut():
    def body(g, x):
        features = g.name(conv(g, x, 4), "features")
        g.sources = (Source("best", "ArgMax"),)
        best = g.ArgMax(features, axis=1)
        g.sources = (Source("product", "Prod"),)
        return best, g.ReduceProd(features, axes=[1])

    with pytest.raises(ModelError, match=r"(?s)ArgMax 'best'.*Prod 'product'.*outputs=\['features'\]"):
        TARGET.legalize(graph_of(body, x=IMAGE), TARGET.spec.options())
