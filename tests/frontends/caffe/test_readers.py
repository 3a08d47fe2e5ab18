"""Layers that the stored models leave out, against OpenCV or, where it lacks them, their definitions."""

from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from tests.support.graphs import assert_close, run_graph, weights
from tests.support.sources import caffe_files, case, case_names, read, reference, refusal

X = weights(2, 4, 7, 6)
AXES = {"axis": (0, 2, 3), "keepdims": True}
BEYOND_OPENCV = {
    "caffe_bilinear_filler": "has no fillers",
    "caffe_lstm": "does not compute LSTM",
    "caffe_shared_weights_one_tower": "does not share",
}
needs_opencv = pytest.mark.skipif(not find_spec("cv2"), reason="OpenCV is not installed")


def layer(folder, kind, parameters, *shapes, bottoms=1):
    inputs = ' bottom: "x"' * bottoms
    text = f'input: "x" input_shape {{ dim: {list(X.shape)} }} layer {{ name: "y" type: "{kind}"{inputs} top: "y"'
    return caffe_files(folder, f"{text} {parameters} }}", y=[weights(*dims) for dims in shapes])


def result(sources):
    return run_graph(read(sources), {"x": X})


@needs_opencv
@pytest.mark.parametrize("name", [name for name in case_names("caffe") if name not in BEYOND_OPENCV])
def test_opencv_gives_the_stored_numbers(name):
    sources, inputs, outputs = case(name)
    assert_close(reference("caffe", sources, list(inputs), list(outputs)).run(inputs), outputs)


@needs_opencv
@pytest.mark.parametrize(("name", "reason"), BEYOND_OPENCV.items())
def test_opencv_is_not_asked_for_what_it_lacks(name, reason):
    sources, inputs, outputs = case(name)
    with pytest.raises(ModelError, match=reason):
        reference("caffe", sources, list(inputs), list(outputs))


@needs_opencv
def test_opencv_names_tensors_as_the_frontend_does(tmp_path):
    sources = case("caffe_v1_layers")[0]
    inputs, outputs = {"conv@conv": weights(1, 5, 6, 8)}, ["conv", "fc@fc", "prob"]
    graph = read(sources, tmp_path, inputs={"conv@conv": [1, 5, 6, 8]}, outputs=outputs)
    assert_close(run_graph(graph, inputs), reference("caffe", sources, list(inputs), outputs).run(inputs))


@needs_opencv
@pytest.mark.parametrize(
    ("kind", "parameters", "reason"), [("Frob", "", "cannot run it"), ("LRN", "lrn_param { k: 2 }", "not compute k")]
)
def test_what_opencv_lacks_or_gets_wrong_is_a_reason(tmp_path, kind, parameters, reason):
    with pytest.raises(ModelError, match=reason):
        reference("caffe", layer(tmp_path, kind, parameters), ["x"], ["y"]).run({"x": X})


@needs_opencv
@pytest.mark.parametrize(
    "definition",
    [
        ("AbsVal", ""),
        ("BNLL", ""),
        ("ELU", "elu_param { alpha: 0.5 }"),
        ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
        ("ReLU6", ""),
        ("PReLU", "prelu_param { channel_shared: true }", (1,)),
        ("Convolution", "convolution_param { num_output: 2 kernel_size: [3, 2] dilation: 2 }", (2, 4, 3, 2), (2,)),
        ("Convolution", "convolution_param { num_output: 2 kernel_size: 3 pad_w: 1 pad_h: 0 }", (2, 4, 3, 3), (2,)),
        ("InnerProduct", "inner_product_param { num_output: 3 axis: 2 }", (3, 42), (3,)),
        ("Pooling", "pooling_param { pool: AVE kernel_h: 4 kernel_w: 3 stride: 2 }"),
        ("Pooling", "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }"),
        ("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
        ("MVN", "mvn_param { across_channels: true }"),
        ("MVN", "mvn_param { eps: 0.5 }"),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad_h: 1 pad_w: 0 }"),
        ("Scale", "scale_param { axis: 2 num_axes: 2 bias_term: true }", (7, 6), (7, 6)),
        ("Normalize", "norm_param { across_spatial: false channel_shared: false }", (4,)),
        ("Reshape", "reshape_param { shape { dim: [2, -1] } axis: 1 num_axes: 2 }"),
        ("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    ],
    ids=lambda definition: definition[0],
)
def test_against_opencv(tmp_path, definition):
    sources = layer(tmp_path, *definition)
    assert_close(result(sources), reference("caffe", sources, ["x"], ["y"]).run({"x": X}))


@needs_opencv
def test_prior_boxes_with_steps(tmp_path):
    box = "prior_box_param { min_size: [2, 3] max_size: [4, 5] aspect_ratio: [2, 3] step_h: 2 step_w: 3 variance: 0.2 }"
    sources = layer(tmp_path, "PriorBox", box, bottoms=2)
    assert_close(result(sources), reference("caffe", sources, ["x"], ["y"]).run({"x": X}))


@pytest.mark.parametrize(
    ("kind", "parameters", "wanted"),
    [
        ("Threshold", "threshold_param { threshold: 0.5 }", X > 0.5),
        ("Log", "log_param { base: 10 shift: 9 }", np.log10(X + 9)),
        ("Swish", "swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
        ("Clip", "clip_param { min: -1 max: 0.5 }", X.clip(-1, 0.5)),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", X * 0.75),
        ("Tile", "tile_param { tiles: 2 }", np.tile(X, (1, 2, 1, 1))),
        ("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }", 2 * abs(X).sum((2, 3))),
        ("ArgMax", "argmax_param { axis: 1 }", X.argmax(1, keepdims=True)),
        ("ArgMax", "", X.reshape(2, -1, 1, 1).argmax(1, keepdims=True)),
        ("Permute", "permute_param { order: [0, 3] }", X.transpose(0, 3, 1, 2)),
        ("Interp", "interp_param { shrink_factor: 2 pad_beg: -1 pad_end: -3 }", X[:, :, 1:4:2, 1:2]),
        ("LRN", "lrn_param { local_size: 1 k: 2 }", X / (2 + X**2) ** 0.75),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 round_mode: FLOOR }", X[:, :, ::2, ::2]),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 7 stride: 2 }", X.mean((2, 3), keepdims=True)),
        ("BatchNorm", "batch_norm_param { use_global_stats: false eps: 0 }", (X - X.mean(**AXES)) / X.std(**AXES)),
        ("Slice", "slice_param { slice_dim: 2 }", X),
        ("Reshape", "reshape_param { shape { dim: -1 } }", X.ravel()),
        ("Upsample", "upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
    ],
)
def test_against_the_definition(tmp_path, kind, parameters, wanted):
    sources = layer(tmp_path, kind, parameters)
    assert_close(result(sources), {"y": wanted})
    with suppress(ModelError):  # the reference may decline, but may not be wrong
        assert_close(reference("caffe", sources, ["x"], ["y"]).run({"x": X}), {"y": wanted})


@needs_opencv
@pytest.mark.parametrize(
    "definition",
    [
        ("Deconvolution", "convolution_param { num_output: 2 kernel_size: 3 dilation: [2, 1] }", (4, 2, 3, 3), (2,)),
        ("Pooling", "pooling_param { kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 0 }"),
    ],
    ids=lambda definition: definition[0],
)
def test_opencv_is_no_reference_where_it_is_not_caffe(tmp_path, definition):
    with pytest.raises(ModelError, match="as Caffe does"):
        reference("caffe", layer(tmp_path, *definition), ["x"], ["y"])


def test_bias_and_transposed_weights(tmp_path):
    assert_close(result(layer(tmp_path, "Bias", "", (4,))), {"y": X + weights(4)[:, None, None]})
    product = "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }"
    assert_close(result(layer(tmp_path, "InnerProduct", product, (6, 3))), {"y": X @ weights(6, 3)})


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [("kernel_size: 1 stride: 2", "wholly outside the input"), ("kernel_size: 2 pool: STOCHASTIC", "STOCHASTIC")],
)
def test_pool_with_no_exact_form_is_refused(tmp_path, parameters, reason):
    assert reason in refusal(layer(tmp_path, "Pooling", f"pooling_param {{ {parameters} }}"))
