"""onnxruntime's own operators, and the forms of ONNX's that its suite leaves out, against onnxruntime's kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest

from modelbuild.check.references.choice import ReferenceModel
from modelbuild.lowering.legalization import expand
from tests.support.graphs import assert_close, ops, run_graph, weights
from tests.support.sources import assert_as_onnxruntime, onnx_file, read, refusal

TYPES = {"float32": "float", "int32": "int32", "int64": "int64"}


def source(folder, outputs, node, fed, opset=20, **initializers):
    """A model of one node. A tuple in `fed` is the shape of a float input."""
    feeds = {k: weights(*v, seed=at) if isinstance(v, tuple) else v for at, (k, v) in enumerate(fed.items())}
    inputs = ", ".join(f"{TYPES[x.dtype.name]}{list(x.shape)} {name}" for name, x in feeds.items())
    named = ", ".join(filter(None, outputs.replace(" ", "").split(",")))
    return onnx_file(folder, f"({inputs}) => ({named}) {{ {outputs} = {node} }}", opset, **initializers), feeds


def in_onnxruntime(path, feeds):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))


def run(graph, feeds):
    return run_graph(graph, {value.label: feeds[value.label] for value in graph.feeds})


def check(folder, outputs, node, fed, opset=20, **initializers):
    path, feeds = source(folder, outputs, node, fed, opset, **initializers)
    graph = read(path)
    assert_close(run(graph, feeds), in_onnxruntime(path, feeds), 2e-5)
    return graph


@pytest.mark.parametrize(
    "activation",
    ['"Relu"', '"Clip", activation_params = [-1.0, 2.0]', '"HardSigmoid", activation_params = [0.1, 0.3]'],
)
def test_fused_conv_adds_the_residual_before_the_activation(tmp_path, activation):
    node = f"com.microsoft.FusedConv<pads = [1, 1, 1, 1], activation = {activation}>(x, w, b, z)"
    check(tmp_path, "y", node, {"x": (1, 2, 4, 4), "z": (1, 3, 4, 4)}, w=weights(3, 2, 3, 3), b=weights(3))


@pytest.mark.parametrize(
    ("node", "a", "b"),
    [
        ('FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1, alpha = 2.0>', (2, 3), (4, 3)),
        ('FusedGemm<activation = "Selu", activation_alpha = 0.3, activation_gamma = 2.0>', (2, 3), (3, 4)),
        ("FusedMatMul<transB = 1, alpha = 0.5>", (2, 3, 4), (2, 5, 4)),
        ("FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>", (4, 2, 3, 5), (6, 2, 3, 5)),
        ("FusedMatMul<transA = 1>", (3,), (3, 2)),
    ],
)
def test_fused_products(tmp_path, node, a, b):
    check(tmp_path, "y", f"com.microsoft.{node}(a, b)", {"a": a, "b": b})


@pytest.mark.parametrize(
    "node",
    ["SkipLayerNormalization(x, skip, a, b, c)", "SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, skip, a, c)"],
)
def test_normalizations_with_a_skip(tmp_path, node):
    a, b, c = weights(3, 8)
    check(tmp_path, "y, , , total", f"com.microsoft.{node}", {"x": (2, 3, 8), "skip": (1, 3, 8)}, a=a, b=b, c=c)


@pytest.mark.parametrize("operands", ["ids, kinds, w, p, s, a, b, mask, places", "ids, , w, p, , a, b"])
def test_embeddings(tmp_path, operands):
    fed = {"ids": [[3, 0, 4], [1, 1, 2]], "kinds": [[0, 1, 1], [0, 0, 1]], "mask": [[1, 1, 0], [1, 0, 0]]}
    fed = {name: np.int32(x) for name, x in (fed | {"places": [[2, 0, 3]]}).items() if name in operands}
    tables = {"w": weights(5, 8), "p": weights(4, 8), "s": weights(2, 8), "a": weights(8), "b": weights(8, seed=1)}
    check(tmp_path, "y, ends, total", f"com.microsoft.EmbedLayerNormalization({operands})", fed, **tables)


@pytest.mark.parametrize(
    ("node", "plain"),
    [
        ("NhwcConv<strides = [2, 1]>(x, last)", "t = Conv<strides = [2, 1]>(first, w)"),
        ('NhwcFusedConv<activation = "Tanh">(x, w)', "c = Conv(first, w) t = Tanh(c)"),
        (
            "GroupNorm<groups = 2, activation = 1>(x, a, b)",
            "n = GroupNormalization<num_groups = 2>(first, a, b) s = Sigmoid(n) t = Mul(n, s)",
        ),
        (
            "SkipGroupNorm<groups = 2, activation = 0>(x, a, b, skip, a)",
            "s = Add(first, both) t = GroupNormalization<num_groups = 2>(s, a, b)",
        ),
    ],
)
def test_channels_last_operators_that_only_gpus_have(tmp_path, node, plain):
    w, (a, b), skip = weights(3, 4, 2, 2), weights(2, 4), weights(2, 4, seed=1)
    tensors = {
        "w": w,
        "last": w.transpose(0, 2, 3, 1),
        "a": a,
        "b": b,
        "skip": skip,
        "both": (skip + a)[..., None, None],
    }
    path, feeds = source(tmp_path, "y", f"com.microsoft.{node}", {"x": (2, 5, 3, 4)}, **tensors)
    nodes = f"first = Transpose<perm = [0, 3, 1, 2]>(x) {plain} y = Transpose<perm = [0, 2, 3, 1]>(t)"
    same = onnx_file(tmp_path, f"(float[2, 5, 3, 4] x) => (y) {{ {nodes} }}", 21, **tensors)
    assert_close(run(read(path), feeds), in_onnxruntime(same, feeds))


@pytest.mark.parametrize("positions", [np.int64([2]), np.int64([[0, 5, 1], [4, 4, 2]])])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 8), "interleaved = 0"),
        ((2, 2, 3, 4), "interleaved = 1"),
        ((2, 3, 12), "interleaved = 1, num_heads = 2, rotary_embedding_dim = 4"),
    ],
)
def test_rotary_embedding(tmp_path, shape, attributes, positions):
    node = f"com.microsoft.RotaryEmbedding<{attributes}>(x, at, cos, sin)"
    check(tmp_path, "y", node, {"x": shape, "at": positions}, cos=weights(6, 2), sin=weights(6, 2, seed=1))


MASKS = {
    "ends": np.int32([5, 2]),
    "flags": np.int32([[1, 1, 0, 1, 1], [0, 0, 0, 1, 1]]),
    "rows": np.int32(weights(2, 3, 5) > -0.5),
}


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [*MASKS.values(), np.int32([5, 4, 1, 0])])
def test_attention_with_projections(tmp_path, mask, causal):
    node = f"com.microsoft.Attention<num_heads = 2, unidirectional = {causal}, mask_filter_value = -3.0>"
    fed = {"x": (2, 3, 6), "mask": mask, "past": (2, 2, 2, 2, 4)}
    check(tmp_path, "y, present", f"{node}(x, w, b, mask, past)", fed, w=weights(6, 24) / 2, b=weights(24))


def test_attention_with_wider_values(tmp_path):
    node = "com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 8], scale = 0.2>(x, w, b, , , extra)"
    check(tmp_path, "y", node, {"x": (2, 3, 6), "extra": (1, 2, 3, 3)}, w=weights(6, 16), b=weights(16))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention_with_a_past(tmp_path, mask, causal):
    node = f"com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = {causal}, mask_filter_value = -3.0>"
    fed = dict.fromkeys("qkv", (2, 3, 8)) | dict.fromkeys(("pk", "pv"), (2, 2, 2, 4))
    fed |= {"mask": MASKS[mask], "extra": (2, 1, 3, 5)}
    check(tmp_path, "y, keys, values", f"{node}(q, k, v, b, mask, extra, pk, pv)", fed, b=weights(24))


@pytest.mark.parametrize("shape", [(2, 5, 8), (2, 2, 5, 4)])
def test_cross_attention(tmp_path, shape):
    node = "com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, b)"
    check(tmp_path, "y", node, {"q": (2, 3, 8), "k": shape, "v": shape}, b=weights(24))


def test_packed_attention_is_the_same_as_unpacked(tmp_path):
    node = "com.microsoft.MultiHeadAttention<num_heads = 2>"
    plain, feeds = source(tmp_path, "y", f"{node}(q, k, v)", dict.fromkeys("qkv", (2, 3, 8)))
    packed = np.stack([x.reshape(2, 3, 2, 4) for x in feeds.values()], axis=3)
    for fed in ({"qkv": packed}, {"q": feeds["q"], "kv": packed[:, :, :, 1:]}):
        path, _ = source(tmp_path, "y", f"{node}({', '.join(fed)})", fed)
        assert_close(run(read(path), fed), in_onnxruntime(plain, feeds))


@pytest.mark.parametrize(
    ("count", "held", "total", "last"),
    [(1, 4, 5, [4, 2]), (1, 8, 5, [1, 4]), (3, 4, 7, [6]), (3, 8, 7, [5]), (4, 6, 4, [3, 1])],
    ids=["growing", "fixed", "chunk", "chunk in a fixed cache", "padded prompt"],
)
@pytest.mark.parametrize(
    ("attributes", "operands"),
    [
        ("do_rotary = 1", "cos, sin"),
        ("do_rotary = 1, rotary_interleaved = 1, softcap = 2.0, scale = 0.5", "cos, sin, , extra"),
        ("local_window_size = 2, smooth_softmax = 1", ", , , extra"),
        ("causal = 0", ", , , , sinks"),
        ("do_rotary = 1", "cos, sin, places"),
    ],
)
def test_group_query_attention(tmp_path, count, held, total, last, attributes, operands):
    batch = len(last)
    fed = {"q": (batch, count, 64), "k": (batch, count, 32), "v": (batch, count, 32), "last": np.int32(last)}
    fed |= dict.fromkeys(("pk", "pv"), (batch, 2, held, 16))
    tensors = {"cos": weights(9, 8), "sin": weights(9, 8, seed=1)}
    tensors |= {"extra": weights(1, 4, count, total), "sinks": weights(4), "total": np.int32(total)}
    tensors["places"] = np.arange(batch * count).reshape(batch, count)[::-1]
    node = f"com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, {attributes}>"
    check(tmp_path, "y, keys, values", f"{node}(q, k, v, pk, pv, last, total, {operands})", fed, **tensors)


def test_group_query_attention_normalizes_each_head(tmp_path):
    node = "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, k_norm_epsilon = 0.5>(q, k, v, , , n, t"
    tensors = {"a": weights(8), "b": weights(8, seed=1), "n": np.int32([2]), "t": np.int32(3)}
    path, feeds = source(tmp_path, "y", node + ", " * 8 + "a, b)", dict.fromkeys("qkv", (1, 3, 8)), **tensors)
    normal = {
        name: feeds[name] / np.sqrt(np.square(feeds[name]).mean(-1, keepdims=True) + epsilon) * tensors[gain]
        for name, gain, epsilon in [("q", "a", 1e-6), ("k", "b", 0.5)]
    }
    plain, fed = source(tmp_path, "y, keys, values", node + ")", feeds | normal, **tensors)
    assert_close(run(read(path), feeds), {"y": in_onnxruntime(plain, fed)["y"]})


def test_group_query_attention_over_a_packed_prompt(tmp_path):
    node = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, , , , , last, total)"
    check(tmp_path, "y, keys, values", node, {"x": (1, 3, 32)}, last=np.int32([2]), total=np.int32(3))


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Attention<num_heads = 2, do_rotary = 1>(x, w)", "do_rotary is not supported"),
        ("GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(x, x, x, , , n, n)", "'n' must be known at build time"),
        ("MultiHeadAttention<num_heads = 3>(x, x, x)", "[1, 3, 8], expected [batch, positions, 3 * head size]"),
        ("MultiHeadAttention<num_heads = 2>(x, x, x, , , , x)", "only past_key is given"),
        ('FusedGemm<activation = "Exp">(w, v)', "activation='Exp' is not supported"),
    ],
)
def test_refusals(tmp_path, node, reason):
    fed = {"x": (1, 3, 8), "n": np.int32([3])}
    assert reason in refusal(source(tmp_path, "y", f"com.microsoft.{node}", fed, w=weights(8, 24), v=weights(24, 2))[0])


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_sequences_that_end_early(tmp_path, op, gates):
    fed = {"x": (4, 3, 2), "lengths": np.int32([2, 4, 0]), "h": (2, 3, 2)}
    fed["x"] = np.where(np.arange(4)[:, None, None] < fed["lengths"][:, None], weights(4, 3, 2), np.float32(9))
    tensors = {"w": weights(2, 2 * gates, 2), "r": weights(2, 2 * gates, 2, seed=1), "b": weights(2, 4 * gates)}
    node = f'{op}<hidden_size = 2, direction = "bidirectional">(x, w, r, b, lengths, h)'
    path, feeds = source(tmp_path, "y, last, cell" if op == "LSTM" else "y, last", node, fed, **tensors)
    graph, wanted = read(path), in_onnxruntime(path, feeds)
    assert ops(graph).count(op) == 2 * (op != "RNN")
    assert_close(run(graph, feeds), wanted)
    assert_close(run(expand(graph, op, runtime="it"), feeds), wanted)


@pytest.mark.parametrize("length", [7, 12, 521, 1200])
@pytest.mark.parametrize(
    ("attributes", "parts", "transform"),
    [
        ("inverse = 0", 2, np.fft.fft),
        ("inverse = 1", 2, np.fft.ifft),
        ("onesided = 1", 1, np.fft.rfft),
        ("onesided = 1, inverse = 1", 2, np.fft.irfft),
    ],
)
def test_fourier_transforms(tmp_path, attributes, parts, transform, length):
    fed = {"x": (2, 10 if length < 100 else 1100, 3, parts)}
    path, feeds = source(tmp_path, "y", f"DFT<{attributes}>(x, length, axis)", fed, length=length, axis=1)
    signal = feeds["x"].astype(float) @ [1, 1j][:parts]
    wanted = transform(signal, length, axis=1)
    wanted = np.stack([wanted.real, wanted.imag] if np.iscomplexobj(wanted) else [wanted], axis=-1)
    assert_close(run(read(path), feeds), {"y": wanted})


def test_a_long_transform_has_few_weights(tmp_path):
    graph = read(source(tmp_path, "y", "DFT<onesided = 1>(x)", {"x": (1, 48_000, 1)})[0])
    assert sum(value.size for node in graph for value in node.operands if value.is_constant) < 12 * 48_000


def test_short_time_transform_of_a_complex_signal_with_a_computed_window(tmp_path):
    path, feeds = source(tmp_path, "y", "STFT<onesided = 0>(x, step, w)", {"x": (2, 20, 2), "w": (8,)}, step=5)
    frames = np.lib.stride_tricks.sliding_window_view(feeds["x"] @ [1, 1j], 8, axis=1)[:, ::5]
    wanted = np.fft.fft(frames * feeds["w"])
    assert_close(run(read(path), feeds), {"y": np.stack([wanted.real, wanted.imag], axis=-1)})


@pytest.mark.parametrize("x", [weights(3, 5, 5), np.float32([[[0, 1], [2, 0]], [[0, 1], [0, 2]]]), weights(1, 1)])
def test_determinant(tmp_path, x):
    check(tmp_path, "y", "Det(x)", {"x": x})


@pytest.mark.parametrize(("mode", "starts"), [("linear", [3, 0]), ("circular", [4, 12])])
def test_tensor_scatter(tmp_path, mode, starts):
    fed = {"cache": (2, 3, 5, 2), "new": (2, 3, 2, 2), "at": np.int64(starts)}
    assert (
        ops(check(tmp_path, "y", f'TensorScatter<mode = "{mode}">(cache, new, at)', fed, 24))[-1] == "ScatterElements"
    )


@pytest.mark.parametrize(
    ("node", "indices", "updates"),
    [
        ("ScatterND", [[1, -1], [0, 2]], (2, 2)),
        ('ScatterND<reduction = "mul">', [[[1], [-2]], [[0], [1]]], (2, 2, 4, 2)),
        ('ScatterElements<axis = 1, reduction = "add">', [[[3], [-1], [0]], [[1], [1], [1]]], (2, 3, 1)),
    ],
)
def test_scatters_at_positions_that_are_inputs(tmp_path, node, indices, updates):
    check(tmp_path, "y", f"{node}(x, at, new)", {"x": (3, 4, 2), "at": np.int64(indices), "new": updates})


def test_reverse_sequence_with_lengths_that_are_an_input(tmp_path):
    check(tmp_path, "y", "ReverseSequence(x, lengths)", {"x": (4, 3, 2), "lengths": np.int64([4, 1, 2])})


def test_the_first_step_of_a_decoder_has_no_cache_to_feed(tmp_path):
    nodes = "present = Concat<axis = 1>(past, x) y = Softmax<axis = 1>(present)"
    path = onnx_file(tmp_path, f"(float[batch, 3, 2] x, float[batch, steps, 2] past) => (y) {{ {nodes} }}")
    graph = read(path, inputs={"past": [None, 0, 2]})
    assert [value.label for value in graph.feeds] == ["x"]
    feeds = {"x": weights(1, 3, 2)}
    results, basis = ReferenceModel([path], graph).run(["y"], lambda compute: compute(feeds))
    assert "the source model" in basis.description
    assert_close(run(graph, feeds), results)
    assert "'past', which is empty" in refusal(path, inputs={"past": [1, 0, 2]}, state={"past": "y"})


def test_features_as_scikit_learn_prepares_them(tmp_path):
    nodes = """picked = ai.onnx.ml.ArrayFeatureExtractor(x, columns)
        scaled = ai.onnx.ml.Scaler<offset = [0.5, -1.0], scale = [2.0, 3.0]>(picked)
        flags = ai.onnx.ml.Binarizer<threshold = 1.0>(scaled) y = Add(scaled, flags)"""
    path = onnx_file(tmp_path, f"(float[N, 3] x) => (y) {{ {nodes} }}", columns=[2, 0])
    model = onnx.load(path)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, path)
    assert_as_onnxruntime(path)


def test_an_optional_tensor_that_is_given(tmp_path):
    nodes = "given = OptionalHasElement(x) same = OptionalGetElement(x) y = Where(given, same, zero)"
    assert_as_onnxruntime(onnx_file(tmp_path, f"(float[3] x) => (y) {{ {nodes} }}", zero=np.float32(0)))


@pytest.mark.parametrize(
    ("node", "parts"),
    [
        ("BiasAdd(x, b, x)", "s = Add(x, b) y = Add(s, x)"),
        ("BiasSplitGelu(x, b)", "s = Add(x, b) l, r = Split<axis = -1, num_outputs = 2>(s) g = Gelu(r) y = Mul(l, g)"),
        ("GemmFastGelu(x, w, b)", 'p = MatMul(x, w) s = Add(p, b) y = Gelu<approximate = "tanh">(s)'),
    ],
)
def test_operators_that_have_no_cpu_kernel_equal_their_definitions(tmp_path, node, parts):
    constants = {"b": weights(4), "w": weights(4, 4)}
    path, feeds = source(tmp_path, "y", f"com.microsoft.{node}", {"x": (2, 3, 4)}, **constants)
    defined = onnx_file(tmp_path, f"(float[2, 3, 4] x) => (y) {{ {parts} }}", 20, **constants)
    assert_close(run(read(path), feeds), in_onnxruntime(defined, feeds))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("ScatterND(x, at, x)", "the indices are a scalar"),
        ("GatherND(x, at)", "the indices are a scalar"),
        ("TensorScatter(x, row)", "the update has shape [4], expected rank 3"),
    ],
)
def test_operands_of_the_wrong_rank_are_named(tmp_path, node, message):
    path, _ = source(tmp_path, "y", node, {"x": (2, 3, 4), "row": (4,)}, 24, at=np.int64(0))
    assert message in refusal(path)
