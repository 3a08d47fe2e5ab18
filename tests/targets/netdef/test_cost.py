"""The estimate of instructions, against counts from MACE on arm64."""

import pytest

from modelbuild.check.summary import Summary
from modelbuild.formats.mace.format import Eltwise, Pooling
from modelbuild.targets.netdef.cost import Call, instructions
from tests.support.graphs import graph_of, weights
from tests.support.netdef import emit


def conv(type, x, filters, y, padding, stride=1, activation="RELU"):
    arguments = {"strides": (stride, stride), "padding_values": (padding, padding), "activation": activation}
    return Call(type, [x, filters, y[1:2]], [y], arguments)


GATE = {"type": Eltwise.PROD, "has_data_format": 1}
POOL = {"pooling_type": Pooling.MAX, "kernels": (3, 3), "strides": (2, 2)}
COUNTED = {
    123_477_223: conv("DepthwiseConv2d", (1, 260, 24, 24), (1, 260, 7, 7), (1, 260, 24, 24), 6),
    1_358_563: conv("DepthwiseConv2d", (1, 64, 24, 32), (1, 64, 3, 3), (1, 64, 24, 32), 2),
    12_020_508: conv("Conv2D", (1, 3, 128, 128), (24, 3, 5, 5), (1, 24, 64, 64), 3, stride=2),
    7_664_262: conv("Conv2D", (1, 130, 24, 24), (260, 130, 1, 1), (1, 260, 24, 24), 0, activation="RELUX"),
    42_815_265: conv("Conv2D", (1, 8, 72, 104), (3, 8, 9, 9), (1, 3, 64, 96), 0, activation=None),
    3_279_055: Call("StridedSlice", [(1, 48, 44, 44)], [(1, 24, 44, 44)], {}),
    24_020_904: Call("Pooling", [(1, 24, 192, 192)], [(1, 24, 96, 96)], POOL),
    3_698_897: Call("Eltwise", [(1, 200, 2, 96), (1, 200, 1, 1)], [(1, 200, 2, 96)], GATE),
}


@pytest.mark.parametrize("count", COUNTED)
def test_an_estimate_is_near_the_count(count):
    assert instructions(COUNTED[count]) == pytest.approx(count, rel=0.1)


def test_a_summary_has_the_total_and_the_dearest_layer_first(tmp_path):
    def body(g, x):
        narrow = g.name(g.Conv(x, weights(8, 8, 1, 1), weights(8)), "narrow")
        return g.Conv(g.Relu(narrow), weights(64, 8, 1, 1), weights(64))

    estimate = Summary.of(emit(graph_of(body, x=(1, 8, 32, 32)), tmp_path).program, []).estimate
    assert (estimate.unit, len(estimate.dearest), estimate.dearest[0].name) == ("arm64 instructions", 2, "y")
    assert estimate.cost == sum(layer.cost for layer in estimate.dearest)
