"""The forms that the cost model chooses for slices, gathers and DepthToSpace."""

import numpy as np
import pytest

from modelbuild.graph import decompositions
from modelbuild.runtime import detection
from modelbuild.targets.hexagon.emitter import selections
from tests.support import layout_graphs
from tests.support.graphs import graph_of
from tests.support.hexagon import build
from tests.support.hexagon_graphs import conv

CONV, RESHAPE, SLICE = "Supernode_8x8p32to8", "QuantizedReshape", "QuantizedSlice_8"
THROUGH_THE_BATCH = ["QuantizedSplit_8", "QuantizedConcat_8", "BatchToSpaceND_8"]
DEALT = [RESHAPE, "Transpose_8", SLICE, RESHAPE]


def cut(*bounds):
    return lambda g, x: [decompositions.cut(g, x, *bounds)]


def to_space(block):
    return lambda g, x: [g.DepthToSpace(x, blocksize=block, mode="DCR")]


# The channels of an image between convolutions, what is done with it, and the operators that do it.
FORMS = {
    "halves": (48, lambda g, x: decompositions.split_evenly(g, x, 1, 2), ["QuantizedSplit_8"]),
    "one_half": (64, cut(1, 32, 64), ["QuantizedSplit_8"]),
    "uneven": (260, cut(1, 32, 64), [SLICE]),
    "crop": (32, cut(3, 1, 23), [SLICE]),
    "odd_channels": (96, cut(1, 1, 96, 2), DEALT),
    "every_third_channel": (30, cut(1, 0, 30, 3), [CONV]),
    "picked_channels": (32, lambda g, x: [g.Gather(x, np.arange(32) * 7 % 32, axis=1)], [CONV]),
    "few_of_many_channels": (512, lambda g, x: [g.Gather(x, [500, 3, 7, 9, 1], axis=1)], ["Gather_8"]),
    "even_rows": (32, cut(2, 0, 24, 2), ["QuantizedMaxPool_8"]),
    "odd_rows": (32, cut(2, 1, 24, 2), ["QuantizedStridedSlice_8"]),
    "deep_pixels": (128, to_space(2), ["DepthToSpace_8"]),
    "shallow_pixels": (16, to_space(2), [RESHAPE, "Transpose_8", RESHAPE]),
    "pixels_of_24": (96, to_space(2), THROUGH_THE_BATCH),
    "pixels_of_20_in_blocks_of_3": (180, to_space(3), THROUGH_THE_BATCH),
    "blocks_of_5": (600, to_space(5), [RESHAPE, "Transpose_8", RESHAPE]),
}


def general_kernels(monkeypatch):
    monkeypatch.setattr(selections, "_cheapest", lambda e, x, forms: next(iter(forms)).emit())


def packets(built):
    return sum(operation.cost for operation in detection.load(built.path).operations())


@pytest.mark.parametrize("name", FORMS)
def test_the_cheapest_form_gives_the_bytes_of_the_general_kernel(name, tmp_path_factory, monkeypatch):
    channels, body, operators = FORMS[name]

    def built():
        def network(g, x):
            return [conv(g, part, 8, (1, 1)) for part in body(g, conv(g, x, channels, (1, 1)))]

        return build(graph_of(network, x=(1, 8, 24, 24)), tmp_path_factory.mktemp(name))

    chosen = built()
    general_kernels(monkeypatch)
    general = built()
    assert chosen.operators[2 : 3 + len(operators)] == [*operators, CONV]
    np.testing.assert_equal(chosen.run(), general.run())
    assert packets(chosen) <= packets(general)
    assert chosen.sqnr() > 27


def test_images_of_a_batch_stay_apart_on_the_way_through_the_batch(tmp_path):
    def network(g, x):
        return conv(g, *to_space(2)(g, conv(g, x, 96, (1, 1))), 8)

    built = build(graph_of(network, x=(2, 8, 24, 20)), tmp_path)
    assert "BatchToSpaceND_8" in built.operators
    assert built.sqnr() > 27


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_give_the_same_bytes_in_either_form(seed, tmp_path_factory, monkeypatch):
    chosen = build(layout_graphs.random_graph(seed), tmp_path_factory.mktemp("chosen"))
    general_kernels(monkeypatch)
    general = build(layout_graphs.random_graph(seed), tmp_path_factory.mktemp("general"))
    np.testing.assert_equal(chosen.run(), general.run())


@pytest.mark.parametrize(("name", "shape"), [("shallow_pixels", (1, 48, 48, 4)), ("odd_channels", (1, 24, 24, 48))])
def test_an_output_keeps_the_shape_of_an_image(name, shape, tmp_path):
    channels, body, _ = FORMS[name]
    built = build(graph_of(lambda g, x: body(g, conv(g, x, channels, (1, 1))), x=(1, 8, 24, 24)), tmp_path)
    assert "Transpose_8" in built.operators
    assert [output.shape for output in detection.load(built.path).outputs] == [shape]


def test_the_estimate_is_near_the_librarys_count(tmp_path):
    built = build(graph_of(lambda g, x: conv(g, conv(g, x, 48, (1, 1)), 48, (1, 1)), x=(1, 48, 44, 44)), tmp_path)
    last = detection.load(built.path).operations()[-2]
    assert (last.cost, last.cost_unit) == (pytest.approx(55_422, rel=0.1), "packets")  # counted under qemu-hexagon
