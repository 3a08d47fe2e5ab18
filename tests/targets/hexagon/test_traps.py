"""Nets that the real library was seen to fail on, or to compute wrongly with no error. The simulator refuses each."""

import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.formats.mace import format as netdef
from modelbuild.targets.hexagon.net import Extent, HexagonNet
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range
from modelbuild.targets.hexagon.simulator.program import HexagonProgram
from tests.support.graphs import weights

UNIT = Range(-128 / 32, 127 / 32)
DEPTHWISE = "DepthwiseSupernode_8x8p32to8"


def run(body, shape=(1, 8, 8, 40)):
    net = HexagonNet({"x": shape})
    x = net.add("Requantize_8to8", "x", shape, {"x": net.inputs["x"], "out": UNIT})
    graph, data = map(b"".join, net.finish({"y": body(net, x)}))
    return HexagonProgram(netdef.read(graph), memoryview(data)).run({"x": weights(*shape)})


def op(net, operator, like, padding=NnlibPadding.NA, **operands):
    return net.add(operator, "trap", like.shape, operands, padding=padding)


def conv(net, x, kernel, operator=DEPTHWISE, stride=1, out=UNIT, **scales):
    depth = x.shape[3]
    filters = np.full((*kernel, depth, 1 if operator == DEPTHWISE else depth), 129, np.uint8)
    operands = {"w": net.quantized(filters, UNIT), "bias": net.quantized(np.zeros(depth, np.int32), UNIT), **scales}
    shape = (*x.shape[:2], x.shape[2] // stride, depth)
    operands |= {"x": x, "stride": Extent(1, stride), "out": out}
    return net.add(operator, "conv", shape, operands, padding=NnlibPadding.SAME)


def pool(net, x, size, operator="QuantizedMaxPool_8"):
    return op(net, operator, x, NnlibPadding.SAME, x=x, window=Extent(size, size), stride=Extent(1, 1))


def narrowed(factor):
    return Range(UNIT.min / factor, UNIT.max / factor)


HALVES = np.full(40, 0.5, np.float32)
TRAPS = {
    "wrong scales beyond channel 32": lambda n, x: conv(n, x, (5, 5), stride=2, scales=HALVES),
    "applies the wrong scales": lambda n, x: conv(n, x, (3, 7), scales=HALVES),
    "room for 4": lambda n, x: conv(n, x, (13, 3)),
    "over another tensor": lambda n, x: conv(n, x, (9, 1), "Supernode_8x8p32to8"),
    "overruns its stack beyond 7 rows": lambda n, x: conv(n, x, (8, 7)),
    "wrong from 32 on": lambda n, x: conv(n, x, (1, 32), "Supernode_8x8p32to8"),
    "overflows 32 bits": lambda n, x: conv(n, x, (3, 3), out=narrowed(1 / 1024), scales=HALVES / 1024),
    "needs 4 spare columns": lambda n, x: pool(n, conv(n, x, (3, 3)), 3),
    "needs 3 spare columns": lambda n, x: conv(n, conv(n, x, (7, 7)), (7, 7)),
    "needs 2 spare columns": lambda n, x: conv(n, conv(n, x, (7, 7)), (5, 5), "Supernode_8x8p32to8"),
    "right only up to 64": lambda n, x: pool(n, x, 255, "QuantizedAvgPool_8"),
    "too narrow beside": lambda n, x: op(n, "QuantizedMul_8x8to8", x, a=x, b=x, out=narrowed(32)),
    "is too narrow": lambda n, x: op(n, "QuantizedAdd_8p8to8", x, a=x, b=x, out=narrowed(512)),
    "nnlib fails or is wrong": lambda n, x: op(n, "QuantizedMaximum_8", x, a=x, b=x, out=narrowed(16)),
    "zero point is not an integer": lambda n, x: op(n, "Requantize_8to8", x, x=x, out=Range(-1.0, 2.3)),
    "times narrower": lambda n, x: op(n, "Requantize_8to8", x, x=x, out=narrowed(2**16)),
    "caps that gain": lambda n, x: op(n, "QuantizedMean_8", x, x=x, axes=(0,), out=narrowed(2)),
    "wrong on a second axis": lambda n, x: op(n, "QuantizedMean_8", x, x=x, axes=(0, 2)),
    "does not saturate that far": lambda n, x: op(
        n, "Quantize", x, x=n.floats(weights(*x.shape) * 1e5, "far"), out=UNIT
    ),
    "narrower than the block": lambda n, x: op(n, "SpaceToBatchND_8", x, x=x, block=(1, 9), pads=(0, 0, 0, 1)),
}


@pytest.mark.parametrize("reason", TRAPS)
def test_is_refused(reason):
    with pytest.raises(ModelError, match=reason):
        run(TRAPS[reason])


def test_a_dense_layer_deeper_than_16_bits_is_refused():
    def dense(net, x):
        filters, bias = np.full((1, 1, x.shape[3], 1), 129, np.uint8), np.zeros(1, np.int32)
        operands = {"x": x, "w": net.quantized(filters, UNIT), "bias": net.quantized(bias, UNIT), "out": UNIT}
        return net.add("Supernode_8x8p32to8", "dense", (1,), operands | {"stride": Extent(1, 1)})

    assert run(dense, (1, 1, 1, 32736))["y"].size == 1
    with pytest.raises(ModelError, match="has 32737 channels"):
        run(dense, (1, 1, 1, 32737))


@pytest.mark.parametrize(("depth", "times"), [(1, 3), (2, 5), (4, 12), (8, 3)])
def test_a_short_run_tiled_by_other_than_a_power_of_two_is_refused(depth, times):
    def tile(net, x):
        return net.add("QuantizedTile_8", "tile", (1, 1, 70, depth * times), {"x": x, "repeats": (1, 1, 1, times)})

    with pytest.raises(ModelError, match="only by a power of two"):
        run(tile, (1, 1, 70, depth))


def test_a_resize_that_writes_past_its_result_is_refused():
    def resize(size):
        def body(net, x):
            operands = {"x": x, "size": size, "align_corners": 0, "half_pixel": 0}
            return net.add("QuantizedResizeBilinear_8", "resize", (x.shape[0], *size, x.shape[3]), operands)

        return body

    for size, shape in [((9, 8), (1, 4, 4, 64)), ((9, 8), (2, 4, 4, 65)), ((8, 8), (2, 4, 4, 64))]:
        assert run(resize(size), shape)["y"].shape[1:3] == size
    with pytest.raises(ModelError, match="writes past its result"):
        run(resize((9, 8)), (2, 4, 4, 33))


def test_a_pool_of_one_cell_restores_the_margin():
    assert run(lambda n, x: pool(n, pool(n, conv(n, x, (3, 3)), 1), 3))["y"].shape == (1, 8, 8, 40)
