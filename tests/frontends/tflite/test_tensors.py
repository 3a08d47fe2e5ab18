"""Quantized, packed and sparse tensors."""

from dataclasses import replace

import numpy as np
import pytest

from modelbuild.formats.tflite.flatbuffer import Member
from modelbuild.formats.tflite.model import Quantization, Tensor
from tests.support.checking import check_file, convert
from tests.support.graphs import assert_close, feeds_for, run_graph, weights
from tests.support.sources import read, reference, refusal
from tests.support.tflite_files import Net, assert_as_litert, fed, held, one_operator, saved, scales

STEPS = np.random.default_rng(0).integers(-127, 128, (4, 32)).astype(np.int8)
CHANNEL_SCALES = np.float32([0.01, 0.02, 0.005, 0.015])


def weight_of(graph):
    (gemm,) = (node for node in graph if node.op_type == "Gemm")
    return gemm.operands[1]


def packed(values, bits):
    lanes = (values.reshape(-1, 8 // bits).astype(np.int64) % 2**bits) << np.arange(0, 8, bits)
    return lanes.sum(1).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "zero_point", "steps", "moved"), [("INT8", -3, 1, 125), ("UINT8", 100, 1, 100), ("INT16", 0, 256, 32768)]
)
def test_quantized_layer_keeps_its_ranges(tmp_path, kind, zero_point, steps, moved):
    x, y = (fed(2, 32, type=kind, quantization=scales(scale / steps, zero_point)) for scale in (0.03, 0.2))
    weight = held(STEPS.view(np.uint8), scales(0.01, 120)) if kind == "UINT8" else held(STEPS, scales(CHANNEL_SCALES))
    bias = np.array([900, -4000, 0, 77], np.int64 if kind == "INT16" else np.int32) * steps
    bias = held(bias, scales(weight.quantization.scale * 0.03 / steps))
    graph = assert_as_litert(one_operator(tmp_path, "FULLY_CONNECTED", x, weight, bias, gives=[y]), 0.015 / steps)
    assert [node.attrs["zero_point"] for node in graph if node.op_type == "FakeQuantize"] == [moved] * 2
    assert np.array_equal(weight_of(graph).quant_params.quantize(weight_of(graph).array), weight.data)
    assert all(value.is_float for value in (*graph.feeds, *graph.fetches))


def test_declared_scale_of_a_bias_is_ignored_as_in_litert(tmp_path):
    x, y = (fed(1, 2, 2, 32, type="INT8", quantization=scales(scale)) for scale in (0.03, 0.2))
    weight, bias = (
        held(STEPS.reshape(4, 1, 1, 32), scales(CHANNEL_SCALES)),
        held([9000] * 4, scales([1e-9] * 4)),
    )
    assert_as_litert(one_operator(tmp_path, "CONV_2D", x, weight, bias, stride_h=1, stride_w=1, gives=[y]), 0.015)


def test_bias_with_its_filters_axis_is_read_though_litert_now_refuses_it(tmp_path):
    path = one_operator(tmp_path, "DEQUANTIZE", held(STEPS[:, 0], scales(CHANNEL_SCALES, axis=3)))
    assert_close(run_graph(read(path), {}), wanted := {"t1": STEPS[:, 0] * CHANNEL_SCALES})
    assert_close(reference("tflite", path, [], ["t1"]).run({}), wanted)


@pytest.mark.parametrize("kind", ["INT4", "UINT4"])
def test_four_bit_activations_saturate(tmp_path, kind):
    net = Net()
    net.op("DEQUANTIZE", net.op("QUANTIZE", fed(64), gives=[fed(64, type=kind, quantization=scales(0.1, 2))]))
    assert_as_litert(saved(tmp_path, net))


@pytest.mark.parametrize(
    ("kind", "bits", "element"), [("INT8", 8, "int8"), ("UINT8", 8, "int8"), ("INT4", 4, "int4"), ("INT2", 2, "int4")]
)
def test_hybrid_weights_stay_narrow_and_are_checked_without_the_runtimes_rounding(tmp_path, kind, bits, element):
    """The first hybrid files said UINT8 for int8."""
    steps, scale = STEPS >> (8 - bits), CHANNEL_SCALES[: 1 if kind == "UINT8" else 4]
    weight = Tensor("", (4, 32), kind, packed(steps, bits), scales(scale))
    graph = assert_as_litert(path := one_operator(tmp_path, "FULLY_CONNECTED", fed(2, 32), weight, weights(4)), 0.02)
    assert (weight_of(graph).encoding.element, weight_of(graph).encoding.dynamic) == (element, True)
    feeds = feeds_for(graph)
    exact = {"t3": feeds["t0"] @ (steps * scale[:, None]).T + weights(4)}
    assert_close(run_graph(graph, feeds), exact)
    assert_close(reference("tflite", path, ["t0"], ["t3"]).run(feeds), exact)


@pytest.mark.parametrize("weight", [held(STEPS, scales(CHANNEL_SCALES, 5)), held(STEPS.astype(np.float16) / 7)])
def test_weights_behind_dequantize_stay_narrow(tmp_path, weight):
    net = Net()
    net.op("FULLY_CONNECTED", fed(2, 32), net.op("DEQUANTIZE", weight, gives=[fed(4, 32)]), None)
    encoding = weight_of(assert_as_litert(saved(tmp_path, net))).encoding
    assert (encoding.element, encoding.dynamic) == (weight.type.lower(), False)


def test_weights_with_a_scale_for_each_block(tmp_path):
    net, steps = Net(), np.hstack([STEPS, -STEPS]) >> 4
    table = net.add(np.abs(weights(4, 2)).astype(np.float16))
    blocks = Member("BlockwiseQuantization", {"scales": table, "zero_points": -1, "block_size": 32})
    weight = Tensor("", (4, 64), "INT4", packed(steps, 4), Quantization(np.zeros(0), np.zeros(0), 0, blocks))
    net.op("FULLY_CONNECTED", fed(2, 64), weight, None, gives=[fed(2, 4)])
    graph = assert_as_litert(path := saved(tmp_path, net), 0.02, xnnpack=True)
    assert weight_of(graph).encoding.blocks == (1, 32)
    feeds = feeds_for(graph)
    assert_close(run_graph(graph, feeds), reference("tflite", path, ["t1"], ["t3"]).run(feeds))


def test_bfloat16_constant(tmp_path):
    bits = Tensor("", (2,), "BFLOAT16", np.uint16([0x3FC0, 0xC020]))
    assert run_graph(read(one_operator(tmp_path, "CAST", bits)), {})["t1"].tolist() == [1.5, -2.5]


def sparse(dense, block):
    """Stores a matrix by rows of blocks, and leaves out the blocks that are all zero."""
    tiles = dense.reshape(-1, block[0], dense.shape[1] // block[1], block[1]).transpose(0, 2, 1, 3)
    is_kept, blocked = tiles.any((2, 3)), [axis for axis in (0, 1) if block[axis] > 1]
    columns = {
        "format": "SPARSE_CSR",
        "array_segments": Member("Int32Vector", {"values": [0, *is_kept.sum(1).cumsum()]}),
        "array_indices": Member("Uint8Vector", {"values": is_kept.nonzero()[1]}),
    }
    levels = [{"dense_size": len(tiles)}, columns, *({"dense_size": block[axis]} for axis in blocked)]
    sparsity = {"traversal_order": range(len(levels)), "block_map": blocked, "dim_metadata": levels}
    return replace(held(dense), data=tiles[is_kept], sparsity=sparsity)


SPARSE = weights(4, 12) * np.kron(weights(2, 3) > 0, np.ones((2, 4), np.float32))


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 1), (2, 4)], ids=str)
def test_sparse_weights_behind_densify(tmp_path, block):
    net = Net()
    net.op("FULLY_CONNECTED", fed(2, 12), net.op("DENSIFY", sparse(SPARSE, block), gives=[fed(4, 12)]), None)
    assert np.array_equal(weight_of(assert_as_litert(saved(tmp_path, net))).array, SPARSE)


def test_sparse_weights_given_straight_to_a_layer(tmp_path):
    assert_as_litert(one_operator(tmp_path, "FULLY_CONNECTED", fed(2, 12), sparse(SPARSE, (1, 4)), None))


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (replace(held(STEPS), shape=(4, 33)), "has 128 bytes, expected 132"),
        (replace(held(STEPS), shape=(2**30, 2**30)), "far more than a file of this size"),
        (replace(held(STEPS), shape=(-4, -32)), "not the shape of a constant"),
        (held(STEPS, scales([1, 2, 3])), "3 scales do not fit"),
        (held(STEPS, scales(np.nan)), "not finite"),
        (held(STEPS, scales(1, 300)), "outside the range of int8"),
        (replace(held(STEPS), type="STRING"), "STRING are not supported"),
        (replace(sparse(SPARSE, (1, 1)), shape=(4, 2)), "indices are damaged"),
    ],
)
def test_inconsistent_constant_is_refused(tmp_path, tensor, words):
    assert words in refusal(one_operator(tmp_path, "DEQUANTIZE", tensor))


def test_tensors_that_share_a_buffer_are_one_weight(tmp_path):
    net = Net()
    net.op("FULLY_CONNECTED", net.op("FULLY_CONNECTED", fed(1, 80), weights(80, 80), None), weights(80, 80), None)
    first, second = (node.operands[1] for node in read(saved(tmp_path, net)) if node.op_type == "Gemm")
    assert first is second


@pytest.mark.parametrize(("target", "limits"), [("netdef", {"max_error": 1e-3}), ("onnx", {"min_cosine": 0.98})])
def test_a_hybrid_source_is_held_to_fp32_on_a_target_that_computes_in_float(tmp_path, target, limits):
    weight = held(STEPS, scales(CHANNEL_SCALES))
    path = one_operator(tmp_path, "FULLY_CONNECTED", fed(2, 32), weight, weights(4))
    assert check_file(convert(path, to=target))["limits"] == limits
