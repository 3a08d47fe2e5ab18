"""Forms that ONNX's own cases leave out, against onnxruntime on the same file."""

import numpy as np
import pytest

from tests.support.graphs import ops, run_graph, weights
from tests.support.sources import assert_as_onnxruntime, onnx_file, read, refusal


def model(folder, shape, nodes, opset=18, **initializers):
    return onnx_file(folder, f"(float{shape} x) => (y) {{ {nodes} }}", opset, **initializers)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "AveragePool<count_include_pad = 1,", "LpPool<p = 3,"])
@pytest.mark.parametrize("padding", ["pads = [1, 0, 1, 1]", 'auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"'])
def test_pools(tmp_path, op, padding):
    node = f"y = {op if '<' in op else op + '<'} kernel_shape = [3, 2], strides = [2, 1], {padding}>(x)"
    assert_as_onnxruntime(model(tmp_path, "[N, 2, 8, 5]", node))


@pytest.mark.parametrize("padding", ['auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', "output_shape = [8, 9]"])
def test_transposed_convolution_works_out_its_padding(tmp_path, padding):
    node = f"y = ConvTranspose<strides = [2, 2], {padding}>(x, w)"
    assert_as_onnxruntime(model(tmp_path, "[N, 2, 4, 4]", node, w=weights(2, 3, 3, 4)))


@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        ("[N, 2, 5]", [1, 1, 2.5]),
        ("[N, 2, 7, 5]", [1, 1, 0.6, 1.7]),
        ("[N, 5, 4, 2]", [1, 2, 3, 1]),
        ("[N, 2, 3, 4, 2]", [1, 1, 2, 1.5, 3]),
    ],
)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [10, 13])
def test_resize_along_any_axes(tmp_path, shape, scales, mode, opset):
    node = f'y = Resize<mode = "{mode}">(x, {", " * (opset > 10)}scales)'
    assert_as_onnxruntime(model(tmp_path, shape, node, opset, scales=np.float32(scales)))


@pytest.mark.parametrize(
    ("op", "gates", "attributes", "is_native"),
    [
        ("LSTM", 4, "", True),
        ("LSTM", 4, ", clip = 0.5, input_forget = 1", False),
        ("GRU", 3, ", linear_before_reset = 1", True),
        ("GRU", 3, ", linear_before_reset = 1, clip = 2.0", False),
        ("GRU", 3, ', activations = ["HardSigmoid", "Relu", "Sigmoid", "LeakyRelu"], activation_alpha = [0.3, 0.1], '
         "activation_beta = [0.4]", False),
        ("RNN", 1, "", False),
    ],
)  # fmt: skip
def test_bidirectional_layers(tmp_path, op, gates, attributes, is_native):
    nodes = f'steps, last = {op}<hidden_size = 2, direction = "bidirectional"{attributes}>(x, w, r, b)'
    tensors = {"w": weights(2, 2 * gates, 3), "r": weights(2, 2 * gates, 2), "b": weights(2, 4 * gates)}
    graph = assert_as_onnxruntime(model(tmp_path, "[4, 2, 3]", nodes + " y = Add(steps, last)", **tensors))
    assert ops(graph).count(op) == 2 * is_native


@pytest.mark.parametrize("equation", ["bij,jk->bki", "bij,jk", "...j,jk->...k", "bij,jk->b", "bij,ik->bjk"])
def test_einsum(tmp_path, equation):
    assert_as_onnxruntime(model(tmp_path, "[N, 3, 3]", f'y = Einsum<equation = "{equation}">(x, w)', w=weights(3, 4)))


def test_assignment_to_a_slice_stays_slices(tmp_path):
    indices = np.moveaxis(np.mgrid[:2, :3, 1:3], 0, -1)
    source = model(tmp_path, "[2, 3, 5]", "y = ScatterND(x, at, new)", at=indices, new=weights(2, 3, 2))
    assert ops(assert_as_onnxruntime(source)) == ["Slice", "Slice", "Concat"]


def test_gather_of_slices_keeps_a_later_batch_free(tmp_path):
    nodes = "moved = Transpose<perm = [1, 2, 0]>(x) y = GatherND(moved, at)"
    graph = assert_as_onnxruntime(model(tmp_path, "[N, 3, 4]", nodes, at=[[0, 1], [2, -1]]))
    assert graph.fetches[0].dims == (2, -1)


def test_indices_computed_from_the_input(tmp_path):
    nodes = "best = ArgMax<axis = 1>(x) back = Sub(best, three) y = GatherElements<axis = 1>(x, back)"
    assert_as_onnxruntime(model(tmp_path, "[2, 3, 4]", nodes, three=3))


@pytest.mark.parametrize("node", ["STFT(x, step, window)", "STFT<onesided = 0>(x, step, , length)"])
def test_short_time_fourier_transform(tmp_path, node):
    assert_as_onnxruntime(model(tmp_path, "[N, 40, 1]", f"y = {node}", step=5, window=weights(16), length=16))


def test_top_one(tmp_path):
    nodes = "best, at = TopK<largest = 0>(x, one) real = Cast<to = 1>(at) y = Add(best, real)"
    assert_as_onnxruntime(model(tmp_path, "[N, 5]", nodes, one=[1]))


def test_sequences_vanish(tmp_path):
    nodes = """parts = SplitToSequence<axis = 1>(x, two) first = SequenceAt(parts, zero)
        rest = SequenceErase(parts, zero) turned = SequenceInsert(rest, first)
        y = ConcatFromSequence<axis = 1>(turned)"""
    assert ops(assert_as_onnxruntime(model(tmp_path, "[N, 5]", nodes, two=2, zero=0))) == ["Split", "Concat"]


@pytest.mark.parametrize("zero", [np.uint8(100), np.int8(-28)])
def test_operators_on_codes_become_real_ones_between_grids(tmp_path, zero):
    nodes = """a = QuantizeLinear(x, s, z)
        b = QLinearConv<pads = [1, 1, 1, 1]>(a, s, z, w, ws, wz, t, z, bias)
        c = MaxPool<kernel_shape = [2, 2]>(b)
        d = com.microsoft.QLinearAdd(c, t, z, c, t, z, u, z)
        e = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(d, u, z, u, z)
        y = DequantizeLinear(e, u, z)"""
    scales = {"s": np.float32(0.03), "t": np.float32(0.07), "u": np.float32(0.13), "ws": np.float32([0.01, 0.02])}
    codes = {"w": (weights(2, 3, 3, 3) * 20).astype(np.int8), "wz": np.int8([0, 0]), "bias": np.int32([50, -70])}
    graph = assert_as_onnxruntime(model(tmp_path, "[N, 3, 4, 4]", nodes, z=zero, **scales, **codes))
    assert ops(graph)[1::2] == ["Conv", "MaxPool", "Add", "ReduceMean"]
    assert ops(graph)[::2] == ["FakeQuantize"] * 5
    assert {node.attrs["zero_point"] for node in list(graph)[::2]} == {100}
    weight = list(graph)[1].operands[1]
    assert (weight.quant_params.quantize(weight.array) == codes["w"]).all()


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y, extra = Relu(x) z = Neg(extra)", "Relu 'y': the output 'extra' is not"),
        ("shape = Cast<to = 7>(x) z = Reshape(x, shape)", "'shape' must be known at build time"),
        ("z = Cast<to = 8>(x)", "tensors of type string are not supported"),
        ("z = Mish<beta = 2.0>(x)", "Mish 'z': the attribute 'beta' is not supported"),
        ("parts = SequenceConstruct(x) z = Relu(parts)", "is a sequence, expected a tensor"),
    ],
)
def test_refusals(tmp_path, nodes, reason):
    assert reason in refusal(model(tmp_path, "[1, 1, 2, 2]", nodes), outputs=["z"])


@pytest.mark.parametrize("opset", [6, 1000])
def test_opset_out_of_range_is_refused(tmp_path, opset):
    assert f"opset {opset}" in refusal(model(tmp_path, "[1]", "y = Relu(x)", opset))


def test_a_small_cross_entropy_keeps_its_digits(tmp_path):
    graph = read(model(tmp_path, "[1, 3]", "y = SoftmaxCrossEntropyLoss(x, labels)", labels=np.int64([0])))
    loss = run_graph(graph, {"x": np.float32([[0, -18, -18]])})["y"]
    assert loss == pytest.approx(2 * np.exp(-18), rel=1e-5)


def test_a_pool_that_onnx_and_onnxruntime_disagree_on_is_refused(tmp_path):
    node = (
        "y = AveragePool<kernel_shape = [3], strides = [2], dilations = [2], ceil_mode = 1, count_include_pad = 1>(x)"
    )
    assert "AveragePool 'y': ONNX and onnxruntime divide" in refusal(model(tmp_path, "[1, 2, 8]", node, 19))
    assert_as_onnxruntime(model(tmp_path, "[1, 2, 9]", node, 19))


def test_a_stride_far_past_the_input_is_shortened(tmp_path):
    nodes = f"y = MaxPool<kernel_shape = [2, 3], strides = [2, {2**30}], pads = [0, 1, 0, 0]>(x)"
    (pool,) = assert_as_onnxruntime(onnx_file(tmp_path, f"(float[1, 2, 5, 5] x) => (y) {{ {nodes} }}"))
    assert pool.attrs["strides"] == (2, 64)
