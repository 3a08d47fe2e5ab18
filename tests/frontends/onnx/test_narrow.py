"""onnxruntime's quantized operators and ONNX's 4-bit types, against onnxruntime itself.

Their commonest forms are in tests/targets/onnx/test_weights.py, which takes them all the way to an artifact.
"""

import numpy as np
import pytest

from modelbuild.fusion.passes import fuse, fuse_as_lock_format_1
from modelbuild.graph.dynamic_range import quantizes_at_run_time
from tests.support.graphs import ops, weights
from tests.support.narrow_sources import DYNAMIC, EXACT, four_bit, integers, n_bits, scales
from tests.support.sources import assert_as_onnxruntime, onnx_file, read, refusal

N_BITS = """(float[2,40] x) => (float[2,6] y) {{
    y = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, w, s, {})
}}"""


def test_two_bit_weights(tmp_path):
    assert_as_onnxruntime(n_bits(tmp_path, bits=2, zero_points=False))


def test_zero_points_between_the_levels(tmp_path):
    constants = {"w": integers(np.uint8, 6, 3, 8), "s": scales(6, 3), "z": 8 + weights(6, 3)}
    assert_as_onnxruntime(onnx_file(tmp_path, N_BITS.format("z"), **constants))


def test_groups_out_of_order(tmp_path):
    text = N_BITS.replace("40", "48").format(", groups")
    groups = np.random.default_rng(0).permutation(48).astype(np.int32) // 16
    assert_as_onnxruntime(onnx_file(tmp_path, text, w=integers(np.uint8, 6, 3, 8), s=scales(6, 3), groups=groups))


def test_packed_weights_of_the_wrong_size_are_refused(tmp_path):
    source = onnx_file(tmp_path, N_BITS.format(""), w=integers(np.uint8, 6, 2, 8), s=scales(6, 3))
    assert "the weights are uint8[6, 2, 8], expected uint8[6, 3, 8]" in refusal(source)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("dims", "block"), [((), 0), ((10,), 0), ((3, 3), 4)])
def test_activations_quantized_to_4_bits(tmp_path, signed, dims, block):
    text = f"""(float[3,10] x) => (float[3,10] y) {{
        q = QuantizeLinear<block_size={block}>(x, s, z)
        y = DequantizeLinear<block_size={block}>(q, s, z)
    }}"""
    z = four_bit(np.full(dims, 3), signed)
    assert_as_onnxruntime(onnx_file(tmp_path, text, opset=21, s=np.asarray(scales(*dims) * 20), z=z))


def test_quantized_where(tmp_path):
    text = """(float[2,8] x) => (float[2,8] y) {
        q = QuantizeLinear(x, s, z)
        chosen = com.microsoft.QLinearWhere(mask, q, s, z, other, t, z, t, z)
        y = DequantizeLinear(chosen, t, z)
    }"""
    constants = {"mask": weights(2, 8) > 0, "other": integers(np.uint8, 2, 8), "z": np.uint8(100)}
    assert_as_onnxruntime(onnx_file(tmp_path, text, s=np.float32(0.021), t=np.float32(0.033), **constants))


@pytest.mark.parametrize("order", ["step, s", "s, step"])
def test_the_scales_of_an_integer_product_come_in_either_order(tmp_path, order):
    text = f"""(float[2,64] x) => (float[2,8] y) {{
        q, step, origin = DynamicQuantizeLinear(x)
        y = com.microsoft.MatMulIntegerToFloat(q, w, {order}, origin)
    }}"""
    graph = assert_as_onnxruntime(onnx_file(tmp_path, text, w=integers(np.uint8, 64, 8), s=scales(8)), 0.02)
    assert ops(graph) == ["MatMul"]


def test_quantized_embeddings_and_attention(tmp_path):
    text = """(int32[1,5] ids, int32[1,5] segments) => (float[1,5,32] y) {
        x, lengths = com.microsoft.QEmbedLayerNormalization(
            ids, segments, words, places, kinds, gamma, beta, , s, s, s, s, s, z, z, z, z, z)
        q, step, origin = DynamicQuantizeLinear(x)
        y = com.microsoft.QAttention<num_heads=4>(q, w, b, step, t, , origin, zeros)
    }"""
    shapes = {"words": (9, 32), "places": (7, 32), "kinds": (2, 32), "gamma": (32,), "beta": (32,)}
    stored = {name: integers(np.uint8, *dims) for name, dims in shapes.items()}
    projection = {
        "w": integers(np.int8, 32, 96) // 2,
        "b": weights(96),
        "t": scales(96),
        "zeros": np.zeros(96, np.int8),
    }
    graph = assert_as_onnxruntime(onnx_file(tmp_path, text, s=scales(), z=np.uint8(128), **stored, **projection), 0.03)
    assert [node.operands[1].encoding.dynamic for node in fuse(graph) if node.op_type == "Gemm"] == [True] * 3


@pytest.mark.parametrize("name", [*EXACT, *DYNAMIC])
def test_only_a_dynamic_range_source_is_allowed_its_noise(tmp_path, name):
    assert quantizes_at_run_time(read((EXACT | DYNAMIC)[name](tmp_path))) == (name in DYNAMIC)


def test_integer_products_are_fused_outside_the_passes_that_locks_depend_on(tmp_path):
    source = DYNAMIC["MatMulInteger"](tmp_path)
    assert ops(fuse(read(source))) == ["Reshape", "Gemm", "Reshape"]
    assert "Round" in ops(fuse_as_lock_format_1(read(source)))


def test_a_quantizer_with_another_s_scale_is_left_as_it_is(tmp_path):
    text = """(float[2,64] x, float[2,64] other) => (float[2,8] y) {
        q, step, origin = DynamicQuantizeLinear(x)
        unused, other_step, other_origin = DynamicQuantizeLinear(other)
        sums = MatMulInteger(q, w, origin)
        floats = Cast<to=1>(sums)
        both = Mul(other_step, s)
        y = Mul(floats, both)
    }"""
    assert "Round" in ops(fuse(read(onnx_file(tmp_path, text, w=integers(np.uint8, 64, 8), s=scales()))))
