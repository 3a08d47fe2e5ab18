"""One-operator files, each against LiteRT."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.support.graphs import assert_close, feeds_for, run_graph, weights
from tests.support.sources import read, reference, refusal
from tests.support.tflite_files import Net, assert_as_litert, fed, litert, one_operator, saved, scales

X, IMAGE, MASK = fed(2, 3, 4), fed(-1, 7, 6, 4), fed(2, 3, 4, type="BOOL")
BOOL, INT, LONG = ({"gives": [fed(1, type=kind)]} for kind in ("BOOL", "INT32", "INT64"))
WINDOW = {"stride_h": 2, "stride_w": 1}
POOL = {**WINDOW, "filter_height": 3, "filter_width": 2}
VOLUME = {"stride_d": 2, "stride_h": 1, "stride_w": 2}
POSITIVE = np.abs(weights(2, 3, 4)) + 0.1


def case(name, *operands, **options):
    return pytest.param(name, operands, options, id=name)


def each(names, *operands, **options):
    return [case(name, *operands, **options) for name in names.split()]


CASES = [
    *each("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG ROUND SIGN SIN SQUARE TANH", X),
    *each("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 L2_NORMALIZATION ZEROS_LIKE LOG SQRT RSQRT", X),
    *each("MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU", X, fed(3, 1)),
    *each("ADD SUB MUL DIV", X, fed(4), fused_activation_function="RELU_N1_TO_1"),
    *each("ADD MUL", fed(4, type="INT32"), [-3, 9, 2, 7], fused_activation_function="RELU6", **INT),
    *each("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", fed(8, type="INT32"), [1], **BOOL),
    *each("LOGICAL_AND LOGICAL_OR", MASK, MASK, **BOOL),
    *each("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", X, [-1, 0], keep_dims=True),
    *each("REDUCE_ALL REDUCE_ANY", MASK, [1], **BOOL),
    *each("ARG_MAX ARG_MIN", X, 1, output_type="INT64", **LONG),
    *each("ADD_N ATAN2", X, X),
    *each("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", IMAGE, **POOL),
    *each("DEPTH_TO_SPACE SPACE_TO_DEPTH", fed(1, 4, 6, 8), block_size=2),
    *each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", IMAGE, [10, 4]),
    *each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", IMAGE, [10, 4], align_corners=True),
    *each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", IMAGE, [10, 4], half_pixel_centers=True),
    *each(
        "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
        fed(4, 3),
        [1, 0, 1, 0],
        2,
    ),
    case("SEGMENT_SUM", fed(4, 3), [0, 0, 1, 2]),
    case("POW", POSITIVE, X),
    case("LOGICAL_NOT", MASK, **BOOL),
    case("LEAKY_RELU", X, alpha=0.3),
    case("GELU", X),
    case("GELU", X, approximate=True),
    case("SOFTMAX", X, beta=0.5),
    case("FAKE_QUANT", X, min=-1.0, max=1.5, num_bits=6),
    case("CAST", X, **INT),
    case("CAST", fed(9, type="INT8", quantization=scales(0.02, 5))),
    case("CAST", fed(9, type="INT32"), gives=[fed(1, type="UINT8", quantization=scales(0.5, 3))]),
    case("LOCAL_RESPONSE_NORMALIZATION", IMAGE, radius=1, bias=1.5, alpha=0.2, beta=0.75),
    case("CONV_2D", IMAGE, weights(6, 3, 2, 2), weights(6), fused_activation_function="RELU6", **WINDOW),
    case("CONV_2D", IMAGE, weights(5, 3, 2, 4), weights(5), padding="VALID", dilation_w_factor=2, **WINDOW),
    case("DEPTHWISE_CONV_2D", IMAGE, weights(1, 2, 3, 8), weights(8), dilation_h_factor=2, **WINDOW),
    case(
        "TRANSPOSE_CONV",
        [1, 13, 6, 5],
        weights(5, 3, 2, 4),
        fed(1, 7, 6, 4),
        weights(5),
        version=4,
        fused_activation_function="RELU",
        **WINDOW,
    ),
    case("TRANSPOSE_CONV", [1, 16, 7, 5], weights(5, 3, 2, 4), fed(1, 7, 6, 4), padding="VALID", **WINDOW),
    case("CONV_3D", fed(1, 5, 4, 6, 2), weights(2, 3, 2, 2, 3), weights(3), dilation_h_factor=2, **VOLUME),
    case("CONV_3D_TRANSPOSE", [1, 6, 4, 4, 3], weights(3, 2, 3, 3, 2), fed(1, 3, 4, 2, 2), weights(3), **VOLUME),
    case("FULLY_CONNECTED", IMAGE, weights(5, 24), None),
    case("FULLY_CONNECTED", X, weights(5, 4), weights(5), keep_num_dims=True, fused_activation_function="RELU"),
    case("FULLY_CONNECTED", fed(2, 4), fed(5, 4), fed(5)),
    case("BATCH_MATMUL", X, fed(1, 5, 3), adj_x=True, adj_y=True),
    case("RESHAPE", IMAGE, [-1, 24]),
    case("RESHAPE", X, new_shape=[4, -1]),
    case("RESHAPE", fed(1, 1), new_shape=[0]),
    case("SQUEEZE", fed(1, 3, 1), squeeze_dims=[-1]),
    case("EXPAND_DIMS", X, -1),
    case("TRANSPOSE", X, [2, 0, 1]),
    case("CONCATENATION", X, fed(2, 1, 4), axis=-2),
    case("PACK", X, X, axis=1, values_count=2),
    case("UNPACK", X, axis=1, num=3, gives=[X] * 3),
    case("SPLIT", 2, X, num_splits=2, gives=[X] * 2),
    case("SPLIT_V", X, [1, -1], 2, num_splits=2, gives=[X] * 2),
    case("SLICE", X, [0, 1, 1], [-1, 2, 2], gives=[fed(2, 2, 2)]),
    case("STRIDED_SLICE", X, [1, 0, 3], [2, 0, 0], [1, 2, -1], shrink_axis_mask=1, end_mask=2),
    case("STRIDED_SLICE", X, [1, 1, 1], [1, 2, 2], [1, 1, 1], offset=True),
    case("PAD", X, [[0, 1], [2, 0], [1, 1]]),
    case("PADV2", X, [[0, 1], [2, 0], [1, 1]], 2.5),
    case("MIRROR_PAD", X, [[0, 1], [2, 0], [1, 1]], mode="SYMMETRIC"),
    case("TILE", X, [2, 1, 3]),
    case("BROADCAST_TO", fed(3, 1), [2, 3, 4], version=2),
    case("BROADCAST_ARGS", [3, 1], [2, 1, 4], **INT),
    case("REVERSE_V2", X, [1]),
    case("REVERSE_SEQUENCE", X, [3, 3], seq_dim=1),
    case("SPACE_TO_BATCH_ND", fed(1, 5, 4, 2), [2, 2], [[1, 0], [0, 2]]),
    case("BATCH_TO_SPACE_ND", fed(4, 3, 2, 2), [2, 2], [[1, 0], [0, 1]]),
    case("GATHER", X, [[2, 0], [1, 1]], axis=1, batch_dims=1),
    case("GATHER_ND", X, fed(5, 2, type="INT32")),
    case("EMBEDDING_LOOKUP", fed(5, type="INT32"), weights(3, 4)),
    case("SCATTER_ND", fed(5, 1, type="INT32"), fed(5, 3), [4, 3]),
    case("SPARSE_TO_DENSE", [[0, 1], [2, 0]], [3, 2], fed(2), 0.5),
    case("DYNAMIC_UPDATE_SLICE", X, fed(2, 2, 2), [1, 5, 1]),
    case("DYNAMIC_UPDATE_SLICE", X, fed(1, 3, 2), fed(3, type="INT32")),
    case("SELECT", fed(2, type="BOOL"), X, X),
    case("SELECT_V2", fed(4, type="BOOL"), X, 1.5),
    case("ONE_HOT", fed(5, type="INT32"), 3, 2.0, -1.0, axis=0),
    case("CUMSUM", X, 1, exclusive=True, reverse=True),
    case("BUCKETIZE", X, boundaries=[-0.5, 0.0, 1.0], **INT),
    case("MATRIX_DIAG", X),
    case("MATRIX_SET_DIAG", X, fed(2, 3)),
    case("FILL", [2, 3], fed()),
    case("RANGE", 1, 9, 3, **INT),
    case("SHAPE", np.zeros((2, 3), np.float32), out_type="INT64", **LONG),
    case("RANK", np.zeros((2, 3), np.float32), **INT),
    case("WHERE", [[True, False], [True, True]], **LONG),
    *each("BITWISE_XOR RIGHT_SHIFT", [13, -40], [2, 3], **INT),
    case("TOPK_V2", X, 3, gives=[X, fed(1, type="INT32")]),
]


@pytest.mark.parametrize(("name", "operands", "options"), CASES)
def test_operator_computes_what_litert_does(tmp_path, name, operands, options):
    path = one_operator(tmp_path, name, *operands, **options)
    feeds = {"t0": POSITIVE} if name in ("LOG", "SQRT", "RSQRT") else {}
    assert not assert_as_litert(path, feeds=feeds).metadata.batch_fixed


@pytest.mark.parametrize(
    ("name", "operands", "gives"),
    [
        ("RANDOM_UNIFORM", [[40, 50]], "FLOAT32"),
        ("RANDOM_STANDARD_NORMAL", [[40, 50]], "FLOAT32"),
        ("MULTINOMIAL", [[[0.0, 1.0, -1.0]], 2000], "INT32"),
    ],
)
def test_random_operator_has_literts_distribution(tmp_path, name, operands, gives):
    path = one_operator(tmp_path, name, *operands, gives=[fed(1, type=gives)], seed=1, seed2=2)
    ((got,), (wanted,)) = run_graph(read(path), {}).values(), litert(path)({}).values()
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose([got.mean(), got.std()], [wanted.mean(), wanted.std()], atol=0.1)


@pytest.mark.parametrize("part", ["COMPLEX_ABS", "REAL", "IMAG"])
def test_spectrum_is_moved_and_taken_apart(tmp_path, part):
    net, complex_ = Net(), [fed(1, type="COMPLEX64")]
    spectrum = net.op("RFFT2D", fed(3, 1, 14), [1, 16], gives=complex_)
    net.op(part, net.op("RESHAPE", spectrum, [3, 9], gives=complex_))
    assert_as_litert(path := saved(tmp_path, net))
    assert "is complex" in refusal(path, outputs=[f"t{spectrum}"])
    net.op("ADD", spectrum, spectrum, gives=complex_)
    assert "can only be moved" in refusal(saved(tmp_path, net))


def test_fused_tanh_is_applied_though_literts_cpu_kernel_ignores_it(tmp_path):
    path = one_operator(tmp_path, "ADD", X, X, fused_activation_function="TANH")
    feeds = feeds_for(graph := read(path))
    wanted = {"t2": np.tanh(feeds["t0"] + feeds["t1"])}
    assert_close(run_graph(graph, feeds), wanted)
    assert_close(reference("tflite", path, list(feeds), ["t2"]).run(feeds), wanted)


@pytest.mark.parametrize(("padding", "kernel", "size"), [(1, 2, (10, 8)), (1, 3, (10, 8)), (2, 3, (11, 9))])
def test_mediapipe_transposed_convolution(tmp_path, padding, kernel, size):
    operands = fed(1, 5, 4, 3), weights(2, kernel, kernel, 3), weights(2)
    options = {"custom": struct.pack("<3i", padding, 2, 2), "gives": [fed(1, *size, 2)]}
    assert_as_litert(one_operator(tmp_path, "Convolution2DTransposeBias", *operands, **options), xnnpack=True)


@pytest.mark.parametrize("window", [(2, 2), (3, 2)])
def test_mediapipe_pool_and_unpool(tmp_path, window):
    net, options = Net(), struct.pack("<10i", 2, *window[::-1], *window[::-1], *[0] * 5)
    pooled = fed(1, 6 // window[0], 2, 3)
    largest, places = net.op("MaxPoolingWithArgmax2D", fed(1, 6, 4, 3), custom=options, gives=[pooled] * 2)
    net.op("MaxUnpooling2D", net.op("NEG", largest, gives=[pooled]), places, custom=options, gives=[fed(1, 6, 4, 3)])
    path, x = saved(tmp_path, net), weights(1, 6, 4, 3)
    windows = x.reshape(1, -1, window[0], 2, window[1], 3)
    wanted = np.where(windows == windows.max((2, 4), keepdims=True), -windows, 0).reshape(x.shape)
    assert_close(run_graph(read(path), {"t0": x}), {"t4": wanted})
    assert_close(reference("tflite", path, ["t0"], ["t4"]).run({"t0": x}), {"t4": wanted})


def test_results_whose_length_the_data_decides_are_padded(tmp_path):
    net, longs = Net(), [fed(1, type="INT64")]
    x = net.op("ROUND", fed(12))
    places = net.op("RESHAPE", net.op("WHERE", net.op("GREATER", x, 0.0, **BOOL), gives=longs), [-1], gives=longs)
    doubled = net.op("MUL", net.op("GATHER", x, places), 2.0)
    distinct, _ = net.op("UNIQUE", x, gives=[X, fed(1, type="INT32")])
    graph = read(path := saved(tmp_path, net.giving(doubled, distinct)))
    got = run_graph(graph, feeds := {"t0": weights(12)})
    trimmed = {name: got[name][: got[valid["count"]].item()] for name, valid in graph.metadata.valid.items()}
    assert_close(dict(sorted(trimmed.items())), dict(sorted(litert(path)(feeds).items())))


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("most", [3, 30])
def test_suppression(tmp_path, version, most):
    gives = [fed(1, type="INT32"), *[fed(1)] * (version - 4), fed(1, type="INT32")]
    operands = fed(20, 4), fed(20), most, 0.1, -0.5, *[0.0] * (version - 4)
    assert_as_litert(one_operator(tmp_path, f"NON_MAX_SUPPRESSION_V{version}", *operands, gives=gives))


@pytest.mark.parametrize("threshold", [0.0, 1.75])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2},
    ],
    ids=str,
)
def test_ssd_tail(tmp_path, options, threshold):
    options = {
        **dict.fromkeys(("y_scale", "x_scale"), 10.0),
        "h_scale": 5.0,
        "w_scale": 4.0,
        "num_classes": 3,
        "max_detections": 8,
        "max_classes_per_detection": 1,
        "nms_iou_threshold": 0.3,
        "nms_score_threshold": threshold,
        "_output_quantized": False,
        **options,
    }
    anchors = np.random.default_rng(0).uniform(0.2, 0.8, (30, 4)).astype(np.float32)
    operands, settings = (
        (fed(1, 30, 6), fed(1, 30, 4), anchors),
        {"custom": flexbuffers.Dumps(options), "gives": [X] * 4},
    )
    graph = read(path := one_operator(tmp_path, "TFLite_Detection_PostProcess", *operands, **settings))
    feeds = feeds_for(graph)
    feeds["t1"][0, 0, 1] = 1.75  # a score that equals the threshold is kept
    got = run_graph(graph, feeds)
    assert_close(got, reference("tflite", path, list(feeds), list(got)).run(feeds))
    assert 0 < got["t6"] < 8 or not threshold


@pytest.mark.parametrize(
    ("name", "operands", "options", "words"),
    [
        ("BITCAST", [X], {}, "BITCAST 't1': the operator is not supported"),
        ("FlexErf", [X], {"custom": b"x"}, "FlexErf 't1': the operator is TensorFlow's own"),
        ("FULLY_CONNECTED", [X, weights(4, 4)], {"weights_format": "SHUFFLED4x16INT8"}, "weights_format="),
        ("ADD", [X, X], {"fused_activation_function": "SIGN_BIT"}, "'SIGN_BIT' is not supported"),
        ("NON_MAX_SUPPRESSION_V5", [fed(2, 4), fed(2), 2, 0.5, 0.0, 0.5], {}, "soft suppression"),
        ("ABS", [X], INT, "has type float32, expected int32"),
    ],
)
def test_refusal_names_the_operator_and_the_reason(tmp_path, name, operands, options, words):
    assert words in refusal(one_operator(tmp_path, name, *operands, **options))


def test_users_reader_gets_a_custom_operators_options(tmp_path):
    (script := tmp_path / "readers.py").write_text(
        "from modelbuild.custom import reads\n"
        "@reads('Scale')\n"
        "def scale(g, x, *, factors, label):\n"
        "    return g.Mul(x, list(factors[: len(label)]))\n"
    )
    path = one_operator(tmp_path, "Scale", fed(2), custom=flexbuffers.Dumps({"factors": [2, 3, 4], "label": "ab"}))
    assert run_graph(read(path, readers=[script]), {"t0": np.float32([1, 2])})["t1"].tolist() == [2, 6]
